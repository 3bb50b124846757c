//! Scores of an ensemble x₁..x_M, with mean μ and variance s² (divisor M − 1), averaged over cells. A forecast with no
//! members is an ensemble of one.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry};

/// The breakdown of tallies that `add` makes from each cell's members and truth, for each of `parts`.
pub(super) fn by_cell(
    forecast: &Sequence,
    truth: &Sequence,
    parts: usize,
    add: impl Fn(&mut [Tally], &mut [f64], f64),
) -> Vec<Vec<Tally>> {
    let members = if forecast.members.is_empty() { std::slice::from_ref(forecast) } else { &forecast.members };
    let (mut planes, mut values) = (Vec::new(), vec![0.0; members.len()]);
    for (plane, truths) in truth.planes().enumerate() {
        let mut tallies = vec![Tally::default(); parts];
        for (cell, &truth) in truths.iter().enumerate().filter(|(_, truth)| !truth.is_nan()) {
            values
                .iter_mut()
                .zip(members)
                .for_each(|(value, one)| *value = one.values[plane * truths.len() + cell].into());
            add(&mut tallies, &mut values, truth.into());
        }
        planes.push(tallies);
    }
    (0..parts)
        .map(|part| breakdown(&planes.iter().map(|plane| plane[part]).collect::<Vec<_>>(), truth.channels))
        .collect()
}

pub(super) fn mean_and_variance(members: &[f64]) -> (f64, f64) {
    let mean = members.iter().sum::<f64>() / members.len() as f64;
    (mean, members.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (members.len() - 1).max(1) as f64)
}

/// The mean of |xᵢ − y|, less half the mean of |xᵢ − xⱼ|. Of one member it is the absolute error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Crps {
    estimator: CrpsEstimator,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum CrpsEstimator {
    /// Over pairs of different members, which does not favour a larger ensemble.
    #[default]
    Fair,
    /// Over all pairs.
    Plain,
    /// That of a normal distribution with the ensemble's mean and variance.
    Gaussian,
}

impl Crps {
    fn of(self, members: &mut [f64], truth: f64) -> f64 {
        let (count, (mean, variance)) = (members.len() as f64, mean_and_variance(members));
        if self.estimator == CrpsEstimator::Gaussian && variance > 0.0 {
            let (z, normal) = ((truth - mean) / variance.sqrt(), Normal::standard());
            return variance.sqrt()
                * (z * (2.0 * normal.cdf(z) - 1.0) + 2.0 * normal.pdf(z) - 0.5 * std::f64::consts::FRAC_2_SQRT_PI);
        }
        members.sort_unstable_by(f64::total_cmp);
        let gaps: f64 = members.iter().enumerate().map(|(rank, value)| (2.0 * rank as f64 + 1.0 - count) * value).sum();
        let others = if self.estimator == CrpsEstimator::Fair { (count - 1.0).max(1.0) } else { count };
        (members.iter().map(|value| (value - truth).abs()).sum::<f64>() - gaps / others) / count
    }
}

impl Definition for Crps {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let crps = *self;
        Ok(Box::new(move |forecast, truth| {
            by_cell(forecast, truth, 1, |tally, members, truth| tally[0] += Tally::of(Some(crps.of(members, truth))))
        }))
    }

    fn needs_members(&self) -> bool {
        true
    }
}

/// √((M + 1)/M) times the spread, √mean s², over the skill, the root mean square error of μ. It is 1 when calibrated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpreadSkill {}

impl Definition for SpreadSkill {
    fn readings(&self, label: &str) -> Vec<Reading> {
        let reading = |name: &str, formula, part: usize| Reading {
            parts: part..part + 1,
            better: None,
            ..Reading::error(name, formula)
        };
        let companion = |name: &str| if label == "spread_skill" { name.to_owned() } else { format!("{label}_{name}") };
        vec![
            reading(label, Formula::RootRatio, 0),
            reading(&companion("spread"), Formula::RootMean, 1),
            reading(&companion("skill"), Formula::RootMean, 2),
        ]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let add = |tallies: &mut [Tally], members: &mut [f64], truth: f64| {
            let (count, (mean, variance)) = (members.len() as f64, mean_and_variance(members));
            let squared_error = (mean - truth).powi(2);
            tallies[0] += Tally { squared_error, ..Tally::of(Some(variance * (count + 1.0) / count)) };
            tallies[1] += Tally::of(Some(variance));
            tallies[2] += Tally::of(Some(squared_error));
        };
        Ok(Box::new(move |forecast, truth| by_cell(forecast, truth, 3, add)))
    }

    fn needs_members(&self) -> bool {
        true
    }
}

/// The mean, over probabilities q from 0 to 1, of |observed(q) − q| for the normal distribution of μ and s. Cells with
/// no spread are left out.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RegressionEce {
    /// How many evenly spaced probabilities.
    levels: usize,
    kind: Coverage,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Coverage {
    /// How often the truth is inside the central interval of probability q.
    Interval,
    /// How often the error is below its quantile q.
    Quantile,
}

impl Default for RegressionEce {
    fn default() -> Self {
        Self { levels: 100, kind: Coverage::Interval }
    }
}

impl Definition for RegressionEce {
    fn check(&self) -> Result<()> {
        ensure!((2..=1000).contains(&self.levels), "`levels` is {}, but must be from 2 to 1000", self.levels);
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading { parts: 0..self.levels, limits: 0.0..=1.0, ..Reading::error(label, Formula::AbsoluteMean) }]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let (Self { levels, kind }, normal) = (*self, Normal::standard());
        let probability = move |level: usize| level as f64 / (levels - 1) as f64;
        let bound = |level| {
            normal.inverse_cdf(if kind == Coverage::Interval {
                0.5 + 0.5 * probability(level)
            } else {
                probability(level)
            })
        };
        let bounds: Vec<f64> = (0..levels).map(bound).collect();
        Ok(Box::new(move |forecast, truth| {
            // Each cell is counted at the first level that covers it, and the counts are then added up the levels.
            let mut parts = by_cell(forecast, truth, levels, |tallies, members, truth| {
                let (mean, variance) = mean_and_variance(members);
                let z = if kind == Coverage::Interval { (mean - truth).abs() } else { mean - truth } / variance.sqrt();
                tallies[bounds.partition_point(|&bound| bound < z).min(levels - 1)].count +=
                    usize::from(variance > 0.0);
            });
            for slice in 0..parts[0].len() {
                let (count, mut covered) = (parts.iter().map(|part| part[slice].count).sum::<usize>(), 0);
                for (level, part) in parts.iter_mut().enumerate() {
                    covered += part[slice].count;
                    part[slice] =
                        Tally { sum: covered as f64 - probability(level) * count as f64, count, ..Tally::default() };
                }
            }
            parts
        }))
    }

    fn needs_members(&self) -> bool {
        true
    }
}
