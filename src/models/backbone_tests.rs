//! The four backbones that are benchmarked, against PyTorch, their twins and their symmetries.

#![expect(clippy::disallowed_methods, reason = "these run on the CPU alone")]

use anyhow::Result;
use candle_core::{DType, Device, IndexOp, Tensor};
use serde_json::{Value, json};

use crate::models::{Architecture, Backbone, Layout, Particles};
use crate::tensor::check::{self, error, noise};
use crate::tensor::{Kernels, Parameters, fused, pointwise};

fn architecture(settings: Value) -> Architecture {
    serde_json::from_value(settings).expect("the settings are well formed")
}

/// Position, velocity and charge in; a change of position out, then with `more` a scalar and a change of velocity.
fn particles(count: usize, more: bool) -> Layout {
    let output_vectors = if more { vec![vec![0, 1, 2], vec![4, 5, 6]] } else { vec![vec![0, 1, 2]] };
    let roles = Particles {
        position: vec![0, 1, 2],
        velocities: vec![vec![3, 4, 5]],
        scalars: vec![6],
        output_vectors,
        step: 1.0,
    };
    Layout { particles: Some(roles), ..Layout::grid(&[count], &[false], 7, if more { 7 } else { 3 }) }
}

/// The small networks of `tests/fixtures/pytorch.py`.
fn small(name: &str) -> Architecture {
    architecture(match name {
        "fno" => json!({"name": name, "dropout": 0.3, "width": 4, "layers": 2, "modes": [2, 3], "head_width": 6}),
        "unet" => json!({"name": name, "dropout": 0.3, "width": 4, "depth": 1}),
        "vit" => json!({"name": name, "dropout": 0.3, "width": 8, "layers": 2, "heads": 2, "patch": 2}),
        _ => json!({"name": name, "dropout": 0.3, "width": 6, "layers": 2}),
    })
}

/// Each backbone on awkward shapes, in every number of dimensions.
fn cases() -> Vec<(Architecture, Layout)> {
    let fno = architecture(json!({"name": "fno", "dropout": 0.3, "width": 5, "layers": 2, "modes": 3}));
    let mut cases = vec![(small("egnn"), particles(4, false)), (small("egnn"), particles(3, true))];
    for shape in [&[13][..], &[7, 9], &[3, 5, 6]] {
        let layout = Layout::grid(shape, &[true, false, true][..shape.len()], 3, 2);
        cases.extend([fno.clone(), small("unet"), small("vit")].map(|network| (network, layout.clone())));
    }
    cases
}

fn input(layout: &Layout) -> Tensor {
    noise(0, &[&[2], &layout.shape[..], &[layout.inputs]].concat())
}

/// A network for forecasting, with none of its weights zero or tiny.
fn randomized(architecture: &Architecture, layout: &Layout) -> Result<(Box<dyn Backbone>, Parameters)> {
    let parameters = Parameters::new(0, &Device::Cpu);
    let network = architecture.build(layout, &parameters.detached())?;
    check::randomize(&parameters)?;
    Ok((network, parameters))
}

