//! Scores forecasts of whole splits as a stream, and writes the tables of evidence. Memory does not grow with the data.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::blocks::blocks_of;
use super::exhibits::{MeanSpectrum, examples};
use super::metric::{Judge, Metric, Panel, Scores};
use super::scoreboard::Scoreboard;
use super::sequence::Sequence;
use super::shift::Signals;
use super::spectrum::{Spectrum, SpectrumOptions};
use crate::fields::{Sample, Windows, groups, spread};
use crate::tables::{ComparisonRow, ExampleRow, MetricRow, ScoreRow, SpectrumRow, WindowRow, Writer};

pub const TRUTH: &str = "truth";
const EXAMPLE_WINDOWS: usize = 2;

/// Each model's forecast of each of some windows.
pub type Forecasts<'a> = dyn Fn(&[Sample]) -> Result<Vec<Vec<Sequence>>> + Sync + 'a;

pub struct Evaluation<'a> {
    windows: &'a Windows,
    models: &'a [&'a str],
    panel: Panel,
    spectrum: SpectrumOptions,
    scores: Writer<ScoreRow>,
    examples: Writer<ExampleRow>,
    spectra: Writer<SpectrumRow>,
    signals: Signals,
}

/// All that is kept of one window. Spectra are the truth's, then each model's.
struct Outcome {
    scores: Vec<Scores>,
    rows: Vec<ScoreRow>,
    spectra: Vec<Vec<f64>>,
    examples: Vec<ExampleRow>,
}

