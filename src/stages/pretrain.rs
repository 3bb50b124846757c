//! The `pretrain` stage: a model trained on its error alone.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::at;
use super::named::Named;
use super::needs;
use super::training::{BATCH, TUNING_RATE, TUNING_STEPS, check_batch, check_positive, check_steps};
use crate::engine::{Input, Invalid, Job, Kind, Need};
use crate::fields::{Role, Task};
use crate::models::{Architecture, Method, Model, Training};
use crate::tables;
use crate::train::fit::{Schedule, fit};
use crate::train::pretrain::Pretraining;

/// Trains a new model, or goes on from the one among its needs, which may be of other data. It keeps the weights that
/// did best on validation.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Pretrain {
    /// The backbone of a new model; `fno` by default.
    model: Option<Named<Architecture>>,
    /// By default 2000; going on from a model, 300, as tuning takes.
    steps: Option<usize>,
    /// Windows in each step.
    batch: usize,
    /// The peak of the schedule. By default the backbone's own, 0.005 for most; going on from a model, 0.001.
    learning_rate: Option<f64>,
    /// Errors beyond this, in normalised units, count linearly: for data with rare, huge ones. Such a stage is no control.
    huber: Option<f64>,
}

impl Default for Pretrain {
    fn default() -> Self {
        Self { model: None, steps: None, batch: BATCH, learning_rate: None, huber: None }
    }
}

impl Kind for Pretrain {
    const NAME: &'static str = "pretrain";
    const PRODUCES: &'static str = "model";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::optional("model")];
    const SEEDED: bool = true;
    const ON_DEVICE: bool = true;

    fn fill_in(&mut self, needs: &[&str]) {
        let (steps, learning_rate) = match needs.contains(&"model") {
            true => (TUNING_STEPS, TUNING_RATE),
            false => (2000, self.model.get_or_insert(Named(Architecture::default())).0.learning_rate()),
        };
        self.steps.get_or_insert(steps);
        self.learning_rate.get_or_insert(learning_rate);
    }

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        self.model.iter().try_for_each(|model| at("model", model.0.check()))?;
        self.steps.into_iter().try_for_each(check_steps)?;
        self.learning_rate.into_iter().try_for_each(|rate| check_positive("learning_rate", rate))?;
        self.huber.into_iter().try_for_each(|limit| check_positive("huber", limit))?;
        check_batch(self.batch)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let windows = needs::windows(job)?;
        let architecture = self.model.as_ref().map(|model| model.0.clone());
        let model = match job.inputs("model").first() {
            Some(parent) => going_on(job, parent, architecture, &windows.task)?,
            None => {
                Model::new(architecture.unwrap_or_default(), windows.task.clone(), job.seed(), &needs::device(job)?)?
            }
        };
        let (steps, learning_rate) = self.steps.zip(self.learning_rate).context("the defaults were not filled in")?;
        // A method that is fitted to each window, as `darts` is, has nothing to learn.
        let schedule = Schedule { steps: if model.parameters.count() == 0 { 0 } else { steps }, learning_rate };
        let mut objective = Pretraining::new(&model, &windows, self.batch, self.huber, job.seed())?;
        tables::write(job.out(), fit(&model.parameters, &mut objective, schedule, job)?)?;
        let training = Training {
            form: self.huber.map(|_| "huber".to_owned()),
            ..Training::new(Method::Pretrain, schedule.steps, self.batch, model.digest.clone())
        };
        drop(objective);
        model.save(training, job.out())
    }
}

/// The model of `parent`, ready to be trained for `task`.
fn going_on(job: &Job, parent: &Input, architecture: Option<Architecture>, task: &Task) -> Result<Model> {
    let (model, name) = (needs::unfrozen(Model::load(parent.path(), &needs::device(job)?)?, parent)?, parent.name());
    let same = architecture.is_none_or(|given| Some(given) == model.card.architecture);
    ensure!(same, "`model` differs from the backbone of `{name}`, which this goes on from: leave it out");
    let channels =
        Role::ALL.into_iter().flat_map(|role| model.card.task.channels(role).iter().zip(task.channels(role)));
    let renamed = channels.filter(|(old, new)| old.name != new.name);
    let renamed: Vec<_> = renamed.map(|(old, new)| format!("{} for {}", new.name, old.name)).collect();
    let (model, restarted) =
        model.transferred(task, job.seed()).with_context(|| format!("`{name}` does not suit the windows"))?;
    if !renamed.is_empty() {
        job.summary(format!("Channels go by their order, so `{name}` now takes {}.", renamed.join(", ")));
    }
    if !restarted.is_empty() {
        let restarted = restarted.join(", ");
        job.summary(format!("These weights of `{name}` need another shape here, so they start afresh: {restarted}."));
    }
    Ok(model)
}
