//! The message of a tensor field network, from features of one type to those of another:
//!
//! ```text
//! message[a, o] = Σ over paths p and channels c of R[p, c, o] · Σ_b basis[p, a, b] · feature[b, c],   R = W·radial
//! ```
//!
//! R has thousands of numbers for each edge, so it is made a tile of edges at a time and never stored. Within a tile the
//! edges lie along the vector lanes, which are then full whatever the numbers of components and channels.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product};
use crate::tensor::plain;
use crate::tensor::simd::{Vectors, vectorized};

const TILE: usize = 64;

/// One number on each edge of a tile.
type Lane = [f32; TILE];

#[derive(Clone, Copy, Debug)]
pub struct Steering {
    pub paths: usize,
    /// The components and the channels of the features, which are `[batch, edges, components × channels]`.
    pub from: [usize; 2],
    /// The same of the message.
    pub to: [usize; 2],
}

impl Steering {
    /// Rows of the weight, which has a column for each channel of `radial`.
    pub fn rows(&self) -> usize {
        self.paths * self.from[1] * self.to[1]
    }

    pub fn forward(self, radial: &Tensor, weight: &Tensor, basis: &Tensor, features: &Tensor) -> Result<Tensor> {
        let (batch, edges, hidden) = radial.dims3()?;
        let fits = weight.dims() == [self.rows(), hidden]
            && basis.dims() == [batch, edges, self.paths * self.to[0] * self.from[0]]
            && features.dims() == [batch, edges, self.from[0] * self.from[1]];
        let inputs = [radial, weight, basis, features];
        ensure!(
            fits && radial.elem_count() * self.rows() > 0,
            "shapes {:?} do not fit {self:?}",
            inputs.map(Tensor::dims)
        );
        fused::apply(self, &inputs, (batch, edges, self.to[0] * self.to[1]))
    }

    /// The widths of the radial channels, the basis and the features.
    fn widths(&self, inputs: &[&[f32]]) -> [usize; 3] {
        [inputs[1].len() / self.rows(), self.paths * self.to[0] * self.from[0], self.from[0] * self.from[1]]
    }

    /// Fills in one path's R, and the features as that path has steered them.
    fn path(&self, weight: &[f32], [radial, basis, features]: [&[Lane]; 3], mix: &mut [Lane], steered: &mut [Lane]) {
        let (weight, radial) = (Matrix::new(weight, radial.len()), Matrix::new(radial.as_flattened(), TILE));
        product(mix.as_flattened_mut(), weight, radial, Onto::Zero);
        steered.fill([0.0; TILE]);
        add_products(steered, Small::new(basis, self.from[0]), Small::new(features, self.from[1]));
    }
}

impl Op for Steering {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (Self { paths, from, to }, (batch, edges, _)) = (*self, inputs[0].dims3()?);
        let count = batch * edges;
        let mix =
            plain::matmul(&inputs[0].flatten_to(1)?, &inputs[1].t()?)?.reshape((count, paths, 1, from[1], to[1]))?;
        let basis = inputs[2].reshape((count, paths, to[0], from[0], 1))?;
        let steered = basis.broadcast_mul(&inputs[3].reshape((count, 1, 1, from[0], from[1]))?)?.sum(3)?;
        Ok(steered.unsqueeze(4)?.broadcast_mul(&mix)?.sum(3)?.sum(1)?.reshape((batch, edges, to[0] * to[1]))?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (Self { paths, from, to }, widths) = (*self, self.widths(inputs));
        let (mut mix, mut steered, mut output) = (zeros(from[1] * to[1]), zeros(to[0] * from[1]), Vec::new());
        let edges = inputs[0].len() / widths[0];
        for first in (0..edges).step_by(TILE) {
            let [radial, bases, features] =
                [(0, 0), (2, 1), (3, 2)].map(|(at, own)| lanes(inputs[at], widths[own], first));
            let mut message = zeros(to[0] * to[1]);
            for (weight, basis) in inputs[1].chunks(inputs[1].len() / paths).zip(bases.chunks(to[0] * from[0])) {
                self.path(weight, [&radial, basis, &features], &mut mix, &mut steered);
                add_products(&mut message, Small::new(&steered, from[1]), Small::new(&mix, to[1]));
            }
            append(&mut output, &message, edges - first);
        }
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let (Self { paths, from, to }, widths) = (*self, self.widths(inputs));
        let [mut mix, mut to_mix] = [(); 2].map(|()| zeros(from[1] * to[1]));
        let [mut steered, mut to_steered] = [(); 2].map(|()| zeros(to[0] * from[1]));
        let (edges, per_path) = (inputs[0].len() / widths[0], inputs[1].len() / paths);
        let mut back = vec![Vec::new(), vec![0.0; inputs[1].len()], Vec::new(), Vec::new()];
        for first in (0..edges).step_by(TILE) {
            let [radial, bases, features] =
                [(0, 0), (2, 1), (3, 2)].map(|(at, own)| lanes(inputs[at], widths[own], first));
            let (slopes, rows) = (lanes(&gradient, to[0] * to[1], first), tile(inputs[0], widths[0], first));
            let [mut to_radial, mut to_bases, mut to_features] = widths.map(zeros);
            let weights = inputs[1].chunks(per_path).zip(back[1].chunks_mut(per_path));
            let bases = bases.chunks(to[0] * from[0]).zip(to_bases.chunks_mut(to[0] * from[0]));
            for ((weight, to_weight), (basis, to_basis)) in weights.zip(bases) {
                self.path(weight, [&radial, basis, &features], &mut mix, &mut steered);
                to_mix.fill([0.0; TILE]);
                add_products(&mut to_mix, Small::new(&steered, from[1]).t(), Small::new(&slopes, to[1]));
                let to_mix = Matrix::new(to_mix.as_flattened(), TILE);
                product(to_weight, to_mix, Matrix::new(&rows, widths[0]), Onto::Output);
                product(to_radial.as_flattened_mut(), Matrix::new(weight, widths[0]).t(), to_mix, Onto::Output);

                to_steered.fill([0.0; TILE]);
                add_products(&mut to_steered, Small::new(&slopes, to[1]), Small::new(&mix, to[1]).t());
                add_products(&mut to_features, Small::new(basis, from[0]).t(), Small::new(&to_steered, from[1]));
                if wanted[2] {
                    add_products(to_basis, Small::new(&to_steered, from[1]), Small::new(&features, from[1]).t());
                }
            }
            for (at, tile) in
                [(0, to_radial), (2, to_bases), (3, to_features)].into_iter().filter(|(at, _)| wanted[*at])
            {
                append(&mut back[at], &tile, edges - first);
            }
        }
        back
    }
}