#[test]
fn losses_and_gradients_are_those_of_pytorch() -> Result<()> {
    for name in ["fno", "unet", "vit", "egnn"] {
        let (case, expected) = (check::pytorch(name)?, check::pytorch(&format!("{name}.gradients"))?);
        let layout = if name == "egnn" { particles(5, false) } else { Layout::grid(&[8, 12], &[false, true], 3, 2) };
        let parameters =
            Parameters::from_tensors(check::pytorch(&format!("{name}.weights"))?, DType::F32, &Device::Cpu)?;
        let (network, variables) = (small(name).build(&layout, &parameters.tracked())?, parameters.variables());
        for kernels in [Kernels::Fused, Kernels::Avx2, Kernels::Plain] {
            kernels.install(|| {
                let sum = pointwise::squared_error(&network.forward(&case["input"], None)?, &case["truth"], None)?;
                let loss = (sum / case["truth"].elem_count() as f64)?;
                assert!(error(&loss, &case["loss"])? < 1e-5, "{name}, {kernels:?}: the loss is {loss}");
                for (parameter, found) in variables.keys().zip(fused::gradients(&loss, variables.values())?) {
                    let error = error(&found.expect("every parameter is used"), &expected[parameter])?;
                    assert!(error < 1e-4, "{name}, {kernels:?}: the gradient of {parameter} is off by {error:e}");
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

#[test]
fn networks_match_their_twins_and_finite_differences() -> Result<()> {
    cases().iter().try_for_each(|(architecture, layout)| {
        check::layer(&[input(layout)], |scope, x| architecture.build(layout, scope)?.forward(&x[0], Some(&[1, 2])))
            .map_err(|error| error.context(format!("{architecture:?} on {layout:?}")))
    })
}

#[test]
fn a_forecast_keeps_no_graph_and_depends_on_its_own_sample_and_seed_alone() -> Result<()> {
    for (architecture, layout) in cases() {
        let ((network, _), x) = (randomized(&architecture, &layout)?, input(&layout));
        let together = network.forward(&x, Some(&[1, 2]))?;
        assert!(!together.track_op());
        let alone = |seeds| error(&network.forward(&x.i(1..)?, seeds)?, &together.i(1..)?);
        assert_eq!(alone(Some(&[2]))?, 0.0, "{architecture:?}");
        assert!(alone(Some(&[3]))? > 1e-4 && alone(None)? > 1e-4, "{architecture:?}");
        let mut latent = network.encode(&x, Some(&[1, 2]))?;
        latent.value = (noise(1, latent.value.dims()) + latent.value)?;
        assert!(error(&network.decode(&latent, Some(&[1, 2]))?, &together)? > 1e-3, "{architecture:?}");
    }
    Ok(())
}

#[test]
fn on_a_torus_the_fno_follows_any_shift_and_the_unet_only_those_of_its_coarsest_cells() -> Result<()> {
    let layout = Layout::grid(&[8, 12], &[true, true], 3, 2);
    let (x, shift) = (input(&layout), |x: &Tensor, by| x.roll(by, 1)?.roll(by, 2));
    for (name, by, follows) in [("fno", 1, true), ("unet", 2, true), ("unet", 1, false), ("vit", 2, false)] {
        let (network, _) = randomized(&small(name), &layout)?;
        let error = error(&network.forward(&shift(&x, by)?, None)?, &shift(&network.forward(&x, None)?, by)?)?;
        assert!(if follows { error < 1e-4 } else { error > 1e-2 }, "{name} by {by}: {error}");
    }
    Ok(())
}

#[test]
fn without_positions_the_vit_ignores_the_order_of_its_patches() -> Result<()> {
    let layout = Layout::grid(&[8], &[false], 3, 2);
    let ((network, parameters), x) = (randomized(&small("vit"), &layout)?, input(&layout));
    let order = Tensor::new(&[4u32, 5, 2, 3, 0, 1, 6, 7], &Device::Cpu)?;
    let mismatch = || error(&network.forward(&x.i((.., &order))?, None)?, &network.forward(&x, None)?.i((.., &order))?);
    assert!(mismatch()? > 1e-2);
    parameters.variables()["positions"].zero_set()?;
    assert!(mismatch()? < 1e-5);
    Ok(())
}

#[test]
fn the_egnn_turns_with_a_rigid_motion_or_a_mirror_but_not_with_a_stretch() -> Result<()> {
    // Built for one number of particles, and run on another.
    let ((network, _), x) = (randomized(&small("egnn"), &particles(3, true))?, input(&particles(6, true)));
    let mirror = (Tensor::new(&[[1f32, 2.0, 2.0], [2.0, 1.0, -2.0], [-2.0, 2.0, -1.0]], &Device::Cpu)? / -3.0)?;
    for (matrix, follows) in [(mirror.clone(), true), (mirror.neg()?, true), ((mirror * 2.0)?, false)] {
        let turn = |x: &Tensor, first| x.narrow(2, first, 3)?.contiguous()?.broadcast_matmul(&matrix);
        let moved = Tensor::cat(&[(turn(&x, 0)? + 5.0)?, turn(&x, 3)?, x.narrow(2, 6, 1)?], 2)?;
        let y = network.forward(&x, None)?;
        let expected = Tensor::cat(&[turn(&y, 0)?, y.narrow(2, 3, 1)?, turn(&y, 4)?], 2)?;
        let error = error(&network.forward(&moved.roll(1, 1)?, None)?, &expected.roll(1, 1)?)?;
        assert!(if follows { error < 1e-4 } else { error > 1e-2 }, "{error}");
    }
    Ok(())
}

#[test]
fn wrong_settings_and_pairings_are_refused_by_name() {
    let grid = Layout::grid(&[8, 8], &[true, true], 3, 2);
    for (settings, layout, message) in [
        (json!({"name": "fno", "widht": 8}), &grid, "unknown field `widht`"),
        (json!({"name": "fno", "width": 0}), &grid, "`width` is 0, but must be from 1 to 1024"),
        (json!({"name": "fno", "modes": "many"}), &grid, "a number of modes, or a list"),
        (json!({"name": "fno", "modes": [4, 4, 4]}), &grid, "the grid has 2 axes"),
        (json!({"name": "unet", "dropout": 1}), &grid, "`dropout` is 1"),
        (json!({"name": "vit", "width": 30}), &grid, "a multiple of `heads`"),
        (json!({"name": "mpnn"}), &grid, "needs particles"),
        (json!({"name": "egnn"}), &particles(1, false), "2 to 1024 particles"),
        (json!({"name": "unet"}), &particles(4, false), "needs a grid"),
    ] {
        let build = |found: Architecture| found.build(layout, &Parameters::new(0, &Device::Cpu).detached());
        let refusal =
            serde_json::from_value(settings).map_err(Into::into).and_then(build).err().expect("it is refused");
        assert!(refusal.to_string().contains(message), "{refusal}");
    }
}
