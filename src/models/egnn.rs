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

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout, Particles};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::{DIFFERENCE, EdgeNetwork, Graph, RECEIVER, SENDER};
use crate::tensor::pointwise::{add, join, small_products};
use crate::tensor::{Activation, Init, Scope};

/// Time and memory grow as the square of the particles.
const MOST_PARTICLES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Egnn")]
pub struct Settings {
    /// Channels of each particle and each message.
    pub width: usize,
    /// Rounds of messages.
    pub layers: usize,
    /// The share of the messages' channels that is dropped.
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
        let roles = layout.particles.clone().context("`egnn` needs particles, and this is a grid")?;
        complete_graph(layout.cells())?;
        // Outputs are made in this order: the vectors, then the scalars.
        let mut made = roles.output_vectors.concat();
        let scalars: Vec<_> = (0..layout.outputs).filter(|channel| !made.contains(channel)).collect();
        made.extend(&scalars);
        let mut order: Vec<_> = (0..made.len()).collect();
        order.sort_by_key(|&place| made[place]);
        let layer = |index: usize| {
            let updates = index + 1 < self.layers || !scalars.is_empty();
            Layer::new(&scope.at("layers").at(index), self, &roles, updates)
        };
        let project = (!scalars.is_empty()).then(|| Linear::new(&scope.at("project"), self.width, scalars.len()));
        Ok(Box::new(Egnn {
            embed: Linear::new(&scope.at("embed"), (roles.velocities.len() + roles.scalars.len()).max(1), self.width)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            project: project.transpose()?,
            roles,
            order,
        }))
    }
}

fn complete_graph(particles: usize) -> Result<Graph> {
    ensure!((2..=MOST_PARTICLES).contains(&particles), "`egnn` takes 2 to {MOST_PARTICLES} particles, not {particles}");
    Graph::complete(particles)
}

/// The channels of `x` with these numbers.
fn channels(x: &Tensor, numbers: &[usize]) -> Result<Tensor> {
    if !numbers.is_empty() && numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
        return Ok(x.narrow(2, numbers[0], numbers.len())?);
    }
    Ok(x.contiguous()?.index_select(&Tensor::from_iter(numbers.iter().map(|&number| number as u32), x.device())?, 2)?)
}

/// What every layer reads from the input.
struct System {
    graph: Graph,
    dimensions: usize,
    /// x_i − x_j.
    offsets: Tensor,
    attributes: Tensor,
    velocities: Option<Tensor>,
}

impl System {
    fn new(input: &Tensor, roles: &Particles) -> Result<Self> {
        let (graph, dimensions) = (complete_graph(input.dim(1)?)?, roles.position.len());
        let offsets = graph.gather(&channels(input, &roles.position)?, DIFFERENCE)?;
        let mut attributes = small_products(&offsets, &offsets, dimensions)?;
        if !roles.scalars.is_empty() {
            let scalars = channels(input, &roles.scalars)?;
            attributes = join(&[&(graph.gather(&scalars, RECEIVER)? * graph.gather(&scalars, SENDER)?)?, &attributes])?;
        }
        let velocities = (!roles.velocities.is_empty()).then(|| channels(input, &roles.velocities.concat()));
        Ok(Self { graph, dimensions, offsets, attributes, velocities: velocities.transpose()? })
    }
}

struct Layer {
    edge: EdgeNetwork,
    dropout: Dropout,
    pull: Mlp,
    drift: Option<Mlp>,
    /// Absent where nothing would read its result.
    node: Option<Mlp>,
}

impl Layer {
    fn new(scope: &Scope, settings: &Settings, roles: &Particles, updates: bool) -> Result<Self> {
        let (width, vectors, activation) = (settings.width, roles.output_vectors.len(), Activation::Silu);
        let mlp = |name: &str, inputs, outputs| Mlp::new(&scope.at(name), [inputs, width, outputs], activation);
        // The pull starts tiny, as it is multiplied by distances of any size.
        let (pull, tiny) = (scope.at("pull"), 1e-3 * (6.0 / (width + vectors) as f32).sqrt());
        let second =
            Linear::starting_at(&pull.at("second"), width, vectors, Init::Uniform(-tiny, tiny), Init::Constant(0.0))?;
        let drifts = vectors * roles.velocities.len();
        Ok(Self {
            edge: EdgeNetwork::new(&scope.at("edge"), [width, 2 + roles.scalars.len(), width, width], activation)?,
            dropout: Dropout::new(scope, settings.dropout),
            pull: Mlp { first: Linear::new(&pull.at("first"), width, width)?, activation, second },
            drift: (drifts > 0).then(|| mlp("drift", width, drifts)).transpose()?,
            node: updates.then(|| mlp("node", 2 * width, width)).transpose()?,
        })
    }

