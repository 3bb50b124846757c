//! The `rank` stage: a metric picks the better of each pair of candidates.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::at;
use super::named::Named;
use super::{needs, weights};
use crate::engine::{Invalid, Job, Kind, Need, Pattern};
use crate::metrics::{Metric, Panel, Sequence, judges};
use crate::tables::{self, CandidateRow, ScoreRow, WindowRow};
use crate::tune::candidates::Candidates;
use crate::tune::pairs::{self, preferences};

/// Scores every candidate, and prefers the better of each pair.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rank {
    /// What to tune for.
    metric: Named<Metric>,
    /// A folder with the `model.safetensors` of the metric `perceptual`, in place of the one from Hugging Face.
    weights: Option<String>,
}

impl Kind for Rank {
    const NAME: &'static str = "rank";
    const PRODUCES: &'static str = "preferences";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("candidates")];
    const REFERS: &'static [&'static str] = &["candidates"];

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        weights::check(self.weights.as_deref(), std::slice::from_ref(&self.metric.0))?;
        at("metric", self.metric.0.check_ranks())
    }

    fn files(&self) -> Vec<Pattern> {
        weights::files(self.weights.as_deref())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (windows, candidates) = (needs::windows(job)?, Candidates::open(job.input("candidates")?.path())?);
        let (task, metric) = (&windows.task, &weights::listed(job, &self.metric.0)?);
        let rows = windows.find(candidates.rows.iter().map(|row| row.window))?;
        let panel = Panel::new(std::slice::from_ref(metric), &task.state, task.horizon);
        let judges = judges(&panel, &windows, &rows)?;
        job.set_total(rows.len() as u64);
        let score = |(&CandidateRow { candidate, window, .. }, row): (&CandidateRow, &&WindowRow)| {
            ensure!(!job.interrupted(), "interrupted");
            let truth = windows.truth(row)?;
            let [forecast, truth] = [candidates.forecast(candidate, window, truth.len())?, &truth]
                .map(|values| Sequence::from_channels_last(values, task.horizon, task.state.len()));
            let which =
                ScoreRow { window, split: row.split.clone(), candidate: Some(candidate), ..ScoreRow::default() };
            let mut scores = panel.rows(&judges[row.data.as_str()].score(&forecast, &truth), &which);
            scores.retain(|row| row.lead.is_none() && row.channel.is_none());
            job.advance(1);
            Ok(scores)
        };
        let scores = candidates.rows.par_iter().zip(&rows).map(score).collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = scores.iter().map(|rows| rows[0].value).collect();
        let preferences = preferences(&candidates.rows, &values, &metric.label(), metric.better())?;
        let (decided, pairs) = (preferences.len(), values.len() / 2);
        ensure!(
            decided > 0,
            "`{}` ties or is undefined on all {pairs} pairs, so it prefers nothing: check its options",
            metric.label()
        );
        job.log(format!("{decided} of {pairs} pairs were decided; the rest tied"));
        tables::write(job.out(), scores.into_iter().flatten())?;
        tables::write(job.out(), preferences)?;
        pairs::save_metric(job.out(), metric)
    }
}
