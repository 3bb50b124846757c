//! Multi-head self-attention, softmax(Q Kᵀ/√d + bias)·V, over a whole grid of tokens or inside windows of it.
//!
//! Scores exist for one tile of queries at a time, and the backward pass makes them again, so memory grows only as
//! the tokens do. They are held with a row for each key, so that the softmax runs down columns, a query to a lane.

use std::f32::consts::LOG2_E;

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product};
use crate::tensor::plain;
use crate::tensor::simd::{self, Vectors, vectorized};
use crate::tensor::stencil::{self, Channels, OUTSIDE, Slide, Stencil, gather, scatter};

/// Queries in a tile.
const QUERIES: usize = 64;
/// The score of a key that lies outside the grid.
const NEVER: f32 = -1e30;

/// Windows of `size` tokens a side, which start `shift` tokens before the grid does (Liu et al. 2021). At an edge a
/// window is cut short, unless the axis is periodic and a whole number of windows long.
#[derive(Clone, Debug)]
pub struct Windows {
    pub size: usize,
    pub shift: usize,
    pub periodic: Vec<bool>,
}

/// From `[batch, *tokens, 3 · width]`, holding queries, keys and values, to `[batch, *tokens, width]`.
///
/// `bias` is `[heads, key, query]`, by the places in a window or, without windows, in the grid.
pub fn attention(qkv: &Tensor, heads: usize, windows: Option<&Windows>, bias: Option<&Tensor>) -> Result<Tensor> {
    let (batch, tokens, channels) = stencil::grid(qkv)?;
    ensure!(heads > 0 && channels.is_multiple_of(3 * heads), "{channels} channels are not 3 for each of {heads} heads");
    let fits = |windows: &Windows| windows.shift < windows.size && windows.periodic.len() == tokens.len();
    ensure!(windows.is_none_or(fits), "{windows:?} do not fit a grid of {tokens:?}");
    let slide = |(axis, &cells): (usize, &usize)| match windows {
        None => Slide::centred(cells, false, cells, cells),
        Some(&Windows { size, shift, ref periodic }) => {
            let periodic = periodic[axis] && cells.is_multiple_of(size);
            let windows = (cells + if periodic { 0 } else { shift }).div_ceil(size);
            Slide { cells, periodic, windows, size, stride: size, padding: shift }
        }
    };
    let op =
        Attention { stencil: Stencil::new(batch, tokens.iter().enumerate().map(slide)), heads, width: channels / 3 };
    let expected = [heads, op.stencil.taps(), op.stencil.taps()];
    ensure!(bias.is_none_or(|bias| bias.dims() == expected), "the attention's bias must have shape {expected:?}");
    let shape = op.stencil.cell_shape(op.width);
    fused::apply(op, &[qkv].into_iter().chain(bias).collect::<Vec<_>>(), shape)
}

struct Attention {
    stencil: Stencil,
    heads: usize,
    width: usize,
}

/// One head in one window.
#[derive(Default)]
struct Head {
    index: usize,
    cells: Vec<usize>,
    /// Queries, already scaled, keys and values, with a row for each place in the window.
    parts: [Vec<f32>; 3],
}

impl Attention {
    fn depth(&self) -> usize {
        self.width / self.heads
    }

    fn scale(&self) -> f32 {
        (self.depth() as f32).sqrt().recip()
    }

    /// A head's channels in one of `parts` that lie side by side.
    fn channels(&self, head: &Head, part: usize, parts: usize) -> Channels {
        Channels { first: part * self.width + head.index * self.depth(), count: self.depth(), of: parts * self.width }
    }

    fn each_head(&self, qkv: &[f32], mut work: impl FnMut(&Head)) {
        let mut head = Head::default();
        for window in self.stencil.blocks(1) {
            self.stencil.cover(window, &mut head.cells);
            for index in 0..self.heads {
                head.index = index;
                for part in 0..3 {
                    let channels = self.channels(&head, part, 3);
                    gather(&mut head.parts[part], qkv, &head.cells, channels);
                }
                simd::scale(&mut head.parts[0], self.scale());
                work(&head);
            }
        }
    }

