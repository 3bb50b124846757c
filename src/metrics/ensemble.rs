//! Scores of an ensemble x₁..x_M, with mean μ and variance s² (divisor M − 1), averaged over cells. A forecast with no
//! members is an ensemble of one.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::sorting::{comparisons, sort};
use super::sums::{BLOCK, moments, sums};
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry, vectorised};

/// The breakdowns of the tallies that `of_plane` makes from each plane's members and truth, one for each part.
pub(super) fn by_members(
    forecast: &Sequence,
    truth: &Sequence,
    of_plane: impl Fn(&[&[f32]], &[f32]) -> Vec<Tally>,
) -> Vec<Vec<Tally>> {
    let planes: Vec<_> =
        truth.planes().enumerate().map(|(plane, own)| of_plane(&forecast.members_of(plane), own)).collect();
    (0..planes[0].len())
        .map(|part| breakdown(&planes.iter().map(|plane| plane[part]).collect::<Vec<_>>(), truth.channels))
        .collect()
}

/// At each cell, s² and μ − y, which is missing where the truth is.
pub(super) fn variances_and_errors(members: &[&[f32]], truth: &[f32]) -> (Vec<f64>, Vec<f64>) {
    let (mut errors, mut variances) = moments(members);
    let share = 1.0 / (members.len() - 1).max(1) as f64;
    errors.iter_mut().zip(truth).for_each(|(mean, &truth)| *mean -= f64::from(truth));
    variances.iter_mut().for_each(|scatter| *scatter *= share);
    (variances, errors)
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
    fn of_plane(self, members: &[&[f32]], truth: &[f32]) -> Tally {
        let count = members.len() as f64;
        let others = match self.estimator {
            CrpsEstimator::Gaussian => {
                let (variances, errors) = variances_and_errors(members, truth);
                let ([sum], cells) =
                    sums(&variances, &errors, |variance, error| [gaussian_crps(variance.sqrt(), error)]);
                return Tally::sum(sum, cells);
            }
            CrpsEstimator::Fair => (count - 1.0).max(1.0),
            CrpsEstimator::Plain => count,
        };
        let (comparisons, mut rows) = (comparisons(members.len()), vec![[0.0; BLOCK]; members.len()]);
        let mut tally = Tally::default();
        for (block, truth) in truth.chunks(BLOCK).enumerate() {
            for (row, member) in rows.iter_mut().zip(members) {
                row[..truth.len()].copy_from_slice(&member[block * BLOCK..][..truth.len()]);
            }
            vectorised(
                #[inline(always)]
                || sort(&mut rows, &comparisons),
            );
            for (rank, row) in rows.iter().enumerate() {
                // The gaps between members are a weighted sum of them in order. The weights add up to zero.
                let weight = (2.0 * rank as f64 + 1.0 - count) / others;
                let ([sum], cells) = sums(&row[..truth.len()], truth, move |x, y| [(x - y).abs() - weight * (x - y)]);
                tally += Tally::sum(sum / count, if rank == 0 { cells } else { 0 });
            }
        }
        tally
    }
}

fn gaussian_crps(deviation: f64, error: f64) -> f64 {
    let (z, normal) = (error / deviation, Normal::standard());
    if !z.is_finite() {
        return error.abs();
    }
    deviation * (z * (2.0 * normal.cdf(z) - 1.0) + 2.0 * normal.pdf(z) - 0.5 * std::f64::consts::FRAC_2_SQRT_PI)
}

impl Definition for Crps {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let crps = *self;
        Ok(Box::new(move |forecast, truth| {
            by_members(forecast, truth, |members, truth| vec![crps.of_plane(members, truth)])
        }))
    }

    fn needs_members(&self) -> bool {
        true
    }
}

/// √((M + 1)/M) times the spread, √mean s², over the skill, the root mean square error of μ. It is 1 when calibrated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SpreadSkill {
    /// Whether to multiply by √((M + 1)/M).
    corrected: bool,
}

impl Default for SpreadSkill {
    fn default() -> Self {
        Self { corrected: true }
    }
}

impl Definition for SpreadSkill {
    fn readings(&self, label: &str) -> Vec<Reading> {
        let companion = |name: &str| if label == "spread_skill" { name.to_owned() } else { format!("{label}_{name}") };
        vec![
            Reading::companion(label, Formula::RootRatio, 0),
            Reading::companion(&companion("spread"), Formula::RootMean, 1),
            Reading::companion(&companion("skill"), Formula::RootMean, 2),
        ]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let corrected = self.corrected;
        let of_plane = move |members: &[&[f32]], truth: &[f32]| {
            let (variances, errors) = variances_and_errors(members, truth);
            let ([variance, squared_error], cells) =
                sums(&variances, &errors, |variance, error| [variance, error * error]);
            let correction = if corrected { 1.0 + 1.0 / members.len() as f64 } else { 1.0 };
            let ratio = Tally { squared_error, ..Tally::sum(variance * correction, cells) };
            vec![ratio, Tally::sum(variance, cells), Tally::sum(squared_error, cells)]
        };
        Ok(Box::new(move |forecast, truth| by_members(forecast, truth, of_plane)))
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
        let of_plane = move |members: &[&[f32]], truth: &[f32]| {
            // Each cell is counted at the first level that covers it, and the counts are then added up the levels.
            let ((variances, errors), mut firsts) = (variances_and_errors(members, truth), vec![0_usize; levels]);
            for (&variance, &error) in variances.iter().zip(&errors) {
                let z = if kind == Coverage::Interval { error.abs() } else { error } / variance.sqrt();
                firsts[bounds.partition_point(|&bound| bound < z).min(levels - 1)] += usize::from(z.is_finite());
            }
            let (count, mut covered) = (firsts.iter().sum::<usize>(), 0);
            let excess = |(level, first): (usize, usize)| {
                covered += first;
                Tally::sum(covered as f64 - probability(level) * count as f64, count)
            };
            firsts.into_iter().enumerate().map(excess).collect()
        };
        Ok(Box::new(move |forecast, truth| by_members(forecast, truth, &of_plane)))
    }

    fn needs_members(&self) -> bool {
        true
    }
}