    /// Takes h and the output vectors so far, of which the first is how far each particle has moved.
    fn forward(&self, system: &System, [h, vectors]: [Tensor; 2], seeds: Option<&[u64]>) -> Result<[Tensor; 2]> {
        let System { graph, dimensions, .. } = system;
        let offsets = add(&system.offsets, &graph.gather(&vectors.narrow(2, 0, *dimensions)?, DIFFERENCE)?)?;
        let features = join(&[&small_products(&offsets, &offsets, *dimensions)?, &system.attributes])?;
        let messages = self.dropout.forward(&self.edge.forward(graph, &h, &features)?, seeds)?;
        let (pulls, others) = (small_products(&self.pull.forward(&messages)?, &offsets, 1)?, h.dim(1)? - 1);
        let mut vectors = add(&vectors, &graph.scatter(&pulls, [(others as f32).recip(), 0.0])?)?;
        if let Some((drift, velocities)) = self.drift.as_ref().zip(system.velocities.as_ref()) {
            vectors =
                add(&vectors, &small_products(&drift.forward(&h)?, velocities, velocities.dim(2)? / dimensions)?)?;
        }
        let Some(node) = &self.node else { return Ok([h, vectors]) };
        Ok([add(&h, &node.forward(&join(&[&h, &graph.scatter(&messages, RECEIVER)?])?)?)?, vectors])
    }
}

struct Egnn {
    roles: Particles,
    embed: Linear,
    layers: Vec<Layer>,
    project: Option<Linear>,
    /// Where each output is among those made.
    order: Vec<usize>,
}

impl Egnn {
    fn run(&self, layers: &[Layer], input: &Tensor, state: [Tensor; 2], seeds: Option<&[u64]>) -> Result<[Tensor; 2]> {
        let system = System::new(input, &self.roles)?;
        layers.iter().try_fold(state, |state, layer| layer.forward(&system, state, seeds))
    }

    /// Each particle's speeds and scalars, or zero if it has neither.
    fn invariants(&self, input: &Tensor) -> Result<Tensor> {
        let speed = |velocity: &Vec<usize>| {
            let velocity = channels(input, velocity)?;
            // At rest, the root's slope would be infinite.
            Ok((small_products(&velocity, &velocity, velocity.dim(2)?)? + 1e-12)?.sqrt()?)
        };
        let scalars = (!self.roles.scalars.is_empty()).then(|| channels(input, &self.roles.scalars));
        let parts = self.roles.velocities.iter().map(speed).chain(scalars).collect::<Result<Vec<_>>>()?;
        if parts.is_empty() {
            Ok(input.narrow(2, 0, 1)?.zeros_like()?)
        } else {
            join(&parts.iter().collect::<Vec<_>>())
        }
    }
}

impl Backbone for Egnn {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let ((batch, particles, _), components) = (input.dims3()?, self.roles.output_vectors.concat().len());
        let unmoved = Tensor::zeros((batch, particles, components), input.dtype(), input.device())?;
        let start = [self.embed.forward(&self.invariants(input)?)?, unmoved];
        let [value, vectors] = self.run(&self.layers[..self.layers.len() / 2], input, start, seeds)?;
        Ok(Latent { value, context: vec![input.clone(), vectors] })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let [input, vectors] = latent.context.as_array().context("the latent is another network's")?;
        let state = [latent.value.clone(), vectors.clone()];
        let [h, vectors] = self.run(&self.layers[self.layers.len() / 2..], input, state, seeds)?;
        match &self.project {
            Some(project) => channels(&join(&[&vectors, &project.forward(&h)?])?, &self.order),
            None => channels(&vectors, &self.order),
        }
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}
