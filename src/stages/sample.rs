//! The `sample` stage: groups of candidate forecasts, for a judge to choose between.

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{at, require, within};
use super::named::Named;
use super::needs;
use crate::engine::{Invalid, Job, Kind, Need};
use crate::fields::{TRAIN, VALIDATION};
use crate::tables::{CandidateRow, WindowRow, Writer};
use crate::tensor::random;
use crate::tune::candidates::forecasts_writer;
use crate::tune::perturbation::{Perturbation, Variations};

/// Makes groups of candidate forecasts to compare, each group of one window and by one perturbation.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sample {
    /// Any of `output`, `gaussian`, `perlin`, `latent` and `codebook`.
    perturbations: Vec<Named<Perturbation>>,
    /// Groups made by each perturbation.
    pairs: usize,
    /// Candidates in each group.
    candidates: usize,
    /// Where the windows come from: `train` or `validation`.
    split: String,
}

impl Default for Sample {
    fn default() -> Self {
        Self { perturbations: vec![Named(Perturbation::default())], pairs: 200, candidates: 2, split: TRAIN.to_owned() }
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
        within("pairs", self.pairs, 1..=1_000_000).and(within("candidates", self.candidates, 2..=64))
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
        let plans = perturbations.zip(rows.iter().cycle());
        let plans: Vec<_> = plans.map(|(one, &row)| (&one.0, row, one.0.group(self.candidates, &mut random))).collect();
        let make = |(perturbation, row, group): &(&Perturbation, &WindowRow, Vec<CandidateRow>)| {
            let samples = [windows.sample(row)?];
            let batch = network.batch(&samples)?;
            let mut variations = Variations::new(&network, &batch);
            let forecast = |member: &CandidateRow| {
                let forecast = variations.forecast(perturbation, member.seed as u64, member.strength)?;
                Ok(network.physical(&samples, &forecast)?.remove(0))
            };
            group.iter().map(forecast).collect::<Result<Vec<_>>>()
        };

        job.set_total(plans.len() as u64);
        let (mut forecasts, mut table) =
            (forecasts_writer(job.out(), &windows.task, shape)?, Writer::create(job.out())?);
        for plans in plans.chunks(8 * rayon::current_num_threads()) {
            ensure!(!job.interrupted(), "interrupted");
            for (made, (_, row, group)) in plans.par_iter().map(make).collect::<Result<Vec<_>>>()?.iter().zip(plans) {
                for (forecast, member) in made.iter().zip(group) {
                    let candidate = forecasts.push(&[bytemuck::cast_slice(forecast)])?;
                    let (window, pair) = (row.window, candidate / self.candidates);
                    table.extend([CandidateRow { candidate, window, pair, ..member.clone() }])?;
                }
            }
            job.advance(plans.len() as u64);
        }
        forecasts.finish().and(table.finish())
    }
}
