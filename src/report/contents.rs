//! The tables that a page is made from, gathered from results' folders.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::tables::{
    self, AgreementRow, BlendRow, CandidateRow, ComparisonRow, ExampleRow, HistoryRow, MetricRow, ModelRow,
    PreferenceRow, ResidualRow, RobustnessRow, Row, SpectrumRow, StatsRow, VerdictRow, WeightRow, WindowRow,
};

pub const TRUTH: &str = "truth";
pub const PERSISTENCE: &str = "persistence";

#[derive(Default)]
pub struct Contents {
    pub(super) evaluations: Vec<Evaluation>,
    pub(super) models: Vec<Model>,
    pub(super) scorers: Vec<Scorer>,
    pub(super) preferences: Vec<(String, Vec<PreferenceRow>)>,
    pub(super) agreement: Vec<(String, Vec<AgreementRow>)>,
    pub(super) candidates: Vec<(String, Vec<CandidateRow>)>,
    pub(super) stats: Vec<(String, Vec<StatsRow>)>,
    pub(super) windows: Vec<(String, Vec<WindowRow>)>,
    added: BTreeSet<String>,
}

#[derive(Default)]
pub struct Evaluation {
    pub name: String,
    pub metrics: Vec<MetricRow>,
    pub comparisons: Vec<ComparisonRow>,
    pub verdicts: Vec<VerdictRow>,
    pub models: Vec<ModelRow>,
    pub spectra: Vec<SpectrumRow>,
    pub examples: Vec<ExampleRow>,
    pub robustness: Vec<RobustnessRow>,
}

pub struct Model {
    pub name: String,
    pub history: Vec<HistoryRow>,
    pub blends: Vec<BlendRow>,
    /// The truth's, the base's and its own.
    pub residuals: Vec<ResidualRow>,
}

pub struct Scorer {
    pub name: String,
    pub history: Vec<HistoryRow>,
    pub weights: Vec<WeightRow>,
}

impl Contents {
    /// Reads the tables of a stage's result, once. A type that the page has no section for adds nothing.
    pub fn add(&mut self, name: &str, result_type: &str, folder: &Path) -> Result<()> {
        if !self.added.insert(name.to_owned()) {
            return Ok(());
        }
        let name = name.to_owned();
        match result_type {
            "evaluation" => self.evaluations.push(Evaluation {
                name,
                metrics: rows(folder)?,
                comparisons: rows(folder)?,
                verdicts: rows(folder)?,
                models: rows(folder)?,
                spectra: rows(folder)?,
                examples: rows(folder)?,
                robustness: rows(folder)?,
            }),
            "model" => self.models.push(Model {
                name,
                history: rows(folder)?,
                blends: rows(folder)?,
                residuals: rows(folder)?,
            }),
            "scorer" => self.scorers.push(Scorer { name, history: rows(folder)?, weights: rows(folder)? }),
            "preferences" => {
                self.agreement.push((name.clone(), rows(folder)?));
                self.preferences.push((name, rows(folder)?));
            }
            "candidates" => self.candidates.push((name, rows(folder)?)),
            "fields" => self.stats.push((name, rows(folder)?)),
            "windows" => self.windows.push((name, rows(folder)?)),
            _ => {}
        }
        Ok(())
    }
}

/// A table that a result lacks has no rows: only a tuned model has blends, for one.
fn rows<R: Row>(folder: &Path) -> Result<Vec<R>> {
    if tables::path::<R>(folder).try_exists()? { tables::read(folder) } else { Ok(Vec::new()) }
}

impl Evaluation {
    /// The models that were scored, persistence first and tuned ones last.
    pub fn scored(&self) -> Vec<&str> {
        let names = self.models.iter().map(|row| &*row.model).chain(self.metrics.iter().map(|row| &*row.model));
        let mut names = distinct(names);
        names.sort_by_key(|&name| (name != PERSISTENCE, self.verdicts.iter().any(|row| row.model == name)));
        names
    }

    /// The verdicts, those on the most telling split first.
    pub fn ranked_verdicts(&self) -> Vec<&VerdictRow> {
        let mut verdicts: Vec<_> = self.verdicts.iter().collect();
        verdicts.sort_by_key(|row| (split_rank(&row.split), &row.split));
        verdicts
    }
}

/// Splits, the most telling first: test, then further held-out ones, then those that shaped the model.
pub fn ranked_splits<'a>(splits: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    let mut splits = distinct(splits.into_iter().map(String::as_str));
    splits.sort_by_key(|&split| (split_rank(split), split));
    splits
}

fn split_rank(split: &str) -> u8 {
    match split {
        "test" => 0,
        "validation" => 2,
        "train" => 3,
        _ => 1,
    }
}

/// Each item once, in order of first appearance.
pub fn distinct<T: Ord + Copy>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|&item| seen.insert(item)).collect()
}