    /// Where the bias of a head's first key lies, for a tile's first query.
    fn bias_start(&self, head: &Head, tile: usize) -> usize {
        head.index * head.cells.len().pow(2) + tile * QUERIES
    }

    /// Fills `weights` with `[keys, queries]` after the softmax.
    fn weigh(&self, head: &Head, tile: usize, queries: &[f32], bias: Option<&[f32]>, weights: &mut Vec<f32>) {
        let (keys, count) = (head.cells.len(), queries.len() / self.depth());
        weights.resize(keys * count, 0.0);
        let queries = Matrix::new(queries, self.depth()).transposed();
        product(weights, Matrix::new(&head.parts[1], self.depth()), Matrix::new(&queries, count), Onto::Zero);
        for (key, scores) in weights.chunks_exact_mut(count).enumerate() {
            match bias {
                _ if head.cells[key] == OUTSIDE => scores.fill(NEVER),
                Some(bias) => simd::add_to(scores, &bias[self.bias_start(head, tile) + key * keys..]),
                None => {}
            }
        }
        vectorized!(simd => for at in simd.spans(count) {
            let (mut most, mut sum) = (simd.splat(NEVER), simd.splat(0.0));
            for scores in weights.chunks_exact(count) {
                most = most.max(simd.load(scores, at));
            }
            for scores in weights.chunks_exact_mut(count) {
                let weight = ((simd.load(scores, at) - most) * LOG2_E).exp2();
                weight.store(scores, at);
                sum = sum + weight;
            }
            let share = simd.splat(1.0) / sum;
            for weights in weights.chunks_exact_mut(count) {
                (simd.load(weights, at) * share).store(weights, at);
            }
        });
    }
}

