//! The `rank` stage: a metric, filters or people choose between candidates.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{at, require, within};
use super::named::Named;
use super::own_scores::OwnScores;
use super::{labels, needs, weights};
use crate::engine::{Invalid, Job, Kind, Need, Pattern};
use crate::fields::Windows;
use crate::metrics::{Metric, figure, judges};
use crate::tables::{self, CandidateRow, PreferenceRow, ScoreRow, WindowRow};
use crate::tune::candidates::Candidates;
use crate::tune::jury::Jury;
use crate::tune::pairs::{self, Pairing, Rules, Standing};

/// The key that names the folder of people's choices.
pub const LABELS: &str = "labels";

/// Prefers the better candidates of each group: by their scores, by people's choices, or by both.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Rank {
    /// What to tune for.
    metric: Option<Named<Metric>>,
    /// In place of `metric`: the scores that a `command` stage among the needs gave the candidates.
    scores: Option<OwnScores>,
    /// A candidate that fails one loses to a candidate that passes all.
    filters: Vec<Filter>,
    pairing: Pairing,
    /// The folder that `flowtune label` keeps people's choices in. CSV files of choices go there too.
    labels: Option<String>,
    /// Where a metric or filters judge too, the share of all the weight that the labels get at least. By default 0.5.
    label_share: Option<f64>,
    /// A folder with the `model.safetensors` of the metric `perceptual`, in place of the one from Hugging Face.
    weights: Option<String>,
}

/// Limits on a metric's value. Both ends pass, and an undefined value fails.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    metric: Named<Metric>,
    min: Option<f64>,
    max: Option<f64>,
}

impl Filter {
    fn passing(&self) -> RangeInclusive<f64> {
        self.min.unwrap_or(f64::NEG_INFINITY)..=self.max.unwrap_or(f64::INFINITY)
    }

    fn check(&self) -> Result<()> {
        let name = self.metric.0.label();
        ensure!(self.min.or(self.max).is_some(), "the filter on `{name}` needs a `min` or a `max`");
        ensure!(!self.passing().is_empty(), "no value of `{name}` lies between the filter's `min` and `max`");
        ensure!(!self.metric.0.needs_members(), "`{name}` scores an ensemble, and a candidate is one forecast");
        self.metric.0.check()
    }
}

impl Kind for Rank {
    const NAME: &'static str = "rank";
    const PRODUCES: &'static str = "preferences";
    const REFERS: &'static [&'static str] = &["candidates"];
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("candidates"), Need::optional("files")];

    fn fill_in(&mut self, _: &[&str]) {
        self.label_share = self.label_share.or(self.labels.as_ref().map(|_| 0.5));
    }

    fn check(&self, needs: &[&str]) -> Result<(), Invalid> {
        let (command, scores) = (needs.contains(&"files"), self.scores.is_some());
        let example = "{ column = \"score\", better = \"lower\" }";
        require("scores", scores || !command, format_args!("must say how to read the command's table, as {example}"))?;
        require("scores", command || !scores, "needs the `command` stage that writes them in `needs`")?;
        require("scores", !scores || self.metric.is_none(), "takes the place of `metric`: give one of them")?;
        let judged = self.has_rules() || self.labels.is_some();
        require("metric", judged, "is missing: give it, or `labels`, `scores` or `filters`")?;
        require("label_share", self.label_share.is_none() || self.labels.is_some(), "needs `labels`")?;
        self.label_share.into_iter().try_for_each(|share| within("label_share", share, 0.0..=0.95))?;
        self.metric.iter().try_for_each(|metric| at("metric", metric.0.check_ranks()))?;
        let listed = self.metric.iter().chain(self.filters.iter().map(|filter| &filter.metric));
        weights::check(self.weights.as_deref(), &listed.map(|metric| metric.0.clone()).collect::<Vec<_>>())?;
        self.scores.iter().try_for_each(|scores| at("scores", scores.check()))?;
        self.filters.iter().enumerate().try_for_each(|(index, filter)| at(&format!("filters.{index}"), filter.check()))
    }

    fn files(&self) -> Vec<Pattern> {
        let labels = self.labels.iter().map(|folder| Pattern { optional: true, ..Pattern::new(LABELS, folder) });
        labels.chain(weights::files(self.weights.as_deref())).collect()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (windows, candidates) = (needs::windows(job)?, Candidates::open(job.input("candidates")?.path())?);
        let metric = self.metric.as_ref().map(|metric| weights::listed(job, &metric.0)).transpose()?;
        let filters = self.filters.iter().map(|filter| Ok((weights::listed(job, &filter.metric.0)?, filter.passing())));
        let jury = Jury::new(metric.clone(), filters.collect::<Result<_>>()?, &windows.task);
        let (mut chosen, mut ranked) = (Vec::new(), Vec::new());
        if self.labels.is_some() {
            chosen = labels::preferences(job, &windows, jury.as_ref())?;
        }
        if self.has_rules() {
            ranked = self.by_scores(job, jury.as_ref(), &windows, &candidates)?;
        }
        if let Some(share) = self.label_share.filter(|_| self.has_rules()) {
            let weight = (share / (1.0 - share) * ranked.len() as f64 / chosen.len() as f64).ceil().max(1.0) as usize;
            chosen.iter_mut().for_each(|row| row.weight = Some(weight));
            job.log(format!("each label counts {weight} times"));
        }
        tables::write(job.out(), ranked.into_iter().chain(chosen))?;
        metric.iter().try_for_each(|metric| pairs::save_metric(job.out(), metric))
    }
}

