//! Message passing. Nodes are `[batch, nodes, channels]` and edges `[batch, edges, channels]`, on one graph for all samples.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::dense::{Affine, Linear, ROWS, affine, chunks_or_none, zeros_if};
use crate::tensor::fused::{self, Op};
use crate::tensor::picks::Picks;
use crate::tensor::simd::{self, Vectors, vectorized};
use crate::tensor::{Activation, Init, Scope, plain, resident};

/// Directed edges. Cloning is cheap.
#[derive(Clone)]
pub struct Graph {
    nodes: usize,
    /// Each edge's receiver and sender.
    edges: Arc<[[u32; 2]]>,
    /// Of the edges, once the plain twins have asked for it.
    digest: Arc<OnceLock<u64>>,
}

/// How much of an edge's receiver and of its sender to take.
pub type Ends = [f32; 2];
pub const RECEIVER: Ends = [1.0, 0.0];
pub const SENDER: Ends = [0.0, 1.0];
pub const DIFFERENCE: Ends = [1.0, -1.0];

impl Graph {
    /// From each edge's receiver and sender.
    pub fn new(nodes: usize, edges: Vec<[u32; 2]>) -> Result<Self> {
        ensure!(!edges.is_empty(), "a graph of {nodes} nodes has no edges");
        ensure!(edges.iter().flatten().all(|&node| (node as usize) < nodes), "an edge ends outside the {nodes} nodes");
        Ok(Self { nodes, edges: edges.into(), digest: Arc::default() })
    }

    /// Every node sends to every other.
    pub fn complete(nodes: usize) -> Result<Self> {
        let count = u32::try_from(nodes)?;
        let senders = |to| (0..count).filter(move |&from| from != to).map(move |from| [to, from]);
        Self::new(nodes, (0..count).flat_map(senders).collect())
    }

    /// From nodes to edges: the sum of each edge's two ends, weighed.
    pub fn gather(&self, nodes: &Tensor, ends: Ends) -> Result<Tensor> {
        let (batch, width) = split(nodes, self.nodes)?;
        fused::apply(Gather(Incidence { graph: self.clone(), ends, width }), &[nodes], (batch, self.edges.len(), width))
    }

    /// From edges to nodes: each edge is added to its two ends, weighed.
    pub fn scatter(&self, edges: &Tensor, ends: Ends) -> Result<Tensor> {
        let (batch, width) = split(edges, self.edges.len())?;
        fused::apply(Scatter(Incidence { graph: self.clone(), ends, width }), &[edges], (batch, self.nodes, width))
    }

    /// The receiver and the sender of every edge, numbered through a batch without end.
    fn pairs(&self) -> impl Iterator<Item = [usize; 2]> {
        (0..).flat_map(move |sample| {
            self.edges.iter().map(move |ends| ends.map(|node| sample * self.nodes + node as usize))
        })
    }

    /// The nodes at one end of the edges, 0 for receivers and 1 for senders.
    fn picks(&self, end: usize, like: &Tensor) -> Result<Picks> {
        let key = ("graph", self.digest.get_or_init(|| resident::digest(self.edges.as_flattened())), end);
        Picks::kept(key, self.nodes, like.device(), || self.edges.iter().map(|ends| ends[end]).collect())
    }
}

/// The batch and the channels of `[batch, count, channels]`.
fn split(x: &Tensor, count: usize) -> Result<(usize, usize)> {
    let (batch, found, width) = x.dims3()?;
    ensure!(found == count && batch * width > 0, "shape {:?} does not fit {count} nodes or edges", x.dims());
    Ok((batch, width))
}

struct Incidence {
    graph: Graph,
    ends: Ends,
    width: usize,
}

