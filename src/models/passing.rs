//! The frame that the graph networks share: rounds of messages, cut in half for the latent, and the order of outputs.

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;

use crate::models::backbone::{Backbone, Latent, Layout, Particles};
use crate::models::lattice::Lattice;
use crate::models::system::{System, channels, complete_graph, joined};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::rearrange::reshape;
use crate::tensor::{Activation, Init, Scope};

/// A network whose state goes through rounds of messages.
pub(super) trait Passing: Send + Sync + Sized + 'static {
    /// The features that every round reads, made once from the input.
    fn edges(&self, system: &System) -> Result<Vec<Tensor>>;

    /// How many tensors those are.
    fn edge_features(&self) -> usize {
        1
    }

    fn start(&self, system: &System) -> Result<Latent>;

    fn rounds(&self) -> usize;

    fn round(&self, index: usize, given: Given, state: Latent) -> Result<Latent>;

    fn finish(&self, given: Given, state: Latent) -> Result<Tensor>;

    /// Without a lattice, the nodes are particles.
    fn into_backbone(self, roles: &Particles, lattice: Option<Lattice>) -> Box<dyn Backbone> {
        Box::new(Rounds { network: self, roles: roles.clone(), lattice })
    }
}

/// The system, its edges' features, and each sample's dropout seed.
pub(super) type Given<'a> = (&'a System<'a>, &'a [Tensor], Option<&'a [u64]>);

struct Rounds<P> {
    network: P,
    roles: Particles,
    lattice: Option<Lattice>,
}

/// A latent's context is the state's, then the edges' features, then the input.
impl<P: Passing> Backbone for Rounds<P> {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (network, system) = (&self.network, System::new(input, &self.roles, self.lattice.as_ref())?);
        let (edges, start) = (network.edges(&system)?, network.start(&system)?);
        let round = |state, index| network.round(index, (&system, &edges, seeds), state);
        let mut state = (0..network.rounds() / 2).try_fold(start, round)?;
        state.context.extend(edges.into_iter().chain([input.clone()]));
        Ok(state)
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let (network, mut state) = (&self.network, latent.clone());
        ensure!(state.context.len() > network.edge_features(), "the latent is another network's");
        let input = state.context.remove(state.context.len() - 1);
        let edges = state.context.split_off(state.context.len() - network.edge_features());
        let given = (&System::new(&input, &self.roles, self.lattice.as_ref())?, &edges[..], seeds);
        let mut later = network.rounds() / 2..network.rounds();
        let output =
            network.finish(given, later.try_fold(state, |state, index| network.round(index, given, state))?)?;
        let shape = [&input.dims()[..input.rank() - 1], &[output.dim(2)?]].concat();
        if output.dims() == shape { Ok(output) } else { reshape(&output, &shape) }
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

/// The roles of the channels, for the model `name`, which joins every particle to every other.
pub(super) fn particles<'a>(name: &str, layout: &'a Layout) -> Result<&'a Particles> {
    let roles = layout.particles.as_ref().with_context(|| format!("`{name}` needs particles, and this is a grid"))?;
    complete_graph(layout.cells()).map_err(|error| anyhow::anyhow!("`{name}` cannot be used: {error}"))?;
    Ok(roles)
}

/// The same, for a model that is made of cross products.
pub(super) fn particles_in_3d<'a>(name: &str, layout: &'a Layout) -> Result<&'a Particles> {
    let roles = particles(name, layout)?;
    let dimensions = roles.position.len();
    ensure!(dimensions == 3, "`{name}` needs positions in three dimensions, and these are in {dimensions}");
    Ok(roles)
}

/// A network whose outputs start tiny, as they are multiplied by distances of any size.
pub(super) fn gentle(scope: &Scope, [inputs, hidden, outputs]: [usize; 3]) -> Result<Mlp> {
    let tiny = 1e-3 * (6.0 / (hidden + outputs) as f32).sqrt();
    let (weight, bias) = (Init::Uniform(-tiny, tiny), Init::Constant(0.0));
    let second = Linear::starting_at(&scope.at("second"), hidden, outputs, weight, bias)?;
    Ok(Mlp { first: Linear::new(&scope.at("first"), inputs, hidden)?, activation: Activation::Silu, second })
}

/// The network that gives each node its shares of the velocities, for [`System::drift`], if there are any to give.
pub(super) fn drift(scope: &Scope, roles: &Particles, [inputs, hidden]: [usize; 2]) -> Result<Option<Mlp>> {
    let shares = roles.output_vectors.len() * roles.velocities.len();
    (shares > 0).then(|| Mlp::new(&scope.at("drift"), [inputs, hidden, shares], Activation::Silu)).transpose()
}

/// Puts the output vectors in their channels, and fills the other channels from each node's invariant state.
pub(super) struct Readout {
    project: Option<Linear>,
    /// Where each output is among the vectors' components, followed by the scalars.
    order: Vec<usize>,
}

impl Readout {
    /// `made` lists the output that each channel of the vectors is, and `width` is that of the state.
    pub fn new(scope: &Scope, mut made: Vec<usize>, outputs: usize, width: usize) -> Result<Self> {
        let scalars: Vec<_> = (0..outputs).filter(|channel| !made.contains(channel)).collect();
        made.extend(&scalars);
        let mut order: Vec<_> = (0..made.len()).collect();
        order.sort_by_key(|&place| made[place]);
        let project = (!scalars.is_empty()).then(|| Linear::new(&scope.at("project"), width, scalars.len()));
        Ok(Self { project: project.transpose()?, order })
    }

    /// Whether the last round's update of the state is of any use.
    pub fn reads_state(&self) -> bool {
        self.project.is_some()
    }

    pub fn forward(&self, vectors: Option<&Tensor>, state: &Tensor) -> Result<Tensor> {
        let scalars = self.project.as_ref().map(|project| project.forward(state)).transpose()?;
        channels(&joined(&vectors.cloned().into_iter().chain(scalars).collect::<Vec<_>>())?, &self.order)
    }
}
