//! Group norm and layer norm, each with the activation that follows: act((x − mean) / √(variance + ε) · scale + shift).
//!
//! There is no batch norm: it would make a sample's output depend on its micro-batch.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use pulp::Simd;

use crate::tensor::fused::{self, Op};
use crate::tensor::simd::{Lanes, Span, Vectors, vectorized};
use crate::tensor::values::blank;
use crate::tensor::{Activation, Init, Scope};

const EPSILON: f64 = 1e-5;
/// Cells summed in `f32`, before their sum joins one in `f64`.
const STRETCH: usize = 64;

pub struct Norm {
    /// `None` for layer norm.
    groups: Option<usize>,
    activation: Activation,
    scale: Tensor,
    shift: Tensor,
}

impl Norm {
    /// Over all the cells of a sample, in each group of channels.
    pub fn group(scope: &Scope, groups: usize, channels: usize, activation: Activation) -> Result<Self> {
        ensure!(groups > 0 && channels.is_multiple_of(groups), "{groups} groups do not divide {channels} channels");
        Ok(Self { groups: Some(groups), ..Self::layer(scope, channels, activation)? })
    }

    /// Over the channels of each cell.
    pub fn layer(scope: &Scope, channels: usize, activation: Activation) -> Result<Self> {
        let scale = scope.get("scale", &[channels], Init::Constant(1.0))?;
        Ok(Self { groups: None, activation, scale, shift: scope.get("shift", &[channels], Init::Constant(0.0))? })
    }

    /// Layer norm that does not learn: it has this scale, and no shift.
    pub fn fixed(scope: &Scope, channels: usize, scale: f32) -> Result<Self> {
        let all = |value: f32| scope.constant(vec![value.into(); channels], &[channels]);
        Ok(Self { groups: None, activation: Activation::Identity, scale: all(scale)?, shift: all(0.0)? })
    }

    /// From `[batch, .., channels]` to the same.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (channels, activation) = (self.scale.elem_count(), self.activation);
        let fits = x.rank() > 1 && x.elem_count() > 0 && x.dims().ends_with(&[channels]);
        ensure!(fits, "a norm of {channels} channels was given shape {:?}", x.dims());
        let inputs = [x, &self.scale, &self.shift];
        match self.groups {
            Some(groups) => fused::apply(GroupNorm { batch: x.dim(0)?, groups, activation }, &inputs, x.shape()),
            None => fused::apply(LayerNorm(activation), &inputs, x.shape()),
        }
    }
}

/// The plain twin of both. `grouped` is the input, shaped so that its statistics are over `axes`.
fn normalize(grouped: &Tensor, axes: &[usize], inputs: &[Tensor], activation: Activation) -> Result<Tensor> {
    let centred = grouped.broadcast_sub(&grouped.mean_keepdim(axes)?)?;
    let deviation = (centred.sqr()?.mean_keepdim(axes)? + EPSILON)?.sqrt()?;
    let standard = centred.broadcast_div(&deviation)?.reshape(inputs[0].shape())?;
    activation.plain(&standard.broadcast_mul(&inputs[1])?.broadcast_add(&inputs[2])?)
}

struct GroupNorm {
    batch: usize,
    groups: usize,
    activation: Activation,
}

/// One sample's statistics, repeated for each channel of a group.
struct Moments {
    mean: Vec<f32>,
    /// One over the standard deviation.
    precision: Vec<f32>,
}

impl GroupNorm {
    /// From each channel's sum over a sample of `len` values to its group's mean.
    fn means(&self, sums: &[f64], len: usize) -> Vec<f32> {
        let mean = |group: &[f64]| (group.iter().sum::<f64>() / (len / self.groups) as f64) as f32;
        sums.chunks(sums.len() / self.groups).flat_map(|group| std::iter::repeat_n(mean(group), group.len())).collect()
    }

    fn moments(&self, sample: &[f32], width: usize) -> Moments {
        // Two passes, as the mean may be far larger than the deviation.
        let mean_of = |centre: &[f32], squared: bool| {
            let mut sums = vec![0.0; width];
            vectorized!(simd => for cells in sample.chunks(STRETCH * width) {
                for at in simd.spans(width) {
                    let (centre, mut sum) = (simd.load(centre, at), simd.splat(0.0));
                    for cell in cells.chunks_exact(width) {
                        let value = simd.load(cell, at) - centre;
                        sum = sum + if squared { value * value } else { value };
                    }
                    add_widened(&mut sums, at, sum);
                }
            });
            self.means(&sums, sample.len())
        };
        let mean = mean_of(&vec![0.0; width], false);
        let precision =
            mean_of(&mean, true).iter().map(|variance| (variance + EPSILON as f32).sqrt().recip()).collect();
        Moments { mean, precision }
    }
}

