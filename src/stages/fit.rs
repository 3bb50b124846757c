//! The `fit` stage: a scorer that agrees with the preferences.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::needs;
use super::training::{check_positive, check_steps};
use crate::engine::{Invalid, Job, Kind, Need};
use crate::tables;
use crate::train::fit::Schedule;
use crate::tune::candidates::Candidates;
use crate::tune::pairs;
use crate::tune::scorer::{Evidence, Fitted, Scorer};

/// Fits the weights of a set of distances to the truth, by Bradley-Terry.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Fit {
    /// Each step sees all the preferences.
    steps: usize,
    /// The peak of the schedule.
    learning_rate: f64,
}

impl Default for Fit {
    fn default() -> Self {
        Self { steps: 1000, learning_rate: 0.1 }
    }
}

impl Kind for Fit {
    const NAME: &'static str = "fit";
    const PRODUCES: &'static str = "scorer";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("candidates"), Need::one("preferences")];
    const ON_DEVICE: bool = true;

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        check_steps(self.steps).and(check_positive("learning_rate", self.learning_rate))
    }

    fn run(&self, job: &Job) -> Result<()> {
        let ranked = job.input("preferences")?.path();
        let (windows, candidates) = (needs::windows(job)?, Candidates::open(job.input("candidates")?.path())?);
        let preferences = tables::read(ranked)?;
        let evidence = Evidence {
            windows: &windows,
            candidates: &candidates,
            preferences: &preferences,
            metric: pairs::load_metric(ranked)?,
        };
        let schedule = Schedule { steps: self.steps, learning_rate: self.learning_rate };
        let Fitted { scorer, weights, history, agreement } =
            Scorer::fit(evidence, schedule, &needs::device(job)?, job)?;
        job.log(format!(
            "it agrees with {:.1}% of the {} preferences that it was fitted on",
            100.0 * agreement,
            preferences.len()
        ));
        tables::write(job.out(), weights)?;
        tables::write(job.out(), history)?;
        scorer.save(job.out())
    }
}
