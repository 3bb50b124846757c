//! The metrics by which `rank` judges a forecast: the one that it tunes for, and those of its filters.

use std::ops::RangeInclusive;

use anyhow::Result;

use crate::fields::Task;
use crate::metrics::{Judge, Metric, Panel, Sequence};
use crate::tables::ScoreRow;
use crate::tune::labels::{Label, Pair, Pick};
use crate::tune::pairs::{Rules, Standing};

pub struct Jury<'a> {
    pub rules: Rules,
    pub panel: Panel,
    task: &'a Task,
}

impl<'a> Jury<'a> {
    /// `None` if there is nothing to measure.
    pub fn new(metric: Option<Metric>, filters: Vec<(Metric, RangeInclusive<f64>)>, task: &'a Task) -> Option<Self> {
        let mut metrics = Vec::new();
        let metric = metric.map(|metric| (metric.clone().label_among(&mut metrics), metric.better()));
        let filters = filters.into_iter().map(|(metric, passing)| (metric.label_among(&mut metrics), passing));
        let rules = Rules { metric, filters: filters.collect() };
        (!metrics.is_empty()).then(|| Self { rules, panel: Panel::new(&metrics, &task.state, task.horizon), task })
    }

    /// A forecast's standing and its rows of `scores`, which are like `which`. `judge` is made from the panel.
    pub fn score(&self, judge: &Judge, forecast: &[f32], truth: &[f32], which: &ScoreRow) -> (Standing, Vec<ScoreRow>) {
        let [forecast, truth] = [forecast, truth]
            .map(|values| Sequence::from_channels_last(values, self.task.horizon, self.task.state.len()));
        let mut scores = self.panel.rows(&judge.score(&forecast, &truth), which);
        scores.retain(|row| row.lead.is_none() && row.channel.is_none());
        let value = |label: &String| scores.iter().find(|row| row.metric == *label)?.value;
        let standing = Standing {
            filters: self.rules.filters.iter().map(|(label, _)| value(label)).collect(),
            metric: self.rules.metric.as_ref().and_then(|(label, _)| value(label)),
        };
        (standing, scores)
    }

    /// What the rules choose on a pair that a person judged.
    pub fn label(&self, pair: &Pair) -> Result<Label> {
        let (judge, which) = (self.panel.judge(&pair.setting.geometry)?, ScoreRow::default());
        let [left, right] = [&pair.left, &pair.right].map(|side| self.score(&judge, side, &pair.truth, &which).0);
        let pick = match (self.rules.beats(&left, &right), self.rules.beats(&right, &left)) {
            (Some(_), _) => Pick::Left,
            (_, Some(_)) => Pick::Right,
            _ => Pick::Tie,
        };
        let name = self.rules.metric.as_ref().map_or("filters", |(name, _)| name);
        Ok(Label { judge: format!("[{name}]"), pair: pair.id.clone(), pick })
    }
}
