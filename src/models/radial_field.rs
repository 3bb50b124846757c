//! The radial field of Köhler et al. 2019, with the velocity term of Satorras et al. 2021. It has no hidden state: with
//! r = x_i − x_j and a_ij as in the EGNN, a layer is
//!
//! ```text
//! x_i += mean_j tanh(φ(|r|, a_ij))·r + ψ(|v_i|)·v_i
//! ```
//!
//! The pair terms are equal and opposite, so they never move the centroid.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::passing::{self, Given, Passing, Readout, gentle};
use crate::models::system::{System, invariants, length};
use crate::tensor::dense::Mlp;
use crate::tensor::dropout::Dropout;
use crate::tensor::pointwise::{add, join, small_products};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "RadialField")]
pub struct Settings {
    /// Hidden channels of each function of distance or speed.
    pub width: usize,
    /// Moves, each with functions of its own.
    pub layers: usize,
    /// The share of the hidden channels of the functions of distance that is dropped.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 64, layers: 4, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 1..=1024)?;
        within("layers", self.layers, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let roles = passing::particles("radial_field", layout)?;
        let layer = |index: usize| {
            let scope = scope.at("layers").at(index);
            Ok(Layer {
                pull: gentle(&scope.at("pull"), [2 + roles.scalars.len(), self.width, roles.output_vectors.len()])?,
                dropout: (self.dropout > 0.0).then(|| Dropout::new(&scope, self.dropout)),
                drift: passing::drift(&scope, roles, [invariants(roles, false), self.width])?,
            })
        };
        let network = RadialField {
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            readout: Readout::new(scope, roles.output_vectors.concat(), layout.outputs, invariants(roles, true))?,
        };
        Ok(network.into_backbone(roles, None))
    }
}

struct Layer {
    pull: Mlp,
    dropout: Option<Dropout>,
    drift: Option<Mlp>,
}

impl Layer {
    fn pull(&self, features: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let Some(dropout) = &self.dropout else { return self.pull.forward(features) };
        let Mlp { first, activation, second } = &self.pull;
        second.forward(&dropout.forward(&activation.forward(&first.forward(features)?)?, seeds)?)
    }
}

struct RadialField {
    layers: Vec<Layer>,
    readout: Readout,
}

/// The state is the output vectors so far, and the speeds.
impl Passing for RadialField {
    fn edges(&self, system: &System) -> Result<Vec<Tensor>> {
        Ok(vec![system.attributes()?])
    }

    fn start(&self, system: &System) -> Result<Latent> {
        Ok(Latent { value: system.unmoved()?, context: vec![system.invariants(false)?] })
    }

    fn rounds(&self) -> usize {
        self.layers.len()
    }

    fn round(&self, index: usize, (system, edges, seeds): Given, state: Latent) -> Result<Latent> {
        let (layer, offsets) = (&self.layers[index], system.moved(&state.value)?);
        // The bound is on the move as a share of r, whatever the units of the outputs.
        let (pulls, step) =
            (layer.pull(&join(&[&length(&offsets)?, &edges[0]])?, seeds)?, f64::from(system.roles.step));
        let pulls = (Activation::Tanh.forward(&(pulls * step)?)? / step)?;
        let pulled = add(&state.value, &system.mean(&small_products(&pulls, &offsets, 1)?)?)?;
        let shares = layer.drift.as_ref().map(|drift| drift.forward(&state.context[0])).transpose()?;
        Ok(Latent { value: system.drift(&pulled, shares)?, ..state })
    }

    fn finish(&self, (system, ..): Given, state: Latent) -> Result<Tensor> {
        self.readout.forward(Some(&state.value), &system.invariants(true)?)
    }
}
