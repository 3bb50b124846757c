//! The `evaluate` stage: metrics with intervals for each model and for persistence, and a verdict on each tuned model.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{MOST_FRAMES, at, at_least_one, require, within};
use super::entrants::{Entrant, PERSISTENCE};
use super::named::Named;
use super::{needs, weights};
use crate::engine::{Invalid, Job, Kind, Need, Pattern};
use crate::fields::{Sample, TEST, TRAIN, UNLABELLED, VALIDATION, Windows};
use crate::metrics::{Contest, Evaluation, Metric, TRUTH, figure};
use crate::models::{Method, Network, Persistence};
use crate::tables::{self, MetricRow, RobustnessRow, WindowRow};
use crate::tune::contender::Contender;
use crate::tune::guide::Guided;
use crate::tune::stand_in::StandIn;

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
    /// Dropout passes of each model that has dropout, for the metrics that score an ensemble.
    members: usize,
    /// Deep ensembles, each of some of the needs: `{ deep = ["a", "b"] }`. In a sweep, a stage stands for all its variants.
    ensembles: BTreeMap<String, Vec<String>>,
    /// Also scores each model that was tuned by an equation with this many corrections, as `<model>+corrected`.
    corrections: usize,
    /// Also scores each such model with a beam search this wide, as `<model>+search`.
    beams: usize,
    /// Levels of white noise on the input, in normalised units, to measure the MSE under.
    noise: Vec<f64>,
    /// A folder with the `model.safetensors` of the metric `perceptual`, in place of the one from Hugging Face.
    weights: Option<String>,
}

impl Default for Evaluate {
    fn default() -> Self {
        Self {
            metrics: vec![Named(Metric::mse()), Named(Metric::nrmse_std())],
            splits: None,
            max_windows: None,
            horizon: None,
            members: 8,
            ensembles: BTreeMap::new(),
            corrections: 0,
            beams: 0,
            noise: Vec::new(),
            weights: None,
        }
    }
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
        within("members", self.members, 2..=256).and(within("corrections", self.corrections, 0..=64))?;
        within("beams", self.beams, 0..=256)?;
        self.noise.iter().try_for_each(|&level| within("noise", level, 0.0..=100.0))?;
        weights::check(self.weights.as_deref(), &self.listed())?;
        at("metrics", Metric::check_all(&self.listed()))
    }

    fn files(&self) -> Vec<Pattern> {
        weights::files(self.weights.as_deref())
    }

    fn gathers(&self) -> bool {
        true
    }

    fn run(&self, job: &Job) -> Result<()> {
        let windows = needs::windows(job)?;
        let entrants = job.inputs("model").into_iter().map(|input| Entrant::load(job, input, &windows));
        let entrants = entrants.collect::<Result<Vec<_>>>()?;
        let (splits, windows) = (self.splits(&windows)?, self.extended(windows));
        let mut metrics = self.metrics.iter().map(|one| weights::listed(job, &one.0)).collect::<Result<Vec<_>>>()?;
        let mse = Metric::mse().label_among(&mut metrics);
        let mut contests = Vec::new();
        for entrant in &entrants {
            let (metric, caveat) = match &entrant.training.tuned_for {
                Some(metric) => (Some(weights::inherited(job, &Metric::deserialize(metric)?)?), None),
                None if entrant.training.method == Method::Dpo => {
                    StandIn::open(entrant.input.path())?.map(|one| (one.metric, one.caveat)).unzip()
                }
                None => continue,
            };
            let metric = metric.map(|metric| metric.label_among(&mut metrics));
            contests.extend((!entrant.training.is_fixed_transform()).then(|| Contest {
                model: entrant.input.name(),
                control: entrant.control(&entrants),
                yardstick: entrant.yardstick(&entrants),
                metric,
                caveat,
                mse: mse.clone(),
            }));
        }

        let networks = entrants.iter().map(|one| one.model.forecaster()).collect::<Result<Vec<_>>>()?;
        let contenders = self.contenders(&entrants, &networks, &windows)?;
        let names: Vec<_> = contenders.iter().map(|(name, _)| name.as_str()).collect();
        let members = if metrics.iter().any(Metric::needs_members) { self.members } else { 0 };
        let forecasts = |samples: &[Sample]| {
            ensure!(!job.interrupted(), "interrupted");
            job.advance(samples.len() as u64);
            let forecast = |(name, contender): &(String, Contender)| {
                contender.forecast(samples, &windows.task, members).with_context(|| format!("`{name}` cannot forecast"))
            };
            contenders.iter().map(forecast).collect()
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
        figures.extend(evaluation.finish()?);
        self.write_robustness(job, &contenders, &windows, &splits)?;

        let lines = verdicts.iter().map(|verdict| verdict.statement.clone()).chain(against_persistence(&figures, &mse));
        lines.take(MOST_SUMMARISED).for_each(|line| job.summary(line));
        tables::write(job.out(), entrants.iter().map(|one| one.row(&entrants, windows.is_simulated())))?;
        tables::write(job.out(), figures)?;
        tables::write(job.out(), comparisons)?;
        tables::write(job.out(), verdicts)
    }
}

