//! Preferences together with what was compared: the truth and both forecasts.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use crate::fields::{Channel, Masked, Windows};
use crate::tables::{self, PreferenceRow, WindowRow};
use crate::tune::candidates::Candidates;
use crate::tune::labels::{Pair, Pick};

pub struct Choices<'a> {
    /// Each as many times as its weight says.
    pub rows: Vec<PreferenceRow>,
    pub windows: &'a Windows,
    candidates: &'a Candidates,
    folder: PathBuf,
    /// `None` for a person's choice whose window is gone.
    judged: Vec<Option<&'a WindowRow>>,
}

/// In physical units, each as `[cells, horizon, channels]`.
pub struct Choice<'a> {
    pub window: i64,
    pub shape: Vec<usize>,
    pub truth: Vec<f32>,
    pub winner: Cow<'a, [f32]>,
    pub loser: Cow<'a, [f32]>,
}

impl<'a> Choices<'a> {
    /// `folder` is the result of `rank`.
    pub fn open(folder: &Path, windows: &'a Windows, candidates: &'a Candidates) -> Result<Self> {
        let table: Vec<PreferenceRow> = tables::read(folder)?;
        let mut ranked = windows.find(table.iter().filter(|row| row.pair.is_none()).map(|row| row.window))?.into_iter();
        let (mut rows, mut judged) = (Vec::new(), Vec::new());
        for row in table {
            let window = match &row.pair {
                Some(pair) => Pair::read(&Pair::path(folder, pair))?.window(windows)?,
                None => ranked.next(),
            };
            judged.resize(judged.len() + row.weight.unwrap_or(1), window);
            rows.resize(judged.len(), row);
        }
        Ok(Self { rows, windows, candidates, folder: folder.to_owned(), judged })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The choices that a scorer is tested on, each once: people's if there are any, and else all.
    pub fn telling(&self) -> Vec<usize> {
        let is_first = |index: usize| index == 0 || self.rows[index - 1] != self.rows[index];
        let labelled: Vec<_> = (0..self.len()).filter(|&one| self.rows[one].pair.is_some() && is_first(one)).collect();
        if labelled.is_empty() { (0..self.len()).collect() } else { labelled }
    }

    /// The window of a choice, for the objectives that forecast it again.
    pub fn window(&self, index: usize) -> Result<&'a WindowRow> {
        self.judged[index].context("a label's window is no longer among the windows: use `objective = \"scorer\"`")
    }

    pub fn get(&self, index: usize) -> Result<Choice<'_>> {
        let &PreferenceRow { window, winner, loser, ref pair, ref chosen, .. } = &self.rows[index];
        if let Some(pair) = pair {
            let pair = Pair::read(&Pair::path(&self.folder, pair))?;
            pair.setting.suits(&self.windows.task).context("the preferences are of other windows")?;
            return chosen.as_deref().and_then(Pick::parse).and_then(|pick| pair.choice(pick)).context("no side won");
        }
        let row = self.window(index)?;
        let truth = self.windows.truth(row)?;
        let forecast = |one: Option<usize>| self.candidates.forecast(one.context("no candidate")?, window, truth.len());
        let (winner, loser) = (forecast(winner)?.into(), forecast(loser)?.into());
        Ok(Choice { window, shape: row.shape.clone(), winner, loser, truth })
    }
}

impl Choice<'_> {
    /// The winner and the loser as a batch of two, normalised, and the truth of each. All lack the same cells.
    pub fn tensors(mut self, channels: &[Channel], device: &Device) -> Result<(Tensor, Masked)> {
        let unforecast = self.truth.iter_mut().zip(&*self.winner).filter(|(_, forecast)| forecast.is_nan());
        unforecast.for_each(|(value, _)| *value = f32::NAN);
        let truth = Masked::new([self.truth.as_slice(); 2], &self.shape, channels, device)?;
        Ok((truth.hide(&Masked::new([&*self.winner, &*self.loser], &self.shape, channels, device)?.values)?, truth))
    }
}
