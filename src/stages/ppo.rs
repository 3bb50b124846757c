//! The `ppo` stage: a model tuned by physics rewards on inputs that have no truth.

use anyhow::Result;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{at, require, within};
use super::named::Named;
use super::needs;
use super::training::{BATCH, check_batch, check_positive, check_steps, keep_blends};
use crate::engine::{Invalid, Job, Kind, Need};
use crate::fields::{TRAIN, VALIDATION, Windows};
use crate::metrics::Metric;
use crate::models::{Method, Model, Training};
use crate::physics::Law;
use crate::tables::{self, ResidualRow};
use crate::train::fit::{Schedule, fit};
use crate::train::lessons::{Curriculum, Lesson, examine, number};
use crate::tune::budget;
use crate::tune::novelty::{Novelty, Source};
use crate::tune::oracle::Rewards;
use crate::tune::ppo::{Estimator, Reinforcement, Settings};

/// Validation windows that the error and the residuals are measured on.
const CHECKED_WINDOWS: usize = 512;
/// New inputs, made from validation windows, that each blend is rewarded on.
const CHECKED_STATES: usize = 64;
/// In normalised units. Close encounters give particles rare, huge errors.
const PARTICLE_HUBER: f64 = 0.03;

/// Tunes a model to follow its equation on inputs that it was not trained on.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Ppo {
    /// What the data obeys. Without one, consistency is equivariance.
    equation: Option<Named<Law>>,
    gradient: Estimator,
    rewards: Rewards,
    inputs: Novelty,
    steps: usize,
    /// New inputs in each step.
    states: usize,
    /// Antithetic pairs of actions for each.
    pairs: usize,
    /// Steps taken on each draw of inputs and actions.
    updates: usize,
    /// How far the probability ratio may move from 1.
    clip: f64,
    /// Labelled training windows in each step.
    batch: usize,
    /// The weight of half the logarithm of their error.
    labelled_weight: f64,
    /// The peak of the schedule.
    learning_rate: f64,
    /// The most that the validation MSE may be, as a multiple of the base's.
    mse_budget: f64,
    /// The metric of its verdict.
    judged_by: Named<Metric>,
}

impl Default for Ppo {
    fn default() -> Self {
        Self {
            equation: None,
            gradient: Estimator::Local,
            rewards: Rewards::default(),
            inputs: Novelty::default(),
            steps: 600,
            states: BATCH,
            pairs: 1,
            updates: 2,
            clip: 0.2,
            batch: BATCH / 2,
            labelled_weight: 0.3,
            learning_rate: 6e-3,
            mse_budget: 1.3,
            judged_by: Named(Metric::nrmse_std()),
        }
    }
}

impl Kind for Ppo {
    const NAME: &'static str = "ppo";
    const PRODUCES: &'static str = "model";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("model")];
    const SEEDED: bool = true;
    const ON_DEVICE: bool = true;

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        self.law().into_iter().try_for_each(|law| at("equation", law.check()))?;
        at("rewards", self.rewards.check())
            .and(at("inputs", self.inputs.check()))
            .and(at("judged_by", self.judged_by.0.check_ranks()))?;
        check_steps(self.steps)
            .and(check_batch(self.batch))
            .and(check_positive("learning_rate", self.learning_rate))?;
        within("states", self.states, 1..=65_536).and(within("pairs", self.pairs, 1..=64))?;
        within("updates", self.updates, 1..=64).and(within("labelled_weight", self.labelled_weight, 0.0..=1e6))?;
        require("clip", self.clip > 0.0 && self.clip < 1.0, "must be between 0 and 1")?;
        within("mse_budget", self.mse_budget, 1.0..=1e6)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let windows = needs::windows(job)?;
        let model = needs::trainable(job, job.input("model")?, &windows)?.with_gates()?;
        let (base, seed) = (model.parameters.deep_copy()?, model.training_seed(job.seed()));
        let mut residuals = self.residuals(&model, &windows, &["truth", "base"])?;
        if let [truth, base] = &residuals[..] {
            job.log(format!(
                "on validation windows the truth's own residual is {:.3e}, and the base's {:.3e}",
                truth.residual, base.residual
            ));
            truth.warning(base).into_iter().for_each(|warning| job.summary(warning));
        }

        let &Self { gradient: estimator, rewards, states, pairs, updates, clip, labelled_weight, .. } = self;
        let huber = windows.task.geometry.axes().is_err().then_some(PARTICLE_HUBER);
        let settings = Settings { estimator, rewards, states, pairs, updates, clip, labelled_weight, huber, seed };
        let source = |split| Source::new(&self.inputs, self.law(), &windows, split);
        let curriculum = Curriculum::new(&windows, TRAIN, self.batch, seed)?;
        let mut tuning = Reinforcement::new(&model, self.law(), source(TRAIN)?, curriculum, settings)?;
        let schedule = Schedule { steps: self.steps, learning_rate: self.learning_rate };
        tables::write(job.out(), fit(&model.parameters, &mut tuning, schedule, job)?)?;

        let (network, rows, held_out) =
            (model.forecaster()?, windows.of_split(VALIDATION, Some(CHECKED_WINDOWS))?, source(VALIDATION)?);
        let examine = || Ok((examine(&windows, &rows, &network)?, tuning.reward(&held_out, CHECKED_STATES)?));
        keep_blends(job, budget::spend(&model.parameters, &base, self.mse_budget, examine)?)?;
        residuals.extend(self.residuals(&model, &windows, &["tuned"])?);
        tables::write(job.out(), residuals)?;

        let training = Training {
            method: Method::Ppo,
            steps: self.steps,
            batch: self.batch + self.states,
            from: model.digest.clone(),
            tuned_for: Some(serde_json::to_value(&self.judged_by)?),
            form: serde_json::to_value(self.gradient)?.as_str().map(str::to_owned),
            equation: self.law().map(serde_json::to_value).transpose()?,
        };
        drop((tuning, network));
        model.save(training, job.out())
    }
}

impl Ppo {
    fn law(&self) -> Option<&Law> {
        self.equation.as_ref().map(|named| &named.0)
    }

    /// For each source, the median over validation windows of its root mean square residual. All but the truth are the
    /// model as it is now.
    fn residuals(&self, model: &Model, windows: &Windows, sources: &[&str]) -> Result<Vec<ResidualRow>> {
        let (Some(law), network) = (self.law(), model.forecaster()?) else { return Ok(Vec::new()) };
        let rows = windows.of_split(VALIDATION, Some(CHECKED_WINDOWS))?;
        let of_source = |&source: &&str| {
            let of_window = |&row| {
                let Lesson { batch, truth } = Lesson::load(windows, &[row], &network)?;
                let frames = if source == "truth" { truth.values.clone() } else { network.predict(&batch, None)? };
                number(&truth.hide(&law.residual(network.task(), &batch)?.of(&frames)?)?.sqr()?.mean_all()?)
            };
            let mut squares = rows.par_iter().map(of_window).collect::<Result<Vec<_>>>()?;
            squares.sort_by(f64::total_cmp);
            Ok(ResidualRow {
                source: source.to_owned(),
                equation: law.name(),
                residual: squares[squares.len() / 2].sqrt(),
            })
        };
        sources.iter().map(of_source).collect()
    }
}