fn zeros(width: usize) -> Vec<Lane> {
    vec![[0.0; TILE]; width]
}

/// The rows of the tile that starts at the edge `first`, filled up with zeros.
fn tile(values: &[f32], width: usize, first: usize) -> Vec<f32> {
    let mut rows = values[first * width..values.len().min((first + TILE) * width)].to_vec();
    rows.resize(TILE * width, 0.0);
    rows
}

fn lanes(values: &[f32], width: usize, first: usize) -> Vec<Lane> {
    let mut lanes = zeros(width);
    Matrix::new(&tile(values, width, first), width).transpose_into(lanes.as_flattened_mut());
    lanes
}

/// Appends a tile's rows, or as many as there are edges left.
fn append(values: &mut Vec<f32>, lanes: &[Lane], left: usize) {
    values.extend_from_slice(&Matrix::new(lanes.as_flattened(), TILE).transposed()[..left.min(TILE) * lanes.len()]);
}

/// A small matrix on each edge of a tile.
#[derive(Clone, Copy)]
struct Small<'a> {
    entries: &'a [Lane],
    columns: usize,
    strides: [usize; 2],
}

impl<'a> Small<'a> {
    fn new(entries: &'a [Lane], columns: usize) -> Self {
        Self { entries, columns, strides: [columns, 1] }
    }

    fn t(self) -> Self {
        Self { columns: self.entries.len() / self.columns, strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> &Lane {
        &self.entries[row * self.strides[0] + column * self.strides[1]]
    }
}

/// `sums += left · right`, on each edge.
fn add_products(sums: &mut [Lane], left: Small, right: Small) {
    vectorized!(simd => for (row, sums) in sums.chunks_mut(right.columns).enumerate() {
        for (column, sum) in sums.iter_mut().enumerate() {
            let mut total = *sum;
            for term in 0..left.columns {
                let (one, other) = (left.at(row, term), right.at(term, column));
                for at in simd.spans(TILE) {
                    simd.load(one, at).mul_add(simd.load(other, at), simd.load(&total, at)).store(&mut total, at);
                }
            }
            *sum = total;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn it_matches_its_twin() -> Result<()> {
        check::on_random_sizes(6, [70, 20, 3, 5, 4, 5, 4], |[edges, hidden, paths, b, c, a, o]| {
            let op = Steering { paths, from: [b, c], to: [a, o] };
            let on_edges = |seed, width| noise(seed, &[2, edges, width]);
            let inputs =
                [on_edges(0, hidden), noise(1, &[op.rows(), hidden]), on_edges(2, paths * a * b), on_edges(3, b * c)];
            check::twins(&inputs, |x| op.forward(&x[0], &x[1], &x[2], &x[3]))
        })
    }
}
