//! What the graph networks read from their input: the nodes' vectors and scalars, and the edges between them.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::models::backbone::Particles;
use crate::models::lattice::Lattice;
use crate::tensor::graph::{DIFFERENCE, Graph, RECEIVER, SENDER};
use crate::tensor::picks::Picks;
use crate::tensor::pointwise::{add, join, small_products};
use crate::tensor::rearrange;

/// Time and memory grow as the square of the particles.
const MOST_PARTICLES: usize = 1024;

/// A batch of particles, each joined to every other, or of cells, each joined to its neighbours.
pub(super) struct System<'a> {
    pub roles: &'a Particles,
    pub graph: Graph,
    /// The most edges that end at one node.
    pub neighbours: usize,
    /// `[batch, nodes, inputs]`.
    pub input: Tensor,
    /// x_i − x_j, for the edge from j to i.
    pub offsets: Tensor,
    /// One after another.
    pub velocities: Option<Tensor>,
    pub scalars: Option<Tensor>,
}

impl<'a> System<'a> {
    pub fn new(input: &Tensor, roles: &'a Particles, lattice: Option<&Lattice>) -> Result<Self> {
        let (graph, neighbours, offsets) = match lattice {
            Some(lattice) => {
                let (graph, offsets) = lattice.edges(input, Lattice::offset)?;
                (graph, lattice.neighbours(), offsets)
            }
            None => {
                let graph = complete_graph(input.dim(1)?)?;
                let offsets = graph.gather(&channels(input, &roles.position)?, DIFFERENCE)?;
                (graph, input.dim(1)? - 1, offsets)
            }
        };
        let input = input.flatten(1, input.rank() - 2)?;
        let some = |numbers: &[usize]| (!numbers.is_empty()).then(|| channels(&input, numbers)).transpose();
        let (velocities, scalars) = (some(&roles.velocities.concat())?, some(&roles.scalars)?);
        Ok(Self { roles, graph, neighbours, input, offsets, velocities, scalars })
    }

    pub fn dimensions(&self) -> Result<usize> {
        Ok(self.offsets.dim(2)?)
    }

    /// The output vectors before any layer has added to them.
    pub fn unmoved(&self) -> Result<Tensor> {
        let ((batch, nodes, _), width) = (self.input.dims3()?, self.roles.output_vectors.concat().len());
        Ok(Tensor::zeros((batch, nodes, width), self.input.dtype(), self.input.device())?)
    }

    pub fn invariants(&self, with_scalars: bool) -> Result<Tensor> {
        invariants_of(&self.input, self.roles, with_scalars)
    }

    /// On each edge, the products of its two ends' scalars.
    pub fn products(&self) -> Result<Option<Tensor>> {
        let Some(scalars) = &self.scalars else { return Ok(None) };
        Ok(Some((self.graph.gather(scalars, RECEIVER)? * self.graph.gather(scalars, SENDER)?)?))
    }

    /// a_ij: the products, and |x_i − x_j|² as it is in the input.
    pub fn attributes(&self) -> Result<Tensor> {
        joined(&self.products()?.into_iter().chain([square(&self.offsets)?]).collect::<Vec<_>>())
    }

    /// The offsets, once each particle has moved by the first of the output `vectors`.
    pub fn moved(&self, vectors: &Tensor) -> Result<Tensor> {
        let (moves, step) = (channels(vectors, &Vec::from_iter(0..self.dimensions()?))?, self.roles.step);
        add(&self.offsets, &self.graph.gather(&moves, [step, -step])?)
    }

    /// Each node's mean over the edges that end at it.
    pub fn mean(&self, edges: &Tensor) -> Result<Tensor> {
        self.graph.scatter(edges, [(self.neighbours as f32).recip(), 0.0])
    }

    /// Adds to the output `vectors` the velocities, by `shares` of `[.., vectors × velocities]`.
    pub fn drift(&self, vectors: &Tensor, shares: Option<Tensor>) -> Result<Tensor> {
        let Some((shares, velocities)) = shares.zip(self.velocities.as_ref()) else { return Ok(vectors.clone()) };
        add(vectors, &small_products(&shares, velocities, self.roles.velocities.len())?)
    }
}

/// Each node's speeds and, if wanted, its scalars; or zero if that leaves nothing.
pub(super) fn invariants_of(input: &Tensor, roles: &Particles, with_scalars: bool) -> Result<Tensor> {
    let speeds = roles.velocities.iter().map(|velocity| length(&channels(input, velocity)?));
    let scalars = (with_scalars && !roles.scalars.is_empty()).then(|| channels(input, &roles.scalars));
    let parts = speeds.chain(scalars).collect::<Result<Vec<_>>>()?;
    if parts.is_empty() { Ok(input.narrow(2, 0, 1)?.zeros_like()?) } else { joined(&parts) }
}

/// How many channels [`invariants_of`] gives.
pub(super) fn invariants(roles: &Particles, with_scalars: bool) -> usize {
    (roles.velocities.len() + usize::from(with_scalars) * roles.scalars.len()).max(1)
}

pub(super) fn complete_graph(particles: usize) -> Result<Graph> {
    ensure!((2..=MOST_PARTICLES).contains(&particles), "it takes 2 to {MOST_PARTICLES} particles, not {particles}");
    Graph::complete(particles)
}

/// The channels of `[batch, nodes, channels]` that have these numbers.
pub(super) fn channels(x: &Tensor, numbers: &[usize]) -> Result<Tensor> {
    if !numbers.is_empty() && numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
        let all = numbers.len() == x.dim(2)?;
        return if all { Ok(x.clone()) } else { rearrange::channels(x, numbers[0]..numbers[0] + numbers.len()) };
    }
    Picks::of(x.dim(2)?, &Vec::from_iter(numbers.iter().map(|&number| number as u32)), x.device())?.take(x, 2)
}

pub(super) fn joined(parts: &[Tensor]) -> Result<Tensor> {
    if let [only] = parts { Ok(only.clone()) } else { join(&parts.iter().collect::<Vec<_>>()) }
}

/// The squared length of one vector on each node or edge.
pub(super) fn square(vectors: &Tensor) -> Result<Tensor> {
    small_products(vectors, vectors, vectors.dim(2)?)
}

pub(super) fn length(vectors: &Tensor) -> Result<Tensor> {
    root(&square(vectors)?)
}

/// The square root, kept off zero, where its slope is infinite.
pub(super) fn root(squares: &Tensor) -> Result<Tensor> {
    Ok((squares + 1e-12)?.sqrt()?)
}

/// The entry of the matrix of u ↦ e × u, where e is the unit vector along `axis`.
pub(super) fn cross_entry(axis: usize, row: usize, column: usize) -> f64 {
    let [a, b, c] = [row, axis, column].map(|index| index as f64);
    (a - b) * (b - c) * (c - a) / 2.0
}
