//! Scores of the table of hits h, misses m, false alarms f and correct negatives n, added over all windows:
//! CSI = h/(h + m + f), POD = h/(h + m), the false alarm ratio = f/(h + f), bias = (h + f)/(h + m), and
//! HSS = 2(hn − mf)/((h + m)(m + n) + (h + f)(f + n)).

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::events::{Comparison, Events};
use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::tally::{Better, Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry, vectorised};

const SEVIR_THRESHOLDS: [f64; 6] = [16.0, 74.0, 133.0, 160.0, 181.0, 219.0];
/// Forecasting too many events buys hits, so these stand beside every score.
const COMPANIONS: [(&str, Formula); 2] = [("bias", Formula::Bias), ("far", Formula::FalseAlarmRatio)];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "EventOptions")]
pub struct Table {
    /// In physical units. Without any, an event is a normalised value of 1: one training standard deviation.
    thresholds: Vec<f64>,
    /// Short for `thresholds` with one value.
    #[serde(skip_serializing_if = "Option::is_none")]
    threshold: Option<f64>,
    op: Comparison,
    /// First takes the maximum over blocks of this many cells a side, dropping any remainder.
    max_pool: Option<usize>,
}

macro_rules! scores {
    ($($name:ident: $thresholds:expr, $figures:expr;)*) => {$(
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $name(Table);

        impl Definition for $name {
            fn check(&self) -> Result<()> {
                ensure!(self.0.max_pool != Some(0), "`max_pool` must be at least 1");
                self.0.events($thresholds).check()
            }

            fn readings(&self, label: &str) -> Vec<Reading> {
                self.0.events($thresholds).readings(figures(label, $figures))
            }

            fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
                self.0.measure(self.0.events($thresholds).levels(channels), geometry)
            }
        }
    )*};
}

// Each with its default thresholds, its first score, and any others.
scores! {
    Csi: &[], (Formula::Csi, &[]);
    CsiMean: &SEVIR_THRESHOLDS, (Formula::Csi, &[]);
    Pod: &[], (Formula::Pod, &[]);
    Hss: &[], (Formula::Hss, &[]);
    Contingency: &[], (Formula::Csi, &[("pod", Formula::Pod), ("hss", Formula::Hss)]);
}

fn figures(label: &str, (first, others): (Formula, &[(&str, Formula)])) -> Vec<Reading> {
    let named = |&(name, formula): &(&str, Formula)| {
        (if label == "csi" { name.to_owned() } else { format!("{label}_{name}") }, formula)
    };
    let reading = |(name, formula): (String, Formula)| {
        let (better, limits) = match formula {
            Formula::Bias => (None, 0.0..=f64::INFINITY),
            Formula::FalseAlarmRatio => (Some(Better::Lower), 0.0..=1.0),
            Formula::Hss => (Some(Better::Higher), -1.0..=1.0),
            _ => (Some(Better::Higher), 0.0..=1.0),
        };
        Reading { better, limits, ..Reading::error(&name, formula) }
    };
    [(label.to_owned(), first)].into_iter().chain(COMPANIONS.iter().chain(others).map(named)).map(reading).collect()
}

impl Table {
    fn events(&self, by_default: &[f64]) -> Events {
        let given: Vec<f64> = self.thresholds.iter().copied().chain(self.threshold).collect();
        Events { thresholds: if given.is_empty() { by_default.to_vec() } else { given }, op: self.op }
    }

    fn measure(&self, levels: Vec<Vec<f32>>, geometry: &Geometry) -> Result<Measure> {
        let (max_pool, grid) = (self.max_pool, geometry.shape());
        if let Some(size) = max_pool {
            let fits = geometry.axes()?.iter().all(|axis| axis.size >= size);
            ensure!(fits, "`max_pool` is {size}, but the grid is {grid:?}");
        }
        Ok(Box::new(move |forecast, truth| {
            let pooled = max_pool.map(|size| [forecast, truth].map(|sequence| maxima(sequence, &grid, size)));
            let [forecast, truth] = pooled.as_ref().map_or([forecast, truth], <[_; 2]>::each_ref);
            let at_level = |level: &Vec<f32>| {
                let planes = forecast.planes().zip(truth.planes()).zip(level.iter().cycle());
                let tables = planes.map(|((forecast, truth), &level)| {
                    vectorised(
                        #[inline(always)]
                        || count(forecast, truth, level),
                    )
                });
                breakdown(&tables.collect::<Vec<_>>(), truth.channels)
            };
            levels.iter().map(at_level).collect()
        }))
    }
}

#[inline(always)]
fn count(forecast: &[f32], truth: &[f32], level: f32) -> Tally {
    let (mut hits, mut forecast_events, mut true_events, mut present) = (0_u32, 0_u32, 0_u32, 0_u32);
    for (&forecast, &truth) in forecast.iter().zip(truth) {
        hits += u32::from((forecast >= level) & (truth >= level));
        forecast_events += u32::from(forecast >= level);
        true_events += u32::from(truth >= level);
        present += u32::from(!truth.is_nan());
    }
    Tally {
        hits: hits as usize,
        misses: (true_events - hits) as usize,
        false_alarms: (forecast_events - hits) as usize,
        correct_negatives: (present - (true_events + forecast_events - hits)) as usize,
        ..Tally::default()
    }
}

/// The maximum over each whole block of `size` cells a side, one axis at a time. It is missing if all of the block is.
fn maxima(sequence: &Sequence, grid: &[usize], size: usize) -> Sequence {
    let mut values = std::borrow::Cow::from(&sequence.values);
    for (axis, &length) in grid.iter().enumerate() {
        let stride: usize = grid[axis + 1..].iter().product();
        let mut pooled = vec![f32::NAN; values.len() / length * (length / size)];
        let blocks = values.chunks_exact(length * stride).flat_map(|lines| lines.chunks_exact(size * stride));
        for (greatest, block) in pooled.chunks_exact_mut(stride).zip(blocks) {
            if stride == 1 {
                greatest[0] = block.iter().copied().fold(f32::NAN, f32::max);
                continue;
            }
            for line in block.chunks_exact(stride) {
                greatest.iter_mut().zip(line).for_each(|(greatest, &value)| *greatest = greatest.max(value));
            }
        }
        values = pooled.into();
    }
    Sequence::new(sequence.leads, sequence.channels, values.into_owned())
}
