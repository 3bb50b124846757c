//! The message-passing network of Gilmer et al. 2017, as Satorras et al. 2021 use it. It reads coordinates as plain
//! numbers, so it has no symmetry but that of relabelling.
//!
//! ```text
//! h_i = Lin(x_i, v_i)      m_ij = φ_e(h_i, h_j, q_i·q_j)      h_i += φ_h(h_i, Σ_j m_ij)
//! ```

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::passing::{self, Given, Passing};
use crate::models::system::{System, channels};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::{EdgeNetwork, RECEIVER};
use crate::tensor::pointwise::{add, join};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Mpnn")]
pub struct Settings {
    /// Channels of each particle and each message.
    pub width: usize,
    /// Rounds of messages.
    pub layers: usize,
    /// Whether a particle is told its own scalars. If not, as in the paper, only their products with the others' enter.
    pub own_scalars: bool,
    /// The share of the messages' channels that is dropped.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 64, layers: 4, own_scalars: true, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 1..=1024)?;
        within("layers", self.layers, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let (roles, width) = (passing::particles("mpnn", layout)?, self.width);
        let layer = |index: usize| {
            let (scope, products) = (scope.at("layers").at(index), roles.scalars.len().max(1));
            Ok(Layer {
                edge: EdgeNetwork::new(&scope.at("edge"), [width, products, width, width], Activation::Silu)?,
                dropout: Dropout::new(&scope, self.dropout),
                node: Mlp::new(&scope.at("node"), [2 * width, width, width], Activation::Silu)?,
            })
        };
        let read: Vec<_> = (0..layout.inputs).filter(|one| self.own_scalars || !roles.scalars.contains(one)).collect();
        let network = Mpnn {
            embed: Linear::new(&scope.at("embed"), read.len(), width)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            project: Mlp::new(&scope.at("project"), [width, width, layout.outputs], Activation::Silu)?,
            read,
        };
        Ok(network.into_backbone(roles, None))
    }
}

struct Layer {
    edge: EdgeNetwork,
    dropout: Dropout,
    node: Mlp,
}

struct Mpnn {
    /// The inputs that h starts from.
    read: Vec<usize>,
    embed: Linear,
    layers: Vec<Layer>,
    project: Mlp,
}

impl Passing for Mpnn {
    fn edges(&self, system: &System) -> Result<Vec<Tensor>> {
        Ok(vec![system.products()?.map_or_else(|| system.offsets.narrow(2, 0, 1)?.ones_like(), Ok)?])
    }

    fn start(&self, system: &System) -> Result<Latent> {
        Ok(Latent { value: self.embed.forward(&channels(&system.input, &self.read)?)?, context: Vec::new() })
    }

    fn rounds(&self) -> usize {
        self.layers.len()
    }

    fn round(&self, index: usize, (system, edges, seeds): Given, state: Latent) -> Result<Latent> {
        let (Layer { edge, dropout, node }, h) = (&self.layers[index], &state.value);
        let messages = dropout.forward(&edge.forward(&system.graph, h, &edges[0])?, seeds)?;
        let value = add(h, &node.forward(&join(&[h, &system.graph.scatter(&messages, RECEIVER)?])?)?)?;
        Ok(Latent { value, ..state })
    }

    fn finish(&self, _: Given, state: Latent) -> Result<Tensor> {
        self.project.forward(&state.value)
    }
}
