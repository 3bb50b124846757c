//! `scorer_distance`: a fitted scorer's own measure, for a model whose judge has no formula. No pipeline file names it.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::tally::{Formula, Reading, Slice, Tally};
use crate::fields::{Channel, Geometry};

/// Of a forecast from its truth on a grid of this shape. They have only the channels that are forecast.
pub type Distance = dyn Fn(&Sequence, &Sequence, &[usize]) -> Option<f64> + Send + Sync;

#[derive(Clone, Serialize)]
pub struct Learnt {
    /// A digest of the scorer.
    pub(super) scorer: String,
    #[serde(skip)]
    pub(super) distance: Arc<Distance>,
}

impl PartialEq for Learnt {
    fn eq(&self, other: &Self) -> bool {
        self.scorer == other.scorer
    }
}

impl fmt::Debug for Learnt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.scorer)
    }
}

impl Definition for Learnt {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading::error(label, Formula::Mean)]
    }

    fn measure(&self, geometry: &Geometry, _: &[Channel]) -> Result<Measure> {
        let (distance, shape) = (self.distance.clone(), geometry.shape());
        Ok(Box::new(move |forecast, truth| vec![vec![Tally::of(distance(forecast, truth, &shape))]]))
    }

    fn has(&self, slice: Slice) -> bool {
        slice == (None, None)
    }
}
