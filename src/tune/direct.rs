//! A yardstick: the ranking metric itself as the score, in a differentiable form. No person can be differentiated, so
//! it shows what preferences lose by having to learn the judge.

use std::f64::consts::LN_10;

use anyhow::{Result, bail, ensure};
use candle_core::{D, Device, Tensor};
use serde::Deserialize;

use crate::fields::{Channel, Geometry, Masked};
use crate::metrics::{Metric, Spectrum};
use crate::models::bands;
use crate::tensor::hartley::hartley;
use crate::tensor::picks::Picks;
use crate::tensor::resident;
use crate::tune::distances::{Distances, Family, total};
use crate::tune::dpo::Score;

/// How sharply an event sets in, in units of its threshold.
const SHARPNESS: f64 = 10.0;

/// The options of a metric that its differentiable form follows.
#[derive(Deserialize)]
struct Options {
    variables: Option<Vec<String>>,
    #[serde(default)]
    thresholds: Vec<f32>,
    max_pool: Option<usize>,
    #[serde(default)]
    remove_time_mean: bool,
}

pub struct Direct {
    channels: Vec<Channel>,
    /// One for each channel that the metric covers, else zero.
    covered: Vec<f64>,
    form: Form,
}

enum Form {
    Spectrum(Shells),
    /// For each threshold, its normalised value in each channel.
    Csi(Vec<Vec<f32>>),
    Ssim(Distances),
}

struct Shells {
    /// Each mode's shell.
    of_mode: Picks,
    modes: usize,
    compared: std::ops::RangeInclusive<usize>,
    floor: f64,
    remove_time_mean: bool,
    in_decibels: bool,
}

impl Direct {
    pub fn new(metric: &Metric, geometry: &Geometry, channels: &[Channel], device: &Device) -> Result<Self> {
        let (name, options) = (metric.name(), Options::deserialize(serde_json::to_value(metric)?)?);
        let covered = match &options.variables {
            Some(names) => Channel::chosen(channels, names)?,
            None => vec![true; channels.len()],
        };
        let form = match (name.as_str(), metric.spectrum()) {
            ("spectrum_mape" | "log_spectral_distance", Some(settings)) => {
                ensure!(channels.iter().all(|channel| !channel.log1p), "`direct` takes no spectrum under `log1p`");
                let spectrum = Spectrum::new(settings, geometry)?;
                let of_mode = spectrum.shell_of_each_mode(&geometry.shape())?;
                let count = of_mode.iter().max().map_or(0, |&last| last as usize + 1);
                Form::Spectrum(Shells {
                    modes: of_mode.len(),
                    of_mode: Picks::new(count, of_mode, device)?,
                    compared: spectrum.shells,
                    floor: settings.relative_floor,
                    remove_time_mean: options.remove_time_mean,
                    in_decibels: name == "log_spectral_distance",
                })
            }
            ("csi", _) => {
                ensure!(options.max_pool.is_none(), "`direct` takes no `max_pool`");
                let level = |&threshold: &f32| channels.iter().map(|channel| channel.normalise(threshold)).collect();
                let levels: Vec<_> = options.thresholds.iter().map(level).collect();
                Form::Csi(if levels.is_empty() { vec![vec![1.0; channels.len()]] } else { levels })
            }
            ("ssim", _) => Form::Ssim(Distances::new(channels.to_vec(), Vec::new(), [1.0; 4])),
            _ => bail!(
                "`direct` differentiates `spectrum_mape`, `log_spectral_distance`, `csi` and `ssim`, not `{name}`"
            ),
        };
        Ok(Self { channels: channels.to_vec(), covered: covered.into_iter().map(f64::from).collect(), form })
    }

    /// A value for each lead and channel of `like`.
    fn by_channel(&self, like: &Tensor, value: impl Fn(usize) -> f64) -> Result<Tensor> {
        let values = (0..like.dim(D::Minus1)?).map(|place| value(place % self.channels.len()));
        resident::like(&Vec::from_iter(values), like)
    }

    /// `[batch, compared shells]`, but for a common factor.
    fn energies(&self, shells: &Shells, field: &Tensor) -> Result<Tensor> {
        let mut modes = hartley(field)?;
        if shells.remove_time_mean {
            [_, modes] = bands::mean_and_rest(&modes, self.channels.len())?;
        }
        let largest = self.channels.iter().map(|channel| f64::from(channel.scale)).fold(0.0, f64::max);
        let weight =
            |channel: usize| self.covered[channel] * (f64::from(self.channels[channel].scale) / largest).powi(2);
        let power = bands::mix(&modes.sqr()?, 1, |place, _| weight(place % self.channels.len()))?.flatten_from(1)?;
        ensure!(power.dim(1)? == shells.modes, "`direct` needs windows of one shape");
        Ok(shells.of_mode.sum(&power, 1)?.narrow(1, *shells.compared.start(), shells.compared.clone().count())?)
    }

