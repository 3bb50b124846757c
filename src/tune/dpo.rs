//! Tuning by preferences: minimise MSE − λ·S, with λ set once so that the gradient of S is a given multiple of the
//! error's. S is a score of each forecast, or the log-likelihood of the choices.

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

use crate::fields::{Masked, Windows, groups, spread};
use crate::models::{Model, Network, head};
use crate::tables::WindowRow;
use crate::train::fit::Objective;
use crate::train::lessons::{Attempt, Curriculum, Lesson, number};
use crate::train::step::{self, Gradient, Share};
use crate::tune::bradley_terry;

/// Batches that the two gradients are measured on.
const MEASURED_STEPS: usize = 4;

pub trait Score: Sync {
    /// `[batch]`, for normalised forecasts. Higher is better.
    fn scores(&self, forecast: &Tensor, truth: &Masked) -> Result<Tensor>;
}

pub trait Margins: Sync {
    fn choices(&self) -> usize;

    /// How much a network favours the winner of one choice over its loser. A scalar.
    fn margin(&self, network: &Network, choice: usize) -> Result<Tensor>;
}

pub enum Teacher<'a> {
    Score(&'a dyn Score),
    Margins(Box<dyn Margins + 'a>),
}

impl Teacher<'_> {
    /// The mean of S, for where no metric can say which weights are the best. Of choices it takes as many as `rows` has.
    pub fn examine(&self, windows: &Windows, rows: &[&WindowRow], network: &Network) -> Result<f64> {
        let sums = match self {
            Self::Score(score) => {
                let of_group = |group: std::ops::Range<usize>| {
                    let Lesson { batch, truth } = Lesson::load(windows, &rows[group], network)?;
                    number(&score.scores(&network.predict(&batch, None)?, &truth)?.sum_all()?)
                };
                groups(rows).into_par_iter().map(of_group).collect::<Result<Vec<_>>>()?
            }
            Self::Margins(margins) => {
                let likelihood = |choice| Ok(-number(&bradley_terry::loss(&margins.margin(network, choice)?)?)?);
                let chosen: Vec<_> = spread(margins.choices(), rows.len()).collect();
                chosen.into_par_iter().map(likelihood).collect::<Result<_>>()?
            }
        };
        Ok(sums.iter().sum::<f64>() / rows.len() as f64)
    }
}

pub struct Tuning<'a> {
    pub model: &'a Model,
    pub trainee: Network<'a>,
    pub teacher: &'a Teacher<'a>,
    pub curriculum: Curriculum<'a>,
    /// The head's learning rate, as a multiple of the backbone's.
    pub head_factor: f64,
    /// For choices: how many a step takes, and the seed that draws them.
    pub draws: (usize, u64),
    pub lambda: f64,
}

impl Tuning<'_> {
    /// Sets λ.
    pub fn balance(&mut self, gradient_ratio: f64) -> Result<()> {
        let (mut error_norm, mut score_norm) = (0.0, 0.0);
        for step in 0..MEASURED_STEPS {
            let error = self.weighted(step, 0.0)?;
            error_norm += error.norm()?;
            score_norm += self.weighted(step, 1.0)?.plus_scaled(error, -1.0)?.norm()?;
        }
        // A scorer with no weights has no gradient, and nothing to teach.
        self.lambda = if score_norm > 0.0 { gradient_ratio * error_norm / score_norm } else { 0.0 };
        Ok(())
    }

    fn weighted(&mut self, step: usize, lambda: f64) -> Result<Gradient> {
        let (parameters, trainee) = (&self.model.parameters, &self.trainee);
        match self.teacher {
            Teacher::Score(score) => self.curriculum.gradient(step, (parameters, trainee), |attempt| {
                let Attempt { lesson, forecast, mse, batch, .. } = attempt;
                let score = (score.scores(&forecast, &lesson.truth)?.sum_all()? / batch as f64)?;
                Ok(Share { logged: vec![number(&mse)?, number(&score)?], loss: (mse - (score * lambda)?)? })
            }),
            Teacher::Margins(margins) => {
                let error = self.curriculum.gradient(step, (parameters, trainee), |Attempt { mse, .. }| {
                    Ok(Share { logged: vec![number(&mse)?], loss: mse })
                })?;
                let (size, seed) = self.draws;
                let batch = bradley_terry::batch(seed, step, size, margins.choices());
                let choices = step::gradient(parameters, size, trainee.task().training_geometry().cells(), |range| {
                    let each = batch[range].iter().map(|&choice| margins.margin(trainee, choice));
                    let margins = Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0)?;
                    Ok((bradley_terry::loss(&margins)? / size as f64)?.into())
                })?;
                let (loss, logged) = (error.loss + lambda * choices.loss, vec![error.logged[0], -choices.loss]);
                Ok(Gradient { loss, logged, ..error.plus_scaled(choices, lambda)? })
            }
        }
    }
}

impl Objective for Tuning<'_> {
    fn gradient(&mut self, step: usize) -> Result<Gradient> {
        self.weighted(step, self.lambda)
    }

    fn rate_factor(&self, parameter: &str) -> f64 {
        if parameter == head::PARAMETER { self.head_factor } else { 1.0 }
    }
}