impl<'a> Evaluation<'a> {
    pub fn create(folder: &Path, windows: &'a Windows, models: &'a [&'a str], metrics: &[Metric]) -> Result<Self> {
        Ok(Self {
            windows,
            models,
            panel: Panel::new(metrics, &windows.task.state, windows.task.horizon),
            spectrum: metrics.iter().find_map(Metric::spectrum).cloned().unwrap_or_default(),
            scores: Writer::create(folder)?,
            examples: Writer::create(folder)?,
            spectra: Writer::create(folder)?,
            signals: Signals::default(),
        })
    }

    /// Scores the windows of one split, and gives its rows of `metrics` and `comparisons`.
    pub fn split(
        &mut self,
        rows: &[&WindowRow],
        forecasts: &Forecasts,
    ) -> Result<(Vec<MetricRow>, Vec<ComparisonRow>)> {
        let (split, blocks) = (&rows[0].split, blocks_of(rows, self.windows.task.horizon));
        let judges = judges(&self.panel, self.windows, rows)?;
        // Only a metric that needs a spectrum makes its absence, on particles or an uneven grid, an error.
        let spectrum = Spectrum::new(&self.spectrum, &self.windows.geometry(rows[0])?).ok();
        let shown: Vec<usize> = spread(rows.len(), EXAMPLE_WINDOWS).collect();
        let mut board = Scoreboard::new(&self.panel, split, self.models);
        let mut spectra = vec![MeanSpectrum::default(); self.models.len() + 1];

        let (windows, panel, models) = (self.windows, &self.panel, self.models);
        let sources = || [TRUTH].iter().chain(models);
        let outcome = |index: usize, forecasts: Vec<&Sequence>| {
            let (row, task) = (rows[index], &windows.task);
            let truth = Sequence::from_channels_last(&windows.truth(row)?, task.horizon, task.state.len());
            let sequences = [vec![&truth], forecasts].concat();
            let (truth, mut outcome) =
                (sequences[0], Outcome { scores: vec![], rows: vec![], spectra: vec![], examples: vec![] });
            for (model, forecast) in models.iter().zip(&sequences[1..]) {
                let (window, model, block) = (row.window, Some((*model).to_owned()), Some(blocks[index]));
                let scores = judges[row.data.as_str()].score(forecast, truth);
                outcome.rows.extend(
                    panel
                        .rows(&scores, &ScoreRow { window, split: split.clone(), model, block, ..ScoreRow::default() }),
                );
                outcome.scores.push(scores);
            }
            if let Some(spectrum) = spectrum.as_ref().filter(|_| row.shape == rows[0].shape) {
                outcome.spectra = sequences.iter().map(|sequence| spectrum.of(&sequence.missing_with(truth))).collect();
            }
            for (source, sequence) in sources().zip(&sequences).filter(|_| shown.contains(&index)) {
                let which = ExampleRow {
                    model: (*source).to_owned(),
                    split: split.clone(),
                    window: row.window,
                    ..ExampleRow::default()
                };
                outcome.examples.extend(examples(sequence, &windows.geometry(row)?, &task.state, &which));
            }
            anyhow::Ok(outcome)
        };

        let outcomes = |group: &Range<usize>| {
            let samples = rows[group.clone()].iter().map(|row| windows.sample(row)).collect::<Result<Vec<_>>>()?;
            let by_model = forecasts(&samples)?;
            let of_window =
                |index| Ok((index, outcome(index, by_model.iter().map(|all| &all[index - group.start]).collect())?));
            group.clone().map(of_window).collect::<Result<Vec<_>>>()
        };

        let (groups, mut pending) = (groups(rows), Vec::<Vec<(usize, Outcome)>>::new());
        // Each chunk is recorded while the next is scored, and one more turn records the last.
        for chunk in groups.chunks(8 * rayon::current_num_threads()).chain([&[][..]]) {
            let record = || {
                for (index, Outcome { scores, rows, spectra: energies, examples }) in pending.drain(..).flatten() {
                    scores.into_iter().enumerate().for_each(|(model, scores)| board.add(model, blocks[index], scores));
                    spectra.iter_mut().zip(&energies).for_each(|(mean, energies)| mean.add(energies));
                    rows.iter().for_each(|row| self.signals.note(row));
                    self.scores.extend(rows)?;
                    self.examples.extend(examples)?;
                }
                anyhow::Ok(())
            };
            let score = || chunk.par_iter().map(outcomes).collect::<Result<Vec<_>>>();
            let (recorded, scored) = rayon::join(record, score);
            pending = recorded.and(scored)?;
        }
        if let Some(spectrum) = &spectrum {
            self.spectra.extend(
                sources().zip(&spectra).flat_map(|(source, mean)| mean.rows(source, split, spectrum, &self.spectrum)),
            )?;
        }
        Ok((board.metrics(), board.comparisons()))
    }

    /// Gives the rows of `metrics` that compare one split with another.
    pub fn finish(self) -> Result<Vec<MetricRow>> {
        self.scores.finish().and(self.examples.finish()).and(self.spectra.finish())?;
        Ok(self.signals.rows())
    }
}

/// One forecaster's figures over some windows, with no intervals.
pub fn pooled(
    metrics: &[Metric],
    windows: &Windows,
    rows: &[&WindowRow],
    forecast: impl Fn(Vec<Sample>) -> Result<Vec<Sequence>> + Sync,
) -> Result<Vec<MetricRow>> {
    let (task, panel) = (&windows.task, Panel::new(metrics, &windows.task.state, windows.task.horizon));
    let (judges, mut board) = (judges(&panel, windows, rows)?, Scoreboard::new(&panel, "", &[""]));
    let of_group = |group: &Range<usize>| {
        let rows = &rows[group.clone()];
        let score = |(row, forecast): (&&WindowRow, Sequence)| {
            let truth = Sequence::from_channels_last(&windows.truth(row)?, task.horizon, task.state.len());
            Ok(judges[row.data.as_str()].score(&forecast, &truth))
        };
        let forecasts = forecast(rows.iter().map(|row| windows.sample(row)).collect::<Result<_>>()?)?;
        rows.iter().zip(forecasts).map(score).collect::<Result<Vec<_>>>()
    };
    for chunk in groups(rows).chunks(8 * rayon::current_num_threads()) {
        let scores = chunk.par_iter().map(of_group).collect::<Result<Vec<_>>>()?;
        scores.into_iter().flatten().for_each(|scores| board.add(0, 0, scores));
    }
    Ok(board.metrics())
}

/// A judge for each set of fields that the windows come from.
pub fn judges<'a>(panel: &Panel, windows: &Windows, rows: &[&'a WindowRow]) -> Result<HashMap<&'a str, Judge>> {
    let mut judges = HashMap::new();
    for row in rows {
        if !judges.contains_key(row.data.as_str()) {
            judges.insert(row.data.as_str(), panel.judge(&windows.geometry(row)?)?);
        }
    }
    Ok(judges)
}
