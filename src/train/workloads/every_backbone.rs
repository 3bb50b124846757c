//! What every backbone in the list must do with its defaults, so that a new one cannot be forgotten.

use anyhow::Context;
use serde_json::json;

use super::*;
use crate::tensor::{Kernels, check};

/// The backbone on a grid of odd sizes with this history and horizon, or on particles, with dropout if it has any.
fn workload(architecture: &Architecture, shape: &[usize], [history, horizon]: [usize; 2]) -> Result<Workload> {
    let mut settings = json!(architecture);
    settings.get_mut("dropout").into_iter().for_each(|dropout| *dropout = json!(0.3));
    let sizes = Sizes { shape: Some(shape.to_vec()), batch: Some(3), width: None };
    let mut workload = Workload::of(serde_json::from_value(settings)?, &sizes);
    if workload.layout.particles.is_none() {
        // Motion cannot be seen in one frame.
        let history = if architecture.name() == "darts" { history.max(2) } else { history };
        let frames = Frames { history, horizon, changes: vec![0.3, 0.7] };
        workload.layout = Layout { frames, inputs: 2 * history + 1, outputs: 2 * horizon, ..workload.layout };
    }
    Ok(workload)
}

fn for_each(check: impl Fn(&Architecture) -> Result<()>) -> Result<()> {
    Architecture::all()?.iter().try_for_each(|architecture| check(architecture).with_context(|| architecture.name()))
}

#[test]
fn training_lowers_the_loss_reaches_every_parameter_and_survives_saving() -> Result<()> {
    for_each(|architecture| {
        for (shape, frames) in [([13, 18], [1, 1]), ([19, 11], [3, 2])] {
            let workload = workload(architecture, &shape, frames)?;
            let (trial, folder) = (workload.prepare(&Device::Cpu)?, tempfile::tempdir()?);
            let before = trial.gradient()?.loss;
            // Layers that start at zero let the gradient through only after some steps.
            trial.step_ms(3)?;
            let after = trial.gradient()?;
            ensure!(after.loss < before || trial.parameters() == 0, "the loss went from {before} to {}", after.loss);
            for name in trial.parameters.variables().keys() {
                let size = after.norm_of(|other| other == name)?;
                ensure!(size > 1e-7 * after.norm()?, "{name} has a gradient of {size:e}");
            }
            trial.parameters.save(&folder.path().join("weights"))?;
            let loaded = Parameters::load(&folder.path().join("weights"), &Device::Cpu)?;
            let forecast =
                workload.architecture.build(&workload.layout, &loaded.detached())?.forward(&trial.input, None)?;
            ensure!(check::error(&forecast, &trial.network.forward(&trial.input, None)?)? == 0.0, "loading changed it");
        }
        Ok(())
    })
}

#[test]
fn the_plain_kernels_give_the_same_gradient_and_threads_change_no_byte() -> Result<()> {
    for_each(|architecture| {
        let trial = workload(architecture, &[9, 10], [2, 3])?.prepare(&Device::Cpu)?;
        check::randomize(&trial.parameters)?;
        let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build()?.install(|| trial.gradient());
        let (alone, together, plain) = (on(1)?, on(3)?, Kernels::Plain.install(|| trial.gradient())?);
        ensure!(alone.loss == together.loss && (alone.loss / plain.loss - 1.0).abs() < 1e-3, "the losses differ");
        for (name, gradient) in &alone.tensors {
            ensure!(check::error(gradient, &together.tensors[name])? == 0.0, "threads change the gradient of {name}");
            let error = check::error(gradient, &plain.tensors[name])?;
            ensure!(error < 2e-2, "the gradient of {name} is off by {error:e}");
        }
        Ok(())
    })
}

#[test]
fn on_any_grid_a_forecast_follows_its_own_sample_seed_and_latent_alone() -> Result<()> {
    for_each(|architecture| {
        for shape in [[7, 13], [1, 5], [2, 1]] {
            let Trial { network, parameters, input, truth, .. } =
                workload(architecture, &shape, [2, 2])?.prepare(&Device::Cpu)?;
            check::randomize(&parameters)?;
            let together = network.forward(&input, Some(&[1, 2, 3]))?;
            let alone = |seeds| check::error(&network.forward(&input.i(2..)?, seeds)?, &together.i(2..)?);
            ensure!(together.dims() == truth.dims() && alone(Some(&[3]))? < 1e-5, "it fails on a grid of {shape:?}");
            if shape == [7, 13] {
                let drops = json!(architecture).get("dropout").is_some();
                ensure!(!drops || alone(Some(&[4]))?.min(alone(None)?) > 1e-4, "dropout changes nothing");
                let mut latent = network.encode(&input, Some(&[1, 2, 3]))?;
                latent.value = (check::noise(1, latent.value.dims()) + latent.value)?;
                ensure!(
                    check::error(&network.decode(&latent, Some(&[1, 2, 3]))?, &together)? > 1e-3,
                    "the latent is unused"
                );
            }
        }
        Ok(())
    })
}

#[test]
fn each_takes_the_data_that_it_should_and_refuses_the_rest_by_name() -> Result<()> {
    let grid = |shape: &[usize]| {
        Workload::of(Architecture::default(), &Sizes { shape: Some(shape.to_vec()), ..Default::default() }).layout
    };
    let layouts = [grid(&[9]), grid(&[3, 5, 6]), grid(&[5, 6]), Workload::egnn(&Sizes::default()).layout];
    for_each(|architecture| {
        let name = architecture.name();
        for layout in &layouts {
            let needed = layout.particles.is_none() && ["fno", "unet", "resnet", "vit"].contains(&name.as_str());
            match (Workload { architecture: architecture.clone(), layout: layout.clone(), batch: 2 })
                .prepare(&Device::Cpu)
            {
                Ok(trial) => ensure!(trial.gradient()?.loss.is_finite(), "its loss on {layout:?} is not finite"),
                Err(refusal) => ensure!(!needed && refusal.to_string().contains(&format!("`{name}`")), "{refusal}"),
            }
        }
        Ok(())
    })
}
