//! The `dpo` stage: a model tuned by preferences, within a budget for its mean squared error.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{require, within};
use super::training::{BATCH, TUNING_RATE, TUNING_STEPS, check_batch, check_positive, check_steps, keep_blends};
use super::{needs, weights};
use crate::engine::{Input, Invalid, Job, Kind, Need};
use crate::fields::{TRAIN, Task, VALIDATION, Windows};
use crate::metrics::Metric;
use crate::models::{Forecaster, Method, Model, Training};
use crate::tables;
use crate::train::fit::{Schedule, fit};
use crate::train::lessons::Curriculum;
use crate::tune::candidates::Candidates;
use crate::tune::choices::Choices;
use crate::tune::critic::Critic;
use crate::tune::direct::Direct;
use crate::tune::dpo::{Score, Teacher, Tuning};
use crate::tune::published::Published;
use crate::tune::scorer::Scorer;
use crate::tune::true_dpo::TrueDpo;
use crate::tune::{budget, fixed, pairs};

/// Validation windows that each blend is tried on.
const BUDGET_WINDOWS: usize = 256;

/// Gives a model an output head, and tunes both towards what a judge prefers.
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
    /// How much larger the score's gradient is than the error's, at the start. By default 3; for `pairs`,
    /// `published` and the head alone, 1.
    gradient_ratio: Option<f64>,
    /// The most that the validation MSE may be, as a multiple of the base's. By default 1.05; `published` has none.
    mse_budget: Option<f64>,
    train: Trained,
    /// The windows to tune on: `train` or `validation`.
    split: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Objective {
    /// Minimise MSE − λ·S, where S is the frozen scorer.
    Scorer,
    /// True DPO, from the preferences themselves.
    Pairs,
    /// As published: the scorer's margin between the winner's and the loser's perturbations, with no head.
    Published,
    /// A yardstick: the best fixed output transform, found by the metric on validation windows. Nothing is trained.
    Transform,
    /// A yardstick: the metric differentiated directly.
    Direct,
}

/// Which weights learn.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Trained {
    /// The backbone and the output head.
    All,
    /// The head's 16 settings alone, for where the backbone would overfit.
    Head,
}

impl Default for Dpo {
    fn default() -> Self {
        Self {
            objective: Objective::Scorer,
            steps: TUNING_STEPS,
            batch: BATCH,
            learning_rate: TUNING_RATE,
            head_learning_rate: 0.03,
            gradient_ratio: None,
            mse_budget: None,
            train: Trained::All,
            split: TRAIN.to_owned(),
        }
    }
}

impl Kind for Dpo {
    const NAME: &'static str = "dpo";
    const PRODUCES: &'static str = "model";
    const NEEDS: &'static [Need] = &[
        Need::one("windows"),
        Need::one("model"),
        Need::optional("scorer"),
        Need::optional("preferences"),
        Need::optional("candidates"),
    ];
    const SEEDED: bool = true;
    const ON_DEVICE: bool = true;

    fn fill_in(&mut self, _: &[&str]) {
        let of_choices = matches!(self.objective, Objective::Pairs | Objective::Published);
        // With no backbone to win error back, a stronger pull takes the head far past the budget.
        self.gradient_ratio.get_or_insert(if of_choices || self.train == Trained::Head { 1.0 } else { 3.0 });
        self.mse_budget = self.mse_budget.or((self.objective != Objective::Published).then_some(1.05));
    }

    fn check(&self, needs: &[&str]) -> Result<(), Invalid> {
        let lacks = |what: &str| Invalid::new("needs", format!("`objective = \"{}\"` needs {what}", self.form()));
        match (self.objective, needs.contains(&"scorer")) {
            (Objective::Scorer | Objective::Published, false) => Err(lacks("a scorer: a `fit` stage")),
            (_, false) if !needs.contains(&"preferences") => Err(lacks("preferences: a `rank` stage")),
            _ => Ok(()),
        }?;
        check_steps(self.steps).and(check_batch(self.batch))?;
        check_positive("learning_rate", self.learning_rate)?;
        check_positive("head_learning_rate", self.head_learning_rate)?;
        self.gradient_ratio.into_iter().try_for_each(|ratio| check_positive("gradient_ratio", ratio))?;
        self.mse_budget.into_iter().try_for_each(|budget| within("mse_budget", budget, 1.0..=1e6))?;
        let headless = self.objective == Objective::Published && self.train == Trained::Head;
        require("train", !headless, "is `head`, but the `published` objective has no head")?;
        let allowed = self.split == TRAIN || self.split == VALIDATION && self.train == Trained::Head;
        require(
            "split",
            allowed,
            "must be `train`; with `train = \"head\"`, too small to overfit, it may be `validation`",
        )
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (windows, parent) = (needs::windows(job)?, job.input("model")?);
        let head_alone = self.train == Trained::Head || self.objective == Objective::Transform;
        let model = if head_alone { needs::model } else { needs::trainable }(job, parent, &windows)?;
        let model = if self.objective == Objective::Published { model } else { model.with_head()? };
        let units = |task: &Task| task.state.iter().map(|one| (one.log1p, one.shift, one.scale)).collect::<Vec<_>>();
        ensure!(
            units(&model.card.task) == units(&windows.task),
            "`{}` was normalised for other windows: go on from it with `pretrain` on these first",
            parent.name()
        );
        let metric = pairs::load_metric(preferences(job)?.path())?;
        let metric = metric.map(|metric| weights::inherited(job, &metric)).transpose()?;
        self.tune(job, &model, &windows, metric.as_ref())?;
        if let (None, Ok(fitted)) = (&metric, job.input("scorer")) {
            // It stands in for the judge when the model is evaluated.
            Scorer::open(fitted.path())?.iter().try_for_each(|scorer| scorer.save(job.out()))?;
        }
        let steps = if self.objective == Objective::Transform { 0 } else { self.steps };
        let training = Training {
            tuned_for: metric.map(serde_json::to_value).transpose()?,
            form: Some(self.form()),
            ..Training::new(Method::Dpo, steps, self.batch, model.digest.clone())
        };
        model.save(training, job.out())
    }
}

