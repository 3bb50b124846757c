//! The published scorer: a convolutional network that scores a forecast alone, without the truth. Nothing ties it to
//! the truth, so tuning can game it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{D, Device, Tensor};
use rayon::prelude::*;

use crate::fields::{Channel, Masked, Task};
use crate::tables::HistoryRow;
use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::dense::Linear;
use crate::tensor::{Activation, Parameters, Scope};
use crate::train::fit::{Objective, Schedule, Supervisor, fit};
use crate::train::step::{self, Gradient};
use crate::tune::bradley_terry;
use crate::tune::choices::Choices;
use crate::tune::dpo::Score;

const WEIGHTS_FILE: &str = "scorer.safetensors";
const CHANNELS_FILE: &str = "channels.json";
/// Each convolution halves the grid.
const WIDTHS: [usize; 3] = [16, 32, 32];
const BATCH: usize = 16;

pub struct Critic {
    convolutions: Vec<Conv>,
    verdict: Linear,
}

impl Critic {
    fn new(task: &Task, scope: &Scope) -> Result<Self> {
        let periodic = vec![false; task.geometry.axes().context("a convolutional scorer needs a grid")?.len()];
        let (kernel, inputs) = (Kernel { stride: 2, ..Kernel::dense(3) }, task.horizon * task.state.len());
        let layers = [inputs].into_iter().chain(WIDTHS).zip(WIDTHS).enumerate();
        let convolution = |(layer, (from, to))| Conv::new(&scope.at(layer), kernel, &periodic, [from, to]);
        Ok(Self {
            convolutions: layers.map(convolution).collect::<Result<_>>()?,
            verdict: Linear::new(&scope.at("verdict"), WIDTHS[WIDTHS.len() - 1], 1)?,
        })
    }

    /// Saves the fitted network in `folder`. Gives its history, and the share of the choices that it agrees with.
    pub fn fit(
        choices: &Choices,
        (schedule, device): (Schedule, &Device),
        supervisor: &dyn Supervisor,
        folder: &Path,
    ) -> Result<(Vec<HistoryRow>, f64)> {
        let (task, parameters) = (&choices.windows.task, Parameters::new(0, device));
        let mut fitting = Fitting { critic: Self::new(task, &parameters.tracked())?, parameters: &parameters, choices };
        let history = fit(&parameters, &mut fitting, schedule, supervisor)?;
        fitting.critic = Self::new(task, &parameters.detached())?;
        let margins = (0..choices.len()).into_par_iter().map(|index| Ok(fitting.margin(index)?.to_scalar()?));
        let agreement = bradley_terry::agreement(&margins.collect::<Result<Vec<f32>>>()?);
        parameters.save(&folder.join(WEIGHTS_FILE))?;
        std::fs::write(folder.join(CHANNELS_FILE), serde_json::to_vec_pretty(&task.state)?)?;
        Ok((history, agreement))
    }

    /// `None` if the folder holds the other kind of scorer.
    pub fn load(folder: &Path, task: &Task, device: &Device) -> Result<Option<Self>> {
        if !folder.join(WEIGHTS_FILE).try_exists()? {
            return Ok(None);
        }
        let channels: Vec<Channel> = serde_json::from_slice(&std::fs::read(folder.join(CHANNELS_FILE))?)?;
        ensure!(channels == task.state, "the scorer was fitted on other windows than those in `needs`");
        Self::new(task, &Parameters::load(&folder.join(WEIGHTS_FILE), device)?.detached()).map(Some)
    }
}

impl Score for Critic {
    fn scores(&self, forecast: &Tensor, truth: &Masked) -> Result<Tensor> {
        let layer = |x: Tensor, convolution: &Conv| Activation::Gelu.forward(&convolution.forward(&x)?);
        let features = self.convolutions.iter().try_fold(truth.hide(forecast)?, layer)?;
        let pooled = features.reshape((features.dim(0)?, (), features.dim(D::Minus1)?))?.mean(1)?;
        Ok(self.verdict.forward(&pooled)?.squeeze(1)?)
    }
}

struct Fitting<'a> {
    critic: Critic,
    parameters: &'a Parameters,
    choices: &'a Choices<'a>,
}

impl Fitting<'_> {
    fn margin(&self, index: usize) -> Result<Tensor> {
        let (pair, truth) =
            self.choices.get(index)?.tensors(&self.choices.windows.task.state, self.parameters.device())?;
        let scores = self.critic.scores(&pair, &truth)?;
        Ok((scores.get(0)? - scores.get(1)?)?)
    }
}

impl Objective for Fitting<'_> {
    fn gradient(&mut self, step: usize) -> Result<Gradient> {
        let batch = bradley_terry::batch(0, step, BATCH, self.choices.len());
        step::gradient(self.parameters, BATCH, self.choices.windows.task.training_geometry().cells(), |range| {
            let margins = batch[range].iter().map(|&index| self.margin(index)).collect::<Result<Vec<_>>>()?;
            Ok((bradley_terry::loss(&Tensor::stack(&margins, 0)?)? / BATCH as f64)?.into())
        })
    }
}
