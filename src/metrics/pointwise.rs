//! Errors taken cell by cell: `mse` = mean e², and `nrmse_std` = √mse / std(truth), with divisor N.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mse {}

impl Definition for Mse {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(Box::new(squared_errors))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NrmseStd {}

impl Definition for NrmseStd {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Nrmse)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(Box::new(squared_errors))
    }
}

fn squared_errors(forecast: &Sequence, truth: &Sequence) -> Vec<Vec<Tally>> {
    vec![breakdown(&plane_errors(forecast, truth), truth.channels)]
}

/// The sums of squares of each plane's error and truth.
pub(super) fn plane_errors(forecast: &Sequence, truth: &Sequence) -> Vec<Tally> {
    let of_plane = |(forecast, truth): (&[f32], &[f32])| {
        let mut tally = Tally::default();
        for (&forecast, &truth) in forecast.iter().zip(truth).filter(|(_, truth)| !truth.is_nan()) {
            let truth = f64::from(truth);
            tally.sum += (f64::from(forecast) - truth).powi(2);
            tally.count += 1;
            tally.truth_sum += truth;
            tally.truth_squares += truth * truth;
        }
        tally
    };
    forecast.planes().zip(truth.planes()).map(of_plane).collect()
}
