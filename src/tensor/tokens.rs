//! What the latent spectral model does to its few tokens: attention between two small sets, and a Fourier series.
//!
//! Such sets and their heads are too small for matrix products, so every channel holds a copy of its head's score.

use std::f32::consts::LOG2_E;
use std::f64::consts::PI;

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};

use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product};
use crate::tensor::plain;
use crate::tensor::simd::{Vectors, vectorized};

/// softmax(Q Kᵀ)·V in each head, unscaled. `queries` is `[sets, count, width]`, and the others `[sets, keys, width]`.
pub fn cross_attention(queries: &Tensor, keys: &Tensor, values: &Tensor, heads: usize) -> Result<Tensor> {
    let ((sets, count, width), keys_count) = (queries.dims3()?, keys.dim(1)?);
    let fits =
        keys.dims() == [sets, keys_count, width] && values.dims() == keys.dims() && count * keys.elem_count() > 0;
    ensure!(
        fits && width.is_multiple_of(heads),
        "{heads} heads cannot attend from shape {:?} to {:?}",
        queries.dims(),
        keys.dims()
    );
    fused::apply(Cross { queries: count, keys: keys_count, width, heads }, &[queries, keys, values], queries.shape())
}

/// x + Σₘ aₘ·sin(πmx/M) + bₘ·cos(πmx/M) for m below M, in each channel. `weights` is `[2M − 1, channels]`: b₀, and then
/// aₘ and bₘ in turn.
pub fn series(x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let (rows, width) = weights.dims2()?;
    ensure!(
        rows % 2 == 1 && width > 0 && x.dim(D::Minus1)? == width,
        "shape {:?} is no series for {:?}",
        weights.dims(),
        x.dims()
    );
    fused::apply(Series { terms: rows.div_ceil(2), width }, &[x, weights], x.shape())
}

struct Cross {
    queries: usize,
    keys: usize,
    width: usize,
    heads: usize,
}

impl Cross {
    /// Gives every channel of `pairs` the sum over its head.
    fn sum_heads(&self, pairs: &[f32]) -> Vec<f32> {
        let (width, depth, mut sums) = (self.width, self.width / self.heads, vec![0.0; pairs.len()]);
        let same: Vec<_> =
            (0..width * width).map(|place| f32::from(place / width / depth == place % width / depth)).collect();
        product(&mut sums, Matrix::new(pairs, width), Matrix::new(&same, width), Onto::Zero);
        sums
    }

    /// For each query, where it starts, where its set's keys start, and where its pairs with them start.
    fn places(&self, len: usize) -> impl Iterator<Item = [usize; 3]> + use<> {
        let Self { queries, keys, width, .. } = *self;
        (0..len / width).map(move |query| [query * width, query / queries * keys * width, query * keys * width])
    }
}

impl Op for Cross {
    /// The weight of every pair.
    type Saved = Vec<f32>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let split = |input: usize| {
            let (sets, count, _) = inputs[input].dims3()?;
            inputs[input].reshape((sets, count, self.heads, ()))?.transpose(1, 2)?.contiguous()
        };
        let mixed = plain::attend(&plain::matmul(&split(0)?, &split(1)?.t()?)?, &split(2)?)?;
        Ok(mixed.transpose(1, 2)?.reshape(inputs[0].shape())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, Vec<f32>) {
        let (width, len, set) = (self.width, inputs[0].len(), self.keys * self.width);
        let (mut pairs, mut output) = (vec![0.0; len * self.keys], vec![0.0; len]);
        vectorized!(simd => for [query, keys, first] in self.places(len) {
            for at in simd.spans(width) {
                let query = simd.load(inputs[0], at.after(query));
                for key in (0..set).step_by(width) {
                    (query * simd.load(inputs[1], at.after(keys + key))).store(&mut pairs, at.after(first + key));
                }
            }
        });
        let mut weights = self.sum_heads(&pairs);
        vectorized!(simd => for [query, keys, first] in self.places(len) {
            let (weights, values) = (&mut weights[first..][..set], &inputs[2][keys..][..set]);
            for at in simd.spans(width) {
                let (mut most, mut sum, mut mixed) = (simd.splat(f32::MIN), simd.splat(0.0), simd.splat(0.0));
                for scores in weights.chunks_exact(width) {
                    most = most.max(simd.load(scores, at));
                }
                for scores in weights.chunks_exact_mut(width) {
                    let weight = ((simd.load(scores, at) - most) * LOG2_E).exp2();
                    weight.store(scores, at);
                    sum = sum + weight;
                }
                let share = simd.splat(1.0) / sum;
                for (weights, value) in weights.chunks_exact_mut(width).zip(values.chunks_exact(width)) {
                    let weight = simd.load(weights, at) * share;
                    weight.store(weights, at);
                    mixed = weight.mul_add(simd.load(value, at), mixed);
                }
                mixed.store(&mut output, at.after(query));
            }
        });
        (output, weights)
    }