impl Rank {
    fn has_rules(&self) -> bool {
        self.metric.is_some() || self.scores.is_some() || !self.filters.is_empty()
    }

    /// Writes `scores`, and gives the preferences that follow from them.
    fn by_scores(
        &self,
        job: &Job,
        jury: Option<&Jury>,
        windows: &Windows,
        candidates: &Candidates,
    ) -> Result<Vec<PreferenceRow>> {
        let rows = windows.find(candidates.rows.iter().map(|row| row.window))?;
        let (mut standings, mut scores) = match jury {
            Some(jury) => measure(job, jury, windows, candidates, &rows)?,
            None => (vec![Standing::default(); rows.len()], Vec::new()),
        };
        let mut rules = jury.map(|jury| jury.rules.clone()).unwrap_or_default();
        if let Some(own) = &self.scores {
            rules.metric = Some((own.column.clone(), own.better));
            for (candidate, value) in own.read(job.input("files")?, rows.len())?.into_iter().enumerate() {
                standings[candidate].metric = value;
                scores.push(ScoreRow { metric: own.column.clone(), value, ..score_row(candidate, rows[candidate]) });
            }
        }
        tables::write(job.out(), scores)?;

        let preferences = rules.preferences(&candidates.rows, &standings, self.pairing)?;
        let groups = candidates.rows.chunk_by(|a, b| a.pair == b.pair).count();
        let passed: Vec<_> = (0..rules.filters.len()).map(|filter| passed(&rules, filter, &standings)).collect();
        if preferences.is_empty() {
            let ties =
                rules.metric.iter().map(|(name, _)| format!("`{name}` ties or is undefined wherever it is asked"));
            let causes = passed.into_iter().chain(ties).collect::<Vec<_>>().join("; ");
            bail!("none of the {groups} groups of candidates gives a preference: {causes}");
        }
        passed.iter().for_each(|line| job.summary(format!("{line}.")));
        job.log(format!("{groups} groups of candidates gave {} preferences", preferences.len()));
        Ok(preferences)
    }
}

fn score_row(candidate: usize, row: &WindowRow) -> ScoreRow {
    ScoreRow { window: row.window, split: row.split.clone(), candidate: Some(candidate), ..ScoreRow::default() }
}

fn measure(
    job: &Job,
    jury: &Jury,
    windows: &Windows,
    candidates: &Candidates,
    rows: &[&WindowRow],
) -> Result<(Vec<Standing>, Vec<ScoreRow>)> {
    let judges = judges(&jury.panel, windows, rows)?;
    job.set_total(rows.len() as u64);
    let score = |(&CandidateRow { candidate, window, .. }, row): (&CandidateRow, &&WindowRow)| {
        ensure!(!job.interrupted(), "interrupted");
        job.advance(1);
        let truth = windows.truth(row)?;
        let forecast = candidates.forecast(candidate, window, truth.len())?;
        Ok(jury.score(&judges[row.data.as_str()], forecast, &truth, &score_row(candidate, row)))
    };
    let (standings, scores): (Vec<_>, Vec<_>) =
        candidates.rows.par_iter().zip(rows).map(score).collect::<Result<_>>()?;
    Ok((standings, scores.concat()))
}

/// How many pass a filter, and the values that it met, by which to set its limits.
fn passed(rules: &Rules, filter: usize, standings: &[Standing]) -> String {
    let count = standings.iter().filter(|standing| rules.passes(filter, standing)).count();
    let mut values: Vec<_> = standings.iter().filter_map(|standing| standing.filters[filter]).collect();
    values.sort_by(f64::total_cmp);
    let values = match values[..] {
        [] => "is undefined for all".to_owned(),
        _ => {
            let [least, median, most] = [0, values.len() / 2, values.len() - 1].map(|place| figure(values[place]));
            format!("runs from {least} to {most}, with a median of {median}")
        }
    };
    format!(
        "{count} of {} candidates pass the filter on `{}`, which {values}",
        standings.len(),
        rules.filters[filter].0
    )
}