impl Incidence {
    /// The plain twin of both ways: the weighed sum of `of_end` at the two ends. Most often one of them has no weight.
    fn weigh(&self, x: &Tensor, of_end: fn(&Picks, &Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
        let end = |end: usize| {
            let (values, share) = (of_end(&self.graph.picks(end, x)?, x, 1)?, f64::from(self.ends[end]));
            anyhow::Ok(if share == 1.0 { values } else { (values * share)? })
        };
        match self.ends.map(|share| share == 0.0) {
            [_, true] => end(0),
            [true, _] => end(1),
            _ => Ok((end(0)? + end(1)?)?),
        }
    }

    fn onto_edges(&self, nodes: &[f32]) -> Vec<f32> {
        let (width, mut edges) = (self.width, vec![0.0; nodes.len() / self.graph.nodes * self.graph.edges.len()]);
        vectorized!(simd => for (edge, [to, from]) in edges.chunks_exact_mut(width).zip(self.graph.pairs()) {
            for at in simd.spans(width) {
                let sent = simd.load(nodes, at.after(from * width)) * self.ends[1];
                simd.load(nodes, at.after(to * width)).mul_add(self.ends[0], sent).store(edge, at);
            }
        });
        edges
    }

    fn onto_nodes(&self, edges: &[f32]) -> Vec<f32> {
        let (width, mut nodes) = (self.width, vec![0.0; edges.len() / self.graph.edges.len() * self.graph.nodes]);
        for (end, share) in self.ends.into_iter().enumerate().filter(|&(_, share)| share != 0.0) {
            vectorized!(simd => for (edge, pair) in edges.chunks_exact(width).zip(self.graph.pairs()) {
                for at in simd.spans(width) {
                    (simd.load(edge, at) * share).add_into(&mut nodes, at.after(pair[end] * width));
                }
            });
        }
        nodes
    }
}

struct Gather(Incidence);

impl Op for Gather {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.0.weigh(&inputs[0], Picks::take)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (self.0.onto_edges(inputs[0]), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![self.0.onto_nodes(&gradient)]
    }
}

struct Scatter(Incidence);

impl Op for Scatter {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.0.weigh(&inputs[0], Picks::sum)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (self.0.onto_nodes(inputs[0]), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![self.0.onto_edges(&gradient)]
    }
}

/// act(Lin(act(Lin([receiver, sender, the edge's features])))) on every edge.
///
/// The first layer's share of each end is computed on the nodes, of which there are far fewer, and then gathered.
pub struct EdgeNetwork {
    /// To a receiver's share and then a sender's.
    ends: Linear,
    /// `[features, hidden]`.
    features: Tensor,
    second: Linear,
    activation: Activation,
}

impl EdgeNetwork {
    /// The sizes are a node's channels, an edge's features, and the hidden and output channels.
    pub fn new(scope: &Scope, [nodes, features, hidden, outputs]: [usize; 4], activation: Activation) -> Result<Self> {
        let start = Init::fan_in(2 * nodes + features);
        Ok(Self {
            ends: Linear::starting_at(&scope.at("ends"), nodes, 2 * hidden, start, start)?,
            features: scope.get("features", &[features, hidden], start)?,
            second: Linear::new(&scope.at("second"), hidden, outputs)?,
            activation,
        })
    }

    pub fn forward(&self, graph: &Graph, nodes: &Tensor, features: &Tensor) -> Result<Tensor> {
        let (Linear { weight, bias }, (batch, _)) = (&self.second, split(nodes, graph.nodes)?);
        let expected = [batch, graph.edges.len(), self.features.dim(0)?];
        ensure!(features.dims() == expected, "edge features of shape {:?} should be {expected:?}", features.dims());
        let op = EdgeOp { graph: graph.clone(), activation: self.activation };
        let inputs = [&self.ends.forward(nodes)?, features, &self.features, weight, bias];
        fused::apply(op, &inputs, (batch, graph.edges.len(), bias.elem_count()))
    }
}

struct EdgeOp {
    graph: Graph,
    activation: Activation,
}

impl EdgeOp {
    /// Fills `values` with the hidden layer of a tile of edges, and `slopes` too unless that is empty.
    fn hidden(
        &self,
        first: Affine,
        ends: &[f32],
        features: &[f32],
        pairs: &[[usize; 2]],
        values: &mut [f32],
        slopes: &mut [f32],
    ) {
        let width = first.outputs;
        first.forward(features, values);
        vectorized!(simd => for (edge, [to, from]) in values.chunks_exact_mut(width).zip(pairs) {
            for at in simd.spans(width) {
                let sent = simd.load(ends, at.after((2 * from + 1) * width));
                (simd.load(ends, at.after(2 * to * width)) + sent).add_into(edge, at);
            }
        });
        self.activation.apply(values, slopes);
    }
}

impl Op for EdgeOp {
    /// The slopes of the second activation. The hidden layer is cheap to make again.
    type Saved = Vec<f32>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (ends, width) = (&inputs[0], inputs[2].dim(1)?);
        let end = |end: usize| self.graph.picks(end, ends)?.take(&ends.narrow(2, end * width, width)?, 1);
        let (sum, own) = ((end(0)? + end(1)?)?, plain::matmul(&inputs[1].flatten_to(1)?, &inputs[2])?);
        let hidden = self.activation.plain(&(&sum + own.reshape(sum.shape())?)?)?;
        self.activation.plain(&affine(&hidden, &inputs[3], &inputs[4])?)
    }

