//! `rel_l2` = ‖e‖₂ / ‖truth‖₂ for each forecast, averaged over the forecasts: the score of the FNO's published tables.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::pointwise::plane_errors;
use super::sequence::Sequence;
use super::tally::{Formula, Reading, Slice, Tally, planes_in, slices};
use crate::fields::{Channel, Geometry};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RelL2 {
    /// What each ratio is taken over.
    over: Over,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Over {
    /// All the frames of a forecast.
    #[default]
    Sample,
    Frame,
}

impl Definition for RelL2 {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        let over = self.over;
        Ok(Box::new(move |forecast: &Sequence, truth: &Sequence| {
            let (planes, leads, channels) = (plane_errors(forecast, truth), truth.leads, truth.channels);
            let ratio = |slice: Slice| {
                let total = planes_in(slice, leads, channels).fold(Tally::default(), |sum, plane| sum + planes[plane]);
                Tally::of((total.truth_squares > 0.0).then(|| (total.sum / total.truth_squares).sqrt()))
            };
            let of_slice = |slice: Slice| match (over, slice) {
                (Over::Frame, (None, channel)) => {
                    (0..leads).fold(Tally::default(), |sum, lead| sum + ratio((Some(lead), channel)))
                }
                _ => ratio(slice),
            };
            vec![slices(leads, channels).map(of_slice).collect()]
        }))
    }
}
