//! The E(n)-equivariant graph network of Satorras et al. 2021, in its velocity form, with every particle joined to
//! every other. With r = x_i − x_j, and a_ij the products of the two particles' scalars and their first |r|², a layer is
//!
//! ```text
//! m_ij = φ_e(h_i, h_j, |r|², a_ij)
//! x_i += mean_j φ_x(m_ij)·r + φ_v(h_i)·v_i
//! h_i += φ_h(h_i, Σ_j m_ij)
//! ```
//!
//! Each further output vector adds up in the same way as x does. Scalar outputs are read from the last h.
//!
//! On a grid the nodes are cells, which stay where they are and hear from their neighbours along the axes. Distances
//! alone cannot tell left from right, so there a_ij holds the two cells' vectors projected on r.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout, Particles};
use crate::models::lattice::Lattice;
use crate::models::passing::{self, Given, Passing, Readout, gentle};
use crate::models::system::{System, invariants, joined, square};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::{EdgeNetwork, RECEIVER, SENDER};
use crate::tensor::pointwise::{add, join, small_products};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Egnn")]
pub struct Settings {
    /// Channels of each node and each message.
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
        let on_grid = layout.particles.is_none();
        let roles = if on_grid { cells(layout) } else { passing::particles("egnn", layout)?.clone() };
        let features = 1 + if on_grid { 2 * roles.velocities.len() } else { 1 + roles.scalars.len() };
        let readout = Readout::new(scope, roles.output_vectors.concat(), layout.outputs, self.width)?;
        let layer = |index: usize| {
            let updates = index + 1 < self.layers || readout.reads_state();
            Layer::new(&scope.at("layers").at(index), self, &roles, features, updates)
        };
        let own_scalars = self.own_scalars || on_grid;
        let network = Egnn {
            embed: Linear::new(&scope.at("embed"), invariants(&roles, own_scalars), self.width)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            readout,
            on_grid,
            own_scalars,
        };
        Ok(network.into_backbone(&roles, on_grid.then(|| Lattice::new(layout, false))))
    }
}

/// A grid's cells as particles that never move.
fn cells(layout: &Layout) -> Particles {
    let (velocities, output_vectors) = (layout.vectors.inputs.clone(), layout.vectors.outputs.clone());
    let components = velocities.concat();
    let scalars = (0..layout.inputs).filter(|channel| !components.contains(channel)).collect();
    Particles { position: Vec::new(), velocities, scalars, output_vectors, step: 0.0 }
}

struct Layer {
    edge: EdgeNetwork,
    dropout: Dropout,
    /// These three are absent where nothing would read their results.
    pull: Option<Mlp>,
    drift: Option<Mlp>,
    node: Option<Mlp>,
}

impl Layer {
    fn new(scope: &Scope, settings: &Settings, roles: &Particles, features: usize, updates: bool) -> Result<Self> {
        let (width, vectors) = (settings.width, roles.output_vectors.len());
        let node = || Mlp::new(&scope.at("node"), [2 * width, width, width], Activation::Silu);
        Ok(Self {
            edge: EdgeNetwork::new(&scope.at("edge"), [width, features, width, width], Activation::Silu)?,
            dropout: Dropout::new(scope, settings.dropout),
            pull: (vectors > 0).then(|| gentle(&scope.at("pull"), [width, width, vectors])).transpose()?,
            drift: passing::drift(scope, roles, [width, width])?,
            node: updates.then(node).transpose()?,
        })
    }
}

struct Egnn {
    embed: Linear,
    layers: Vec<Layer>,
    readout: Readout,
    on_grid: bool,
    own_scalars: bool,
}

/// The state is h and, if there are any, the output vectors so far.
impl Passing for Egnn {
    /// a_ij. On a grid |r|² comes first, as it never changes.
    fn edges(&self, system: &System) -> Result<Vec<Tensor>> {
        if !self.on_grid {
            return Ok(vec![system.attributes()?]);
        }
        let mut parts = vec![square(&system.offsets)?];
        for (vectors, end) in system.velocities.iter().flat_map(|vectors| [(vectors, RECEIVER), (vectors, SENDER)]) {
            parts.push(small_products(&system.graph.gather(vectors, end)?, &system.offsets, system.dimensions()?)?);
        }
        Ok(vec![joined(&parts)?])
    }

    fn start(&self, system: &System) -> Result<Latent> {
        let vectors = self.layers[0].pull.iter().map(|_| system.unmoved()).collect::<Result<_>>()?;
        Ok(Latent { value: self.embed.forward(&system.invariants(self.own_scalars)?)?, context: vectors })
    }

    fn rounds(&self) -> usize {
        self.layers.len()
    }

    fn round(&self, index: usize, (system, edges, seeds): Given, state: Latent) -> Result<Latent> {
        let (layer, Latent { value: mut h, mut context }) = (&self.layers[index], state);
        let (offsets, features) = if self.on_grid {
            (system.offsets.clone(), edges[0].clone())
        } else {
            let offsets = system.moved(&context[0])?;
            let features = join(&[&square(&offsets)?, &edges[0]])?;
            (offsets, features)
        };
        let messages = layer.dropout.forward(&layer.edge.forward(&system.graph, &h, &features)?, seeds)?;
        if let Some((pull, vectors)) = layer.pull.as_ref().zip(context.first_mut()) {
            let pulled = add(vectors, &system.mean(&small_products(&pull.forward(&messages)?, &offsets, 1)?)?)?;
            *vectors = system.drift(&pulled, layer.drift.as_ref().map(|drift| drift.forward(&h)).transpose()?)?;
        }
        if let Some(node) = &layer.node {
            h = add(&h, &node.forward(&join(&[&h, &system.graph.scatter(&messages, RECEIVER)?])?)?)?;
        }
        Ok(Latent { value: h, context })
    }

    fn finish(&self, _: Given, state: Latent) -> Result<Tensor> {
        self.readout.forward(state.context.first(), &state.value)
    }
}
