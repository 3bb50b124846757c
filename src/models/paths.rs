//! The ways in which a feature of one type can become one of another along an edge, without a choice of axes.
//!
//! Type 0 is a scalar, type 1 a vector, and type 2 a traceless symmetric matrix, kept as its five components on an
//! orthonormal basis. With n the edge's direction, a feature is lowered by a product with n (u ↦ n·u, T ↦ Tn), raised by
//! the transpose of that, and twisted by a cross product with n. A path lowers it to some type, twists it or not, and
//! raises it to the type wanted. These span the same kernels as spherical harmonics and Clebsch-Gordan coefficients do.

use std::collections::HashMap;
use std::f64::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use candle_core::Tensor;

use crate::models::frames::fixed_map;
use crate::models::system::{System, cross_entry, joined, length};
use crate::tensor::dense::Linear;
use crate::tensor::pointwise::small_products;
use crate::tensor::{Scope, resident};

pub(super) fn components(degree: usize) -> usize {
    2 * degree + 1
}

/// How many paths there are between two types.
pub(super) fn count(from: usize, to: usize) -> usize {
    components(from.min(to))
}

/// An entry of the matrix that one component of type 2 stands for.
pub(super) fn matrix_entry(component: usize, row: usize, column: usize) -> f64 {
    match (component, row == column) {
        (0..3, false) => FRAC_1_SQRT_2 * f64::from(row != component && column != component),
        (3, true) => [FRAC_1_SQRT_2, -FRAC_1_SQRT_2, 0.0][row],
        (4, true) => [1.0, 1.0, -2.0][row] / 6.0_f64.sqrt(),
        _ => 0.0,
    }
}

/// An entry of the step between two types, the same or neighbours, for n along `axis`.
fn step_entry([from, to]: [usize; 2], axis: usize, row: usize, column: usize) -> f64 {
    match (from, to) {
        (0, _) => f64::from(row == axis),
        (1, 1) => cross_entry(axis, row, column),
        (1, 2) => matrix_entry(row, axis, column),
        (2, 2) => {
            let term =
                |[i, j, k]: [usize; 3]| matrix_entry(row, i, k) * cross_entry(axis, i, j) * matrix_entry(column, j, k);
            (0..27).map(|at| term([at / 9, at / 3 % 3, at % 3])).sum()
        }
        _ => step_entry([to, from], axis, column, row),
    }
}

pub(super) struct Paths {
    /// The highest type.
    degree: usize,
    /// For each pair of types that one step joins, the map from n to that step's matrix.
    steps: Vec<([usize; 2], Linear)>,
}

/// In a [geometry](Paths::geometry), the paths between two types: `[batch, edges, paths × to × from]`.
pub(super) fn basis(geometry: &[Tensor], from: usize, to: usize) -> &Tensor {
    &geometry[1 + from * (geometry.len() - 1).isqrt() + to]
}

impl Paths {
    pub fn new(scope: &Scope, degree: usize) -> Result<Self> {
        let step = |types: [usize; 2]| {
            let [columns, rows] = types.map(components);
            Ok((
                types,
                fixed_map(scope, [3, rows * columns], |axis, at| step_entry(types, axis, at / columns, at % columns))?,
            ))
        };
        let pairs = (1..=degree).flat_map(|upper| [[upper, upper - 1], [upper - 1, upper], [upper, upper]]);
        Ok(Self { degree, steps: pairs.map(step).collect::<Result<_>>()? })
    }

    pub fn tensors(&self) -> usize {
        1 + (self.degree + 1).pow(2)
    }

    /// What a convolution needs to know of the edges: their lengths, and then each pair of types' [`basis`].
    pub fn geometry(&self, system: &System) -> Result<Vec<Tensor>> {
        let distances = length(&system.offsets)?;
        let directions = small_products(&distances.recip()?, &system.offsets, 1)?;
        let steps = self.steps.iter().map(|(types, step)| Ok((*types, step.forward(&directions)?)));
        let steps = steps.collect::<Result<HashMap<_, _>>>()?;
        // The matrix of the path that goes through these types in turn.
        let through = |types: Vec<usize>| {
            let Some(first) = types.get(..2) else {
                let (size, (batch, edges, _)) = (components(types[0]), distances.dims3()?);
                let entries = Vec::from_iter((0..size * size).map(|at| f32::from(at % (size + 1) == 0)));
                let identity = resident::like(&entries, &distances)?;
                return Ok(identity.broadcast_as((batch, edges, size * size))?.contiguous()?);
            };
            types[1..]
                .windows(2)
                .try_fold(steps[first].clone(), |path, pair| small_products(&steps[pair], &path, components(pair[0])))
        };
        let basis = |from: usize, to: usize| {
            // The odd paths stay at their lowest type for one step, which is the twist.
            let path = |number: usize| {
                let lowest = number.div_ceil(2);
                through((lowest..=from).rev().chain(lowest + 1 - number % 2..=to).collect())
            };
            joined(&(0..count(from, to)).map(path).collect::<Result<Vec<_>>>()?)
        };
        let bases = (0..=self.degree).flat_map(|from| (0..=self.degree).map(move |to| basis(from, to)));
        [Ok(distances.clone())].into_iter().chain(bases).collect()
    }
}
