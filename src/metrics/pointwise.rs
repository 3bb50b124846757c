//! Errors pooled over every cell: `mse` = mean e², `rmse` = √mse, `mae` = mean |e|, and `nrmse_std` = rmse / std(truth),
//! with divisor N.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::by_plane;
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
        Ok(mean_of(|p, y| [(p - y) * (p - y)]))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rmse {}

impl Definition for Rmse {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::RootMean)]
    }

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
        Mse {}.measure(geometry, channels)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mae {}

impl Definition for Mae {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(mean_of(|p, y| [(p - y).abs()]))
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
        Ok(Box::new(|forecast, truth| {
            let planes = by_plane(forecast, truth, |p, y| [(p - y) * (p - y), y, y * y]);
            let planes = planes.map(|([sum, truth_sum, truth_squares], count)| Tally {
                truth_sum,
                truth_squares,
                ..Tally::sum(sum, count)
            });
            vec![breakdown(&planes.collect::<Vec<_>>(), truth.channels)]
        }))
    }
}

fn mean_of(term: impl Fn(f64, f64) -> [f64; 1] + Copy + Send + Sync + 'static) -> Measure {
    Box::new(move |forecast, truth| {
        let planes = by_plane(forecast, truth, term).map(|([sum], count)| Tally::sum(sum, count));
        vec![breakdown(&planes.collect::<Vec<_>>(), truth.channels)]
    })
}
