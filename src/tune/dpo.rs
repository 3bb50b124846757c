//! Tuning against a frozen scorer: minimise MSE − λ·S, with λ set once so that the score's gradient is a given
//! multiple of the error's.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::{Model, Network, head};
use crate::train::fit::Objective;
use crate::train::lessons::{Attempt, Curriculum, number};
use crate::train::step::{Gradient, Share};
use crate::tune::scorer::Scorer;

/// Batches that the two gradients are measured on.
const MEASURED_STEPS: usize = 4;

/// Which weights learn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trained {
    /// The backbone and the output head.
    #[default]
    All,
    /// The head's 16 settings alone, for where the backbone would overfit.
    Head,
}

pub struct Tuning<'a> {
    model: &'a Model,
    trainee: Network<'a>,
    scorer: &'a Scorer,
    curriculum: Curriculum<'a>,
    /// The learning rate's factor for the backbone and for the head.
    factors: [f64; 2],
    pub lambda: f64,
}

impl<'a> Tuning<'a> {
    pub fn new(
        model: &'a Model,
        scorer: &'a Scorer,
        curriculum: Curriculum<'a>,
        factors: [f64; 2],
        gradient_ratio: f64,
    ) -> Result<Self> {
        let mut tuning = Self { model, trainee: model.trainee()?, scorer, curriculum, factors, lambda: 0.0 };
        let (mut error_norm, mut score_norm) = (0.0, 0.0);
        for step in 0..MEASURED_STEPS {
            error_norm += tuning.weighted(step, 1.0, 0.0)?.norm_of(|name| tuning.rate_factor(name) > 0.0)?;
            score_norm += tuning.weighted(step, 0.0, 1.0)?.norm_of(|name| tuning.rate_factor(name) > 0.0)?;
        }
        // A scorer with no weights has no gradient, and nothing to teach.
        tuning.lambda = if score_norm > 0.0 { gradient_ratio * error_norm / score_norm } else { 0.0 };
        Ok(tuning)
    }

    fn weighted(&mut self, step: usize, error_weight: f64, score_weight: f64) -> Result<Gradient> {
        let scorer = self.scorer;
        self.curriculum.gradient(
            step,
            (&self.model.parameters, &self.trainee),
            |Attempt { lesson, forecast, mse, batch, .. }| {
                let score = (scorer.total(&forecast, &lesson.truth)? / batch as f64)?;
                let logged = vec![number(&mse)?, number(&score)?];
                Ok(Share { loss: (mse.affine(error_weight, 0.0)? - score.affine(score_weight, 0.0)?)?, logged })
            },
        )
    }
}

impl Objective for Tuning<'_> {
    fn gradient(&mut self, step: usize) -> Result<Gradient> {
        self.weighted(step, 1.0, self.lambda)
    }

    fn rate_factor(&self, parameter: &str) -> f64 {
        self.factors[usize::from(parameter == head::PARAMETER)]
    }
}