    fn backward(&self, inputs: &[&[f32]], weights: &Vec<f32>, mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (width, len, set) = (self.width, inputs[0].len(), self.keys * self.width);
        let (mut pairs, mut to_keys, mut to_values) =
            (vec![0.0; weights.len()], vec![0.0; inputs[1].len()], vec![0.0; inputs[2].len()]);
        vectorized!(simd => for [query, keys, first] in self.places(len) {
            for at in simd.spans(width) {
                let (slope, mut mixed) = (simd.load(&gradient, at.after(query)), simd.splat(0.0));
                for key in (0..set).step_by(width) {
                    mixed = simd.load(weights, at.after(first + key)).mul_add(simd.load(inputs[2], at.after(keys + key)), mixed);
                }
                for key in (0..set).step_by(width) {
                    let part = simd.load(weights, at.after(first + key)) * slope;
                    part.add_into(&mut to_values, at.after(keys + key));
                    (part * (simd.load(inputs[2], at.after(keys + key)) - mixed)).store(&mut pairs, at.after(first + key));
                }
            }
        });
        let scores = self.sum_heads(&pairs);
        vectorized!(simd => for [place, keys, first] in self.places(len) {
            for at in simd.spans(width) {
                let (query, mut sum) = (simd.load(inputs[0], at.after(place)), simd.splat(0.0));
                for key in (0..set).step_by(width) {
                    let score = simd.load(&scores, at.after(first + key));
                    (score * query).add_into(&mut to_keys, at.after(keys + key));
                    sum = score.mul_add(simd.load(inputs[1], at.after(keys + key)), sum);
                }
                sum.store(&mut gradient, at.after(place));
            }
        });
        vec![gradient, to_keys, to_values]
    }
}

struct Series {
    terms: usize,
    width: usize,
}

impl Op for Series {
    /// The sine and the cosine of the first term, from which the others follow by turning.
    type Saved = (Vec<f32>, Vec<f32>);

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (x, weights) = (&inputs[0], &inputs[1]);
        (1..self.terms).try_fold(x.broadcast_add(&weights.get(0)?)?, |sum, term| {
            let angle = (x * (PI * term as f64 / self.terms as f64))?;
            let sine = angle.sin()?.broadcast_mul(&weights.get(2 * term - 1)?)?;
            Ok(((sum + sine)? + angle.cos()?.broadcast_mul(&weights.get(2 * term)?)?)?)
        })
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, Self::Saved) {
        let (width, step, mut output) = (self.width, (PI / self.terms as f64) as f32, inputs[0].to_vec());
        let (sines, cosines): Self::Saved = output.iter().map(|x| (x * step).sin_cos()).unzip();
        vectorized!(simd => for first in (0..output.len()).step_by(width) {
            for at in simd.spans(width) {
                let turn = (simd.load(&sines, at.after(first)), simd.load(&cosines, at.after(first)));
                let ((mut sin, mut cos), mut sum) = (turn, simd.load(inputs[1], at));
                for weights in inputs[1][width..].chunks_exact(2 * width) {
                    sum = sin.mul_add(simd.load(weights, at), cos.mul_add(simd.load(weights, at.after(width)), sum));
                    (sin, cos) = (sin.mul_add(turn.1, cos * turn.0), cos * turn.1 - sin * turn.0);
                }
                sum.add_into(&mut output, at.after(first));
            }
        });
        (output, (sines, cosines))
    }

    fn backward(
        &self,
        inputs: &[&[f32]],
        (sines, cosines): &Self::Saved,
        mut gradient: Vec<f32>,
        _: &[bool],
    ) -> Vec<Vec<f32>> {
        let (width, step, mut back) = (self.width, (PI / self.terms as f64) as f32, vec![0.0; inputs[1].len()]);
        vectorized!(simd => for first in (0..gradient.len()).step_by(width) {
            for at in simd.spans(width) {
                let turn = (simd.load(sines, at.after(first)), simd.load(cosines, at.after(first)));
                let ((mut sin, mut cos), mut sum, slope) = (turn, simd.splat(1.0), simd.load(&gradient, at.after(first)));
                slope.add_into(&mut back, at);
                for term in 1..self.terms {
                    let (a, b) = (at.after((2 * term - 1) * width), at.after(2 * term * width));
                    (slope * sin).add_into(&mut back, a);
                    (slope * cos).add_into(&mut back, b);
                    sum = (cos * simd.load(inputs[1], a) - sin * simd.load(inputs[1], b)).mul_add(step * term as f32, sum);
                    (sin, cos) = (sin.mul_add(turn.1, cos * turn.0), cos * turn.1 - sin * turn.0);
                }
                (slope * sum).store(&mut gradient, at.after(first));
            }
        });
        vec![gradient, back]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn both_match_their_twins() -> Result<()> {
        check::on_random_sizes(5, [5, 9, 8, 4, 7], |[sets, count, keys, heads, depth]| {
            let [queries, keys, values] = [(0, count), (1, keys + 1), (2, keys + 1)]
                .map(|(seed, count)| noise(seed, &[sets, count, heads * depth]));
            check::twins(&[queries.clone(), keys, values], |x| cross_attention(&x[0], &x[1], &x[2], heads))?;
            check::twins(&[queries, noise(3, &[2 * count - 1, heads * depth])], |x| series(&x[0], &x[1]))
        })
    }
}