impl Dpo {
    fn form(&self) -> String {
        serde_json::json!(self.objective).as_str().unwrap_or_default().to_owned()
    }

    fn tune(&self, job: &Job, model: &Model, windows: &Windows, metric: Option<&Metric>) -> Result<()> {
        let (base, network) = (model.parameters.deep_copy()?, model.forecaster()?);
        let ranking =
            || metric.with_context(|| format!("`{}` needs preferences that a built-in metric ranked", self.form()));
        let (score, candidates, choices): (Box<dyn Score>, Candidates, Choices);
        let teacher = match self.objective {
            Objective::Transform => None,
            Objective::Scorer => {
                score = scorer(job, windows)?;
                Some(Teacher::Score(&*score))
            }
            Objective::Direct => {
                let geometry = windows.geometry(windows.of_split(&self.split, Some(1))?[0])?;
                score = Box::new(Direct::new(ranking()?, &geometry, &windows.task.state, network.device())?);
                Some(Teacher::Score(&*score))
            }
            Objective::Pairs | Objective::Published => {
                let ranked = preferences(job)?;
                candidates = Candidates::open(referred(ranked, "candidates")?.path())?;
                choices = Choices::open(ranked.path(), windows, &candidates)?;
                self.check_choices(&choices)?;
                Some(Teacher::Margins(if self.objective == Objective::Pairs {
                    Box::new(TrueDpo::new(&choices, &network)?)
                } else {
                    score = scorer(job, windows)?;
                    Box::new(Published { choices: &choices, candidates: &candidates, scorer: &*score })
                }))
            }
        };
        match &teacher {
            Some(teacher) => self.learn(job, model, windows, teacher)?,
            None => fixed::fit(model, windows, ranking()?, self.mse_budget.unwrap_or(f64::MAX), |done, trials| {
                job.set_total(trials as u64);
                job.set_position(done as u64);
                ensure!(!job.interrupted(), "interrupted");
                Ok(())
            })?,
        }

        let Some(mse_budget) = self.mse_budget else { return Ok(()) };
        job.set_message("trying blends against the MSE budget");
        let rows = windows.of_split(VALIDATION, Some(BUDGET_WINDOWS))?;
        let by = |metric: &Metric| budget::examine(windows, &rows, metric, |samples| network.forecast(samples));
        let examine = || {
            ensure!(!job.interrupted(), "interrupted");
            // The metric judges where there is one: a scorer that only approximates it can be pleased by a loss.
            match (metric, &teacher) {
                (None, Some(teacher)) => Ok((by(&Metric::mse())?.0, teacher.examine(windows, &rows, &network)?)),
                _ => by(ranking()?),
            }
        };
        keep_blends(job, budget::spend(&model.parameters, &base, mse_budget, examine)?)
    }

    /// These objectives train on the windows that were judged.
    fn check_choices(&self, choices: &Choices) -> Result<()> {
        for index in 0..choices.len() {
            ensure!(
                choices.window(index)?.split == TRAIN || self.train == Trained::Head,
                "`{}` would train the backbone on validation windows: sample from `train`, or set `train = \"head\"`",
                self.form()
            );
        }
        Ok(())
    }

    fn learn(&self, job: &Job, model: &Model, windows: &Windows, teacher: &Teacher) -> Result<()> {
        let seed = model.training_seed(job.seed());
        let mut tuning = Tuning {
            model,
            trainee: if self.train == Trained::Head { model.head_trainee()? } else { model.trainee()? },
            teacher,
            curriculum: Curriculum::new(windows, &self.split, self.batch, seed)?,
            head_factor: self.head_learning_rate / self.learning_rate,
            draws: (self.batch, seed),
            lambda: 0.0,
        };
        tuning.balance(self.gradient_ratio.context("the defaults were not filled in")?)?;
        job.log(format!("λ = {:.4e}", tuning.lambda));
        let schedule = Schedule { steps: self.steps, learning_rate: self.learning_rate };
        tables::write(job.out(), fit(&model.parameters, &mut tuning, schedule, job)?)
    }
}

/// Those among the needs, or else those that the scorer was fitted on.
fn preferences<'a>(job: &'a Job) -> Result<&'a Input> {
    job.input("preferences").or_else(|_| referred(job.input("scorer")?, "preferences"))
}

fn referred<'a>(input: &'a Input, result_type: &str) -> Result<&'a Input> {
    let found = input.referred().iter().find(|one| one.result_type() == result_type);
    found.with_context(|| format!("`{}` has no {result_type} among its needs", input.name()))
}

fn scorer(job: &Job, windows: &Windows) -> Result<Box<dyn Score>> {
    let folder = job.input("scorer")?.path();
    Ok(match Critic::load(folder, &windows.task, &needs::device(job)?)? {
        Some(critic) => Box::new(critic),
        None => Box::new(Scorer::load(folder, windows)?),
    })
}
