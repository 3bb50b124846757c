//! `conservation` = |mean p − mean y| / σ for each plane, averaged over planes. σ is the channel's standard deviation in
//! training: the truth's own mean would not do, as it is zero for a velocity and arbitrary for a temperature.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::by_plane;
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Conservation {}

impl Definition for Conservation {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, channels: &[Channel]) -> Result<Measure> {
        // After `log1p` the deviation is not in physical units, so one step of it is taken back to them.
        let scale = |one: &Channel| f64::from(if one.log1p { one.restore(1.0) - one.restore(0.0) } else { one.scale });
        let scales: Vec<f64> = channels.iter().map(scale).collect();
        Ok(Box::new(move |forecast, truth| {
            let planes = by_plane(forecast, truth, |p, y| [p - y]).zip(scales.iter().cycle());
            let planes = planes.map(|(([excess], cells), scale)| Tally::finite(excess.abs() / (cells as f64 * scale)));
            vec![breakdown(&planes.collect::<Vec<_>>(), truth.channels)]
        }))
    }
}
