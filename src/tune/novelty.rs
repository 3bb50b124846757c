//! Inputs that the model has not seen, and that need no truth: other parameters, more particles, or frames that the
//! user supplies. A reward is worth nothing on the training inputs, where the truth already says more.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use candle_core::{D, Tensor};
use rand::Rng;
use rand::seq::IndexedRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fields::{Batch, Geometry, Sample, UNLABELLED, Windows};
use crate::models::Network;
use crate::physics::Law;
use crate::tables::WindowRow;
use crate::train::lessons::number;

/// A state that has left this many standard deviations has blown up.
const WILDEST: f64 = 100.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Novelty {
    /// For each parameter, the least and the greatest factor on its value, drawn evenly in the logarithm. By default
    /// `[0.25, 4]` for the equation's own coefficients.
    factors: Option<BTreeMap<String, [f64; 2]>>,
    /// The fewest and the most particles, taken from superposed systems. By default from the data's count to 2.4 times it.
    particles: Option<[usize; 2]>,
    /// A split whose name starts with `unlabelled`, to take the inputs from in place of `train`.
    split: Option<String>,
    /// The most times that an input is replaced by its own forecast first, so that it settles into its new regime.
    /// By default 10, and 0 for particles or with forcing.
    advances: Option<usize>,
}

impl Novelty {
    pub fn check(&self) -> Result<()> {
        for (name, [least, most]) in self.factors.iter().flatten() {
            ensure!(
                0.0 < *least && least <= most && most.is_finite(),
                "the factors of `{name}` must be [least, most], above 0"
            );
        }
        let counts = self.particles.is_none_or(|[fewest, most]| 2 <= fewest && fewest <= most && most <= 1024);
        ensure!(counts, "`particles` must be [fewest, most], from 2 to 1024");
        let marked = self.split.as_ref().is_none_or(|split| split.starts_with(UNLABELLED));
        ensure!(marked, "`split` must start with `{UNLABELLED}`, which keeps it from being judged on as well");
        ensure!(self.advances.is_none_or(|advances| advances <= 1000), "`advances` may be 1000 at most");
        Ok(())
    }
}

/// Draws batches of new inputs.
pub struct Source<'a> {
    windows: &'a Windows,
    rows: Vec<&'a WindowRow>,
    /// A parameter's place, and the logarithms of its factors.
    factors: Vec<(usize, [f64; 2])>,
    particles: Option<[usize; 2]>,
    advances: usize,
    /// Whether the inputs lie outside the training data.
    pub is_new: bool,
}

impl<'a> Source<'a> {
    /// Starts from the windows of `split`, unless the user has supplied others.
    pub fn new(novelty: &Novelty, law: Option<&Law>, windows: &'a Windows, split: &str) -> Result<Self> {
        let task = &windows.task;
        let own = || law.iter().flat_map(|law| law.varied(task)).map(|name| (name, [0.25, 4.0])).collect();
        let place = |(name, factors): (String, [f64; 2])| {
            let known: Vec<_> = task.parameters.iter().map(|channel| channel.name.as_str()).collect();
            let place = known.iter().position(|known| *known == name);
            Ok((
                place.with_context(|| {
                    format!("`factors` names `{name}`, but the parameters are [{}]", known.join(", "))
                })?,
                factors.map(f64::ln),
            ))
        };
        let factors = novelty.factors.clone().unwrap_or_else(own).into_iter().map(place).collect::<Result<Vec<_>>>()?;
        let count = task.geometry.axes().is_err().then(|| task.geometry.cells());
        ensure!(count.is_some() || novelty.particles.is_none(), "`particles` is set, but the data is a grid");
        let particles = count.map(|count| novelty.particles.unwrap_or([count, (12 * count).div_ceil(5)]));
        let advances = novelty.advances.unwrap_or(if count.is_some() || !task.forcing.is_empty() { 0 } else { 10 });
        ensure!(
            advances == 0 || task.forcing.is_empty(),
            "`advances` must be 0, as the forcing further on is not known"
        );

        let mut rows = windows.of_split(novelty.split.as_deref().unwrap_or(split), None)?;
        let shape = &rows[0].shape;
        rows.retain(|row| row.shape == *shape);
        let is_new = !factors.is_empty() || particles != count.map(|count| [count; 2]) || novelty.split.is_some();
        Ok(Self { windows, rows, factors, particles, advances, is_new })
    }

    /// Cells or particles in a typical state.
    pub fn cells(&self) -> usize {
        self.rows[0].shape.iter().product()
    }

    /// It reads the windows' history alone, never what follows it.
    pub fn draw(&self, states: usize, random: &mut impl Rng, forecaster: &Network) -> Result<Batch> {
        let particles = self.particles.map(|[fewest, most]| random.random_range(fewest..=most));
        let samples = (0..states).map(|_| self.sample(particles, random)).collect::<Result<Vec<_>>>()?;
        let mut batch = Batch::new(&samples, forecaster.task(), forecaster.device())?;
        for _ in 0..random.random_range(0..=self.advances) {
            let (forecast, past) = (forecaster.predict(&batch, None)?, batch.history.values.dim(D::Minus1)?);
            if !(0.0..WILDEST * WILDEST).contains(&number(&forecast.sqr()?.mean_all()?)?) {
                break;
            }
            let frames = Tensor::cat(&[&batch.history.values, &forecast], D::Minus1)?;
            batch.history.values =
                batch.history.hide(&frames.narrow(D::Minus1, forecast.dim(D::Minus1)?, past)?.contiguous()?)?;
        }
        Ok(batch)
    }

    fn sample(&self, particles: Option<usize>, random: &mut impl Rng) -> Result<Sample> {
        // Two windows of one trajectory would put a particle beside itself.
        let systems = particles.map_or(1, |count| count.div_ceil(self.cells()));
        let mut rows: Vec<&WindowRow> = Vec::new();
        for attempt in 0.. {
            let row = *self.rows.choose(random).context("there are no windows to start from")?;
            if attempt > 100 * systems || rows.iter().all(|other| other.trajectory != row.trajectory) {
                rows.push(row);
            }
            if rows.len() == systems {
                break;
            }
        }
        let mut sample = self.windows.sample(rows[0])?;
        for other in rows[1..].iter().map(|row| self.windows.sample(row)) {
            let other = other?;
            sample.history.extend(other.history);
            sample.forcing.extend(other.forcing);
            sample.statics.extend(other.statics);
        }
        if let Some(count) = particles {
            for values in [&mut sample.history, &mut sample.forcing, &mut sample.statics] {
                values.truncate(values.len() / (systems * self.cells()) * count);
            }
            sample.geometry = Geometry::Particles(count);
        }
        for &(place, [least, most]) in &self.factors {
            sample.parameters[place] *= random.random_range(least..=most).exp() as f32;
        }
        Ok(sample)
    }
}
