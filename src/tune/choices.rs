//! Preferences together with what was compared: the truth and both forecasts.

use std::path::Path;

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::fields::{Channel, Masked, Windows};
use crate::tables::{self, PreferenceRow, WindowRow};
use crate::tune::candidates::Candidates;

pub struct Choices<'a> {
    pub rows: Vec<PreferenceRow>,
    pub windows: &'a Windows,
    candidates: &'a Candidates,
    judged: Vec<&'a WindowRow>,
}

/// In physical units, each as `[cells, horizon, channels]`.
pub struct Choice<'a> {
    pub window: i64,
    pub shape: &'a [usize],
    pub truth: Vec<f32>,
    pub winner: &'a [f32],
    pub loser: &'a [f32],
}

impl<'a> Choices<'a> {
    /// `folder` is the result of `rank`.
    pub fn open(folder: &Path, windows: &'a Windows, candidates: &'a Candidates) -> Result<Self> {
        let rows: Vec<PreferenceRow> = tables::read(folder)?;
        Ok(Self { judged: windows.find(rows.iter().map(|row| row.window))?, rows, windows, candidates })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The window of a choice, for the objectives that forecast it again.
    pub fn window(&self, index: usize) -> Result<&'a WindowRow> {
        Ok(self.judged[index])
    }

    pub fn get(&self, index: usize) -> Result<Choice<'_>> {
        let (&PreferenceRow { window, winner, loser, .. }, row) = (&self.rows[index], self.judged[index]);
        let truth = self.windows.truth(row)?;
        let [winner, loser] = [winner, loser].map(|one| self.candidates.forecast(one, window, truth.len()));
        Ok(Choice { window, shape: &row.shape, winner: winner?, loser: loser?, truth })
    }
}

impl Choice<'_> {
    /// The winner and the loser as a batch of two, normalised, and the truth of each. All lack the same cells.
    pub fn tensors(mut self, channels: &[Channel], device: &Device) -> Result<(Tensor, Masked)> {
        let unforecast = self.truth.iter_mut().zip(self.winner).filter(|(_, forecast)| forecast.is_nan());
        unforecast.for_each(|(value, _)| *value = f32::NAN);
        let truth = Masked::new([self.truth.as_slice(); 2], self.shape, channels, device)?;
        Ok((truth.hide(&Masked::new([self.winner, self.loser], self.shape, channels, device)?.values)?, truth))
    }
}
