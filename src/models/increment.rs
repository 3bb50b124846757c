//! From a backbone's output to a forecast: the last frame plus a change, kept within bounds.

use anyhow::Result;
use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp1, D, Layout, Shape, Tensor};

use crate::fields::{Channel, Task};
use crate::models::{Frames, roles};
use crate::tensor::fused::{self, Op};
use crate::tensor::resident;

/// The last frame of `history`, plus `change` in units of the change that is typical at each lead.
pub fn advance(task: &Task, history: &Tensor, change: &Tensor) -> Result<Tensor> {
    let (frames, change) = (Frames::of(task), &roles::with_every_channel(task, change)?);
    let scales = (0..task.horizon * task.state.len()).map(|output| frames.unit(output)).collect();
    fused::apply(
        Advance { scales, channels: task.state.len(), past: history.dim(D::Minus1)? },
        &[history, change],
        change.shape(),
    )
}

/// Clamps normalised values to their channels' bounds. A clamped value keeps a gradient that would bring it back: a
/// forecast of rain that is below zero must still feel the rain that it misses. It loses one that would take it further
/// out, which nothing would ever satisfy.
pub fn bound(channels: &[Channel], forecast: &Tensor) -> Result<Tensor> {
    if channels.iter().all(|channel| channel.bounds == Default::default()) {
        return Ok(forecast.clone());
    }
    let limits = |channel: &Channel| (channel.normalise(channel.limits().0), channel.normalise(channel.limits().1));
    let (low, high) = channels.iter().cycle().take(forecast.dim(D::Minus1)?).map(limits).unzip();
    fused::apply(Bound { low, high }, &[forecast], forecast.shape())
}

struct Advance {
    /// For each lead and channel.
    scales: Vec<f32>,
    channels: usize,
    /// Values of history in a cell.
    past: usize,
}

impl Advance {
    /// For each lead and channel, its place in a cell's history.
    fn sources(&self) -> Vec<usize> {
        (0..self.scales.len()).map(|place| self.past - self.channels + place % self.channels).collect()
    }
}

impl Op for Advance {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let last = inputs[0].narrow(D::Minus1, self.past - self.channels, self.channels)?;
        let repeated = Tensor::cat(&vec![last; self.scales.len() / self.channels], D::Minus1)?;
        Ok((repeated + inputs[1].broadcast_mul(&resident::like(&self.scales, &inputs[1])?)?)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (mut forecast, sources) = (inputs[1].to_vec(), self.sources());
        for (cell, past) in forecast.chunks_exact_mut(self.scales.len()).zip(inputs[0].chunks_exact(self.past)) {
            for ((value, scale), &source) in cell.iter_mut().zip(&self.scales).zip(&sources) {
                *value = *value * scale + past[source];
            }
        }
        (forecast, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), mut gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let (mut history, sources) = (crate::tensor::dense::zeros_if(wanted[0], inputs[0].len()), self.sources());
        for (past, cell) in history.chunks_exact_mut(self.past).zip(gradient.chunks_exact(self.scales.len())) {
            cell.iter().zip(&sources).for_each(|(slope, &source)| past[source] += slope);
        }
        let scales = self.scales.repeat(64);
        gradient
            .chunks_mut(scales.len())
            .for_each(|cells| cells.iter_mut().zip(&scales).for_each(|(slope, scale)| *slope *= scale));
        vec![history, gradient]
    }
}

struct Bound {
    low: Vec<f32>,
    high: Vec<f32>,
}

impl Op for Bound {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let fixed = inputs[0].detach();
        let clamped = fixed
            .broadcast_maximum(&resident::like(&self.low, &fixed)?)?
            .broadcast_minimum(&resident::like(&self.high, &fixed)?)?;
        let inward = Inward { excess: (&fixed - &clamped)? };
        Ok((clamped + (&inputs[0] - fixed)?.apply_op1(inward)?)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut values = inputs[0].to_vec();
        for cell in values.chunks_exact_mut(self.low.len()) {
            for (value, (&low, &high)) in cell.iter_mut().zip(self.low.iter().zip(&self.high)) {
                *value = if *value < low {
                    low
                } else if *value > high {
                    high
                } else {
                    *value
                };
            }
        }
        (values, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let width = self.low.len();
        for (slopes, values) in gradient.chunks_exact_mut(width).zip(inputs[0].chunks_exact(width)) {
            for ((slope, value), (low, high)) in slopes.iter_mut().zip(values).zip(self.low.iter().zip(&self.high)) {
                let outward = (value < low) & (*slope > 0.0) | (value > high) & (*slope < 0.0);
                *slope = if outward { 0.0 } else { *slope };
            }
        }
        vec![gradient]
    }
}

/// Copies a tensor that fills its storage, and drops the slopes whose descent would enlarge `excess`.
struct Inward {
    excess: Tensor,
}

impl CustomOp1 for Inward {
    fn name(&self) -> &'static str {
        "inward"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        Ok((storage.try_clone(layout)?, layout.shape().clone()))
    }

    fn cuda_fwd(&self, storage: &CudaStorage, layout: &Layout) -> candle_core::Result<(CudaStorage, Shape)> {
        Ok((storage.try_clone(layout)?, layout.shape().clone()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, gradient: &Tensor) -> candle_core::Result<Option<Tensor>> {
        let none = gradient.zeros_like()?;
        (gradient * &self.excess)?.lt(&none)?.where_cond(&none, gradient).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;
    use crate::fields::Bounds;
    use crate::fields::testing::{channel, task};
    use crate::tensor::Kernels;
    use crate::tensor::check::{self, noise};

    #[test]
    fn advancing_matches_its_twin() -> Result<()> {
        let task = Task { state: vec![Channel { change: 0.4, ..channel() }, channel()], ..task(&[5, 7], 2, 3) };
        check::twins(&[noise(0, &[2, 5, 7, 4]), noise(1, &[2, 5, 7, 6])], |x| advance(&task, &x[0], &x[1]))
    }

    #[test]
    fn bounds_clamp_values_and_pass_only_gradients_that_lead_back() -> Result<()> {
        let rain = Channel { bounds: Bounds { min: Some(0.0), max: Some(4.0) }, scale: 2.0, ..channel() };
        for kernels in [Kernels::Fused, Kernels::Plain] {
            kernels.install(|| {
                let values = Var::new(&[[-1.0_f32, -1.0, 3.0, 3.0]], &Device::Cpu)?;
                let bounded = bound(&[rain.clone(), channel()], &values)?;
                assert_eq!(bounded.to_vec2::<f32>()?, [[0.0, -1.0, 2.0, 3.0]]);
                for (sign, expected) in [(1.0, [0.0, 1.0, 1.0, 1.0]), (-1.0, [-1.0, -1.0, 0.0, -1.0])] {
                    let loss = (bound(&[rain.clone(), channel()], &values)?.sum_all()? * sign)?;
                    let slopes = fused::gradients(&loss, [&values])?.remove(0).unwrap();
                    assert_eq!(slopes.to_vec2::<f32>()?, [expected]);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
