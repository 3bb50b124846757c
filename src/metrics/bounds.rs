//! `bounds`: the share of cells whose value is physically impossible, over the channels that have a bound.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::tally::{Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry, vectorised};

const UNBOUNDED: (f32, f32) = (f32::NEG_INFINITY, f32::INFINITY);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct OutOfBounds {
    /// The least possible value, in physical units. Without it, each variable's own.
    min: Option<f64>,
    /// The greatest.
    max: Option<f64>,
}

impl Definition for OutOfBounds {
    fn check(&self) -> Result<()> {
        ensure!(self.min.iter().chain(&self.max).all(|bound| bound.is_finite()), "`min` and `max` must be finite");
        ensure!(self.min.zip(self.max).is_none_or(|(min, max)| min <= max), "`min` must not be above `max`");
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        let truth = Reading::companion(&format!("{label}_truth"), Formula::Mean, 1);
        [Reading::error(label, Formula::Mean), truth].map(|share| Reading { limits: 0.0..=1.0, ..share }).into()
    }

    fn measure(&self, _: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let given_or = |given: Option<f64>, own: f32| given.map_or(own, |given| given as f32);
        let limits = channels.iter().map(Channel::limits);
        let limits: Vec<_> = limits.map(|(min, max)| (given_or(self.min, min), given_or(self.max, max))).collect();
        ensure!(limits.iter().any(|&one| one != UNBOUNDED), "none of its variables has bounds: give `min` or `max`");
        let shares = move |sequence: &Sequence| {
            let planes = sequence.planes().zip(limits.iter().cycle()).map(|(plane, &limits)| outside(plane, limits));
            breakdown(&planes.collect::<Vec<_>>(), sequence.channels)
        };
        Ok(Box::new(move |forecast, truth| vec![shares(forecast), shares(truth)]))
    }
}

fn outside(plane: &[f32], (min, max): (f32, f32)) -> Tally {
    if (min, max) == UNBOUNDED {
        return Tally::default();
    }
    vectorised(
        #[inline(always)]
        || {
            let (mut outside, mut present) = (0_u32, 0_u32);
            for &value in plane {
                outside += u32::from((value < min) | (value > max));
                present += u32::from(!value.is_nan());
            }
            Tally::sum(outside.into(), present as usize)
        },
    )
}
