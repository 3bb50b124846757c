//! Sums and counts, and the formulas that turn them into scores. Tallies add up over windows; scores do not.

use std::ops::{Add, AddAssign, Range, RangeInclusive};

use crate::tables::ScoreRow;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub sum: f64,
    pub count: usize,
    pub truth_sum: f64,
    pub truth_squares: f64,
    pub squared_error: f64,
    pub hits: usize,
    pub misses: usize,
    pub false_alarms: usize,
    pub correct_negatives: usize,
}

impl Tally {
    /// One term of a mean, or none.
    pub fn of(term: Option<f64>) -> Self {
        Self { sum: term.unwrap_or(0.0), count: usize::from(term.is_some()), ..Self::default() }
    }

    /// One term of a mean, unless it came of dividing by zero.
    pub fn finite(term: f64) -> Self {
        Self::of(term.is_finite().then_some(term))
    }

    /// Some terms of a mean.
    pub fn sum(sum: f64, count: usize) -> Self {
        Self { sum, count, ..Self::default() }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            count: self.count + other.count,
            truth_sum: self.truth_sum + other.truth_sum,
            truth_squares: self.truth_squares + other.truth_squares,
            squared_error: self.squared_error + other.squared_error,
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            false_alarms: self.false_alarms + other.false_alarms,
            correct_negatives: self.correct_negatives + other.correct_negatives,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// A lead and a channel, each counted from 0; `None` is all of them.
pub type Slice = (Option<usize>, Option<usize>);

/// Every slice of a sequence, the whole first. A breakdown has a tally for each, in this order.
pub fn slices(leads: usize, channels: usize) -> impl Iterator<Item = Slice> {
    let all_then_each = |count: usize| std::iter::once(None).chain((0..count).map(Some));
    all_then_each(leads).flat_map(move |lead| all_then_each(channels).map(move |channel| (lead, channel)))
}

/// The planes in a slice, numbered with the channel varying faster.
pub fn planes_in((lead, channel): Slice, leads: usize, channels: usize) -> impl Iterator<Item = usize> {
    let range = |one: Option<usize>, count: usize| one.map_or(0..count, |one| one..one + 1);
    range(lead, leads).flat_map(move |lead| range(channel, channels).map(move |channel| lead * channels + channel))
}

/// The breakdown of a metric whose tallies add up over planes.
pub fn breakdown(planes: &[Tally], channels: usize) -> Vec<Tally> {
    let leads = planes.len() / channels;
    let total = |slice| planes_in(slice, leads, channels).fold(Tally::default(), |total, plane| total + planes[plane]);
    slices(leads, channels).map(total).collect()
}

/// From a breakdown of sums, that of the mean of a score which is taken of each frame.
pub fn mean_over_frames(sums: &[Tally], channels: usize, score: impl Fn(Tally) -> Option<f64>) -> Vec<Tally> {
    let mut scores: Vec<_> = sums.iter().map(|&sum| Tally::of(score(sum))).collect();
    let (whole, frames) = scores.split_at_mut(channels + 1);
    for (channel, whole) in whole.iter_mut().enumerate() {
        *whole = frames.iter().copied().skip(channel).step_by(channels + 1).fold(Tally::default(), Add::add);
    }
    scores
}

/// The breakdown of a metric that has leads but no channels.
pub fn whole_then_each(mut leads: Vec<Tally>) -> Vec<Tally> {
    leads.insert(0, leads.iter().copied().fold(Tally::default(), Add::add));
    leads
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Lower,
    Higher,
}

impl Better {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lower => "lower",
            Self::Higher => "higher",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Formula {
    Mean,
    AbsoluteMean,
    RootMean,
    /// Of the sum over the squared error.
    RootRatio,
    Nrmse,
    /// Of the mean, as a share of 1.
    Decibels,
    /// One less the squared error over the sum.
    Skill,
    Csi,
    Pod,
    Hss,
    Bias,
    FalseAlarmRatio,
}

impl Formula {
    pub fn apply(self, tally: Tally) -> Option<f64> {
        let ratio = |above: f64, below: usize| (below > 0).then(|| above / below as f64);
        let Tally { sum, count, hits, misses, false_alarms, .. } = tally;
        match self {
            Self::Mean => ratio(sum, count),
            Self::AbsoluteMean => ratio(sum.abs(), count),
            Self::RootMean => ratio(sum, count).map(f64::sqrt),
            Self::RootRatio => (tally.squared_error > 0.0).then(|| (sum / tally.squared_error).sqrt()),
            Self::Nrmse => {
                let scatter = tally.truth_squares - ratio(tally.truth_sum.powi(2), count)?;
                // Below this the scatter is rounding, and the truth is constant.
                (scatter > 1e-13 * tally.truth_squares).then(|| (sum / scatter).sqrt())
            }
            Self::Decibels => ratio(sum, count).filter(|&mean| mean > 0.0).map(|mean| -10.0 * mean.log10()),
            Self::Skill => (sum > 0.0).then(|| 1.0 - tally.squared_error / sum),
            Self::Pod => ratio(hits as f64, hits + misses),
            Self::Hss => {
                let [h, m, f, n] = [hits, misses, false_alarms, tally.correct_negatives].map(|count| count as f64);
                Some(2.0 * (h * n - m * f) / ((h + m) * (m + n) + (h + f) * (f + n))).filter(|score| score.is_finite())
            }
            Self::Csi => ratio(hits as f64, hits + misses + false_alarms),
            Self::Bias => ratio((hits + false_alarms) as f64, hits + misses),
            Self::FalseAlarmRatio => ratio(false_alarms as f64, hits + false_alarms),
        }
    }

    /// Puts the sums and counts that the formula uses into a row of `scores`.
    pub fn record(self, tally: Tally, row: &mut ScoreRow) {
        if !matches!(self, Self::Csi | Self::Pod | Self::Hss | Self::Bias | Self::FalseAlarmRatio) {
            (row.sum, row.count) = (Some(tally.sum), Some(tally.count));
        } else {
            (row.hits, row.misses) = (Some(tally.hits), Some(tally.misses));
            (row.false_alarms, row.correct_negatives) = (Some(tally.false_alarms), Some(tally.correct_negatives));
        }
        row.squared_error = matches!(self, Self::RootRatio | Self::Skill).then_some(tally.squared_error);
        if self == Self::Nrmse {
            (row.truth_sum, row.truth_squares) = (Some(tally.truth_sum), Some(tally.truth_squares));
        }
    }
}

/// A figure that a metric reports: the mean of a formula over some of the metric's breakdowns, such as its thresholds.
#[derive(Debug, Clone)]
pub struct Reading {
    pub name: String,
    pub formula: Formula,
    pub parts: Range<usize>,
    /// `None` for a companion figure.
    pub better: Option<Better>,
    /// The values that it can take, to which intervals are cut.
    pub limits: RangeInclusive<f64>,
}

impl Reading {
    /// An error, from a metric's first breakdown.
    pub fn error(name: &str, formula: Formula) -> Self {
        Self { name: name.to_owned(), formula, parts: 0..1, better: Some(Better::Lower), limits: 0.0..=f64::INFINITY }
    }

    /// A figure that is neither better nor worse for being high, from one breakdown.
    pub fn companion(name: &str, formula: Formula, part: usize) -> Self {
        Self { parts: part..part + 1, better: None, ..Self::error(name, formula) }
    }

    /// Parts that are undefined are left out.
    pub fn value(&self, tally_of_part: impl Fn(usize) -> Tally) -> Option<f64> {
        let values = self.parts.clone().map(|part| Tally::of(self.formula.apply(tally_of_part(part))));
        Formula::Mean.apply(values.fold(Tally::default(), Add::add))
    }
}
