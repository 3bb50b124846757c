//! `psnr` = 10·log₁₀(range²/mse), in decibels. With no error it would be infinite, and counts as undefined.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::by_plane;
use super::tally::{Better, Formula, Reading, Tally, breakdown, mean_over_frames};
use crate::fields::{Channel, Geometry};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Psnr {
    /// The range of values. Without it, each channel's range in the training frames.
    data_range: Option<f64>,
    /// What each mean squared error is taken over.
    over: Pooling,
    /// Clips the forecast alone to this range first, as OpenSTL does.
    clip_pred: Option<[f64; 2]>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "PsnrOver")]
enum Pooling {
    /// Each frame; their decibels are then averaged.
    #[default]
    Frame,
    /// Every window at once.
    All,
}

impl Definition for Psnr {
    fn check(&self) -> Result<()> {
        ensure!(self.data_range.is_none_or(|range| range > 0.0 && range.is_finite()), "`data_range` must be above 0");
        ensure!(self.clip_pred.is_none_or(|[low, high]| low <= high), "`clip_pred` must be [low, high]");
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        let formula = if self.over == Pooling::All { Formula::Decibels } else { Formula::Mean };
        let limits = f64::NEG_INFINITY..=f64::INFINITY;
        vec![Reading { better: Some(Better::Higher), limits, ..Reading::error(label, formula) }]
    }

    fn measure(&self, _: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let range = |channel: &Channel| {
            let range = self.data_range.unwrap_or(channel.range);
            ensure!(range > 0.0, "`{}` is constant in training: give `data_range`", channel.name);
            Ok(range)
        };
        let ranges = channels.iter().map(range).collect::<Result<Vec<_>>>()?;
        let (over, [low, high]) = (self.over, self.clip_pred.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]));
        Ok(Box::new(move |forecast, truth| {
            let clip = move |p: f64| if p < low { low } else { p.min(high) };
            let planes = by_plane(forecast, truth, move |p, y| [(clip(p) - y) * (clip(p) - y)]);
            let planes =
                planes.zip(ranges.iter().cycle()).map(|(([sum], count), range)| Tally::sum(sum / range.powi(2), count));
            let errors = breakdown(&planes.collect::<Vec<_>>(), truth.channels);
            vec![match over {
                Pooling::All => errors,
                Pooling::Frame => mean_over_frames(&errors, truth.channels, |error| Formula::Decibels.apply(error)),
            }]
        }))
    }
}
