//! `kinetic_energy` = |Kp − Ky| / Ky for each forecast, with K the mean of ½|u|² over its cells and leads.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::by_plane;
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KineticEnergy {}

impl Definition for KineticEnergy {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(Box::new(|forecast, truth| {
            let planes = by_plane(forecast, truth, |p, y| [p * p - y * y, y * y]);
            let planes = planes.map(|([sum, truth_squares], _)| Tally { sum, truth_squares, ..Tally::default() });
            let error = |all: Tally| Tally::of((all.truth_squares > 0.0).then(|| all.sum.abs() / all.truth_squares));
            vec![breakdown(&planes.collect::<Vec<_>>(), truth.channels).into_iter().map(error).collect()]
        }))
    }

    fn of_velocity(&self) -> bool {
        true
    }
}
