//! Windows as tensors with their truth, drawn in an order that follows from the seed and the step.

use std::collections::BTreeMap;

use anyhow::Result;
use candle_core::Tensor;
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::fields::{Batch, Masked, Windows, groups};
use crate::models::Network;
use crate::tables::WindowRow;
use crate::tensor::{Kernels, Parameters, pointwise, random};
use crate::train::step::{self, Gradient, Share};

/// Windows of one shape, and what should be forecast for them.
pub struct Lesson {
    pub batch: Batch,
    pub truth: Masked,
}

impl Lesson {
    pub fn load(windows: &Windows, rows: &[&WindowRow], network: &Network) -> Result<Self> {
        Ok(Self::counted(windows, rows, network)?.0)
    }

    /// With how many of its true values are present, which would cost a transfer to ask of the device.
    fn counted(windows: &Windows, rows: &[&WindowRow], network: &Network) -> Result<(Self, usize)> {
        let (task, device) = (network.task(), network.device());
        let read = |row: &&WindowRow| {
            let (sample, mut truth) = (windows.sample(row)?, windows.truth(row)?);
            sample.hide_unknown(&mut truth, task.state.len());
            Ok((sample, truth))
        };
        // Micro-batches already have a thread each.
        let each = if Kernels::fuses_on(device) { rows.len() } else { 1 };
        let (samples, truths): (Vec<_>, Vec<_>) =
            rows.par_iter().with_min_len(each).map(read).collect::<Result<_>>()?;
        let truth = Masked::new(truths.iter().map(Vec::as_slice), &rows[0].shape, &task.state, device)?;
        let missing = || truths.iter().flatten().filter(|value| value.is_nan()).count();
        let present = truth.values.elem_count() - if truth.mask.is_some() { missing() } else { 0 };
        Ok((Self { batch: network.batch(&samples)?, truth }, present))
    }

    /// Summed over the cells that are present.
    pub fn squared_error(&self, forecast: &Tensor) -> Result<Tensor> {
        pointwise::squared_error(forecast, &self.truth.values, self.truth.mask.as_ref())
    }
}

/// One micro-batch's forecasts.
pub struct Attempt<'a> {
    pub lesson: &'a Lesson,
    pub forecast: Tensor,
    /// Its share of the whole batch's mean squared error.
    pub mse: Tensor,
    /// Values that are present in the whole batch's truth.
    pub present: f64,
    /// Windows in the whole batch.
    pub batch: usize,
}

impl Attempt<'_> {
    /// Its share of the mean squared error or, with a limit, of twice Huber's loss.
    pub fn error(&self, huber: Option<f64>) -> Result<Tensor> {
        let Some(limit) = huber else { return Ok(self.mse.clone()) };
        // With w = min(1, limit/|e|) held fixed, Σ w·e² has its gradient, and Σ w(1 − w)·e² is what its value lacks.
        let (truth, fixed) = (&self.lesson.truth, self.forecast.detach());
        let weights = truth.hide(&((&fixed - &truth.values)?.abs()?.maximum(limit)?.recip()? * limit)?)?;
        let lacking = pointwise::squared_error(&fixed, &truth.values, Some(&(&weights * (1.0 - &weights)?)?))?;
        Ok(((pointwise::squared_error(&self.forecast, &truth.values, Some(&weights))? + lacking)? / self.present)?)
    }
}

/// A step's micro-batches, by their first sample, each with its count of true values.
type Lessons = BTreeMap<usize, (Lesson, usize)>;

/// Training batches. Every window is drawn once in each epoch.
pub struct Curriculum<'a> {
    windows: &'a Windows,
    by_shape: Vec<Vec<&'a WindowRow>>,
    batch: usize,
    seed: u64,
    /// The latest epoch's number and batches.
    epoch: Option<(usize, Vec<Vec<&'a WindowRow>>)>,
    /// The next step's number and batch, where it was loaded while a GPU worked.
    ahead: Option<(usize, Lessons)>,
}

impl<'a> Curriculum<'a> {
    pub fn new(windows: &'a Windows, split: &str, batch: usize, seed: u64) -> Result<Self> {
        let mut by_shape: BTreeMap<_, Vec<_>> = BTreeMap::new();
        windows.of_split(split, None)?.into_iter().for_each(|row| by_shape.entry(&row.shape).or_default().push(row));
        Ok(Self { windows, by_shape: by_shape.into_values().collect(), batch, seed, epoch: None, ahead: None })
    }

