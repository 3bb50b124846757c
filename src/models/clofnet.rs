//! ClofNet (Du et al. 2022): an EGNN whose edges each have a complete frame, so that a pull can point anywhere.
//!
//! With positions taken from the centroid, the frame is e₁ = r/(|r| + 1) for r = x_i − x_j, e₂ the same of x_i × x_j,
//! and e₃ = e₁ × e₂. The input's vectors are projected on it once, and embedded as g_ij. A layer is
//!
//! ```text
//! m_ij = φ_e(h_i, h_j, |r|², g_ij)
//! x_i += mean_j φ_x(m_ij)·(e₁, e₂, e₃) + φ_v(h_i)·v_i
//! h_i ← LN(2h_i + φ_h(h_i, Σ_j m_ij))
//! ```

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout, Particles};
use crate::models::frames::fixed_map;
use crate::models::passing::{self, Given, Passing, Readout, gentle};
use crate::models::system::{System, channels, cross_entry, invariants, joined, length, root, square};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::{EdgeNetwork, RECEIVER, SENDER};
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::{add, join, small_products};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Clofnet")]
pub struct Settings {
    /// Channels of each particle and each message. An edge's embedding has half as many.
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
        within("width", self.width, 2..=1024)?;
        within("layers", self.layers, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let (roles, half) = (passing::particles_in_3d("clofnet", layout)?, self.width / 2);
        let readout = Readout::new(scope, roles.output_vectors.concat(), layout.outputs, self.width)?;
        let layer = |index: usize| {
            Layer::new(&scope.at("layers").at(index), self, roles, index + 1 < self.layers || readout.reads_state())
        };
        let projections = roles.scalars.len() + 3 + 6 * (1 + roles.velocities.len());
        let network = Clofnet {
            crossing: fixed_map(scope, [3, 9], |axis, entry| cross_entry(axis, entry / 3, entry % 3))?,
            embed: Linear::new(&scope.at("embed"), invariants(roles, self.own_scalars), self.width)?,
            embed_edges: Mlp::new(&scope.at("embed_edges"), [projections, half, half], Activation::Silu)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            readout,
            own_scalars: self.own_scalars,
        };
        Ok(network.into_backbone(roles, None))
    }
}

struct Layer {
    edge: EdgeNetwork,
    third: Linear,
    dropout: Dropout,
    pull: Mlp,
    drift: Option<Mlp>,
    /// Absent where nothing would read its result.
    node: Option<(Mlp, Norm)>,
}

impl Layer {
    fn new(scope: &Scope, settings: &Settings, roles: &Particles, updates: bool) -> Result<Self> {
        let width = settings.width;
        let node = || {
            let norm = Norm::layer(&scope.at("norm"), width, Activation::Identity)?;
            anyhow::Ok((Mlp::new(&scope.at("node"), [2 * width, width, width], Activation::Silu)?, norm))
        };
        Ok(Self {
            edge: EdgeNetwork::new(&scope.at("edge"), [width, 1 + width / 2, width, width], Activation::Silu)?,
            third: Linear::new(&scope.at("third"), width, width)?,
            dropout: Dropout::new(scope, settings.dropout),
            pull: gentle(&scope.at("pull"), [width, width, 3 * roles.output_vectors.len()])?,
            drift: passing::drift(scope, roles, [width, width])?,
            node: updates.then(node).transpose()?,
        })
    }
}

struct Clofnet {
    /// From a vector to the matrix of the cross product with it.
    crossing: Linear,
    embed: Linear,
    embed_edges: Mlp,
    layers: Vec<Layer>,
    readout: Readout,
    own_scalars: bool,
}

impl Clofnet {
    /// e₁, e₂ and e₃, one after another.
    fn frames(&self, receivers: &Tensor, offsets: &Tensor) -> Result<Tensor> {
        let cross = |left: &Tensor, right: &Tensor| small_products(&self.crossing.forward(left)?, right, 3);
        let shrink = |vectors: &Tensor| small_products(&(length(vectors)? + 1.0)?.recip()?, vectors, 1);
        // x_i × x_j is r × x_i.
        let (first, second) = (shrink(offsets)?, shrink(&cross(offsets, receivers)?)?);
        join(&[&first, &second, &cross(&first, &second)?])
    }
}

/// The state is h and the output vectors so far.
impl Passing for Clofnet {
    /// x_i from the centroid, and g_ij.
    fn edges(&self, system: &System) -> Result<Vec<Tensor>> {
        let System { graph, input, roles, offsets, .. } = system;
        // A particle's offsets from the others add up to N times its offset from the centroid.
        let centred = graph.scatter(offsets, [(input.dim(1)? as f32).recip(), 0.0])?;
        let receivers = graph.gather(&centred, RECEIVER)?;
        let (frames, mut parts) = (self.frames(&receivers, offsets)?, Vec::new());
        for vectors in [Ok(centred)].into_iter().chain(roles.velocities.iter().map(|one| channels(input, one))) {
            let vectors = vectors?;
            for end in [RECEIVER, SENDER] {
                parts.push(small_products(&frames, &graph.gather(&vectors, end)?, 3)?);
            }
        }
        let sizes = ((length(&parts[0])? + 1e-5)? * (length(&parts[1])? + 1e-5)?)?;
        let cosine = (small_products(&parts[0], &parts[1], 3)? / sizes)?;
        parts.extend([root(&(1.0 - cosine.sqr()?)?.relu()?)?, cosine, system.attributes()?]);
        Ok(vec![receivers, Activation::Silu.forward(&self.embed_edges.forward(&joined(&parts)?)?)?])
    }

    fn edge_features(&self) -> usize {
        2
    }

    fn start(&self, system: &System) -> Result<Latent> {
        let value = self.embed.forward(&system.invariants(self.own_scalars)?)?;
        Ok(Latent { value, context: vec![system.unmoved()?] })
    }

    fn rounds(&self) -> usize {
        self.layers.len()
    }

    fn round(&self, index: usize, (system, edges, seeds): Given, state: Latent) -> Result<Latent> {
        let (layer, graph, mut h, vectors) = (&self.layers[index], &system.graph, state.value, &state.context[0]);
        let offsets = system.moved(vectors)?;
        let receivers = add(&edges[0], &graph.gather(&channels(vectors, &[0, 1, 2])?, [system.roles.step, 0.0])?)?;
        let hidden = layer.edge.forward(graph, &h, &join(&[&square(&offsets)?, &edges[1]])?)?;
        let messages = layer.dropout.forward(&Activation::Silu.forward(&layer.third.forward(&hidden)?)?, seeds)?;
        let pulls = small_products(&layer.pull.forward(&messages)?, &self.frames(&receivers, &offsets)?, 3)?;
        let shares = layer.drift.as_ref().map(|drift| drift.forward(&h)).transpose()?;
        let vectors = system.drift(&add(vectors, &system.mean(&pulls)?)?, shares)?;
        if let Some((node, norm)) = &layer.node {
            let update = node.forward(&join(&[&h, &graph.scatter(&messages, RECEIVER)?])?)?;
            h = norm.forward(&add(&add(&h, &h)?, &update)?)?;
        }
        Ok(Latent { value: h, context: vec![vectors] })
    }

    fn finish(&self, _: Given, state: Latent) -> Result<Tensor> {
        self.readout.forward(state.context.first(), &state.value)
    }
}
