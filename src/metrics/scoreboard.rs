//! Adds up one split's scores as they stream by, and gives its rows of `metrics` and `comparisons`.

use super::blocks::{Estimate, critical_value};
use super::metric::{Panel, Scores};
use super::tally::{Reading, Tally};
use crate::tables::{ComparisonRow, MetricRow};

pub struct Scoreboard<'a> {
    panel: &'a Panel,
    split: &'a str,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    model: &'a str,
    windows: usize,
    blocks: Vec<Scores>,
    /// Windows for which a figure is undefined, in the order of the model's rows.
    undefined: Vec<usize>,
}

impl<'a> Scoreboard<'a> {
    pub fn new(panel: &'a Panel, split: &'a str, models: &[&'a str]) -> Self {
        let entry = |&model| Entry { model, windows: 0, blocks: Vec::new(), undefined: Vec::new() };
        Self { panel, split, entries: models.iter().map(entry).collect() }
    }

    /// Blocks must first appear in order.
    pub fn add(&mut self, model: usize, block: usize, scores: Scores) {
        let entry = &mut self.entries[model];
        let mut undefined = Vec::new();
        for ((_, readings), parts) in self.panel.metrics.iter().zip(&scores) {
            for reading in readings {
                undefined.extend((0..parts[0].len()).map(|slice| reading.value(|part| parts[part][slice]).is_none()));
            }
        }
        entry.windows += 1;
        entry.undefined.resize(undefined.len(), 0);
        entry.undefined.iter_mut().zip(undefined).for_each(|(count, this)| *count += usize::from(this));
        match entry.blocks.get_mut(block) {
            Some(totals) => {
                let totals = totals.iter_mut().flatten().flatten();
                totals.zip(scores.into_iter().flatten().flatten()).for_each(|(total, tally)| *total += tally);
            }
            None => entry.blocks.push(scores),
        }
    }

    pub fn metrics(&self) -> Vec<MetricRow> {
        let (mut rows, critical) = (Vec::new(), critical_value(self.entries[0].blocks.len()));
        for entry in &self.entries {
            let mut undefined = entry.undefined.iter();
            for (metric, reading) in self.readings() {
                let options = self.panel.metrics[metric].0.options();
                for (slice, (lead, channel)) in self.panel.slices(&self.panel.metrics[metric].0).enumerate() {
                    let estimate = entry.estimate(metric, reading, slice);
                    let (low, high) = estimate.interval(critical).unzip();
                    rows.push(MetricRow {
                        model: entry.model.to_owned(),
                        split: self.split.to_owned(),
                        metric: reading.name.clone(),
                        options: options.clone(),
                        lead,
                        channel,
                        value: estimate.value,
                        low: low.map(|low| low.max(*reading.limits.start())),
                        high: high.map(|high| high.min(*reading.limits.end())),
                        n: entry.windows,
                        undefined: undefined.next().copied().unwrap_or(0),
                        better: reading.better.map(|better| better.name().to_owned()),
                    });
                }
            }
        }
        rows
    }

    /// Every model against every other.
    pub fn comparisons(&self) -> Vec<ComparisonRow> {
        let blocks = self.entries[0].blocks.len();
        let (mut rows, critical) = (Vec::new(), critical_value(blocks));
        for (metric, reading) in self.readings() {
            let estimates: Vec<_> =
                self.entries.iter().map(|one| (one.model, one.estimate(metric, reading, 0))).collect();
            for (model, own) in &estimates {
                for (reference, other) in estimates.iter().filter(|(reference, _)| reference != model) {
                    let difference = own.minus(other);
                    let (low, high) = difference.interval(critical).unzip();
                    rows.push(ComparisonRow {
                        model: (*model).to_owned(),
                        reference: (*reference).to_owned(),
                        split: self.split.to_owned(),
                        metric: reading.name.clone(),
                        difference: difference.value,
                        low,
                        high,
                        blocks,
                    });
                }
            }
        }
        rows
    }

    fn readings(&self) -> impl Iterator<Item = (usize, &Reading)> {
        let metrics = self.panel.metrics.iter().enumerate();
        metrics.flat_map(|(metric, (_, readings))| readings.iter().map(move |reading| (metric, reading)))
    }
}

impl Entry<'_> {
    fn estimate(&self, metric: usize, reading: &Reading, slice: usize) -> Estimate {
        // Totals from both ends give each "all but one" with no subtraction, which could cancel.
        let running = |blocks: &mut dyn Iterator<Item = &Scores>, part: usize| {
            let mut totals = vec![Tally::default()];
            blocks.for_each(|block| totals.push(totals[totals.len() - 1] + block[metric][part][slice]));
            totals
        };
        let from_both_ends =
            |part| (running(&mut self.blocks.iter(), part), running(&mut self.blocks.iter().rev(), part));
        let totals: Vec<_> = reading.parts.clone().map(from_both_ends).collect();
        let value = |before: usize, after: usize| {
            reading.value(|part| {
                let (from_start, from_end) = &totals[part - reading.parts.start];
                from_start[before] + from_end[after]
            })
        };
        let count = self.blocks.len();
        Estimate {
            value: value(count, 0),
            without_each: (0..count).map(|block| value(block, count - 1 - block)).collect(),
        }
    }
}
