//! The `fit` stage: a scorer that agrees with the preferences.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::needs;
use super::training::{check_positive, check_steps};
use crate::engine::{Invalid, Job, Kind, Need};
use crate::tables;
use crate::train::fit::Schedule;
use crate::tune::candidates::Candidates;
use crate::tune::choices::Choices;
use crate::tune::critic::Critic;
use crate::tune::scorer::{Fitted, Scorer};

/// Fits a scorer to the preferences, by Bradley-Terry.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Fit {
    scorer: Form,
    /// By default 1000. For `distances` each step sees all the preferences, and for `convolutional` 16.
    steps: Option<usize>,
    /// The peak of the schedule. By default 0.1; for `convolutional`, 0.003.
    learning_rate: Option<f64>,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Scorer")]
enum Form {
    /// A weighted sum of distances to the truth.
    #[default]
    Distances,
    /// As published: a network that sees the forecast alone.
    Convolutional,
}

impl Kind for Fit {
    const NAME: &'static str = "fit";
    const PRODUCES: &'static str = "scorer";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("candidates"), Need::one("preferences")];
    const REFERS: &'static [&'static str] = &["preferences"];
    const ON_DEVICE: bool = true;

    fn fill_in(&mut self, _: &[&str]) {
        self.steps.get_or_insert(1000);
        self.learning_rate.get_or_insert(if self.scorer == Form::Distances { 0.1 } else { 3e-3 });
    }

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        self.steps.into_iter().try_for_each(check_steps)?;
        self.learning_rate.into_iter().try_for_each(|rate| check_positive("learning_rate", rate))
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (windows, candidates) = (needs::windows(job)?, Candidates::open(job.input("candidates")?.path())?);
        let choices = Choices::open(job.input("preferences")?.path(), &windows, &candidates)?;
        let (steps, learning_rate) = self.steps.zip(self.learning_rate).context("the defaults were not filled in")?;
        let (schedule, device) = (Schedule { steps, learning_rate }, needs::device(job)?);
        let (history, agreement) = match self.scorer {
            Form::Convolutional => Critic::fit(&choices, (schedule, &device), job, job.out())?,
            Form::Distances => {
                let Fitted { scorer, weights, history, agreement } = Scorer::fit(&choices, schedule, &device, job)?;
                scorer.save(job.out()).and(tables::write(job.out(), weights))?;
                let labelled = choices.rows.iter().any(|row| row.judge.is_some());
                let lines = scorer.held_out.iter().map(|held_out| format!("The scorer {held_out}."));
                lines.for_each(|line| if labelled { job.summary(line) } else { job.log(line) });
                (history, agreement)
            }
        };
        let (percent, count) = (100.0 * agreement, choices.len());
        job.log(format!("it agrees with {percent:.1}% of the {count} preferences that it was fitted on"));
        tables::write(job.out(), history)
    }
}
