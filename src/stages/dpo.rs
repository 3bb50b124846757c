//! The `dpo` stage: a model tuned by preferences, within a budget for its mean squared error.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{require, within};
use super::needs;
use super::training::{BATCH, TUNING_RATE, TUNING_STEPS, check_batch, check_positive, check_steps, keep_blends};
use crate::engine::{Invalid, Job, Kind, Need};
use crate::fields::{TRAIN, VALIDATION, Windows};
use crate::models::{Method, Model, Training};
use crate::tables;
use crate::tensor::Parameters;
use crate::train::fit::{Schedule, fit};
use crate::train::lessons::Curriculum;
use crate::tune::budget;
use crate::tune::dpo::{Trained, Tuning};
use crate::tune::scorer::Scorer;

/// Validation windows that each blend is tried on.
const BUDGET_WINDOWS: usize = 256;

/// Gives a model an output head, and tunes both towards what a scorer prefers.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Dpo {
    objective: Objective,
    steps: usize,
    /// Windows in each step.
    batch: usize,
    /// The backbone's, at the peak of the schedule.
    learning_rate: f64,
    /// The output head's, at the peak of the schedule.
    head_learning_rate: f64,
    /// How much larger the score's gradient is than the error's, at the start.
    gradient_ratio: f64,
    /// The most that the validation MSE may be, as a multiple of the base's.
    mse_budget: f64,
    train: Trained,
    /// The windows to tune on: `train` or `validation`.
    split: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Objective {
    /// Minimise MSE − λ·S, where S is the frozen scorer.
    Scorer,
}

impl Default for Dpo {
    fn default() -> Self {
        Self {
            objective: Objective::Scorer,
            steps: TUNING_STEPS,
            batch: BATCH,
            learning_rate: TUNING_RATE,
            head_learning_rate: 0.03,
            gradient_ratio: 3.0,
            mse_budget: 1.05,
            train: Trained::All,
            split: TRAIN.to_owned(),
        }
    }
}

impl Kind for Dpo {
    const NAME: &'static str = "dpo";
    const PRODUCES: &'static str = "model";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("model"), Need::one("scorer")];
    const SEEDED: bool = true;
    const ON_DEVICE: bool = true;

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        check_steps(self.steps).and(check_batch(self.batch))?;
        check_positive("learning_rate", self.learning_rate)?;
        check_positive("head_learning_rate", self.head_learning_rate)?;
        check_positive("gradient_ratio", self.gradient_ratio)?;
        within("mse_budget", self.mse_budget, 1.0..=1e6)?;
        let allowed = self.split == TRAIN || self.split == VALIDATION && self.train == Trained::Head;
        require(
            "split",
            allowed,
            "must be `train`; with `train = \"head\"`, too small to overfit, it may be `validation`",
        )
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (windows, parent) = (needs::windows(job)?, job.input("model")?);
        let model = needs::model(job, parent, &windows)?.with_head()?;
        let units = |task: &crate::fields::Task| {
            task.state.iter().map(|one| (one.log1p, one.shift, one.scale)).collect::<Vec<_>>()
        };
        let same_units = units(&model.card.task) == units(&windows.task);
        ensure!(
            same_units,
            "`{}` was normalised for other windows: go on from it with `pretrain` on these first",
            parent.name()
        );
        let scorer = Scorer::load(job.input("scorer")?.path(), &windows)?;
        let base = model.parameters.deep_copy()?;
        self.tune(job, &model, &scorer, &windows)?;
        self.spend_budget(job, &model, &base, &scorer, &windows)?;
        let training = Training {
            tuned_for: Some(serde_json::to_value(&scorer.metric)?),
            form: serde_json::to_value(&self.objective)?.as_str().map(str::to_owned),
            ..Training::new(Method::Dpo, self.steps, self.batch, model.digest.clone())
        };
        model.save(training, job.out())
    }
}

impl Dpo {
    fn tune(&self, job: &Job, model: &Model, scorer: &Scorer, windows: &Windows) -> Result<()> {
        let curriculum = Curriculum::new(windows, &self.split, self.batch, model.training_seed(job.seed()))?;
        let factors = [f64::from(self.train == Trained::All), self.head_learning_rate / self.learning_rate];
        let mut tuning = Tuning::new(model, scorer, curriculum, factors, self.gradient_ratio)?;
        job.log(format!("λ = {:.4e}", tuning.lambda));
        let schedule = Schedule { steps: self.steps, learning_rate: self.learning_rate };
        tables::write(job.out(), fit(&model.parameters, &mut tuning, schedule, job)?)
    }

    fn spend_budget(
        &self,
        job: &Job,
        model: &Model,
        base: &Parameters,
        scorer: &Scorer,
        windows: &Windows,
    ) -> Result<()> {
        job.set_message("trying blends against the MSE budget");
        let (network, rows) = (model.forecaster()?, windows.of_split(VALIDATION, Some(BUDGET_WINDOWS))?);
        let metric = super::weights::inherited(job, &scorer.metric)?;
        let examine = || {
            ensure!(!job.interrupted(), "interrupted");
            budget::examine(windows, &rows, &network, &metric)
        };
        keep_blends(job, budget::spend(&model.parameters, base, self.mse_budget, examine)?)
    }
}
