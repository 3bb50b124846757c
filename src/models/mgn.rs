//! MeshGraphNet (Pfaff et al. 2021), on the mesh that joins each cell of a grid to its neighbours.
//!
//! Nodes are encoded from their values, and edges from their offset and its length. A block is
//!
//! ```text
//! δ_ij = φ_e(h_i, h_j, e_ij)      h_i += φ_h(h_i, Σ_j δ_ij)      e_ij += δ_ij
//! ```
//!
//! Every network has two hidden ReLU layers and, but for the decoder, ends in a layer norm.

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::lattice::Lattice;
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::{EdgeNetwork, Graph, RECEIVER};
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::{add, join};
use crate::tensor::rearrange::reshape;
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Mgn")]
pub struct Settings {
    /// Channels of each cell and each edge.
    pub width: usize,
    /// Rounds of messages. A forecast depends on no cell that is more edges away than this.
    pub layers: usize,
    /// Whether cells that share only a corner are joined too.
    pub diagonals: bool,
    /// The share of the messages' channels that is dropped.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 32, layers: 4, diagonals: false, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=1024)?;
        within("layers", self.layers, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        Ok(Box::new(Mgn::new(self, layout, scope)?))
    }
}

/// Two hidden layers, and perhaps a norm.
struct Deep {
    first: Linear,
    rest: Mlp,
    norm: Option<Norm>,
}

