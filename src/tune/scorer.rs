//! The scorer S(p, y) = −Σ wᵢ·dᵢ(p, y), with w ≥ 0. It can only prefer what is nearer the truth, so tuning cannot game
//! it, and its weights say what the judge cares about.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fields::{Channel, Masked, Task, Windows, spread};
use crate::tables::{HistoryRow, WeightRow};
use crate::tensor::{Init, Parameters, resident};
use crate::train::fit::{Objective, Schedule, Supervisor, fit};
use crate::train::step::{self, Gradient};
use crate::tune::bradley_terry;
use crate::tune::choices::{Choice, Choices};
use crate::tune::distances::{Distances, QUANTILES};
use crate::tune::dpo::Score;
use crate::tune::held_out::HeldOut;

const SCORER_FILE: &str = "scorer.json";
const WEIGHTS: &str = "weights";
/// Windows, and cells of each, that the thresholds of events are taken from.
const SAMPLED: (usize, usize) = (64, 1 << 14);

#[derive(Serialize, Deserialize)]
pub struct Scorer {
    distances: Distances,
    /// For each family.
    weights: Vec<Vec<f64>>,
    pub held_out: Option<HeldOut>,
}

pub struct Fitted {
    pub scorer: Scorer,
    pub weights: Vec<WeightRow>,
    pub history: Vec<HistoryRow>,
    /// The share of the preferences that it orders as the judge did.
    pub agreement: f64,
}

impl Scorer {
    pub fn fit(choices: &Choices, schedule: Schedule, device: &Device, supervisor: &dyn Supervisor) -> Result<Fitted> {
        let distances = distances(&choices.windows.task, choices.len(), |index| Ok(choices.get(index)?.truth))?;
        let each = (0..choices.len()).into_par_iter().map(|index| gaps(&distances, choices.get(index)?, device));
        let gaps = Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0)?;
        let weighing = Weighing::fit(&gaps, schedule, supervisor)?;
        let windows: Vec<_> = choices.rows.iter().map(|row| row.window).collect();
        let (margins, held_out) = (weighing.margins(&gaps)?, HeldOut::measure(&gaps, &windows, &choices.telling())?);

        let (scaled, sizes) = (weighing.weights.to_vec1::<f32>()?, weighing.sizes.to_vec1::<f32>()?);
        let total = scaled.iter().sum::<f32>().max(f32::MIN_POSITIVE);
        let mut families: Vec<_> = Distances::families().map(|family| distances.describe(family)).collect();
        for (row, (weight, size)) in families.iter_mut().flatten().zip(scaled.iter().zip(sizes)) {
            (row.weight, row.share) = ((weight / size).into(), (weight / total).into());
        }
        let weights = families.iter().map(|rows| rows.iter().map(|row| row.weight).collect()).collect();
        Ok(Fitted {
            scorer: Self { distances, weights, held_out },
            weights: families.concat(),
            history: weighing.history,
            agreement: bradley_terry::agreement(&margins),
        })
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        std::fs::write(folder.join(SCORER_FILE), serde_json::to_vec_pretty(self)?).context("cannot write scorer.json")
    }

    /// `None` if the folder holds no scorer of this kind.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(SCORER_FILE);
        file.try_exists()?.then(|| Ok(serde_json::from_slice(&std::fs::read(file)?)?)).transpose()
    }

    pub fn channels(&self) -> &[Channel] {
        &self.distances.channels
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.iter().flatten().sum()
    }

    /// Refuses a scorer that was fitted in other units than those of `windows`.
    pub fn load(folder: &Path, windows: &Windows) -> Result<Self> {
        let scorer = Self::open(folder)?.context("there is no scorer.json")?;
        ensure!(
            scorer.distances.channels == windows.task.state,
            "the scorer was fitted on other windows than those in `needs`"
        );
        Ok(scorer)
    }
}

impl Score for Scorer {
    fn scores(&self, forecast: &Tensor, truth: &Masked) -> Result<Tensor> {
        let forecast = truth.hide(forecast)?;
        let mut scores = Tensor::zeros(forecast.dim(0)?, forecast.dtype(), forecast.device())?;
        let families = Distances::families().zip(&self.weights);
        for (family, weights) in families.filter(|(_, weights)| weights.iter().any(|&weight| weight > 0.0)) {
            let weights = resident::like(weights, &forecast)?;
            scores = (scores - self.distances.measure(family, &forecast, truth)?.broadcast_mul(&weights)?.sum(1)?)?;
        }
        Ok(scores)
    }
}

/// How much further from the truth the loser is than the winner, by each distance.
pub fn gaps(distances: &Distances, choice: Choice, device: &Device) -> Result<Tensor> {
    let (pair, truth) = choice.tensors(&distances.channels, device)?;
    let measured = Distances::families().map(|family| distances.measure(family, &pair, &truth));
    let measured = Tensor::cat(&measured.collect::<Result<Vec<_>>>()?, 1)?;
    Ok((measured.get(1)? - measured.get(0)?)?)
}