impl Op for Attention {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (qkv, stencil) = (&inputs[0], &self.stencil);
        let (windows, places) = (stencil.windows(), stencil.taps());
        let parts = stencil.unfold(qkv)?.reshape((windows, places, 3, self.heads, ()))?.permute((2, 0, 3, 1, 4))?;
        let queries = (parts.get(0)? / (self.depth() as f64).sqrt())?;
        let mut scores = plain::matmul(&queries, &parts.get(1)?.contiguous()?.t()?)?;
        if let Some(bias) = inputs.get(1) {
            scores = scores.broadcast_add(&bias.t()?)?;
        }
        // Windows do not overlap, so they reach outside the grid only if they have more places than it has cells.
        if windows * places > stencil.cells() {
            let inside = stencil.unfold(&Tensor::ones((stencil.cells(), 1), qkv.dtype(), qkv.device())?)?;
            let penalty = inside.affine(-f64::from(NEVER), NEVER.into())?;
            scores = scores.broadcast_add(&penalty.reshape((windows, 1, 1, places))?)?;
        }
        let mixed = plain::attend(&scores, &parts.get(2)?)?;
        stencil.fold(&mixed.transpose(1, 2)?.reshape((windows, places, self.width))?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (depth, mut output) = (self.depth(), vec![0.0; inputs[0].len() / 3]);
        let (mut weights, mut mixed) = (Vec::new(), vec![0.0; self.stencil.taps() * self.depth()]);
        self.each_head(inputs[0], |head| {
            let [queries, _, values] = &head.parts;
            for (tile, (queries, mixed)) in
                queries.chunks(QUERIES * depth).zip(mixed.chunks_mut(QUERIES * depth)).enumerate()
            {
                self.weigh(head, tile, queries, inputs.get(1).copied(), &mut weights);
                product(
                    mixed,
                    Matrix::new(&weights, queries.len() / depth).t(),
                    Matrix::new(values, depth),
                    Onto::Zero,
                );
            }
            scatter(&mut output, &mixed, &head.cells, self.channels(head, 0, 1));
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (depth, places, bias) = (self.depth(), self.stencil.taps(), inputs.get(1).copied());
        let (mut back, mut bias_back) = (vec![0.0; inputs[0].len()], vec![0.0; bias.map_or(0, <[f32]>::len)]);
        let (mut weights, mut scores, mut slopes) = (Vec::new(), Vec::new(), Vec::new());
        let mut sums = [(); 3].map(|()| vec![0.0; places * depth]);
        self.each_head(inputs[0], |head| {
            let ([queries, keys, values], [to_queries, to_keys, to_values]) = (&head.parts, &mut sums);
            gather(&mut slopes, &gradient, &head.cells, self.channels(head, 0, 1));
            for (tile, (queries, slopes)) in
                queries.chunks(QUERIES * depth).zip(slopes.chunks(QUERIES * depth)).enumerate()
            {
                let (count, slopes) = (queries.len() / depth, Matrix::new(slopes, depth));
                let onto = if tile == 0 { Onto::Zero } else { Onto::Output };
                self.weigh(head, tile, queries, bias, &mut weights);
                product(to_values, Matrix::new(&weights, count), slopes, onto);
                scores.resize(weights.len(), 0.0);
                product(&mut scores, Matrix::new(values, depth), Matrix::new(&slopes.transposed(), count), Onto::Zero);
                through_softmax(&mut scores, &weights, count);
                for (key, scores) in scores.chunks(count).enumerate().take_while(|_| bias.is_some()) {
                    simd::add_to(&mut bias_back[self.bias_start(head, tile) + key * places..][..count], scores);
                }
                let scores = Matrix::new(&scores, count);
                product(to_keys, scores, Matrix::new(queries, depth), onto);
                product(&mut to_queries[tile * QUERIES * depth..], scores.t(), Matrix::new(keys, depth), Onto::Zero);
            }
            simd::scale(to_queries, self.scale());
            for (part, sums) in sums.iter().enumerate() {
                scatter(&mut back, sums, &head.cells, self.channels(head, part, 3));
            }
        });
        vec![back, bias_back]
    }
}

/// Turns the gradient of the weights, `[keys, count]`, into that of the scores.
fn through_softmax(gradient: &mut [f32], weights: &[f32], count: usize) {
    vectorized!(simd => for at in simd.spans(count) {
        let mut mean = simd.splat(0.0);
        for (slopes, weights) in gradient.chunks_exact(count).zip(weights.chunks_exact(count)) {
            mean = mean + simd.load(slopes, at) * simd.load(weights, at);
        }
        for (slopes, weights) in gradient.chunks_exact_mut(count).zip(weights.chunks_exact(count)) {
            ((simd.load(slopes, at) - mean) * simd.load(weights, at)).store(slopes, at);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn attention_matches_its_twin() -> Result<()> {
        check::on_random_sizes(10, [2, 9, 17, 3, 20, 4], |[batch, y, x, heads, depth, size]| {
            let qkv = noise(0, &[batch, y, x + 1, 3 * heads * depth]);
            let bias = |places| noise(1, &[heads, places, places]);
            check::twins(std::slice::from_ref(&qkv), |x| attention(&x[0], heads, None, None))?;
            check::twins(&[qkv.clone(), bias(y * (x + 1))], |x| attention(&x[0], heads, None, Some(&x[1])))?;
            let windows = Windows { size: size + 1, shift: depth % (size + 1), periodic: vec![heads == 1, true] };
            check::twins(&[qkv, bias((size + 1).pow(2))], |x| attention(&x[0], heads, Some(&windows), Some(&x[1])))
        })
    }

    /// With equal scores, each token gets the mean of its window's values.
    #[test]
    fn shifted_windows_wrap_only_on_a_periodic_axis() -> Result<()> {
        let qkv = Tensor::new(
            &[[[0f32, 0.0, 1.0], [0.0, 0.0, 2.0], [0.0, 0.0, 4.0], [0.0, 0.0, 9.0]]],
            &candle_core::Device::Cpu,
        )?;
        for (shift, periodic, means) in
            [(0, false, [1.5, 1.5, 6.5, 6.5]), (1, false, [1.0, 3.0, 3.0, 9.0]), (1, true, [5.0, 3.0, 3.0, 5.0])]
        {
            let windows = Windows { size: 2, shift, periodic: vec![periodic] };
            assert_eq!(attention(&qkv, 1, Some(&windows), None)?.flatten_all()?.to_vec1::<f32>()?, means);
        }
        Ok(())
    }
}
