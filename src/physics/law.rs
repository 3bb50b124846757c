//! The equations that a forecast can be held to, as a pipeline file names them, and their residuals on a batch.

use anyhow::{Context, Result, ensure};
use candle_core::{D, Tensor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scene::{Coefficient, Scene};
use super::{advection_diffusion, burgers, diffusion_reaction, navier_stokes, nbody};
use crate::fields::{Batch, Channel, Task};
use crate::tensor::{dense, resident};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "snake_case")]
#[schemars(rename = "Law")]
enum Named {
    NavierStokes(navier_stokes::Terms),
    AdvectionDiffusion(advection_diffusion::Terms),
    Burgers(burgers::Terms),
    DiffusionReaction(diffusion_reaction::Terms),
    Nbody(nbody::Terms),
}

pub type FieldMap = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// From the state at one frame and at the next, in physical units, to how far the second is from following the first.
pub type StepResidual = Box<dyn Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync>;

/// An equation's side of the mapping to the data.
pub(super) trait Governs {
    /// How many channels its state has, and what they are.
    fn state(&self) -> (usize, &'static str);

    /// The coefficients in which new regimes differ.
    fn varied(&self) -> Vec<&Coefficient>;

    fn residual(&self, scene: &Scene) -> Result<StepResidual>;
}

/// An equation, and how the data's variables map to its own.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Equation of the data")]
pub struct Law {
    #[serde(flatten)]
    named: Named,
    /// The state variables that it governs, in its own order. By default all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variables: Option<Vec<String>>,
    /// The domain's length along each axis, in z, y, x order, where the data has no coordinates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lengths: Option<Vec<f64>>,
}

impl Law {
    fn governs(&self) -> &dyn Governs {
        match &self.named {
            Named::NavierStokes(terms) => terms,
            Named::AdvectionDiffusion(terms) => terms,
            Named::Burgers(terms) => terms,
            Named::DiffusionReaction(terms) => terms,
            Named::Nbody(terms) => terms,
        }
    }

    pub fn name(&self) -> String {
        serde_json::json!(self.named)["name"].as_str().unwrap_or_default().to_owned()
    }

    pub fn check(&self) -> Result<()> {
        let positive = self.lengths.iter().flatten().all(|length| *length > 0.0 && length.is_finite());
        ensure!(positive, "`lengths` must all be above 0");
        Ok(())
    }

    /// The data's parameters that stand for coefficients in which regimes differ, such as a viscosity.
    pub fn varied(&self, task: &Task) -> Vec<String> {
        let named = |channel: &&Channel| self.governs().varied().iter().any(|one| one.names(channel));
        task.parameters.iter().filter(named).map(|channel| channel.name.clone()).collect()
    }

    pub fn residual(&self, task: &Task, batch: &Batch) -> Result<Residual> {
        self.bind(task, batch).with_context(|| format!("`{}` cannot be applied to this data", self.name()))
    }

    fn bind(&self, task: &Task, batch: &Batch) -> Result<Residual> {
        let (all, (count, meaning)) = (&task.state, self.governs().state());
        ensure!(all.iter().all(|channel| !channel.log1p), "its terms are in physical units, so turn `log1p` off");
        let mut governed: Vec<usize> = (0..all.len()).collect();
        if let Some(variables) = &self.variables {
            Channel::chosen(all, variables)?;
            governed =
                variables.iter().flat_map(|name| (0..all.len()).filter(move |&at| all[at].variable == *name)).collect();
        }
        let names = governed.iter().map(|&at| all[at].name.as_str()).collect::<Vec<_>>().join(", ");
        ensure!(governed.len() == count, "it governs {meaning}, but was given {names}: choose with `variables`");
        ensure!(governed.iter().all(|&at| !all[at].input_only), "all of {names} must be forecast");

        let history = &batch.history.values;
        let constant = |values: Vec<f32>| resident::like(&values, history);
        let matrix = |entry: fn(f32) -> f32| {
            let row = |from: usize| governed.iter().map(move |&to| if from == to { entry(all[to].scale) } else { 0.0 });
            anyhow::Ok(constant((0..all.len()).flat_map(row).collect())?.reshape((all.len(), count))?)
        };
        let to_physical = (matrix(|scale| scale)?, constant(governed.iter().map(|&at| all[at].shift).collect())?);
        let frames =
            (0..task.history).map(|frame| physical(history, frame, &to_physical)).collect::<Result<Vec<_>>>()?;
        let present = batch.history.mask.as_ref().map(|mask| mask.narrow(D::Minus1, governed[0], 1)?.contiguous());
        let scene = Scene { task, batch, frames, present: present.transpose()?, lengths: self.lengths.as_deref() };
        Ok(Residual {
            of_step: self.governs().residual(&scene)?,
            last: scene.frames[task.history - 1].clone(),
            present: scene.present,
            to_normalised: (matrix(f32::recip)?.t()?.contiguous()?, constant(vec![0.0; all.len()])?),
            to_physical,
        })
    }
}

/// An equation bound to a batch.
pub struct Residual {
    of_step: StepResidual,
    last: Tensor,
    present: Option<Tensor>,
    /// Between all channels, normalised, and the governed ones in physical units: each a matrix and a bias.
    to_physical: (Tensor, Tensor),
    to_normalised: (Tensor, Tensor),
}

impl Residual {
    /// Of normalised forecasts, in their shape and units: to first order, the error of each frame given the one before.
    /// It is zero in missing cells, and in channels that the equation does not govern.
    pub fn of(&self, forecast: &Tensor) -> Result<Tensor> {
        let (mut before, mut leads) = (self.last.clone(), Vec::new());
        for lead in 0..forecast.dim(D::Minus1)? / self.to_physical.0.dim(0)? {
            let after = physical(forecast, lead, &self.to_physical)?;
            let mut residual = (self.of_step)(&before, &after)?;
            if let Some(present) = &self.present {
                residual = residual.broadcast_mul(present)?;
            }
            leads.push(dense::affine(&residual, &self.to_normalised.0, &self.to_normalised.1)?);
            before = after;
        }
        Ok(Tensor::cat(&leads, D::Minus1)?.contiguous()?)
    }
}

/// The governed channels of one of several normalised frames.
fn physical(frames: &Tensor, frame: usize, (matrix, bias): &(Tensor, Tensor)) -> Result<Tensor> {
    let channels = matrix.dim(0)?;
    dense::affine(&frames.narrow(D::Minus1, frame * channels, channels)?, matrix, bias)
}
