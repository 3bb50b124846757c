//! Values that scale other values: an LSTM's gates, and the modulation of tokens by their sample.

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};
use pulp::Simd;

use crate::tensor::Activation;
use crate::tensor::fused::{self, Op};
use crate::tensor::simd::{Lanes, Span, Vectors, vectorized};

/// From `gates`, `[.., (i, f, g, o)]`, and `state`, `[.., (h, c)]`, to the next state:
/// c′ = σ(f)·c + σ(i)·tanh g and h′ = σ(o)·tanh c′.
pub fn lstm(gates: &Tensor, state: &Tensor) -> Result<Tensor> {
    let width = state.dim(D::Minus1)? / 2;
    let shape = |parts: usize| [&state.dims()[..state.rank() - 1], &[parts * width.max(1)]].concat();
    ensure!(
        gates.dims() == shape(4) && state.dims() == shape(2),
        "gates of shape {:?} do not fit a state of shape {:?}",
        gates.dims(),
        state.dims()
    );
    fused::apply(Lstm { width }, &[gates, state], state.shape())
}

/// x·(`base` + factor) + term. `factor` has a value for each sample and channel; `term` has those or the shape of `x`.
pub fn modulate(x: &Tensor, base: f32, factor: &Tensor, term: &Tensor) -> Result<Tensor> {
    let (batch, width) = (x.dim(0)?, x.dim(D::Minus1)?);
    let fits =
        x.elem_count() > 0 && factor.elem_count() == batch * width && [x.dims(), factor.dims()].contains(&term.dims());
    ensure!(fits, "shapes {:?} and {:?} cannot modulate {:?}", factor.dims(), term.dims(), x.dims());
    fused::apply(Modulate { batch, width, base }, &[x, factor, term], x.shape())
}

type WithSlope<S> = (Lanes<S>, Lanes<S>);

struct Lstm {
    width: usize,
}

impl Lstm {
    /// The four gates and tanh c′, each with its slope, and then c′.
    #[inline(always)]
    fn open<S: Simd>(&self, simd: S, gates: &[f32], c: Lanes<S>, at: Span) -> ([WithSlope<S>; 5], Lanes<S>) {
        let i = sigmoid(simd.load(gates, at));
        let f = sigmoid(simd.load(gates, at.after(self.width)));
        let g = Activation::Tanh.with_slope(simd.load(gates, at.after(2 * self.width)));
        let o = sigmoid(simd.load(gates, at.after(3 * self.width)));
        let next = f.0.mul_add(c, i.0 * g.0);
        ([i, f, g, o, Activation::Tanh.with_slope(next)], next)
    }
}

#[inline(always)]
fn sigmoid<S: Simd>(x: Lanes<S>) -> WithSlope<S> {
    let (tanh, slope) = Activation::Tanh.with_slope(x * 0.5);
    (tanh.mul_add(0.5, 0.5), slope * 0.25)
}

impl Op for Lstm {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let part = |of: usize, part: usize| inputs[of].narrow(D::Minus1, part * self.width, self.width);
        let gate = |index| (part(0, index)? * 0.5)?.tanh()?.affine(0.5, 0.5);
        let next = ((gate(1)? * part(1, 1)?)? + (gate(0)? * part(0, 2)?.tanh()?)?)?;
        Ok(Tensor::cat(&[(gate(3)? * next.tanh()?)?, next], D::Minus1)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (width, mut state) = (self.width, inputs[1].to_vec());
        vectorized!(simd => for (gates, state) in inputs[0].chunks_exact(4 * width).zip(state.chunks_exact_mut(2 * width)) {
            for at in simd.spans(width) {
                let ([.., o, squashed], next) = self.open(simd, gates, simd.load(state, at.after(width)), at);
                (o.0 * squashed.0).store(state, at);
                next.store(state, at.after(width));
            }
        });
        (state, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (width, mut back) = (self.width, inputs[0].to_vec());
        let cells = back.chunks_exact_mut(4 * width).zip(inputs[1].chunks_exact(2 * width));
        vectorized!(simd => for ((gates, state), slopes) in cells.zip(gradient.chunks_exact_mut(2 * width)) {
            for at in simd.spans(width) {
                let (c, to_h) = (simd.load(state, at.after(width)), simd.load(slopes, at));
                let ([i, f, g, o, squashed], _) = self.open(simd, gates, c, at);
                let to_c = (to_h * o.0).mul_add(squashed.1, simd.load(slopes, at.after(width)));
                (to_c * g.0 * i.1).store(gates, at);
                (to_c * c * f.1).store(gates, at.after(width));
                (to_c * i.0 * g.1).store(gates, at.after(2 * width));
                (to_h * squashed.0 * o.1).store(gates, at.after(3 * width));
                simd.splat(0.0).store(slopes, at);
                (to_c * f.0).store(slopes, at.after(width));
            }
        });
        vec![back, gradient]
    }
}

struct Modulate {
    batch: usize,
    width: usize,
    base: f32,
}

impl Modulate {
    /// Where each token's values start, and those of its factor and its term.
    fn places(&self, inputs: &[&[f32]]) -> Vec<[usize; 3]> {
        let place = |token: usize| {
            let sample = token / (inputs[0].len() / self.batch) * self.width;
            [token, sample, if inputs[2].len() == inputs[0].len() { token } else { sample }]
        };
        (0..inputs[0].len()).step_by(self.width).map(place).collect()
    }
}

impl Op for Modulate {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let tokens = |input: usize| inputs[input].reshape((self.batch, (), self.width));
        let scaled = tokens(0)?.broadcast_mul(&(tokens(1)? + f64::from(self.base))?)?;
        Ok(scaled.broadcast_add(&tokens(2)?)?.reshape(inputs[0].shape())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (mut output, places) = (vec![0.0; inputs[0].len()], self.places(inputs));
        vectorized!(simd => for [token, factor, term] in places {
            for at in simd.spans(self.width) {
                let (factor, term) = (simd.load(inputs[1], at.after(factor)) + self.base, simd.load(inputs[2], at.after(term)));
                simd.load(inputs[0], at.after(token)).mul_add(factor, term).store(&mut output, at.after(token));
            }
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (mut factors, mut terms, places) =
            (vec![0.0; inputs[1].len()], vec![0.0; inputs[2].len()], self.places(inputs));
        vectorized!(simd => for [token, factor, term] in places {
            for at in simd.spans(self.width) {
                let slope = simd.load(&gradient, at.after(token));
                (slope * simd.load(inputs[0], at.after(token))).add_into(&mut factors, at.after(factor));
                slope.add_into(&mut terms, at.after(term));
                (slope * (simd.load(inputs[1], at.after(factor)) + self.base)).store(&mut gradient, at.after(token));
            }
        });
        vec![gradient, factors, terms]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn both_match_their_twins() -> Result<()> {
        check::on_random_sizes(4, [3, 9, 37], |[batch, cells, width]| {
            let tokens = |seed, parts| noise(seed, &[batch, cells, parts * width]);
            check::twins(&[tokens(0, 4), tokens(1, 2)], |x| lstm(&x[0], &x[1]))?;
            let inputs = [tokens(0, 1), noise(1, &[batch, width]), noise(2, &[batch, width])];
            check::twins(&inputs, |x| modulate(&modulate(&x[0], 1.0, &x[1], &x[2])?, 0.0, &x[2], &x[0]))
        })
    }
}
