//! The symmetries that define the particle networks, each beside a network or a motion that breaks it.

#![expect(clippy::disallowed_methods, reason = "these run on the CPU alone")]

use anyhow::Result;
use candle_core::{D, Device, IndexOp, Tensor};
use serde_json::{Value, json};

use crate::models::backbone::GridVectors;
use crate::models::passing;
use crate::models::paths::{self, Paths, components, matrix_entry};
use crate::models::system::System;
use crate::models::{Architecture, Backbone, Layout, Particles};
use crate::tensor::Parameters;
use crate::tensor::check::{self, error, noise};

type Matrix = [[f32; 3]; 3];

/// Three times a rotation. Its negative is a reflection.
pub const ROTATION: Matrix = [[2.0, -1.0, 2.0], [2.0, 2.0, -1.0], [-1.0, 2.0, 2.0]];

/// Each network, and whether it follows a rotation and a reflection.
const SYMMETRIES: [(&str, bool, bool); 7] = [
    ("linear", true, true),
    ("mpnn", false, false),
    ("radial_field", true, true),
    ("egnn", true, true),
    ("clofnet", true, false),
    ("tfn", true, false),
    ("se3_transformer", true, false),
];

/// Position, velocity and charge in; a change of position out, then with `more` a change of velocity and a scalar.
pub fn layout(count: usize, more: bool) -> Layout {
    let (position, velocity) = (vec![0, 1, 2], vec![3, 4, 5]);
    let output_vectors = [position.clone(), velocity.clone()][..1 + usize::from(more)].to_vec();
    let roles = Particles { position, velocities: vec![velocity], scalars: vec![6], output_vectors, step: 0.5 };
    Layout { particles: Some(roles), ..Layout::grid(&[count], &[false], 7, if more { 7 } else { 3 }) }
}

/// Two vectors and a scalar on each particle, with the vectors multiplied by `matrix`·`scale`/3.
fn turned(x: &Tensor, matrix: Matrix, scale: f64) -> Result<Tensor> {
    let matrix = (Tensor::new(&matrix, &Device::Cpu)?.t()? * (scale / 3.0))?;
    let turn = |first| x.narrow(2, first, 3)?.contiguous()?.broadcast_matmul(&matrix);
    Ok(Tensor::cat(&[turn(0)?, turn(3)?, x.narrow(2, 6, 1)?], 2)?)
}

/// The same, and the positions shifted.
pub fn moved(x: &Tensor, matrix: Matrix, scale: f64) -> Result<Tensor> {
    Ok(turned(x, matrix, scale)?.broadcast_add(&Tensor::new(&[3_f32, -1.0, 2.0, 0.0, 0.0, 0.0, 0.0], &Device::Cpu)?)?)
}

fn small(name: &str) -> Result<Architecture> {
    Ok(serde_json::from_value(match name {
        "linear" => json!({ "name": name }),
        _ => json!({ "name": name, "width": 6, "layers": 2, "dropout": 0.2 }),
    })?)
}

fn randomized(architecture: &Architecture, layout: &Layout) -> Result<Box<dyn Backbone>> {
    let parameters = Parameters::new(0, &Device::Cpu);
    let network = architecture.build(layout, &parameters.detached())?;
    check::randomize(&parameters)?;
    Ok(network)
}

fn largest(x: &Tensor) -> Result<f32> {
    Ok(x.abs()?.max_all()?.to_scalar()?)
}

#[test]
fn each_has_its_own_symmetries_and_no_others_on_any_number_of_particles() -> Result<()> {
    for (name, turns, mirrors) in SYMMETRIES {
        let (network, x) = (randomized(&small(name)?, &layout(3, true))?, noise(0, &[2, 6, 7]));
        let forward = |x: &Tensor| network.forward(x, Some(&[1, 2]));
        let (y, order) = (forward(&x)?, Tensor::new(&[4_u32, 0, 5, 3, 1, 2], &Device::Cpu)?);
        assert!(error(&forward(&x.i((.., &order))?)?, &y.i((.., &order))?)? < 1e-4, "{name}, relabelled");
        for (scale, follows) in [(1.0, turns), (-1.0, mirrors)] {
            // The vectors alone, as a large scalar would hide their errors.
            let [found, expected] = [forward(&moved(&x, ROTATION, scale)?)?, turned(&y, ROTATION, scale)?];
            let mismatch = error(&found.narrow(2, 0, 6)?, &expected.narrow(2, 0, 6)?)?;
            assert!(if follows { mismatch < 1e-4 } else { mismatch > 3e-3 }, "{name} by {scale}: {mismatch}");
            assert!(!follows || error(&found, &expected)? < 1e-4, "{name} by {scale}: the scalar has changed");
        }
    }
    Ok(())
}