#[inline(always)]
fn add_widened<S: Simd>(sums: &mut [f64], at: Span, values: Lanes<S>) {
    let values: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&values.1));
    for (sum, &value) in sums[at.start..][..at.len].iter_mut().zip(values) {
        *sum += f64::from(value);
    }
}

impl Op for GroupNorm {
    type Saved = Vec<Moments>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let grouped = inputs[0].reshape((self.batch, (), self.groups, inputs[1].elem_count() / self.groups))?;
        normalize(&grouped, &[1, 3], inputs, self.activation)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, Vec<Moments>) {
        let (x, scale, shift, width) = (inputs[0], inputs[1], inputs[2], inputs[1].len());
        let (mut output, mut saved) = (Vec::with_capacity(x.len()), Vec::new());
        for sample in x.chunks(x.len() / self.batch) {
            let moments = self.moments(sample, width);
            for cells in sample.chunks(STRETCH * width) {
                let start = output.len();
                output.extend_from_slice(cells);
                let cells = &mut output[start..];
                vectorized!(simd => for at in simd.spans(width) {
                    let factor = simd.load(&moments.precision, at) * simd.load(scale, at);
                    let (mean, shift) = (simd.load(&moments.mean, at), simd.load(shift, at));
                    for cell in cells.chunks_exact_mut(width) {
                        (simd.load(cell, at) - mean).mul_add(factor, shift).store(cell, at);
                    }
                });
                self.activation.apply(cells, &mut []);
            }
            saved.push(moments);
        }
        (output, saved)
    }

    fn backward(&self, inputs: &[&[f32]], saved: &Vec<Moments>, mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (x, scale, shift, width) = (inputs[0], inputs[1], inputs[2], inputs[1].len());
        let (len, mut totals) = (x.len() / self.batch, [vec![0.0; width], vec![0.0; width]]);
        for ((sample, gradient), moments) in x.chunks(len).zip(gradient.chunks_mut(len)).zip(saved) {
            // The gradients of the scale and of the shift.
            let mut sums = [vec![0.0; width], vec![0.0; width]];
            vectorized!(simd => for (cells, slopes) in sample.chunks(STRETCH * width).zip(gradient.chunks_mut(STRETCH * width)) {
                for at in simd.spans(width) {
                    let (mean, precision) = (simd.load(&moments.mean, at), simd.load(&moments.precision, at));
                    let (scale, shift) = (simd.load(scale, at), simd.load(shift, at));
                    let (mut along, mut sum) = (simd.splat(0.0), simd.splat(0.0));
                    for (cell, slopes) in cells.chunks_exact(width).zip(slopes.chunks_exact_mut(width)) {
                        let standard = (simd.load(cell, at) - mean) * precision;
                        let slope = simd.load(slopes, at) * self.activation.with_slope(standard.mul_add(scale, shift)).1;
                        (along, sum) = (slope.mul_add(standard, along), sum + slope);
                        slope.store(slopes, at);
                    }
                    add_widened(&mut sums[0], at, along);
                    add_widened(&mut sums[1], at, sum);
                }
            });
            let [along, level] = sums.each_ref().map(|sums| {
                self.means(&sums.iter().zip(scale).map(|(sum, &scale)| sum * f64::from(scale)).collect::<Vec<_>>(), len)
            });
            vectorized!(simd => for (cells, slopes) in sample.chunks(STRETCH * width).zip(gradient.chunks_mut(STRETCH * width)) {
                for at in simd.spans(width) {
                    let (mean, precision) = (simd.load(&moments.mean, at), simd.load(&moments.precision, at));
                    let (scale, level) = (simd.load(scale, at) * precision, -simd.load(&level, at) * precision);
                    let along = -simd.load(&along, at) * precision * precision;
                    for (cell, slopes) in cells.chunks_exact(width).zip(slopes.chunks_exact_mut(width)) {
                        let common = (simd.load(cell, at) - mean).mul_add(along, level);
                        simd.load(slopes, at).mul_add(scale, common).store(slopes, at);
                    }
                }
            });
            totals.iter_mut().flatten().zip(sums.iter().flatten()).for_each(|(total, &sum)| *total += sum as f32);
        }
        [gradient].into_iter().chain(totals).collect()
    }
}

