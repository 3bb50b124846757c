//! A grid as a graph: each cell is a node, joined to its neighbours, across the ends of an axis only if it is periodic.

use anyhow::Result;
use candle_core::Tensor;

use crate::models::backbone::Layout;
use crate::tensor::graph::Graph;
use crate::tensor::resident;

pub(super) struct Lattice {
    periodic: Vec<bool>,
    spacing: Vec<f64>,
    /// For each kind of edge, the cells from its sender to its receiver along each axis.
    kinds: Vec<Vec<isize>>,
}

impl Lattice {
    pub fn new(layout: &Layout, diagonals: bool) -> Self {
        let rank = layout.shape.len();
        let steps =
            |number: usize| (0..rank as u32).map(|axis| (number / 3_usize.pow(axis) % 3) as isize - 1).collect();
        let most_axes = if diagonals { rank } else { 1 };
        let joins = |steps: &Vec<isize>| (1..=most_axes).contains(&steps.iter().filter(|&&step| step != 0).count());
        Self {
            periodic: layout.periodic.clone(),
            spacing: (0..rank).map(|axis| layout.vectors.spacing.get(axis).copied().unwrap_or(1.0)).collect(),
            kinds: (0..3_usize.pow(rank as u32)).map(steps).filter(joins).collect(),
        }
    }

    /// Of a cell that is far from any edge. There are as many kinds of edge.
    pub fn neighbours(&self) -> usize {
        self.kinds.len()
    }

    /// The receiver's position less the sender's, on one kind of edge.
    pub fn offset(&self, kind: usize) -> Vec<f32> {
        self.kinds[kind].iter().zip(&self.spacing).map(|(&step, size)| (step as f64 * size) as f32).collect()
    }

    /// The graph of `[batch, *shape, channels]`, and `[batch, edges, features]` from each kind of edge's `features`.
    pub fn edges(&self, input: &Tensor, features: impl Fn(&Self, usize) -> Vec<f32>) -> Result<(Graph, Tensor)> {
        let (batch, shape) = (input.dim(0)?, &input.dims()[1..input.rank() - 1]);
        let by_kind: Vec<_> =
            (0..self.kinds.len()).map(|kind| (self.senders(shape, kind), features(self, kind))).collect();
        let (cells, mut edges, mut values) = (shape.iter().product(), Vec::new(), Vec::new());
        for cell in 0..cells {
            for (senders, features) in &by_kind {
                if let Some(sender) = senders[cell] {
                    edges.push([cell as u32, sender as u32]);
                    values.extend_from_slice(features);
                }
            }
        }
        let dims = (batch, edges.len(), by_kind[0].1.len());
        let graph = Graph::new(cells, edges)?;
        Ok((graph, resident::like(&values, input)?.reshape((dims.1, dims.2))?.broadcast_as(dims)?.contiguous()?))
    }

    /// For each cell, the one that sends it an edge of this kind.
    fn senders(&self, shape: &[usize], kind: usize) -> Vec<Option<usize>> {
        let mut senders = vec![Some(0)];
        for ((&size, &step), &periodic) in shape.iter().zip(&self.kinds[kind]).zip(&self.periodic) {
            let source = |cell: usize| {
                let from = cell as isize - step;
                (periodic || (0..size as isize).contains(&from)).then(|| from.rem_euclid(size as isize) as usize)
            };
            let along: Vec<_> = (0..size).map(source).collect();
            let line = |outer: Option<usize>| along.iter().map(move |inner| Some(outer? * size + (*inner)?));
            senders = senders.into_iter().flat_map(line).collect();
        }
        senders
    }
}
