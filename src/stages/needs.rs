//! Opens what the stages that learn and forecast take from their job.

use anyhow::{Context, Result, ensure};
use candle_core::Device;

use crate::engine::{Input, Job};
use crate::fields::Windows;
use crate::models::Model;
use crate::models::imported::FROZEN;
use crate::tensor::Processor;

pub fn windows(job: &Job) -> Result<Windows> {
    let input = job.input("windows")?;
    Windows::open(input.path(), input.referred().iter().map(|fields| (fields.stage(), fields.path())))
}

pub fn device(job: &Job) -> Result<Device> {
    job.device().parse::<Processor>()?.open()
}

/// A model that can forecast `windows`.
pub fn model(job: &Job, input: &Input, windows: &Windows) -> Result<Model> {
    let model = Model::load(input.path(), &device(job)?)?;
    model.card.task.accepts(&windows.task).with_context(|| format!("`{}` does not suit the windows", input.name()))?;
    Ok(model)
}

/// A model that can forecast `windows`, and whose backbone can learn.
pub fn trainable(job: &Job, input: &Input, windows: &Windows) -> Result<Model> {
    unfrozen(model(job, input, windows)?, input)
}

/// Refuses an imported model.
pub fn unfrozen(model: Model, input: &Input) -> Result<Model> {
    ensure!(
        model.card.imported.is_none(),
        "this stage needs gradients, and `{}` has none: {FROZEN}. `dpo` with `train = \"head\"` can tune its output",
        input.name()
    );
    Ok(model)
}