    /// The gradient of a loss on the forecasts of a step's batch.
    pub fn gradient(
        &mut self,
        step: usize,
        (parameters, network): (&Parameters, &Network),
        share: impl Fn(Attempt) -> Result<Share> + Sync,
    ) -> Result<Gradient> {
        let (windows, rows) = (self.windows, self.rows(step));
        let cells = |rows: &[&WindowRow]| rows[0].shape.iter().product();
        let load = |rows: &[&WindowRow]| -> Result<Lessons> {
            let ranges = step::micro_batches(parameters, rows.len(), cells(rows)).into_par_iter();
            ranges.map(|range| Ok((range.start, Lesson::counted(windows, &rows[range], network)?))).collect()
        };
        let lessons = match self.ahead.take() {
            Some((number, lessons)) if number == step => lessons,
            _ => load(&rows)?,
        };
        let present = lessons.values().map(|(_, present)| present).sum::<usize>().max(1) as f64;
        let mut seeds = random::stream(self.seed, &[random::key("dropout"), step as u64]);
        let dropout: Vec<u64> = rows.iter().map(|_| seeds.random()).collect();
        let share = |range: std::ops::Range<usize>| {
            let (lesson, _) = &lessons[&range.start];
            let (forecast, penalty) = network.attempt(&lesson.batch, Some(&dropout[range]))?;
            let mut share = share(Attempt {
                lesson,
                mse: (lesson.squared_error(&forecast)? / present)?,
                forecast,
                present,
                batch: rows.len(),
            })?;
            if let Some(penalty) = penalty {
                share.loss = (share.loss + penalty / rows.len() as f64)?;
            }
            Ok(share)
        };
        let differentiate = || step::gradient(parameters, rows.len(), cells(&rows), share);
        if Kernels::fuses_on(parameters.device()) {
            return differentiate();
        }
        let next = self.rows(step + 1);
        let (gradient, ahead) = rayon::join(differentiate, || load(&next));
        // If it failed, its own step loads it again and says why.
        self.ahead = ahead.ok().map(|lessons| (step + 1, lessons));
        gradient
    }

    fn rows(&mut self, step: usize) -> Vec<&'a WindowRow> {
        let per_epoch: usize = self.by_shape.iter().map(|rows| rows.len().div_ceil(self.batch)).sum();
        let current = self.epoch.take().filter(|(number, _)| *number == step / per_epoch);
        let (_, batches) =
            self.epoch.insert(current.unwrap_or_else(|| (step / per_epoch, self.shuffled(step / per_epoch))));
        batches[step % per_epoch].clone()
    }

    fn shuffled(&self, epoch: usize) -> Vec<Vec<&'a WindowRow>> {
        let mut random = random::stream(self.seed, &[random::key("order"), epoch as u64]);
        let mut batches = Vec::new();
        for mut rows in self.by_shape.iter().cloned() {
            rows.shuffle(&mut random);
            // The last batch is filled up from the first, as a short one would weigh its windows more.
            let batch =
                |start| (0..self.batch.min(rows.len())).map(|index| rows[(start + index) % rows.len()]).collect();
            batches.extend((0..rows.len()).step_by(self.batch).map(batch));
        }
        batches.shuffle(&mut random);
        batches
    }
}

/// The mean squared error over held-out windows, in normalised units.
pub fn examine(windows: &Windows, rows: &[&WindowRow], network: &Network) -> Result<f64> {
    let of_group = |group: std::ops::Range<usize>| {
        let (lesson, present) = Lesson::counted(windows, &rows[group], network)?;
        Ok([number(&lesson.squared_error(&network.predict(&lesson.batch, None)?)?)?, present as f64])
    };
    let each = groups(rows).into_par_iter().map(of_group).collect::<Result<Vec<_>>>()?;
    let [error, present] = [0, 1].map(|index| each.iter().map(|sums| sums[index]).sum::<f64>());
    Ok(error / present.max(1.0))
}

pub fn number(scalar: &Tensor) -> Result<f64> {
    Ok(scalar.to_scalar::<f32>()?.into())
}
