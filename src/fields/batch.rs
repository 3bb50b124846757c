//! Samples as tensors: normalised, channels last, with zeros and a mask in place of missing cells.

use anyhow::{Result, ensure};
use candle_core::{D, Device, Tensor};

use super::geometry::Geometry;
use super::normalisation::Channel;
use super::task::Task;
use super::windows::{Sample, any_missing};

/// Normalised values, `[batch, *shape, frames × channels]`.
#[derive(Clone)]
pub struct Masked {
    /// Zero where missing.
    pub values: Tensor,
    /// One where a value is present and zero where it is missing. `None` if none is missing.
    pub mask: Option<Tensor>,
}

impl Masked {
    /// From each sample's physical values, `[cells, frames, channels]`.
    pub fn new<'a>(
        samples: impl IntoIterator<Item = &'a [f32]>,
        shape: &[usize],
        channels: &[Channel],
        device: &Device,
    ) -> Result<Self> {
        let samples: Vec<_> = samples.into_iter().collect();
        let mut values = samples.concat();
        normalise(&mut values, channels);
        let width = samples[0].len() / shape.iter().product::<usize>();
        let dims = [&[samples.len()], shape, &[width]].concat();
        let mut mask = None;
        if any_missing(&values) {
            mask = Some(values.iter().map(|value| f32::from(!value.is_nan())).collect::<Vec<_>>());
            values.iter_mut().for_each(|value| *value = if value.is_nan() { 0.0 } else { *value });
        }
        Ok(Self {
            values: Tensor::from_vec(values, dims.as_slice(), device)?,
            mask: mask.map(|mask| Tensor::from_vec(mask, dims.as_slice(), device)).transpose()?,
        })
    }

    /// `other`, with zeros where these values are missing.
    pub fn hide(&self, other: &Tensor) -> Result<Tensor> {
        Ok(self.mask.as_ref().map_or_else(|| Ok(other.clone()), |mask| other * mask)?)
    }
}

#[derive(Clone)]
pub struct Batch {
    /// The first sample's; all have its shape.
    pub geometry: Geometry,
    pub history: Masked,
    /// `[batch, *shape, (history + horizon) × channels]`.
    pub forcing: Option<Tensor>,
    /// `[batch, *shape, channels]`.
    pub statics: Option<Tensor>,
    /// `[batch, 1, .., 1, channels]`.
    pub parameters: Option<Tensor>,
    /// Another program's normalised forecasts of this very history.
    pub given: Option<Tensor>,
}

impl Batch {
    /// In the shape of its forecasts: one in the cells that have a history, and zero in the others.
    pub fn known(&self, task: &Task) -> Result<Tensor> {
        let frame = match &self.history.mask {
            Some(mask) => mask.narrow(D::Minus1, 0, task.state.len())?,
            None => self.history.values.narrow(D::Minus1, 0, task.state.len())?.ones_like()?,
        };
        Ok(Tensor::cat(&vec![frame; task.horizon], D::Minus1)?)
    }

    pub fn new(samples: &[Sample], task: &Task, device: &Device) -> Result<Self> {
        let geometry = samples[0].geometry.clone();
        let shape = geometry.shape();
        ensure!(samples.iter().all(|sample| sample.geometry.shape() == shape), "a batch's windows differ in shape");
        let gather = |part: fn(&Sample) -> &[f32], shape: &[usize], channels: &[Channel]| {
            Masked::new(samples.iter().map(part), shape, channels, device)
        };
        let optional = |part, shape: &[usize], channels: &[Channel]| {
            (!channels.is_empty()).then(|| anyhow::Ok(gather(part, shape, channels)?.values)).transpose()
        };
        Ok(Self {
            history: gather(|sample| &sample.history, &shape, &task.state)?,
            forcing: optional(|sample| &sample.forcing, &shape, &task.forcing)?,
            statics: optional(|sample| &sample.statics, &shape, &task.statics)?,
            parameters: optional(|sample| &sample.parameters, &vec![1; shape.len()], &task.parameters)?,
            geometry,
            given: None,
        })
    }
}

fn normalise(values: &mut [f32], channels: &[Channel]) {
    if channels.iter().any(|channel| channel.log1p) {
        values.iter_mut().zip(channels.iter().cycle()).for_each(|(value, channel)| *value = channel.normalise(*value));
        return;
    }
    // The channels are repeated to a length that is worth vectorising.
    let repeated = channels.iter().cycle().take(64 * channels.len());
    let (shifts, scales): (Vec<f32>, Vec<f32>) = repeated.map(|channel| (channel.shift, channel.scale)).unzip();
    for chunk in values.chunks_mut(shifts.len()) {
        for (value, (shift, scale)) in chunk.iter_mut().zip(shifts.iter().zip(&scales)) {
            *value = (*value - shift) / scale;
        }
    }
}
