//! Errors taken over each plane and then averaged, as PDEBench and The Well publish them: `rmse_pdebench` = √mean e²,
//! `nrmse_pdebench` = √(mean e² / (mean y² + ε)), and `vrmse` = √(mean e² / (var y + ε)), with divisor N − 1.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::sums;
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RmsePdebench {}

impl Definition for RmsePdebench {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(mean_root(|forecast, truth| {
            let ([error], cells) = sums(forecast, truth, |p, y| [(p - y) * (p - y)]);
            error / cells as f64
        }))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NrmsePdebench {
    /// Added to the truth's mean square. With 1e-7 this is The Well's NRMSE.
    eps: f64,
}

impl Definition for NrmsePdebench {
    fn check(&self) -> Result<()> {
        check_eps(self.eps)
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let eps = self.eps;
        Ok(mean_root(move |forecast, truth| {
            let ([error, squares], cells) = sums(forecast, truth, |p, y| [(p - y) * (p - y), y * y]);
            error / (squares + eps * cells as f64)
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Vrmse {
    /// Added to the truth's variance.
    eps: f64,
}

impl Default for Vrmse {
    fn default() -> Self {
        Self { eps: 1e-7 }
    }
}

impl Definition for Vrmse {
    fn check(&self) -> Result<()> {
        check_eps(self.eps)
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let eps = self.eps;
        Ok(mean_root(move |forecast, truth| {
            // About one of its own values, so that a large offset does not round the variance away.
            let pivot = truth.iter().find(|value| !value.is_nan()).map_or(0.0, |&value| f64::from(value));
            let terms = move |p: f64, y: f64| [(p - y) * (p - y), y - pivot, (y - pivot) * (y - pivot)];
            let ([error, sum, squares], cells) = sums(forecast, truth, terms);
            let cells = cells as f64;
            error / cells / ((squares - sum * sum / cells) / (cells - 1.0) + eps)
        }))
    }
}

fn check_eps(eps: f64) -> Result<()> {
    ensure!(eps >= 0.0 && eps.is_finite(), "`eps` is {eps}, but must be at least 0");
    Ok(())
}

/// The mean over planes of the root of `square`, leaving out those where it divides by zero.
fn mean_root(square: impl Fn(&[f32], &[f32]) -> f64 + Send + Sync + 'static) -> Measure {
    Box::new(move |forecast, truth| {
        let planes = forecast.planes().zip(truth.planes()).map(|(p, y)| Tally::finite(square(p, y).sqrt()));
        vec![breakdown(&planes.collect::<Vec<_>>(), truth.channels)]
    })
}