struct LayerNorm(Activation);

impl Op for LayerNorm {
    /// Each cell's mean, and one over its standard deviation.
    type Saved = Vec<[f32; 2]>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        normalize(&inputs[0].reshape(((), inputs[1].elem_count()))?, &[1], inputs, self.0)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, Self::Saved) {
        let (x, scale, shift, width) = (inputs[0], inputs[1], inputs[2], inputs[1].len());
        let (mut output, mut saved) = (blank(x.len()), vec![[0.0; 2]; x.len() / width]);
        let share = (width as f32).recip();
        vectorized!(simd => {
            // Each cell's statistics are a long chain of steps. In a loop of their own, several cells' overlap.
            for ((cell, centred), saved) in x.chunks_exact(width).zip(output.chunks_exact_mut(width)).zip(&mut saved) {
                let (mut sum, mut squares) = (simd.splat(0.0), simd.splat(0.0));
                for at in simd.spans(width) {
                    sum = sum + simd.load(cell, at);
                }
                let mean = sum.sum() * share;
                for at in simd.spans(width) {
                    (simd.load(cell, at) - mean).store(centred, at);
                    // Loaded again, the lanes past a short span are zero.
                    let value = simd.load(centred, at);
                    squares = value.mul_add(value, squares);
                }
                *saved = [mean, (squares.sum() * share + EPSILON as f32).sqrt().recip()];
            }
            for (cell, &[_, precision]) in output.chunks_exact_mut(width).zip(&saved) {
                for at in simd.spans(width) {
                    (simd.load(cell, at) * precision).mul_add(simd.load(scale, at), simd.load(shift, at)).store(cell, at);
                }
            }
        });
        self.0.apply(&mut output, &mut []);
        (output, saved)
    }

    fn backward(&self, inputs: &[&[f32]], saved: &Self::Saved, mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (x, scale, shift, width) = (inputs[0], inputs[1], inputs[2], inputs[1].len());
        let (mut scales, mut shifts, share) = (vec![0.0; width], vec![0.0; width], (width as f32).recip());
        let cells = x.chunks_exact(width).zip(gradient.chunks_exact_mut(width)).zip(saved);
        vectorized!(simd => for ((cell, slopes), &[mean, precision]) in cells {
            let (mut along, mut level) = (simd.splat(0.0), simd.splat(0.0));
            for at in simd.spans(width) {
                let (standard, scale) = ((simd.load(cell, at) - mean) * precision, simd.load(scale, at));
                let slope = simd.load(slopes, at) * self.0.with_slope(standard.mul_add(scale, simd.load(shift, at))).1;
                (slope * standard).add_into(&mut scales, at);
                slope.add_into(&mut shifts, at);
                let slope = slope * scale;
                (along, level) = (slope.mul_add(standard, along), level + slope);
                slope.store(slopes, at);
            }
            let (along, level) = (along.sum() * share * precision, level.sum() * share);
            for at in simd.spans(width) {
                ((simd.load(slopes, at) - (simd.load(cell, at) - mean).mul_add(along, level)) * precision).store(slopes, at);
            }
        });
        vec![gradient, scales, shifts]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{DType, Device};

    use super::*;
    use crate::tensor::{Parameters, check};

    #[test]
    fn both_match_their_twins() -> Result<()> {
        check::on_random_sizes(9, [3, 150, 5, 12], |[batch, cells, groups, size]| {
            let (channels, activation) =
                (groups * (size + 2), [Activation::Identity, Activation::Gelu, Activation::Silu][cells % 3]);
            let x = [check::noise(0, &[batch, cells, channels])];
            check::layer(&x, |scope, x| Norm::group(scope, groups, channels, activation)?.forward(&x[0]))?;
            check::layer(&x, |scope, x| Norm::layer(scope, channels, activation)?.forward(&x[0]))
        })
    }

    #[test]
    fn a_large_mean_on_a_large_grid_costs_no_accuracy() -> Result<()> {
        let parameters = Parameters::new(0, &Device::Cpu);
        let norm = Norm::group(&parameters.detached(), 1, 2, Activation::Identity)?;
        let standard = norm.forward(&(check::noise(0, &[1, 500_000, 2]) + 1000.0)?)?.to_dtype(DType::F64)?;
        assert!(standard.mean_all()?.to_scalar::<f64>()?.abs() < 1e-4);
        assert!((standard.sqr()?.mean_all()?.to_scalar::<f64>()? - 1.0).abs() < 1e-4);
        Ok(())
    }
}
