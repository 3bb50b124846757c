//! Events, where a field reaches a threshold. With hits h, misses m and false alarms f added over all windows:
//! CSI = h/(h + m + f), bias = (h + f)/(h + m), and the false alarm ratio = f/(h + f).

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::tally::{Better, Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry, Tile};

const MOST_THRESHOLDS: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Csi {
    /// In physical units. Without any, an event is a normalised value of 1: one training standard deviation.
    thresholds: Vec<f64>,
    op: Comparison,
    /// First takes the maximum over blocks of this many cells a side, dropping any remainder.
    max_pool: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Comparison {
    /// An event is a value at or above the threshold.
    #[default]
    Ge,
    /// An event is a value above it.
    Gt,
}

impl Definition for Csi {
    fn check(&self) -> Result<()> {
        ensure!(self.thresholds.len() <= MOST_THRESHOLDS, "`thresholds` may list at most {MOST_THRESHOLDS} values");
        for (index, threshold) in self.thresholds.iter().enumerate() {
            ensure!(threshold.is_finite(), "`thresholds` holds {threshold}, which is not a number");
            ensure!(!self.thresholds[..index].contains(threshold), "`thresholds` holds {threshold} twice");
        }
        ensure!(self.max_pool != Some(0), "`max_pool` must be at least 1");
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        let companion = |name: &str| if label == "csi" { name.to_owned() } else { format!("{label}_{name}") };
        let figures = [
            (label.to_owned(), Formula::Csi, Some(Better::Higher), 1.0),
            (companion("bias"), Formula::Bias, None, f64::INFINITY),
            (companion("far"), Formula::FalseAlarmRatio, Some(Better::Lower), 1.0),
        ];
        let each = self.thresholds.iter().enumerate().map(|(part, value)| (format!("@{value}"), part..part + 1));
        let mut readings = Vec::new();
        for (suffix, parts) in std::iter::once((String::new(), 0..self.thresholds.len().max(1))).chain(each) {
            readings.extend(figures.iter().map(|&(ref name, formula, better, most)| Reading {
                name: format!("{name}{suffix}"),
                formula,
                parts: parts.clone(),
                better,
                limits: 0.0..=most,
            }));
        }
        readings
    }

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let mut levels: Vec<Vec<f32>> = self.thresholds.iter().map(|&one| vec![one as f32; channels.len()]).collect();
        if levels.is_empty() {
            levels.push(channels.iter().map(|channel| channel.restore(1.0)).collect());
        }
        if self.op == Comparison::Gt {
            levels.iter_mut().flatten().for_each(|level| *level = level.next_up());
        }
        let blocks = self.max_pool.map(|size| blocks(geometry, size)).transpose()?;
        Ok(Box::new(move |forecast, truth| {
            let pooled = blocks.as_ref().map(|blocks| [forecast, truth].map(|sequence| maxima(sequence, blocks)));
            let [forecast, truth] = pooled.as_ref().map_or([forecast, truth], <[_; 2]>::each_ref);
            let at_level = |level: &Vec<f32>| {
                let planes = forecast.planes().zip(truth.planes()).zip(level.iter().cycle());
                let tables = planes.map(|((forecast, truth), &level)| contingency(forecast, truth, level));
                breakdown(&tables.collect::<Vec<_>>(), truth.channels)
            };
            levels.iter().map(at_level).collect()
        }))
    }
}

fn contingency(forecast: &[f32], truth: &[f32], level: f32) -> Tally {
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

/// The runs of cells in each whole block of `size` cells a side.
fn blocks(geometry: &Geometry, size: usize) -> Result<Vec<Vec<std::ops::Range<usize>>>> {
    let grid: Vec<usize> = geometry.axes()?.iter().map(|axis| axis.size).collect();
    ensure!(grid.iter().all(|&cells| cells >= size), "`max_pool` is {size}, but the grid is {grid:?}");
    let origins = ndarray::indices(grid.iter().map(|cells| cells / size).collect::<Vec<_>>());
    let block = |index: ndarray::IxDyn| Tile {
        origin: (0..grid.len()).map(|axis| index[axis] * size).collect(),
        shape: vec![size; grid.len()],
    };
    Ok(origins.into_iter().map(|index| block(index).runs(&grid)).collect())
}

fn maxima(sequence: &Sequence, blocks: &[Vec<std::ops::Range<usize>>]) -> Sequence {
    let mut values = Vec::new();
    for plane in sequence.planes() {
        let maximum =
            |runs: &Vec<_>| runs.iter().cloned().flatten().map(|cell: usize| plane[cell]).fold(f32::NAN, f32::max);
        values.extend(blocks.iter().map(maximum));
    }
    Sequence::new(sequence.leads, sequence.channels, values)
}
