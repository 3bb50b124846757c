//! Tuning by physics rewards (PhyRL). The loss is the rewards' on new inputs, plus a weight times ½·ln of the error on a
//! few labelled windows, which holds the model to the data.
//!
//! Consistency is ½·ln(mean r²) for each state of a grid. Particles have rare, huge residuals, so for them it is
//! ½·ln(1 + L/median L), with L each particle's mean r². Both have the gradient of ½·mean r²/σ² for a fixed σ², which
//! is mean r² or L + median L; the same σ is the policy's.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::{Model, Network, gates};
use crate::physics::Law;
use crate::tensor::random;
use crate::train::fit::Objective;
use crate::train::lessons::{Attempt, Curriculum, number};
use crate::train::step::{self, Gradient, Share};
use crate::tune::novelty::Source;
use crate::tune::oracle::{Rewards, Trial};
use crate::tune::policy::{Actions, Exploration, by_state, mean_square};

/// Under the logarithm, a residual that is only rounding would pull as hard as any other.
const LEAST_SQUARE: f64 = 1e-10;
/// A gate starts at zero, and must open before its parameter can teach anything.
const GATE_RATE: f64 = 10.0;

/// How the consistency reward becomes a gradient.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Estimator {
    /// PPO in which each cell has its own reward and ratio.
    Local,
    /// No policy: the residual is differentiated, as a loss.
    Direct,
    /// PPO with one reward, a sum of exponentials, and one ratio for a whole forecast.
    Published,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub estimator: Estimator,
    pub rewards: Rewards,
    /// New inputs in a draw.
    pub states: usize,
    /// Antithetic pairs of actions for each.
    pub pairs: usize,
    /// Steps taken on one draw.
    pub updates: usize,
    pub clip: f64,
    pub labelled_weight: f64,
    /// Errors beyond this count linearly in the labelled loss.
    pub huber: Option<f64>,
    pub seed: u64,
}

/// A micro-batch of a draw.
struct Group {
    trial: Trial,
    /// σ², in the forecasts' shape.
    variance: Tensor,
    actions: Option<Actions>,
    /// The sum over its states of the root mean square residual, when drawn.
    inconsistency: f64,
}

pub struct Reinforcement<'a> {
    model: &'a Model,
    trainee: Network<'a>,
    forecaster: Network<'a>,
    law: Option<&'a Law>,
    source: Source<'a>,
    curriculum: Curriculum<'a>,
    settings: Settings,
    /// The current draw, by each group's first state.
    draw: BTreeMap<usize, Group>,
}

impl<'a> Reinforcement<'a> {
    pub fn new(
        model: &'a Model,
        law: Option<&'a Law>,
        source: Source<'a>,
        curriculum: Curriculum<'a>,
        settings: Settings,
    ) -> Result<Self> {
        ensure!(source.is_new || settings.rewards.uncertainty == 0.0, "the uncertainty reward needs new `inputs`");
        let (trainee, forecaster) = (model.trainee()?, model.forecaster()?);
        let varies = forecaster.has_dropout() || settings.rewards.uncertainty == 0.0;
        ensure!(varies, "the uncertainty reward needs dropout: set `dropout` in the base's `model`");
        Ok(Self { model, trainee, forecaster, law, source, curriculum, settings, draw: BTreeMap::new() })
    }

    /// The weighted reward on `states` inputs from `source`, which are the same at every call.
    pub fn reward(&self, source: &Source, states: usize) -> Result<f64> {
        let settings = Settings { estimator: Estimator::Direct, states, ..self.settings };
        Ok(self.rewarded(&self.drawn(source, settings, u64::MAX)?, source, settings)?.logged[0])
    }

    fn drawn(&self, source: &Source, settings: Settings, number: u64) -> Result<BTreeMap<usize, Group>> {
        let stream =
            |purpose, first: usize| random::stream(settings.seed, &[random::key(purpose), number, first as u64]);
        let try_out = |range: std::ops::Range<usize>| {
            let random = &mut stream("inputs", range.start);
            let batch = source.draw(range.len(), random, &self.forecaster)?;
            let trial = Trial::new(batch, self.law, settings.rewards.noise, &self.forecaster, random)?;
            let forecast = self.forecaster.predict(&trial.batch, None)?;
            Ok((range.start, (trial.residual)(&forecast)?, forecast, trial))
        };
        let ranges = step::micro_batches(&self.model.parameters, settings.states, source.cells());
        let tried = ranges.into_par_iter().map(try_out).collect::<Result<Vec<_>>>()?;

        let mut median = None;
        if self.model.card.task.geometry.axes().is_err() {
            let sizes =
                tried.iter().map(|(_, residual, ..)| residual.sqr()?.mean(D::Minus1)?.flatten_all()?.to_vec1::<f32>());
            let mut sizes = sizes.collect::<Result<Vec<_>, _>>()?.concat();
            sizes.sort_by(f32::total_cmp);
            median = Some(f64::from(sizes[sizes.len() / 2]));
        }
        let explore = |(first, residual, forecast, trial): (usize, Tensor, Tensor, Trial)| {
            let squares = mean_square(&residual)?;
            let variance = match median {
                Some(median) => (residual.sqr()?.mean_keepdim(D::Minus1)? + median)?.broadcast_as(forecast.shape())?,
                None => squares.broadcast_as(by_state(&forecast)?.shape())?,
            };
            let variance = (variance + LEAST_SQUARE)?.reshape(forecast.shape())?;
            let exploration = Exploration { mean: &forecast, sigma: &variance.sqrt()?, pairs: settings.pairs };
            let random = &mut stream("actions", first);
            let actions = match settings.estimator {
                Estimator::Local => Some(exploration.by_cell(random, &trial.residual)?),
                Estimator::Direct => None,
                Estimator::Published => Some(exploration.take(random, self.published_reward(&trial, &squares)?)?),
            };
            let inconsistency = self::number(&squares.sqrt()?.sum_all()?)?;
            Ok((first, Group { trial, variance, actions, inconsistency }))
        };
        tried.into_par_iter().map(explore).collect()
    }