    fn forward(&self, inputs: &[&[f32]], training: bool) -> (Vec<f32>, Vec<f32>) {
        let second = Affine::new(inputs[3], inputs[4]);
        let (no_bias, mut hidden, mut pairs) = (vec![0.0; second.inputs], Vec::new(), self.graph.pairs());
        let (first, tile) = (Affine::new(inputs[2], &no_bias), ROWS * second.outputs);
        let mut output = vec![0.0; inputs[1].len() / first.inputs * second.outputs];
        let mut slopes = zeros_if(training && self.activation.bends(), output.len());
        let tiles = inputs[1].chunks(ROWS * first.inputs).zip(output.chunks_mut(tile));
        for ((features, output), slopes) in tiles.zip(chunks_or_none(&mut slopes, tile)) {
            let pairs: Vec<_> = pairs.by_ref().take(features.len() / first.inputs).collect();
            hidden.resize(pairs.len() * first.outputs, 0.0);
            self.hidden(first, inputs[0], features, &pairs, &mut hidden, &mut []);
            second.forward(&hidden, output);
            self.activation.apply(output, slopes);
        }
        (output, slopes)
    }

    fn backward(&self, inputs: &[&[f32]], saved: &Vec<f32>, mut gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let second = Affine::new(inputs[3], inputs[4]);
        let (width, no_bias, mut pairs) = (second.inputs, vec![0.0; second.inputs], self.graph.pairs());
        let (first, tile) = (Affine::new(inputs[2], &no_bias), ROWS * second.outputs);
        let (mut first_sums, mut second_sums) = (first.backward(), second.backward());
        let (mut ends, mut back) = (vec![0.0; inputs[0].len()], zeros_if(wanted[1], inputs[1].len()));
        let mut buffers = [(); 3].map(|()| vec![1.0; ROWS * width]);
        let tiles = inputs[1].chunks(ROWS * first.inputs).zip(gradient.chunks_mut(tile)).enumerate();
        for ((index, (features, gradient)), back) in tiles.zip(chunks_or_none(&mut back, ROWS * first.inputs)) {
            let pairs: Vec<_> = pairs.by_ref().take(features.len() / first.inputs).collect();
            let [hidden, slopes, middle] = buffers.each_mut().map(|buffer| &mut buffer[..pairs.len() * width]);
            if self.activation.bends() {
                simd::multiply(gradient, &saved[index * tile..]);
            }
            self.hidden(first, inputs[0], features, &pairs, hidden, slopes);
            second_sums.add(hidden, gradient, middle);
            simd::multiply(middle, slopes);
            first_sums.add(features, middle, back);
            vectorized!(simd => for (edge, [to, from]) in middle.chunks_exact(width).zip(&pairs) {
                for at in simd.spans(width) {
                    simd.load(edge, at).add_into(&mut ends, at.after(2 * to * width));
                    simd.load(edge, at).add_into(&mut ends, at.after((2 * from + 1) * width));
                }
            });
        }
        vec![ends, back, first_sums.weight, second_sums.weight, second_sums.bias]
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::tensor::check::{self, noise};
    use crate::tensor::random;

    #[test]
    fn ops_match_their_twins_on_random_graphs() -> Result<()> {
        check::on_random_sizes(
            8,
            [3, 9, 80, 20, 5, 40, 35],
            |[batch, nodes, edges, width, features, hidden, outputs]| {
                let mut rng = random::stream(0, &[]);
                let graph =
                    Graph::new(nodes, (0..edges).map(|_| [0; 2].map(|_| rng.random_range(0..nodes as u32))).collect())?;
                let inputs = [noise(0, &[batch, nodes, width]), noise(1, &[batch, edges, features])];
                check::twins(&inputs[..1], |x| graph.gather(&x[0], [0.5, -2.0]))?;
                check::twins(&inputs[1..], |x| graph.scatter(&x[0], [0.5, -2.0]))?;
                check::layer(&inputs, |scope, x| {
                    EdgeNetwork::new(scope, [width, features, hidden, outputs], Activation::Silu)?
                        .forward(&graph, &x[0], &x[1])
                })
            },
        )
    }
}
