//! Events: the cells where a field reaches a threshold.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tally::Reading;
use crate::fields::Channel;

const MOST_THRESHOLDS: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// An event is a value at or above the threshold.
    #[default]
    Ge,
    /// An event is a value above it.
    Gt,
}

pub struct Events {
    /// Without any, an event is a normalised value of 1.
    pub thresholds: Vec<f64>,
    pub op: Comparison,
}

impl Events {
    pub fn check(&self) -> Result<()> {
        ensure!(self.thresholds.len() <= MOST_THRESHOLDS, "`thresholds` may list at most {MOST_THRESHOLDS} values");
        for (index, threshold) in self.thresholds.iter().enumerate() {
            ensure!(threshold.is_finite(), "`thresholds` holds {threshold}, which is not a number");
            ensure!(!self.thresholds[..index].contains(threshold), "`thresholds` holds {threshold} twice");
        }
        Ok(())
    }

    /// Each of `figures` as a mean over the thresholds, and then at each threshold.
    pub fn readings(&self, figures: Vec<Reading>) -> Vec<Reading> {
        let each = self.thresholds.iter().enumerate().map(|(part, value)| (format!("@{value}"), part..part + 1));
        let mut readings = Vec::new();
        for (suffix, parts) in std::iter::once((String::new(), 0..self.thresholds.len().max(1))).chain(each) {
            let at =
                |one: &Reading| Reading { name: format!("{}{suffix}", one.name), parts: parts.clone(), ..one.clone() };
            readings.extend(figures.iter().map(at));
        }
        readings
    }

    /// For each threshold and channel, the least value that is an event.
    pub fn levels(&self, channels: &[Channel]) -> Vec<Vec<f32>> {
        let mut levels: Vec<Vec<f32>> = self.thresholds.iter().map(|&one| vec![one as f32; channels.len()]).collect();
        if levels.is_empty() {
            levels.push(channels.iter().map(|channel| channel.restore(1.0)).collect());
        }
        if self.op == Comparison::Gt {
            levels.iter_mut().flatten().for_each(|level| *level = level.next_up());
        }
        levels
    }
}
