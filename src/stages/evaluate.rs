//! The `evaluate` stage: metrics with intervals for each model and for persistence, and a verdict on each tuned model.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{MOST_FRAMES, at, at_least_one, require, within};
use super::named::Named;
use super::needs;
use crate::engine::{Input, Invalid, Job, Kind, Need};
use crate::fields::{Sample, TEST, TRAIN, VALIDATION, Windows};
use crate::metrics::{Contest, Control, Evaluation, Metric, TRUTH};
use crate::models::{Forecaster, Method, Model, Persistence, Training};
use crate::tables::{self, MetricRow, ModelRow};

const PERSISTENCE: &str = "persistence";
/// Lines of the closing summary; a sweep has more to say than belongs there.
const MOST_SUMMARISED: usize = 6;

/// Scores models on held-out windows, in physical units.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Evaluate {
    /// `mse`, and the metric that each model was tuned for, are added where they are not listed.
    metrics: Vec<Named<Metric>>,
    /// By default every split but `train`.
    splits: Option<Vec<String>>,
    /// Scores at most this many windows of each split, evenly spaced.
    max_windows: Option<usize>,
    /// Frames to forecast, in place of the windows' own horizon. Beyond it, models go on from their own forecasts.
    horizon: Option<usize>,
}

impl Default for Evaluate {
    fn default() -> Self {
        Self {
            metrics: vec![Named(Metric::mse()), Named(Metric::nrmse_std())],
            splits: None,
            max_windows: None,
            horizon: None,
        }
    }
}

struct Entrant<'a> {
    input: &'a Input,
    model: Model,
    training: Training,
}

impl Kind for Evaluate {
    const NAME: &'static str = "evaluate";
    const PRODUCES: &'static str = "evaluation";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::many("model")];
    const REFERS: &'static [&'static str] = &["model"];
    const ON_DEVICE: bool = true;

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        require("splits", self.splits.as_ref().is_none_or(|splits| !splits.is_empty()), "must list at least one")?;
        self.max_windows.into_iter().try_for_each(|most| at_least_one("max_windows", most))?;
        self.horizon.into_iter().try_for_each(|frames| within("horizon", frames, 1..=MOST_FRAMES))?;
        at("metrics", Metric::check_all(&self.listed()))
    }

    fn gathers(&self) -> bool {
        true
    }

    fn run(&self, job: &Job) -> Result<()> {
        let windows = needs::windows(job)?;
        let entrants = job.inputs("model").into_iter().map(|input| Entrant::load(job, input, &windows));
        let entrants = entrants.collect::<Result<Vec<_>>>()?;
        let (splits, windows) = (self.splits(&windows)?, self.extended(windows));
        let mut metrics = self.listed();
        let mse = Metric::mse().label_among(&mut metrics);
        let mut contests = Vec::new();
        for entrant in &entrants {
            if let Some(metric) = &entrant.training.tuned_for {
                let metric = Metric::deserialize(metric)?.label_among(&mut metrics);
                contests.push(Contest {
                    model: entrant.input.name(),
                    control: entrant.control(&entrants),
                    metric,
                    mse: mse.clone(),
                });
            }
        }

        let (networks, persistence) = (entrants.iter().map(|one| one.model.forecaster()), Persistence(&windows.task));
        let networks = networks.collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = entrants.iter().map(|one| one.input.name()).chain([PERSISTENCE]).collect();
        let forecasts = |samples: &[Sample]| {
            ensure!(!job.interrupted(), "interrupted");
            job.advance(samples.len() as u64);
            let forecasters = networks.iter().map(|network| network as &dyn Forecaster).chain([&persistence as _]);
            let forecast = |(one, name): (&dyn Forecaster, _)| {
                one.forecast(samples).with_context(|| format!("`{name}` cannot forecast"))
            };
            forecasters.zip(&names).map(forecast).collect()
        };

        let frames = windows.task.history + windows.task.horizon;
        let splits = splits.iter().map(|split| {
            ensure!(
                windows.splits().contains(&split.as_str()),
                "`{split}` never has {frames} frames in a row: lower `horizon`"
            );
            windows.of_split(split, self.max_windows)
        });
        let splits = splits.collect::<Result<Vec<_>>>()?;
        job.set_total(splits.iter().map(Vec::len).sum::<usize>() as u64);
        let mut evaluation = Evaluation::create(job.out(), &windows, &names, &metrics)?;
        let (mut figures, mut comparisons, mut verdicts) = (Vec::new(), Vec::new(), Vec::new());
        for rows in &splits {
            let (split, (own_figures, own_comparisons)) = (rows[0].split.as_str(), evaluation.split(rows, &forecasts)?);
            // Training chose its checkpoints on validation windows, so a gain there proves nothing.
            if ![TRAIN, VALIDATION].contains(&split) {
                verdicts.extend(contests.iter().map(|contest| contest.verdict(split, &own_figures, &own_comparisons)));
            }
            figures.extend(own_figures);
            comparisons.extend(own_comparisons);
        }
        evaluation.finish()?;

        let lines = verdicts.iter().map(|verdict| verdict.statement.clone()).chain(against_persistence(&figures, &mse));
        lines.take(MOST_SUMMARISED).for_each(|line| job.summary(line));
        tables::write(job.out(), entrants.iter().map(|one| one.row(&entrants, windows.is_simulated())))?;
        tables::write(job.out(), figures)?;
        tables::write(job.out(), comparisons)?;
        tables::write(job.out(), verdicts)
    }
}