#[test]
fn they_match_their_twins_and_finite_differences() -> Result<()> {
    for (name, ..) in SYMMETRIES {
        let (architecture, layout) = (small(name)?, layout(3, true));
        check::layer(&[noise(0, &[2, 3, 7])], |scope, x| {
            architecture.build(&layout, scope)?.forward(&x[0], Some(&[1, 2]))
        })
        .map_err(|error| error.context(name))?;
    }
    for (name, shape) in [("mgn", &[3, 4][..]), ("mgn", &[5]), ("egnn", &[3, 4]), ("egnn", &[2, 3, 2])] {
        let (architecture, layout) = (small(name)?, flow(shape));
        let input = noise(0, &[&[2], shape, &[layout.inputs]].concat());
        check::layer(&[input], |scope, x| architecture.build(&layout, scope)?.forward(&x[0], Some(&[1, 2])))
            .map_err(|error| error.context(format!("{name} on {shape:?}")))?;
    }
    Ok(())
}

#[test]
fn from_rest_the_radial_field_never_moves_the_centroid_and_the_egnn_does() -> Result<()> {
    let at_rest =
        noise(0, &[2, 5, 7]).broadcast_mul(&Tensor::new(&[1_f32, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0], &Device::Cpu)?)?;
    for (name, stays) in [("radial_field", true), ("egnn", false)] {
        let moves = randomized(&small(name)?, &layout(5, false))?.forward(&at_rest, None)?;
        let share = largest(&moves.mean(1)?)? / largest(&moves)?;
        assert!(if stays { share < 1e-5 } else { share > 1e-3 }, "{name}: {share}");
    }
    Ok(())
}

#[test]
fn clofnet_can_leave_the_plane_that_the_egnn_keeps_to() -> Result<()> {
    let flat =
        noise(0, &[2, 5, 7]).broadcast_mul(&Tensor::new(&[1_f32, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0], &Device::Cpu)?)?;
    let height = |name| largest(&randomized(&small(name)?, &layout(5, false))?.forward(&flat, None)?.i((.., .., 2))?);
    assert!(height("egnn")? == 0.0 && height("clofnet")? > 1e-3);
    Ok(())
}

#[test]
fn the_egnn_turns_in_any_number_of_dimensions() -> Result<()> {
    for size in [1, 2, 5] {
        let (position, velocity) = (Vec::from_iter(0..size), Vec::from_iter(size..2 * size));
        let output_vectors = vec![position.clone()];
        let roles = Particles { position, velocities: vec![velocity], scalars: Vec::new(), output_vectors, step: 1.0 };
        let layout = Layout { particles: Some(roles), ..Layout::grid(&[4], &[false], 2 * size, size) };
        let (network, x, normal) =
            (randomized(&small("egnn")?, &layout)?, noise(0, &[1, 4, 2 * size]), noise(1, &[size, 1]));
        let along = normal.matmul(&normal.t()?)?.broadcast_div(&normal.sqr()?.sum_all()?)?;
        let mirror = (Tensor::eye(size, x.dtype(), x.device())? - (along * 2.0)?)?;
        let reflect = |x: &Tensor| x.reshape(((), size))?.matmul(&mirror)?.reshape(x.shape());
        assert!(error(&network.forward(&reflect(&x)?, None)?, &reflect(&network.forward(&x, None)?)?)? < 1e-4);
    }
    Ok(())
}

/// How a rotation Q acts on the components of each type: as 1, as Q, and as T ↦ QTQᵀ.
fn representation(degree: usize) -> Result<Tensor> {
    let q = |row: usize, column: usize| f64::from(ROTATION[row][column]) / 3.0;
    let entry = |row: usize, column: usize| match degree {
        0 => 1.0,
        1 => q(row, column),
        _ => {
            let term =
                |[i, j, k, l]: [usize; 4]| matrix_entry(row, i, j) * q(i, k) * matrix_entry(column, k, l) * q(j, l);
            (0..81).map(|at| term([at / 27, at / 9 % 3, at / 3 % 3, at % 3])).sum()
        }
    };
    let size = components(degree);
    Ok(Tensor::from_iter((0..size * size).map(|at| entry(at / size, at % size) as f32), &Device::Cpu)?
        .reshape((size, size))?)
}