impl Deep {
    fn new(scope: &Scope, [inputs, width, outputs]: [usize; 3], normed: bool) -> Result<Self> {
        Ok(Self {
            first: Linear::new(&scope.at("first"), inputs, width)?,
            rest: Mlp::new(&scope.at("rest"), [width, width, outputs], Activation::RELU)?,
            norm: normed.then(|| Norm::layer(&scope.at("norm"), outputs, Activation::Identity)).transpose()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let output = self.rest.forward(&Activation::RELU.forward(&self.first.forward(x)?)?)?;
        self.norm.as_ref().map_or_else(|| Ok(output.clone()), |norm| norm.forward(&output))
    }
}

struct Block {
    hidden: EdgeNetwork,
    last: Linear,
    norm: Norm,
    dropout: Dropout,
    node: Deep,
}

struct Mgn {
    lattice: Lattice,
    /// `[kinds of edge, axes + 1]`: the offset and its length.
    kinds: Tensor,
    nodes: Deep,
    edges: Deep,
    blocks: Vec<Block>,
    decoder: Deep,
}

impl Mgn {
    fn new(settings: &Settings, layout: &Layout, scope: &Scope) -> Result<Self> {
        ensure!(layout.particles.is_none(), "`mgn` needs a grid, and these are particles");
        let (width, lattice) = (settings.width, Lattice::new(layout, settings.diagonals));
        let block = |index: usize| {
            let scope = scope.at("blocks").at(index);
            Ok(Block {
                hidden: EdgeNetwork::new(&scope.at("edge"), [width; 4], Activation::RELU)?,
                last: Linear::new(&scope.at("last"), width, width)?,
                norm: Norm::layer(&scope.at("norm"), width, Activation::Identity)?,
                dropout: Dropout::new(&scope, settings.dropout),
                node: Deep::new(&scope.at("node"), [2 * width, width, width], true)?,
            })
        };
        let describe = |kind| {
            let offset = lattice.offset(kind);
            let length = offset.iter().map(|along| along * along).sum::<f32>().sqrt();
            offset.into_iter().chain([length]).map(f64::from)
        };
        let (count, features) = (lattice.neighbours(), layout.shape.len() + 1);
        Ok(Self {
            kinds: scope.constant((0..count).flat_map(describe).collect(), &[count, features])?,
            nodes: Deep::new(&scope.at("nodes"), [layout.inputs, width, width], true)?,
            edges: Deep::new(&scope.at("edges"), [features, width, width], true)?,
            blocks: (0..settings.layers).map(block).collect::<Result<_>>()?,
            decoder: Deep::new(&scope.at("decoder"), [width, width, layout.outputs], false)?,
            lattice,
        })
    }

    /// The encoded edges. A grid has few kinds of edge, so each kind is encoded once.
    fn mesh(&self, input: &Tensor) -> Result<(Graph, Tensor)> {
        let one_hot =
            |lattice: &Lattice, kind| (0..lattice.neighbours()).map(|other| f32::from(other == kind)).collect();
        let ((graph, kinds), weight) = (self.lattice.edges(input, one_hot)?, self.edges.forward(&self.kinds)?);
        let bias = weight.get(0)?.zeros_like()?;
        Ok((graph, Linear { weight, bias }.forward(&kinds)?))
    }

    /// From the nodes' values to their states after the last block, on any graph.
    fn process(&self, graph: &Graph, values: &Tensor, mut edges: Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let mut nodes = self.nodes.forward(values)?;
        for (index, Block { hidden, last, norm, dropout, node }) in self.blocks.iter().enumerate() {
            let change =
                dropout.forward(&norm.forward(&last.forward(&hidden.forward(graph, &nodes, &edges)?)?)?, seeds)?;
            nodes = add(&nodes, &node.forward(&join(&[&nodes, &graph.scatter(&change, RECEIVER)?])?)?)?;
            if index + 1 < self.blocks.len() {
                edges = add(&edges, &change)?;
            }
        }
        Ok(nodes)
    }
}

impl Backbone for Mgn {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (graph, edges) = self.mesh(input).context("`mgn` cannot join the cells")?;
        let nodes = self.process(&graph, &input.flatten(1, input.rank() - 2)?, edges, seeds)?;
        let shape = [&input.dims()[..input.rank() - 1], &[nodes.dim(2)?]].concat();
        Ok(Latent { value: reshape(&nodes, &shape)?, context: Vec::new() })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        self.decoder.forward(&latent.value)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, IndexOp};

    use super::*;
    use crate::tensor::Parameters;
    use crate::tensor::check::{self, error, noise};

    fn network(diagonals: bool) -> Result<Mgn> {
        let (parameters, settings) = (Parameters::new(0, &Device::Cpu), Settings::default());
        let (settings, layout) =
            (Settings { layers: 2, diagonals, ..settings }, Layout::grid(&[7, 9], &[false, true], 3, 2));
        let network = Mgn::new(&settings, &layout, &parameters.detached())?;
        check::randomize(&parameters)?;
        Ok(network)
    }

    #[test]
    fn a_cell_reaches_exactly_those_within_as_many_hops_as_there_are_blocks() -> Result<()> {
        for diagonals in [false, true] {
            let (network, x) = (network(diagonals)?, noise(0, &[1, 7, 9, 3]));
            let poked = x.slice_assign(&[0..1, 1..2, 0..1, 0..3], &noise(1, &[1, 1, 1, 3]))?;
            let effect = (network.forward(&poked, None)? - network.forward(&x, None)?)?.abs()?.sum(3)?.i(0)?;
            for (row, line) in effect.to_vec2::<f32>()?.into_iter().enumerate() {
                for (column, effect) in line.into_iter().enumerate() {
                    let (down, across) = (row.abs_diff(1), column.min(9 - column));
                    let hops = if diagonals { down.max(across) } else { down + across };
                    assert_eq!(effect > 0.0, hops <= 2, "row {row}, column {column}");
                }
            }
        }
        Ok(())
    }

    #[test]
    fn it_follows_a_shift_of_the_mesh_but_tells_left_from_right() -> Result<()> {
        let (network, x) = (network(false)?, noise(0, &[1, 7, 9, 3]));
        let y = network.forward(&x, None)?;
        assert!(error(&network.forward(&x.roll(4, 2)?, None)?, &y.roll(4, 2)?)? < 1e-5);
        assert!(error(&network.forward(&x.flip(&[2])?, None)?, &y.flip(&[2])?)? > 1e-2);
        Ok(())
    }

    #[test]
    fn relabelling_the_nodes_of_any_graph_relabels_the_output() -> Result<()> {
        let (network, values, edges) = (network(false)?, noise(0, &[1, 5, 3]), noise(1, &[1, 6, 32]));
        let run = |graph_by: u32, values_by: i32| {
            let pairs =
                [[0, 1], [1, 0], [2, 0], [3, 2], [4, 2], [1, 4]].map(|pair| pair.map(|node| (node + graph_by) % 5));
            network.process(&Graph::new(5, pairs.to_vec())?, &values.roll(values_by, 1)?, edges.clone(), None)
        };
        let expected = run(0, 0)?.roll(2, 1)?;
        assert!(error(&run(2, 2)?, &expected)? < 1e-5 && error(&run(0, 2)?, &expected)? > 1e-2);
        Ok(())
    }
}