/// With the thresholds of events taken from some of `count` truths.
pub fn distances(task: &Task, count: usize, truth: impl Fn(usize) -> Result<Vec<f32>>) -> Result<Distances> {
    let axes = task.geometry.axes()?.iter().map(|axis| axis.name.clone()).collect();
    let (mut sizes, channels) = (Vec::new(), &task.state);
    for index in spread(count, SAMPLED.0) {
        let truth = truth(index)?;
        let normalised =
            truth.iter().zip(channels.iter().cycle()).map(|(&value, channel)| channel.normalise(value).abs());
        // Rain is mostly dry, and its quantiles would otherwise all be zero.
        let wet: Vec<f32> = normalised.filter(|&size| size > 0.0).collect();
        sizes.extend(wet.iter().step_by((wet.len() / SAMPLED.1) | 1));
    }
    sizes.sort_by(f32::total_cmp);
    let quantile =
        |share: f64| sizes.get((share * sizes.len() as f64) as usize).map_or(1.0, |&size| f64::from(size).max(1e-3));
    Ok(Distances::new(channels.clone(), axes, QUANTILES.map(quantile)))
}

/// Weights for the distances, each of which is first divided by its size.
pub struct Weighing {
    weights: Tensor,
    sizes: Tensor,
    history: Vec<HistoryRow>,
}

impl Weighing {
    /// `gaps` is `[choices, distances]`.
    pub fn fit(gaps: &Tensor, schedule: Schedule, supervisor: &dyn Supervisor) -> Result<Self> {
        // A distance that never differs within a pair is rounding, which must not be scaled up into evidence.
        let sizes = gaps.sqr()?.mean(0)?.sqrt()?.maximum(1e-4)?;
        let parameters = Parameters::new(0, gaps.device());
        let weights = parameters.tracked().get(WEIGHTS, sizes.dims(), Init::Constant(0.0))?;
        let mut objective = BradleyTerry { parameters: &parameters, weights, gaps: gaps.broadcast_div(&sizes)? };
        let history = fit(&parameters, &mut objective, schedule, supervisor)?;
        Ok(Self { weights: objective.weights.detach(), sizes, history })
    }

    pub fn margins(&self, gaps: &Tensor) -> Result<Vec<f32>> {
        Ok(gaps.broadcast_div(&self.sizes)?.broadcast_mul(&self.weights)?.sum(1)?.to_vec1()?)
    }
}

/// −log σ(S(winner) − S(loser)), averaged over n preferences, with an L1 penalty of 2/n.
struct BradleyTerry<'a> {
    parameters: &'a Parameters,
    weights: Tensor,
    /// `[preferences, distances]`, each distance scaled to unit root mean square.
    gaps: Tensor,
}

impl BradleyTerry<'_> {
    fn margins(&self) -> Result<Tensor> {
        Ok(self.gaps.broadcast_mul(&self.weights)?.sum(1)?)
    }
}

impl Objective for BradleyTerry<'_> {
    fn gradient(&mut self, _: usize) -> Result<Gradient> {
        step::gradient(self.parameters, 1, 1, |_| {
            let margins = self.margins()?;
            let penalised = (bradley_terry::loss(&margins)? + (self.weights.sum_all()? * 2.0)?)?;
            Ok((penalised / margins.elem_count() as f64)?.into())
        })
    }

    fn constrain(&self) -> Result<()> {
        Ok(self.parameters.variables()[WEIGHTS].set(&self.weights.detach().relu()?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::noise;
    use crate::train::fit::testing::Watcher;

    #[test]
    fn the_fit_finds_the_judges_weights_and_makes_none_negative() -> Result<()> {
        // The judge weighs the first distance twice the second, ignores the third, and likes the fourth.
        let raw = noise(0, &[600, 4]);
        let verdicts =
            raw.broadcast_mul(&Tensor::new(&[2.0_f32, 1.0, 0.0, -0.5], &Device::Cpu)?)?.sum_keepdim(1)?.sign()?;
        let parameters = Parameters::new(0, &Device::Cpu);
        let weights = parameters.tracked().get(WEIGHTS, &[4], Init::Constant(0.0))?;
        let mut objective = BradleyTerry { parameters: &parameters, weights, gaps: raw.broadcast_mul(&verdicts)? };
        fit(&parameters, &mut objective, Schedule { steps: 500, learning_rate: 0.1 }, &Watcher::new(None))?;
        let weights = objective.weights.to_vec1::<f32>()?;
        assert!(
            (weights[0] / weights[1] - 2.0).abs() < 0.3 && weights[2] < 0.1 * weights[0] && weights[3] == 0.0,
            "{weights:?}"
        );
        Ok(())
    }
}
