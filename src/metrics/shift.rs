//! Whether a model can tell, with no truth, that its input is unlike its training data. Each window has two signals:
//! the mean variance of its ensemble, and the mean square residual of its equation. A signal's AUROC is the chance that
//! it is greater on a window of a further split than on one of `test`, ties counting a half.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ensemble::{by_members, variances_and_errors};
use super::metric::{Definition, Measure};
use super::sums::sums;
use super::tally::{Better, Formula, Reading, Tally};
use crate::fields::{Channel, Geometry, TEST, TRAIN, VALIDATION};
use crate::tables::{MetricRow, ScoreRow};

const SIGNALS: [&str; 2] = ["variance", "residual"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auroc {}

impl Definition for Auroc {
    fn readings(&self, _: &str) -> Vec<Reading> {
        SIGNALS.iter().enumerate().map(|(part, name)| Reading::companion(name, Formula::Mean, part)).collect()
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(Box::new(|forecast, truth| {
            let mut parts = by_members(forecast, truth, |members, truth| {
                let (variances, errors) = variances_and_errors(members, truth);
                let ([variance], cells) = sums(&variances, &errors, |variance, _| [variance]);
                vec![Tally::sum(variance, if members.len() > 1 { cells } else { 0 }), Tally::default()]
            });
            parts[1][0] = Tally::of(forecast.residual);
            parts
        }))
    }

    fn needs_members(&self) -> bool {
        true
    }
}

/// Each window's signals, by model, signal and split.
#[derive(Default)]
pub struct Signals(BTreeMap<(String, String), BTreeMap<String, Vec<f64>>>);

impl Signals {
    /// Takes note of a row, if it is a whole window's signal.
    pub fn note(&mut self, row: &ScoreRow) {
        let whole = row.lead.is_none() && row.channel.is_none() && SIGNALS.contains(&row.metric.as_str());
        if let (true, Some(model), Some(value)) = (whole, &row.model, row.value) {
            self.0
                .entry((model.clone(), row.metric.clone()))
                .or_default()
                .entry(row.split.clone())
                .or_default()
                .push(value);
        }
    }

    pub fn rows(&self) -> Vec<MetricRow> {
        let mut rows = Vec::new();
        for ((model, signal), splits) in &self.0 {
            let shifted = splits.iter().filter(|(split, _)| ![TRAIN, VALIDATION, TEST].contains(&split.as_str()));
            rows.extend(shifted.map(|(split, values)| MetricRow {
                model: model.clone(),
                split: split.clone(),
                metric: format!("auroc_{signal}"),
                options: "{}".to_owned(),
                value: splits.get(TEST).map(|usual| auroc(usual, values)),
                n: values.len(),
                better: Some(Better::Higher.name().to_owned()),
                ..MetricRow::default()
            }));
        }
        rows
    }
}

pub(super) fn auroc(usual: &[f64], shifted: &[f64]) -> f64 {
    let mut usual = usual.to_vec();
    usual.sort_by(f64::total_cmp);
    let twice_beaten =
        |value: &f64| usual.partition_point(|other| other < value) + usual.partition_point(|other| other <= value);
    shifted.iter().map(twice_beaten).sum::<usize>() as f64 / (2 * usual.len() * shifted.len()) as f64
}
