//! Sums, joins, small products and losses.
//!
//! Candle has them too, but between fused ops these cost one pass over memory where its own cost several.

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};

use crate::tensor::fused::{self, Op};
use crate::tensor::plain;
use crate::tensor::simd::{self, Vectors, vectorized};
use crate::tensor::values::{blank, blank_if};

/// The sum. `right` may lack leading axes, along which it is repeated.
pub fn add(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    ensure!(left.dims().ends_with(right.dims()), "cannot add shape {:?} to {:?}", right.dims(), left.dims());
    fused::apply(Add, &[left, right], left.shape())
}

/// The channels of each part in turn.
pub fn join(parts: &[&Tensor]) -> Result<Tensor> {
    let split = |part: &&Tensor| part.dims().split_last().map(|(&width, cells)| (cells.to_vec(), width));
    let (cells, widths): (Vec<_>, Vec<_>) = parts.iter().filter_map(split).unzip();
    let alike = !parts.is_empty() && cells.len() == parts.len() && cells.iter().all(|shape| *shape == cells[0]);
    ensure!(alike && !widths.contains(&0), "cannot join cells of shapes {cells:?} with {widths:?} channels");
    let shape = [&cells[0][..], &[widths.iter().sum()]].concat();
    fused::apply(Join { widths }, parts, shape)
}

/// A small matrix product in each cell: from `[.., rows · terms]` and `[.., terms · columns]` to `[.., rows · columns]`.
pub fn small_products(left: &Tensor, right: &Tensor, terms: usize) -> Result<Tensor> {
    let (cells, rows, columns) = (left.rank().max(1) - 1, left.dim(D::Minus1)?, right.dim(D::Minus1)?);
    let fits = left.dims()[..cells] == right.dims()[..right.rank() - 1] && left.elem_count() * columns > 0;
    let divides = rows.is_multiple_of(terms) && columns.is_multiple_of(terms);
    ensure!(fits && divides, "shapes {:?} and {:?} have no products of {terms} terms", left.dims(), right.dims());
    let op = SmallProducts { rows: rows / terms, terms, columns: columns / terms };
    let shape = [&left.dims()[..cells], &[op.rows * op.columns]].concat();
    fused::apply(op, &[left, right], shape)
}

/// Σ weight·(forecast − truth)², a scalar. All have one shape, and `weight` gets no gradient.
pub fn squared_error(forecast: &Tensor, truth: &Tensor, weight: Option<&Tensor>) -> Result<Tensor> {
    let weight = weight.map(Tensor::detach);
    let inputs: Vec<_> = [forecast, truth].into_iter().chain(&weight).collect();
    let shapes: Vec<_> = inputs.iter().map(|input| input.dims()).collect();
    ensure!(shapes.iter().all(|shape| *shape == shapes[0]), "cannot compare shapes {shapes:?}");
    fused::apply(SquaredError, &inputs, ())
}

struct Add;

impl Op for Add {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(inputs[0].broadcast_add(&inputs[1])?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut sum = inputs[0].to_vec();
        sum.chunks_mut(inputs[1].len().max(1)).for_each(|sum| simd::add_to(sum, inputs[1]));
        (sum, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let (first, others) = gradient.split_at(if wanted[1] { inputs[1].len() } else { 0 });
        let mut right = first.to_vec();
        if !right.is_empty() {
            simd::add_rows(&mut right, others);
        }
        vec![gradient, right]
    }
}

struct Join {
    widths: Vec<usize>,
}

impl Join {
    /// Each part's first channel in the whole, and its width.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.widths.iter().scan(0, |next, &width| Some((std::mem::replace(next, *next + width), width)))
    }
}

