//! The ways of forecasting that are scored: one forecaster, with members by dropout if it has any, or several as one.

use anyhow::Result;
use rand::Rng;
use rand_distr::StandardNormal;

use crate::fields::{Sample, Task, Windows};
use crate::metrics::{self, Metric, Sequence};
use crate::models::{Forecaster, Network};
use crate::physics::Law;
use crate::tables::{RobustnessRow, WindowRow};
use crate::tensor::random;
use crate::tune::guide::Guided;

pub enum Contender<'a> {
    /// A network, and the equation that it was tuned by.
    Network(&'a Network<'a>, Option<&'a Law>),
    /// A deep ensemble, whose forecast is the mean of its members'.
    Ensemble(Vec<&'a Network<'a>>),
    Other(Box<dyn Forecaster + 'a>),
}

impl Contender<'_> {
    /// With `members` above 0, a network also gives that many dropout passes, and its residual if it has an equation.
    pub fn forecast(&self, samples: &[Sample], task: &Task, members: usize) -> Result<Vec<Sequence>> {
        let planar = |forecasts: Vec<Vec<f32>>| -> Vec<Sequence> {
            forecasts
                .iter()
                .map(|values| Sequence::from_channels_last(values, task.horizon, task.state.len()))
                .collect()
        };
        let gather = |forecasts: &mut [Sequence], members: Vec<Sequence>| {
            forecasts.iter_mut().zip(members).for_each(|(forecast, member)| forecast.members.push(member));
        };
        match self {
            Self::Other(forecaster) => Ok(planar(forecaster.forecast(samples)?)),
            Self::Ensemble(networks) => {
                let mut forecasts = planar(networks[0].forecast(samples)?);
                let first = forecasts.clone();
                gather(&mut forecasts, first);
                for other in &networks[1..] {
                    gather(&mut forecasts, planar(other.forecast(samples)?));
                }
                for Sequence { values, members, .. } in &mut forecasts {
                    let mean =
                        |cell: usize| members.iter().map(|one| one.values[cell]).sum::<f32>() / members.len() as f32;
                    *values = (0..values.len()).map(mean).collect();
                }
                Ok(forecasts)
            }
            Self::Network(network, law) => {
                let mut forecasts = planar(network.forecast(samples)?);
                for member in (0..members as u64).filter(|_| network.has_dropout()) {
                    gather(&mut forecasts, planar(network.forecast_with(samples, Some(member))?));
                }
                if let Some(law) = law.filter(|_| members > 0) {
                    for (forecast, sample) in forecasts.iter_mut().zip(samples) {
                        forecast.residual = Some(Guided { network, law, corrections: 0, beams: 0 }.residual(sample)?);
                    }
                }
                Ok(forecasts)
            }
        }
    }

    /// The mean squared error when white noise of this size, in normalised units, is added to the history.
    pub fn under_noise(&self, windows: &Windows, rows: &[&WindowRow], noise: f64) -> Result<RobustnessRow> {
        let task = &windows.task;
        let forecast = |mut samples: Vec<Sample>| {
            for Sample { window, history, .. } in &mut samples {
                let mut random = random::stream(*window as u64, &[random::key("robustness")]);
                for (value, channel) in history.iter_mut().zip(task.state.iter().cycle()).filter(|_| noise > 0.0) {
                    *value = channel
                        .restore(channel.normalise(*value) + noise as f32 * random.sample::<f32, _>(StandardNormal));
                }
            }
            self.forecast(&samples, task, 0)
        };
        let mse = metrics::pooled(&[Metric::mse()], windows, rows, forecast)?[0].value;
        Ok(RobustnessRow { split: rows[0].split.clone(), noise, mse, ..RobustnessRow::default() })
    }
}
