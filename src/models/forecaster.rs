//! Whatever forecasts, in physical units: a network, or persistence.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rand::Rng;

use crate::fields::{Sample, Task};
use crate::models::Network;
use crate::models::rollout::roll_out;
use crate::tensor::random;

pub trait Forecaster: Sync {
    /// For each sample, `[cells, horizon, channels]` within bounds. A cell that has no history is NaN.
    fn forecast(&self, samples: &[Sample]) -> Result<Vec<Vec<f32>>>;
}

/// The last frame, at every lead.
pub struct Persistence<'a>(pub &'a Task);

impl Forecaster for Persistence<'_> {
    fn forecast(&self, samples: &[Sample]) -> Result<Vec<Vec<f32>>> {
        let (history, channels) = (self.0.history, self.0.state.len());
        let repeat = |sample: &Sample| {
            let last = sample.history.chunks_exact(history * channels).map(|cell| &cell[cell.len() - channels..]);
            last.flat_map(|last| last.iter().cycle().take(sample.horizon * channels)).copied().collect()
        };
        Ok(samples.iter().map(repeat).collect())
    }
}

impl Forecaster for Network<'_> {
    fn forecast(&self, samples: &[Sample]) -> Result<Vec<Vec<f32>>> {
        self.forecast_with(samples, None)
    }
}

impl Network<'_> {
    /// With a `member`, dropout is on, by masks that follow from that number and the window.
    pub fn forecast_with(&self, samples: &[Sample], member: Option<u64>) -> Result<Vec<Vec<f32>>> {
        if let Some(imported) = self.untouched() {
            return samples.iter().map(|sample| Ok(imported.forecast(sample)?.to_vec())).collect();
        }
        let seed = |member, sample: &Sample| random::stream(member, &[sample.window as u64]).random();
        let dropout: Option<Vec<u64>> =
            member.map(|member| samples.iter().map(|sample| seed(member, sample)).collect());
        roll_out(self.task(), samples, |samples| {
            self.physical(samples, &self.predict(&self.batch(samples)?, dropout.as_deref())?)
        })
    }

    /// The samples' normalised forecasts, as [`Forecaster::forecast`] gives them.
    pub fn physical(&self, samples: &[Sample], normalised: &Tensor) -> Result<Vec<Vec<f32>>> {
        let channels = &self.task().state;
        let mut forecasts: Vec<Vec<f32>> = normalised.flatten_from(1)?.to_vec2()?;
        for (forecast, sample) in forecasts.iter_mut().zip(samples) {
            forecast
                .iter_mut()
                .zip(channels.iter().cycle())
                .for_each(|(value, channel)| *value = channel.restore(*value));
            // Metrics would take a NaN for a missing cell, and so reward a model that has blown up.
            ensure!(
                forecast.iter().all(|value| value.is_finite()),
                "the forecast of window {} is not finite",
                sample.window
            );
            sample.hide_unknown(forecast, channels.len());
            self.task().hide_input_only(forecast);
        }
        Ok(forecasts)
    }
}