impl Op for Join {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(Tensor::cat(inputs, D::Minus1)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let total = self.widths.iter().sum();
        let mut whole = blank(inputs[0].len() / self.widths[0] * total);
        for (part, (first, width)) in inputs.iter().zip(self.places()) {
            vectorized!(simd => for (cell, whole) in part.chunks_exact(width).zip(whole.chunks_exact_mut(total)) {
                for at in simd.spans(width) {
                    simd.load(cell, at).store(whole, at.after(first));
                }
            });
        }
        (whole, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let total = self.widths.iter().sum();
        let part = |(index, (first, width)): (usize, (usize, usize))| {
            let mut part = blank_if(wanted[index], inputs[index].len());
            vectorized!(simd => for (cell, whole) in part.chunks_exact_mut(width).zip(gradient.chunks_exact(total)) {
                for at in simd.spans(width) {
                    simd.load(whole, at.after(first)).store(cell, at);
                }
            });
            part
        };
        self.places().enumerate().map(part).collect()
    }
}

struct SmallProducts {
    rows: usize,
    terms: usize,
    columns: usize,
}

impl SmallProducts {
    /// Calls `work` with the places of every two factors, and of the sum that they are part of.
    fn each_term(&self, left: usize, mut work: impl FnMut([usize; 3])) {
        let Self { rows, terms, columns } = *self;
        for row in 0..rows {
            for term in 0..terms {
                for column in 0..columns {
                    for cell in 0..left / (rows * terms) {
                        let line = cell * rows + row;
                        work([line * terms + term, (cell * terms + term) * columns + column, line * columns + column]);
                    }
                }
            }
        }
    }
}

impl Op for SmallProducts {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let Self { rows, terms, columns } = *self;
        let products =
            inputs[0].reshape(((), rows, terms, 1))?.broadcast_mul(&inputs[1].reshape(((), 1, terms, columns))?)?;
        Ok(products.sum(2)?.reshape([&inputs[0].dims()[..inputs[0].rank() - 1], &[rows * columns]].concat())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut output = vec![0.0; inputs[0].len() / self.terms * self.columns];
        self.each_term(inputs[0].len(), |[left, right, sum]| output[sum] += inputs[0][left] * inputs[1][right]);
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (mut to_left, mut to_right) = (vec![0.0; inputs[0].len()], vec![0.0; inputs[1].len()]);
        self.each_term(inputs[0].len(), |[left, right, sum]| {
            to_left[left] += gradient[sum] * inputs[1][right];
            to_right[right] += gradient[sum] * inputs[0][left];
        });
        vec![to_left, to_right]
    }
}

struct SquaredError;

impl Op for SquaredError {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let squares = (&inputs[0] - &inputs[1])?.sqr()?;
        plain::total(&inputs.get(2).map_or(Ok(squares.clone()), |weight| squares * weight)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        // Short stretches are summed in f32 and their sums in f64, so that a large grid loses no digits.
        const STRETCH: usize = 4096;
        let (forecast, truth, weight) = (inputs[0], inputs[1], inputs.get(2));
        let mut total = 0.0;
        vectorized!(simd => for start in (0..forecast.len()).step_by(STRETCH) {
            let mut sum = simd.splat(0.0);
            for at in simd.spans(STRETCH.min(forecast.len() - start)) {
                let error = simd.load(forecast, at.after(start)) - simd.load(truth, at.after(start));
                let weighed = if let Some(weight) = weight { error * simd.load(weight, at.after(start)) } else { error };
                sum = error.mul_add(weighed, sum);
            }
            total += f64::from(sum.sum());
        });
        (vec![total as f32], ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let slopes = |wanted: bool, scale: f32| {
            let errors = inputs[0].iter().zip(inputs[1]).take(if wanted { usize::MAX } else { 0 });
            let mut slopes: Vec<_> = errors.map(|(forecast, truth)| scale * (forecast - truth)).collect();
            if let Some(weight) = inputs.get(2) {
                simd::multiply(&mut slopes, weight);
            }
            slopes
        };
        vec![slopes(wanted[0], 2.0 * gradient[0]), slopes(wanted[1], -2.0 * gradient[0])]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn ops_match_their_twins() -> Result<()> {
        check::on_random_sizes(6, [3, 90, 40, 20], |[batch, cells, width, other]| {
            let [left, right, weight] = [0, 1, 2].map(|seed| noise(seed, &[batch, cells, width]));
            let (row, narrow) = (noise(3, &[cells, width]), noise(4, &[batch, cells, other]));
            check::twins(&[left.clone(), row], |x| add(&add(&x[0], &x[0])?, &x[1]))?;
            check::twins(&[left.clone(), narrow], |x| join(&[&x[0], &x[1], &x[0]]))?;
            let (terms, columns) = (batch + 1, other % 3 + 1);
            let factors = [noise(5, &[cells, 2 * terms]), noise(6, &[cells, terms * columns])];
            check::twins(&factors, |x| small_products(&x[0], &x[1], terms))?;
            let (pair, weight) = ([left, right], weight.abs()?);
            check::twins(&pair, |x| squared_error(&x[0], &x[1], None))?;
            check::twins(&pair, |x| squared_error(&x[0], &x[1], Some(&weight.to_dtype(x[0].dtype())?)))
        })
    }
}