#[test]
fn the_hidden_features_of_a_tensor_field_network_turn_as_scalars_vectors_and_matrices() -> Result<()> {
    for name in ["tfn", "se3_transformer"] {
        let architecture = serde_json::from_value(json!({ "name": name, "width": 4, "layers": 4, "degree": 2 }))?;
        let (network, x) = (randomized(&architecture, &layout(5, false))?, noise(0, &[2, 5, 7]));
        let (before, after) = (network.encode(&x, None)?, network.encode(&moved(&x, ROTATION, 1.0)?, None)?);
        assert!(error(&after.value, &before.value)? < 1e-3, "{name}");
        for degree in [1, 2] {
            let [before, after] = [&before, &after].map(|latent| latent.context[degree - 1].reshape((10, (), 4)));
            let (before, after) = (before?, after?);
            assert!(
                error(&after, &representation(degree)?.broadcast_matmul(&before)?)? < 1e-3,
                "{name}, type {degree}"
            );
            assert!(error(&after, &before)? > 0.1, "{name}, type {degree}");
        }
    }
    Ok(())
}

#[test]
fn the_paths_between_two_types_are_as_many_independent_kernels_as_there_can_be() -> Result<()> {
    let (layout, parameters) = (layout(2, false), Parameters::new(0, &Device::Cpu));
    let system = System::new(&noise(0, &[1, 2, 7]), passing::particles("", &layout)?, None)?;
    let geometry = Paths::new(&parameters.detached(), 2)?.geometry(&system)?;
    for (from, to) in (0..9).map(|pair| (pair / 3, pair % 3)) {
        // One for each degree of spherical harmonic from |from − to| to from + to.
        let count = from + to - usize::abs_diff(from, to) + 1;
        let kernels =
            paths::basis(&geometry, from, to).i((0, 0))?.reshape((count, components(from) * components(to)))?;
        let mut gram: Vec<Vec<f32>> = kernels.matmul(&kernels.t()?)?.to_vec2()?;
        while let Some(last) = gram.pop() {
            let pivot = last[gram.len()];
            assert!(pivot > 0.01, "from {from} to {to}: {pivot}");
            for (row, share) in gram.iter_mut().zip(&last) {
                row.iter_mut().zip(&last).for_each(|(entry, other)| *entry -= share * other / pivot);
            }
        }
    }
    Ok(())
}

/// A vector and then a scalar in each cell, in and out.
fn flow(shape: &[usize]) -> Layout {
    let (rank, vectors) = (shape.len(), vec![Vec::from_iter(0..shape.len())]);
    let vectors = GridVectors { spacing: Vec::new(), inputs: vectors.clone(), outputs: vectors };
    Layout { vectors, ..Layout::grid(shape, &vec![false; rank], rank + 1, rank + 1) }
}

#[test]
fn on_a_grid_the_egnn_turns_with_a_quarter_turn_and_still_tells_upstream_from_downstream() -> Result<()> {
    let signs = |signs: [f32; 3]| Tensor::new(&signs, &Device::Cpu);
    let quarter = |x: &Tensor| {
        let swapped = x.transpose(1, 2)?.contiguous()?.index_select(&Tensor::new(&[1_u32, 0, 2], x.device())?, 3)?;
        swapped.flip(&[1])?.broadcast_mul(&signs([-1.0, 1.0, 1.0])?)
    };
    let x = noise(0, &[1, 5, 5, 3]);
    for (name, follows) in [("egnn", true), ("mgn", false)] {
        let network = randomized(&small(name)?, &flow(&[5, 5]))?;
        let mismatch = error(&network.forward(&quarter(&x)?, None)?, &quarter(&network.forward(&x, None)?)?)?;
        assert!(if follows { mismatch < 1e-4 } else { mismatch > 1e-2 }, "{name}: {mismatch}");
    }
    let network = randomized(&small("egnn")?, &flow(&[5, 5]))?;
    let scalar = |x: &Tensor| anyhow::Ok(network.forward(x, None)?.narrow(D::Minus1, 2, 1)?);
    assert!(error(&scalar(&x.broadcast_mul(&signs([-1.0, -1.0, 1.0])?)?)?, &scalar(&x)?)? > 1e-3);
    Ok(())
}

#[test]
fn the_published_sizes_have_the_published_parameters_less_those_that_get_no_gradient() -> Result<()> {
    let (settings, parameters): (Value, _) =
        (json!({ "name": "egnn", "own_scalars": false }), Parameters::new(0, &Device::Cpu));
    serde_json::from_value::<Architecture>(settings)?.build(&layout(5, false), &parameters.detached())?;
    // Here each layer has a second bias in φ_e and one in φ_x, and the last has no φ_h.
    assert_eq!(parameters.count(), 134_020 + 4 * (64 + 1) - (128 * 64 + 64 + 64 * 64 + 64));
    Ok(())
}
