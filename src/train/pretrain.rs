//! Training on the error alone.

use anyhow::Result;

use crate::fields::{TRAIN, VALIDATION, Windows};
use crate::models::{Model, Network};
use crate::tables::WindowRow;
use crate::train::fit::Objective;
use crate::train::lessons::{Attempt, Curriculum, examine, number};
use crate::train::step::{Gradient, Share};

/// The same windows are used each time, so this many tell checkpoints apart.
const VALIDATION_WINDOWS: usize = 64;
/// A window of a few particles says little, so of those it takes as many as have this many cells.
const VALIDATION_CELLS: usize = 1 << 14;

pub struct Pretraining<'a> {
    model: &'a Model,
    trainee: Network<'a>,
    forecaster: Network<'a>,
    windows: &'a Windows,
    curriculum: Curriculum<'a>,
    validation: Vec<&'a WindowRow>,
    huber: Option<f64>,
}

impl<'a> Pretraining<'a> {
    pub fn new(model: &'a Model, windows: &'a Windows, batch: usize, huber: Option<f64>, seed: u64) -> Result<Self> {
        let enough = VALIDATION_WINDOWS.max(VALIDATION_CELLS / windows.task.geometry.cells());
        Ok(Self {
            model,
            trainee: model.trainee()?,
            forecaster: model.forecaster()?,
            windows,
            huber,
            curriculum: Curriculum::new(windows, TRAIN, batch, model.training_seed(seed))?,
            validation: windows.of_split(VALIDATION, Some(enough))?,
        })
    }
}

impl Objective for Pretraining<'_> {
    fn gradient(&mut self, step: usize) -> Result<Gradient> {
        let share =
            |attempt: Attempt| Ok(Share { logged: vec![number(&attempt.mse)?], loss: attempt.error(self.huber)? });
        self.curriculum.gradient(step, (&self.model.parameters, &self.trainee), share)
    }

    fn validate(&self) -> Result<Option<f64>> {
        examine(self.windows, &self.validation, &self.forecaster).map(Some)
    }
}
