//! `rel_l2` = ‖e‖₂ / ‖truth‖₂ for each forecast, averaged over the forecasts: the score of the FNO's published tables.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::by_plane;
use super::tally::{Formula, Reading, Tally, breakdown, mean_over_frames};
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
        Ok(Box::new(move |forecast, truth| {
            let planes = by_plane(forecast, truth, |p, y| [(p - y) * (p - y), y * y]);
            let planes = planes.map(|([sum, truth_squares], _)| Tally { sum, truth_squares, ..Tally::default() });
            let sums = breakdown(&planes.collect::<Vec<_>>(), truth.channels);
            let ratio = |all: Tally| (all.truth_squares > 0.0).then(|| (all.sum / all.truth_squares).sqrt());
            vec![match over {
                Over::Sample => sums.into_iter().map(ratio).map(Tally::of).collect(),
                Over::Frame => mean_over_frames(&sums, truth.channels, ratio),
            }]
        }))
    }
}
