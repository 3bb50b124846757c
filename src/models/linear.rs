//! The baseline of Satorras et al. 2021, in which particles coast: x′ = x + τ·v, with τ learnt.
//!
//! In general each output vector is a sum of the velocities, and each scalar output is linear in the speeds and scalars.

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::Blueprint;
use crate::models::backbone::{Backbone, Latent, Layout, Particles};
use crate::models::passing::Readout;
use crate::models::system::{channels, invariants, invariants_of};
use crate::tensor::pointwise::{add, small_products};
use crate::tensor::{Init, Scope};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Linear")]
pub struct Settings {}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let roles = layout.particles.clone().context("`linear` needs particles, and this is a grid")?;
        let (vectors, velocities) = (roles.output_vectors.len(), roles.velocities.len());
        ensure!(velocities > 0, "`linear` needs a velocity, or a `history` of two frames or more");
        Ok(Box::new(Coasting {
            times: scope.get("times", &[vectors * velocities], Init::Constant(0.7 / velocities as f32))?,
            readout: Readout::new(scope, roles.output_vectors.concat(), layout.outputs, invariants(&roles, true))?,
            roles,
        }))
    }
}

struct Coasting {
    roles: Particles,
    /// τ, for each output vector and velocity.
    times: Tensor,
    readout: Readout,
}

impl Backbone for Coasting {
    fn encode(&self, input: &Tensor, _: Option<&[u64]>) -> Result<Latent> {
        let context = vec![invariants_of(input, &self.roles, true)?];
        Ok(Latent { value: channels(input, &self.roles.velocities.concat())?, context })
    }

    fn decode(&self, Latent { value, context }: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        let (batch, particles, _) = value.dims3()?;
        let zeros = Tensor::zeros((batch, particles, self.times.elem_count()), value.dtype(), value.device())?;
        let vectors = small_products(&add(&zeros, &self.times)?, value, self.roles.velocities.len())?;
        self.readout.forward(Some(&vectors), context.first().context("the latent is another network's")?)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}