impl Evaluate {
    fn listed(&self) -> Vec<Metric> {
        self.metrics.iter().map(|metric| metric.0.clone()).collect()
    }

    /// Test first, as the one that readers look for.
    fn splits(&self, windows: &Windows) -> Result<Vec<String>> {
        let mut splits: Vec<&str> = match &self.splits {
            Some(listed) => listed.iter().map(String::as_str).collect(),
            None => windows.splits().into_iter().filter(|&split| split != TRAIN).collect(),
        };
        splits.sort_by_key(|&split| (split != TEST, split == VALIDATION, split));
        splits.dedup();
        splits.into_iter().map(|split| windows.of_split(split, Some(1)).map(|_| split.to_owned())).collect()
    }

    fn extended(&self, windows: Windows) -> Windows {
        match self.horizon {
            Some(horizon) => windows.with_horizon(horizon),
            None => windows,
        }
    }
}

impl<'a> Entrant<'a> {
    fn load(job: &Job, input: &'a Input, windows: &Windows) -> Result<Self> {
        ensure!(
            ![PERSISTENCE, TRUTH].contains(&input.name()),
            "the tables keep the name `{}` for themselves: rename that stage",
            input.name()
        );
        let model = needs::model(job, input, windows)?;
        Ok(Self { input, training: model.card.lineage.last().context("the model was never trained")?.clone(), model })
    }

    /// Of the models that went on from the same base with MSE alone: in a sweep its own variant, and then the fair one
    /// that trained least.
    fn control(&self, all: &'a [Self]) -> Control<'a> {
        let preference = |other: &&Self| {
            let foreign = other.input.variant().iter().filter(|axis| !self.input.variant().contains(axis)).count();
            (foreign, other.training.shortfall(&self.training).is_some(), other.training.steps)
        };
        let Some(control) =
            all.iter().filter(|other| other.training.is_control_of(&self.training)).min_by_key(preference)
        else {
            return Control::Lacking(
                "it has no control, a `pretrain` stage that goes on from the same base".to_owned(),
            );
        };
        match control.training.shortfall(&self.training) {
            Some(shortfall) => Control::Lacking(format!("{} {shortfall}", control.input.name())),
            None => Control::Fair(control.input.name()),
        }
    }

    fn row(&self, all: &[Self], simulated: bool) -> ModelRow {
        let Training { method, steps, batch, ref from, .. } = self.training;
        ModelRow {
            model: self.input.name().to_owned(),
            architecture: serde_json::json!(self.model.card.architecture)["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            parameters: self.model.parameters.count(),
            method: Method::name(method).to_owned(),
            steps,
            batch,
            parent: all.iter().find(|other| other.model.digest == *from).map(|parent| parent.input.name().to_owned()),
            simulated,
        }
    }
}

/// Each model's error on the first split, as a share of persistence's.
fn against_persistence(figures: &[MetricRow], mse: &str) -> Option<String> {
    let split = &figures.first()?.split;
    let whole =
        |row: &&MetricRow| row.split == *split && row.metric == mse && row.lead.is_none() && row.channel.is_none();
    let rows: Vec<_> = figures.iter().filter(whole).collect();
    let (persistence, models) = rows.split_last().filter(|(_, models)| models.len() <= MOST_SUMMARISED)?;
    let share = |row: &&MetricRow| {
        Some(format!("{} {:.3}", row.model, row.value? / persistence.value.filter(|&error| error > 0.0)?))
    };
    Some(format!(
        "MSE on {split}, as a share of persistence's: {}.",
        models.iter().map(share).collect::<Option<Vec<_>>>()?.join(", ")
    ))
}