impl Evaluate {
    /// Each model, then its guided forms; the ensembles; and persistence last.
    fn contenders<'a>(
        &self,
        entrants: &'a [Entrant],
        networks: &'a [Network],
        windows: &'a Windows,
    ) -> Result<Vec<(String, Contender<'a>)>> {
        let mut contenders = Vec::new();
        for (Entrant { input, law, .. }, network) in entrants.iter().zip(networks) {
            contenders.push((input.name().to_owned(), Contender::Network(network, law.as_ref())));
            for (form, corrections, beams) in [("corrected", self.corrections, 0), ("search", 0, self.beams)] {
                if let Some(law) = law.as_ref().filter(|_| corrections + beams > 0) {
                    let guided = Guided { network, law, corrections, beams };
                    contenders.push((format!("{}+{form}", input.name()), Contender::Other(Box::new(guided))));
                }
            }
        }
        let guided = self.corrections + self.beams == 0 || contenders.len() > entrants.len();
        ensure!(guided, "`corrections` and `beams` need a model that `ppo` has tuned by an equation");
        for (name, stages) in &self.ensembles {
            let taken =
                [PERSISTENCE, TRUTH].contains(&name.as_str()) || contenders.iter().any(|(other, _)| other == name);
            ensure!(!taken, "the ensemble `{name}` has the name of another model");
            for stage in stages {
                let needed = entrants.iter().any(|one| one.input.stage() == stage);
                ensure!(needed, "the ensemble `{name}` names `{stage}`, which is not in `needs`");
            }
            let chosen =
                entrants.iter().zip(networks).filter(|(one, _)| stages.iter().any(|stage| stage == one.input.stage()));
            let members: Vec<_> = chosen.map(|(_, network)| network).collect();
            ensure!(members.len() > 1, "the ensemble `{name}` needs two models or more");
            contenders.push((name.clone(), Contender::Ensemble(members)));
        }
        contenders.push((PERSISTENCE.to_owned(), Contender::Other(Box::new(Persistence(&windows.task)))));
        Ok(contenders)
    }

    fn write_robustness(
        &self,
        job: &Job,
        contenders: &[(String, Contender)],
        windows: &Windows,
        splits: &[Vec<&WindowRow>],
    ) -> Result<()> {
        let mut table = Vec::new();
        for (rows, (model, contender)) in splits.iter().flat_map(|rows| contenders.iter().map(move |one| (rows, one))) {
            for &noise in &self.noise {
                ensure!(!job.interrupted(), "interrupted");
                table.push(RobustnessRow { model: model.clone(), ..contender.under_noise(windows, rows, noise)? });
            }
        }
        if table.is_empty() { Ok(()) } else { tables::write(job.out(), table) }
    }

    fn listed(&self) -> Vec<Metric> {
        self.metrics.iter().map(|metric| metric.0.clone()).collect()
    }

    /// Test first, as the one that readers look for.
    fn splits(&self, windows: &Windows) -> Result<Vec<String>> {
        let mut splits: Vec<&str> = match &self.splits {
            Some(listed) => listed.iter().map(String::as_str).collect(),
            None => {
                windows.splits().into_iter().filter(|&split| split != TRAIN && !split.starts_with(UNLABELLED)).collect()
            }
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

/// Each model's error on the first split, as a share of persistence's.
fn against_persistence(figures: &[MetricRow], mse: &str) -> Option<String> {
    let split = &figures.first()?.split;
    let whole =
        |row: &&MetricRow| row.split == *split && row.metric == mse && row.lead.is_none() && row.channel.is_none();
    let rows: Vec<_> = figures.iter().filter(whole).collect();
    let (persistence, models) = rows.split_last().filter(|(_, models)| models.len() <= MOST_SUMMARISED)?;
    let share = |row: &&MetricRow| {
        Some(format!("{} {}", row.model, figure(row.value? / persistence.value.filter(|&error| error > 0.0)?)))
    };
    Some(format!(
        "MSE on {split}, as a share of persistence's: {}.",
        models.iter().map(share).collect::<Option<Vec<_>>>()?.join(", ")
    ))
}
