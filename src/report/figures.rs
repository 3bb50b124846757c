//! Tables of metrics by model, with intervals and paired differences.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::cast::{self, Cast};
use super::contents::{Evaluation, distinct, ranked_splits};
use super::{markup, number};
use crate::tables::{ComparisonRow, MetricRow, VerdictRow};

/// Beyond this many, models go down the page and metrics across.
const MOST_COLUMNS: usize = 7;
const MOST_CHANNELS: usize = 8;

/// A line of a table of metrics.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry<'a> {
    Model(&'a str),
    /// A tuned model less its control.
    Difference(&'a str, &'a str),
}

impl<'a> Entry<'a> {
    /// Nothing is compared without a fair control.
    fn difference(verdict: &'a VerdictRow) -> Option<Entry<'a>> {
        Some(Entry::Difference(&verdict.model, verdict.control.as_deref().filter(|_| verdict.outcome != "none")?))
    }
}

/// The metrics of one split over all leads, of one channel or of all.
pub struct Figures<'a> {
    pub metrics: Vec<&'a str>,
    values: BTreeMap<(&'a str, &'a str), &'a MetricRow>,
    differences: BTreeMap<(&'a str, &'a str, &'a str), &'a ComparisonRow>,
}

impl<'a> Figures<'a> {
    pub fn new(evaluation: &'a Evaluation, split: &str, channel: Option<&str>) -> Figures<'a> {
        let wanted = |row: &&MetricRow| row.lead.is_none() && row.channel.as_deref() == channel && row.split == split;
        let rows: Vec<_> = evaluation.metrics.iter().filter(wanted).collect();
        let comparisons = evaluation.comparisons.iter().filter(|row| row.split == split && channel.is_none());
        Figures {
            metrics: ordered(rows.iter().map(|row| &*row.metric)),
            values: rows.into_iter().map(|row| ((&*row.metric, &*row.model), row)).collect(),
            differences: comparisons.map(|row| ((&*row.metric, &*row.model, &*row.reference), row)).collect(),
        }
    }

    pub fn value(&self, metric: &str, model: &str) -> Option<f64> {
        self.values.get(&(metric, model))?.value
    }

    pub fn comparison(&self, metric: &'a str, model: &'a str, reference: &'a str) -> Option<&'a ComparisonRow> {
        self.differences.get(&(metric, model, reference)).copied()
    }

    /// The bias and false alarms that belong beside a score of events; none for any other metric.
    pub fn companions(&self, metric: &str) -> Vec<&'a str> {
        self.metrics.iter().copied().filter(|other| accompanied(other).as_deref() == Some(metric)).collect()
    }

    fn better(&self, metric: &'a str) -> Option<&'a str> {
        self.values.range((metric, "")..).next().filter(|(key, _)| key.0 == metric)?.1.better.as_deref()
    }

    pub fn cell(&self, metric: &'a str, entry: Entry<'a>) -> Markup {
        let cell = match entry {
            Entry::Model(model) => self.values.get(&(metric, model)).map(|row| value_cell(row)),
            Entry::Difference(model, control) => {
                self.comparison(metric, model, control).map(|row| difference_cell(row, self.better(metric)))
            }
        };
        cell.unwrap_or_else(|| html! { (number::UNDEFINED) })
    }

    pub fn table(&self, metrics: &[&'a str], entries: &[Entry<'a>], cast: &Cast) -> Markup {
        let metric_name = |metric: &&'a str| {
            html! { (metric) @if let Some(hint) = hint(metric, self.better(metric)) { small { (hint) } } }
        };
        let entry_name = |entry: &Entry| match *entry {
            Entry::Model(model) => cast.name(model),
            Entry::Difference(model, control) => html! { "difference" small { (model) " − " (control) } },
        };
        if entries.len() <= MOST_COLUMNS {
            let row = |metric| led(metric_name(metric), entries.iter().map(|&entry| self.cell(metric, entry)));
            markup::table(&led(html! { "metric" }, entries.iter().map(entry_name)), 1, metrics.iter().map(row))
        } else {
            let table = |metrics: Vec<&'a str>| {
                let row = |entry| led(entry_name(entry), metrics.iter().map(|metric| self.cell(metric, *entry)));
                markup::table(&led(html! { "model" }, metrics.iter().map(metric_name)), 1, entries.iter().map(row))
            };
            html! { @for metrics in page_wide(metrics) { (table(metrics)) } }
        }
    }
}

/// Metrics in groups that fit across the page, never parting a CSI from its bias and false alarms.
fn page_wide<'m>(metrics: &[&'m str]) -> Vec<Vec<&'m str>> {
    let mut groups: Vec<Vec<&str>> = Vec::new();
    for together in metrics.chunk_by(|_, next| accompanied(next).is_some()) {
        match groups.last_mut().filter(|group| group.len() + together.len() < MOST_COLUMNS) {
            Some(group) => group.extend(together),
            None => groups.push(together.to_vec()),
        }
    }
    groups
}

fn led(first: Markup, rest: impl Iterator<Item = Markup>) -> Vec<Markup> {
    std::iter::once(first).chain(rest).collect()
}