    fn spectral_error(&self, shells: &Shells, forecast: &Tensor, truth: &Tensor) -> Result<Tensor> {
        let (own, right) = (self.energies(shells, forecast)?, self.energies(shells, truth)?);
        let kept = right.broadcast_gt(&(right.max_keepdim(1)? * shells.floor)?)?.to_dtype(right.dtype())?;
        // A shell that is left out gets a ratio near 1, and not a division by zero.
        let spare = (1.0 - &kept)?;
        let ratios = ((own + &spare)? / (right + &spare)?)?;
        let mean = |errors: Tensor| anyhow::Ok((total(&(errors * &kept)?)? / total(&kept)?.maximum(1.0)?)?);
        Ok(match shells.in_decibels {
            true => (mean(((ratios + 1e-6)?.log()? * (10.0 / LN_10))?.sqr()?)? + 1e-12)?.sqrt()?,
            false => (mean((ratios - 1.0)?.abs()?)? * 100.0)?,
        })
    }

    fn soft_csi(&self, levels: &[f32], forecast: &Tensor, truth: &Masked) -> Result<Tensor> {
        let counted = self.by_channel(forecast, |channel| self.covered[channel])?;
        let counted = truth.hide(&counted.broadcast_as(forecast.shape())?.contiguous()?)?;
        let level = self.by_channel(forecast, |channel| levels[channel].into())?;
        let slope = self.by_channel(forecast, |channel| 0.5 * SHARPNESS / f64::from(levels[channel].abs().max(0.5)))?;
        let events = (forecast.broadcast_sub(&level)?.broadcast_mul(&slope)?.tanh()?.affine(0.5, 0.5)? * &counted)?;
        let true_events = (truth.values.broadcast_ge(&level)?.to_dtype(forecast.dtype())? * counted)?;
        let hits = total(&(&events * &true_events)?)?;
        Ok((&hits / (((total(&events)? + total(&true_events)?)? - &hits)? + 10.0)?)?)
    }
}

impl Score for Direct {
    fn scores(&self, forecast: &Tensor, truth: &Masked) -> Result<Tensor> {
        let forecast = truth.hide(forecast)?;
        let scores = match &self.form {
            Form::Spectrum(shells) => self.spectral_error(shells, &forecast, &truth.values)?.neg()?,
            Form::Csi(levels) => {
                let each = levels.iter().map(|levels| self.soft_csi(levels, &forecast, truth));
                Tensor::cat(&each.collect::<Result<Vec<_>>>()?, 1)?.mean_keepdim(1)?
            }
            Form::Ssim(distances) => {
                let covered = self.by_channel(&forecast, |channel| self.covered[channel])?;
                let mask = truth.hide(&covered.broadcast_as(forecast.shape())?.contiguous()?)?;
                (1.0 - distances.measure(Family::Ssim, &forecast, &Masked { mask: Some(mask), ..truth.clone() })?)?
            }
        };
        Ok(scores.squeeze(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::testing::{channel, grid};
    use crate::metrics::{Better, Panel, Sequence};
    use crate::tables::ScoreRow;
    use crate::tensor::check::{self, noise};

    #[test]
    fn each_form_has_its_metrics_value_and_the_right_gradient() -> Result<()> {
        let channels = [Channel { scale: 2.0, range: 8.0, ..channel() }, Channel { range: 8.0, ..channel() }];
        let (geometry, truth) = (grid(&[24, 31]), noise(0, &[1, 24, 31, 6]));
        let forecast = ((&truth * 0.7)? + (noise(1, truth.dims()) * 0.4)?)?;
        let physical = |x: &Tensor| {
            let values: Vec<f32> = x.flatten_all()?.to_vec1()?;
            let values = values.iter().zip(channels.iter().cycle()).map(|(&value, channel)| channel.restore(value));
            anyhow::Ok(Sequence::from_channels_last(&values.collect::<Vec<_>>(), 3, 2))
        };
        for (metric, tolerance) in [
            (r#"{"name": "spectrum_mape"}"#, 1e-4),
            (r#"{"name": "spectrum_mape", "along": "x", "remove_time_mean": true}"#, 1e-4),
            (r#"{"name": "log_spectral_distance", "along": "y"}"#, 1e-4),
            (r#"{"name": "ssim"}"#, 1e-4),
            (r#"{"name": "csi", "thresholds": [0.3, 0.6]}"#, 0.05),
        ] {
            let metric: Metric = serde_json::from_str(metric)?;
            let panel = Panel::new(std::slice::from_ref(&metric), &channels, 3);
            let scores = panel.judge(&geometry)?.score(&physical(&forecast)?, &physical(&truth)?);
            let sign = if metric.better() == Better::Lower { -1.0 } else { 1.0 };
            let expected = sign * panel.rows(&scores, &ScoreRow::default())[0].value.unwrap();
            let direct = Direct::new(&metric, &geometry, &channels, &Device::Cpu)?;
            let score =
                |x: &[Tensor]| direct.scores(&x[0], &Masked { values: truth.to_dtype(x[0].dtype())?, mask: None });
            let found = f64::from(score(std::slice::from_ref(&forecast))?.to_vec1::<f32>()?[0]);
            assert!((found / expected - 1.0).abs() < tolerance, "{metric:?}: {found} against {expected}");
            check::twins(std::slice::from_ref(&forecast), score)?;
        }
        Ok(())
    }
}