    /// w_c·exp(−L/L₀) + w_r·exp(−|τ − τ′|²/|δ|²), with L₀ the mean forecast's L. The published third term, w_u·U, is the
    /// same for all of a state's actions, so the baseline would take it away again.
    fn published_reward<'t>(
        &self,
        trial: &'t Trial,
        squares: &Tensor,
    ) -> Result<impl Fn(&Tensor) -> Result<Tensor> + 't> {
        let (Rewards { consistency, robustness, .. }, usual) = (self.settings.rewards, (squares + LEAST_SQUARE)?);
        let disturbed = trial.disturbed(&self.forecaster)?;
        Ok(move |action: &Tensor| {
            let consistent = (mean_square(&(trial.residual)(action)?)? / &usual)?.neg()?.exp()?;
            let robust = trial.sensitivity(action, &disturbed)?.neg()?.exp()?;
            Ok(((consistent * consistency)? + (robust * robustness)?)?)
        })
    }

    /// The gradient of the rewards' loss. It logs the weighted reward, and then each term.
    fn rewarded(&self, draw: &BTreeMap<usize, Group>, source: &Source, settings: Settings) -> Result<Gradient> {
        let (Settings { rewards, states, .. }, network) = (settings, &self.trainee);
        let differentiated = f64::from(settings.estimator != Estimator::Published);
        let share = |range: std::ops::Range<usize>| {
            let Group { trial, variance, actions, inconsistency } = &draw[&range.start];
            let forecast = network.predict(&trial.batch, None)?;
            let loss = match actions {
                Some(actions) => actions.loss(&forecast, settings.clip)?,
                None => (by_state(&((trial.residual)(&forecast)?.sqr()? / variance)?)?.mean(1)?.sum_all()? * 0.5)?,
            };
            let mut loss = (loss * if differentiated > 0.0 { rewards.consistency } else { 1.0 })?;
            let (mut sensitivity, mut spread) = (f64::NAN, f64::NAN);
            if rewards.robustness > 0.0 {
                let term = trial.sensitivity(&forecast, &trial.disturbed(network)?)?.sum_all()?;
                (sensitivity, loss) = (number(&term)?, (loss + (term * (differentiated * rewards.robustness))?)?);
            }
            if rewards.uncertainty > 0.0 {
                let (term, residual) = (trial.variance(network)?, by_state(variance)?.mean_keepdim(1)?);
                spread = number(&term.sum_all()?)?;
                // It saturates once the spread is as large as the residual, or it would grow without end.
                let bounded = (&term / (&term + residual)?)?.sum_all()?;
                loss = (loss - (bounded * (differentiated * rewards.uncertainty))?)?;
            }
            let logged = [*inconsistency, sensitivity, spread].map(|sum| sum / states as f64).into();
            Ok(Share { loss: (loss / states as f64)?, logged })
        };
        let mut gradient = step::gradient(&self.model.parameters, states, source.cells(), share)?;
        let [inconsistency, sensitivity, spread] = [0, 1, 2].map(|term| gradient.logged[term]);
        let terms = [-(inconsistency + LEAST_SQUARE).ln(), -sensitivity, spread / (spread + inconsistency.powi(2))];
        let weighted = terms.iter().zip([rewards.consistency, rewards.robustness, rewards.uncertainty]);
        gradient
            .logged
            .insert(0, weighted.filter(|(_, weight)| *weight > 0.0).map(|(term, weight)| term * weight).sum());
        Ok(gradient)
    }
}

impl Objective for Reinforcement<'_> {
    fn gradient(&mut self, step: usize) -> Result<Gradient> {
        let settings = self.settings;
        if step.is_multiple_of(settings.updates) {
            self.draw = self.drawn(&self.source, settings, (step / settings.updates) as u64)?;
        }
        let rewarded = self.rewarded(&self.draw, &self.source, settings)?;
        let share = |attempt: Attempt| {
            let loss = attempt.error(settings.huber)?;
            Ok(Share { logged: vec![number(&attempt.mse)?, number(&loss)?], loss })
        };
        let labelled = self.curriculum.gradient(step, (&self.model.parameters, &self.trainee), share)?;
        let (mse, error) = (labelled.logged[0], labelled.logged[1] + LEAST_SQUARE);
        let logged = [&[mse], &rewarded.logged[..]].concat();
        let loss = 0.5 * settings.labelled_weight * error.ln() - rewarded.logged[0];
        Ok(Gradient { loss, logged, ..rewarded.plus_scaled(labelled, 0.5 * settings.labelled_weight / error)? })
    }

    fn rate_factor(&self, parameter: &str) -> f64 {
        if parameter == gates::PARAMETER { GATE_RATE } else { 1.0 }
    }

    fn resumes_at(&self, step: usize) -> bool {
        step.is_multiple_of(self.settings.updates)
    }
}