fn value_cell(row: &MetricRow) -> Markup {
    let interval = number::finite(row.low).zip(number::finite(row.high)).filter(|(low, high)| low < high);
    html! {
        (number::value(row.value))
        @if let Some((low, high)) = interval {
            small { (number::significant(low, 3)) " to " (number::significant(high, 3)) }
        }
        @if row.undefined > 0 { small { (number::count(row.undefined)) " of " (number::count(row.n)) " undefined" } }
    }
}

/// `higher` or `lower`, where the interval leaves out zero.
pub fn direction(row: &ComparisonRow) -> Option<&'static str> {
    let (low, high) = number::finite(row.low).zip(number::finite(row.high))?;
    (low > 0.0).then_some("higher").or((high < 0.0).then_some("lower"))
}

/// A gain and a loss look alike but for the word and its colour.
fn difference_cell(row: &ComparisonRow, better: Option<&str>) -> Markup {
    let interval = number::finite(row.low).zip(number::finite(row.high));
    let word = direction(row).zip(better).map(|(went, better)| if went == better { "better" } else { "worse" });
    html! {
        @if let Some(word) = word { b class=(word) { (word) " " (number::signed(row.difference)) } }
        @else { (number::signed(row.difference)) }
        small {
            @if interval.is_some() { (number::signed(row.low)) " to " (number::signed(row.high)) }
            @else { "no interval" }
        }
    }
}

/// The CSI that a bias or a false alarm ratio belongs to: `csi@0.2` for `far@0.2`, `heavy` for `heavy_bias`.
fn accompanied(metric: &str) -> Option<String> {
    let (name, threshold) = metric.split_at(metric.rfind('@').unwrap_or(metric.len()));
    let (label, figure) = name.rsplit_once('_').unwrap_or(("csi", name));
    ["bias", "far"].contains(&figure).then(|| format!("{label}{threshold}"))
}

/// A bias is the one companion that is neither better when lower nor when higher.
pub fn is_bias(metric: &str, better: Option<&str>) -> bool {
    better.is_none() && accompanied(metric).is_some()
}

/// In the table's own order, but with each CSI directly before its bias and false alarms.
pub fn ordered<'m>(metrics: impl IntoIterator<Item = &'m str>) -> Vec<&'m str> {
    let given = distinct(metrics);
    let place = |metric: &str| given.iter().position(|other| *other == metric);
    let mut metrics = given.clone();
    metrics.sort_by_cached_key(|metric| match accompanied(metric).and_then(|csi| place(&csi)) {
        None => (place(metric), false),
        csi => (csi, true),
    });
    metrics
}

/// How to read a metric.
pub fn hint(metric: &str, better: Option<&str>) -> Option<String> {
    match better {
        _ if is_bias(metric, better) => Some("1 is unbiased".into()),
        Some("lower") if accompanied(metric).is_some() => Some("false alarms; lower is better".into()),
        better => better.map(|better| format!("{better} is better")),
    }
}

pub fn section(evaluation: &Evaluation, cast: &Cast) -> Option<Markup> {
    let splits = ranked_splits(evaluation.metrics.iter().map(|row| &row.split));
    let channels = distinct(evaluation.metrics.iter().filter_map(|row| row.channel.as_deref()));
    let table = |split: &str| {
        let figures = Figures::new(evaluation, split, None);
        let windows = figures.values.values().map(|row| row.n).max()?;
        let blocks = figures.differences.values().map(|row| row.blocks).min();
        let models = evaluation.scored().into_iter().map(Entry::Model);
        let entries: Vec<_> =
            models.chain(distinct(evaluation.verdicts.iter().filter_map(Entry::difference))).collect();
        Some(html! {
            h3 {
                (split)
                span.note {
                    " · " (number::counted(windows, "window"))
                    @if let Some(blocks) = blocks { " in " (number::counted(blocks, "block")) }
                    @if ["train", "validation"].contains(&split) {
                        " · these shaped the models, so they can flatter them"
                    }
                }
            }
            @let table = figures.table(&figures.metrics, &entries, cast);
            @if entries.len() > MOST_COLUMNS && split != splits[0] { details { summary { "The table" } (table) } }
            @else { (table) }
        })
    };
    let tables = markup::joined(splits.iter().map(|split| table(split)))?;
    let featured: Vec<_> = cast::featured(evaluation).into_iter().map(Entry::Model).collect();
    let by_channel = channels.iter().take(MOST_CHANNELS).map(|channel| {
        let figures = Figures::new(evaluation, splits[0], Some(channel));
        (!figures.metrics.is_empty())
            .then(|| html! { h3 { (channel) } (figures.table(&figures.metrics, &featured, cast)) })
    });
    Some(html! {
        p {
            "Over all leads and channels, in physical units, with the 95% interval under each value. A difference is "
            "paired, and is called better or worse only where its interval leaves out zero."
        }
        (tables)
        @if let Some(tables) = markup::joined(by_channel).filter(|_| channels.len() > 1) {
            details {
                summary {
                    "The " (splits[0]) " split by channel"
                    @if channels.len() > MOST_CHANNELS { ": the first " (MOST_CHANNELS) " of " (channels.len()) }
                }
                (tables)
            }
        }
    })
}
