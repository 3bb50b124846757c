//! The `sample` stage: pairs of candidate forecasts, for a judge to choose between.

use anyhow::{Result, ensure};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{at, require, within};
use super::named::Named;
use super::needs;
use crate::engine::{Invalid, Job, Kind, Need};
use crate::fields::{TRAIN, VALIDATION};
use crate::tables::{CandidateRow, Writer};
use crate::tensor::random;
use crate::tune::candidates::forecasts_writer;
use crate::tune::perturbation::Perturbation;

/// Makes pairs of candidates, each pair by one perturbation and its opposite.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sample {
    /// Any of `output`, `gaussian` and `perlin`.
    perturbations: Vec<Named<Perturbation>>,
    /// Pairs made by each perturbation.
    pairs: usize,
    /// Where the windows come from: `train` or `validation`.
    split: String,
}

impl Default for Sample {
    fn default() -> Self {
        Self { perturbations: vec![Named(Perturbation::default())], pairs: 200, split: TRAIN.to_owned() }
    }
}

impl Kind for Sample {
    const NAME: &'static str = "sample";
    const PRODUCES: &'static str = "candidates";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need::one("model")];
    const SEEDED: bool = true;
    const ON_DEVICE: bool = true;

    fn check(&self, _: &[&str]) -> Result<(), Invalid> {
        require("perturbations", !self.perturbations.is_empty(), "must list at least one")?;
        self.perturbations.iter().try_for_each(|one| at("perturbations", one.0.check()))?;
        let seen = [TRAIN, VALIDATION].contains(&self.split.as_str());
        require("split", seen, "must be `train` or `validation`: the other splits are kept for judging")?;
        within("pairs", self.pairs, 1..=1_000_000)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let windows = needs::windows(job)?;
        let model = needs::model(job, job.input("model")?, &windows)?;
        let network = model.forecaster()?;
        let mut rows = windows.of_split(&self.split, None)?;
        // One file holds forecasts of one shape.
        let shape = &rows[0].shape;
        rows.retain(|row| row.shape == *shape);
        let mut random = random::stream(job.seed(), &[random::key("candidates")]);
        rows.shuffle(&mut random);
        let perturbations = self.perturbations.iter().cycle().take(self.pairs * self.perturbations.len());
        let plans = perturbations.zip(rows.iter().cycle()).map(|(one, &row)| (&one.0, row, random.random::<u32>()));
        let plans: Vec<_> = plans.collect();

        job.set_total(plans.len() as u64);
        let (mut forecasts, mut table) =
            (forecasts_writer(job.out(), &windows.task, shape)?, Writer::create(job.out())?);
        for plans in plans.chunks(8 * rayon::current_num_threads()) {
            ensure!(!job.interrupted(), "interrupted");
            let pairs = plans.par_iter().map(|&(one, row, seed)| one.pair(&network, windows.sample(row)?, seed.into()));
            for (pair, &(perturbation, row, seed)) in pairs.collect::<Result<Vec<_>>>()?.iter().zip(plans) {
                for (forecast, sign) in pair.iter().zip([1.0, -1.0]) {
                    let candidate = forecasts.push(&[bytemuck::cast_slice(forecast)])?;
                    table.extend([CandidateRow {
                        candidate,
                        window: row.window,
                        perturbation: perturbation.name().to_owned(),
                        strength: sign * perturbation.strength(),
                        seed: seed.into(),
                        pair: candidate / 2,
                    }])?;
                }
            }
            job.advance(plans.len() as u64);
        }
        forecasts.finish().and(table.finish())
    }
}
