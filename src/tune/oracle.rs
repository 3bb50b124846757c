//! The reward oracle: what can be said of a forecast with no truth.
//!
//! - Consistency: the residual of an equation or, with none, the forecast's failure to follow a symmetry of its input.
//! - Robustness: |f(x + δ) − f(x)|²/|δ|², for white noise δ.
//! - Uncertainty: the variance between dropout passes, rewarded on inputs that lie outside the training data.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fields::{Batch, Masked};
use crate::models::Network;
use crate::physics::{FieldMap, Law};
use crate::tensor::random;
use crate::tune::policy::mean_square;
use crate::tune::symmetry::Symmetry;

/// Each term's weight. One of 0 is neither computed nor logged, except that consistency always sets the exploration.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Rewards {
    pub consistency: f64,
    pub robustness: f64,
    /// It needs a model with dropout.
    pub uncertainty: f64,
    /// The standard deviation of robustness's noise, in normalised units.
    pub noise: f64,
}

impl Default for Rewards {
    fn default() -> Self {
        Self { consistency: 1.0, robustness: 0.0, uncertainty: 0.0, noise: 0.1 }
    }
}

impl Rewards {
    pub fn check(&self) -> Result<()> {
        let weights = [self.consistency, self.robustness, self.uncertainty];
        ensure!(weights.iter().all(|weight| (0.0..=1e6).contains(weight)), "each weight must be from 0 to 1e6");
        ensure!(weights.iter().any(|&weight| weight > 0.0), "at least one weight must be above 0");
        ensure!(self.noise > 0.0 && self.noise <= 4.0, "`noise` must be above 0 and at most 4");
        Ok(())
    }
}

/// Inputs, with all that is random in their rewards drawn.
pub struct Trial {
    pub batch: Batch,
    /// From normalised forecasts to their inconsistency in each cell.
    pub residual: FieldMap,
    noisy: Batch,
    dropout: [Vec<u64>; 2],
    noise: f64,
}

impl Trial {
    pub fn new(
        mut batch: Batch,
        law: Option<&Law>,
        noise: f64,
        forecaster: &Network,
        random: &mut impl Rng,
    ) -> Result<Self> {
        let task = forecaster.task();
        let residual: FieldMap = match law {
            Some(law) => {
                let residual = law.residual(task, &batch)?;
                Box::new(move |forecast| residual.of(forecast))
            }
            None => {
                let symmetry = Symmetry::draw(&batch.geometry, task, random);
                let expected = symmetry.frames(&forecaster.predict(&batch, None)?, &task.state)?;
                batch = symmetry.batch(&batch, task)?;
                let known = batch.known(task)?;
                Box::new(move |forecast| Ok(((forecast - &expected)? * &known)?))
            }
        };
        let history = &batch.history;
        let delta = (random::normal(random, history.values.shape(), history.values.device())? * noise)?;
        let noisy = Batch {
            history: Masked { values: (&history.values + history.hide(&delta)?)?, ..history.clone() },
            ..batch.clone()
        };
        let states = history.values.dim(0)?;
        let dropout = [(); 2].map(|()| (0..states).map(|_| random.random()).collect());
        Ok(Self { batch, residual, noisy, dropout, noise })
    }

    /// The forecasts from the inputs with noise added.
    pub fn disturbed(&self, network: &Network) -> Result<Tensor> {
        network.predict(&self.noisy, None)
    }

    /// `[batch, 1]`: how much of the input's noise separates two forecasts. Persistence has 1.
    pub fn sensitivity(&self, forecast: &Tensor, disturbed: &Tensor) -> Result<Tensor> {
        Ok((mean_square(&(disturbed - forecast)?)? / self.noise.powi(2))?)
    }

    /// `[batch, 1]`.
    pub fn variance(&self, network: &Network) -> Result<Tensor> {
        let [first, second] = self.dropout.each_ref().map(|seeds| network.predict(&self.batch, Some(seeds)));
        Ok((mean_square(&(first? - second?)?)? * 0.5)?)
    }
}
