//! Forecasts that an equation guides as they are made: each is corrected by its residual, or a beam search keeps the
//! rollouts whose residuals add up to least.

use anyhow::Result;
use candle_core::{D, Tensor};

use crate::fields::{Batch, Sample};
use crate::models::{Forecaster, Network, Rollout};
use crate::physics::{Law, Residual};
use crate::tensor::random;
use crate::train::lessons::number;
use crate::tune::perlin::perlin;

/// Proposals are smooth, since white ones only add to a residual. This is their size in cells.
const PROPOSAL_SCALE: f64 = 4.0;
/// Their size as a share of the residual's.
const PROPOSAL_SIZE: f64 = 0.2;
const PROPOSAL_PAIRS: usize = 2;

pub struct Guided<'a> {
    pub network: &'a Network<'a>,
    pub law: &'a Law,
    /// Tries of y ← y − αr on each forecast. α starts at ½ and is halved whenever the residual does not fall.
    pub corrections: usize,
    /// Rollouts kept at each step. With 0, nothing is proposed beside the network's own forecast.
    pub beams: usize,
}

/// A normalised forecast, its residual, and that one's mean square.
type Checked = (Tensor, Tensor, f64);

impl Guided<'_> {
    /// The mean square of the residual of the network's own first forecast, in normalised units.
    pub fn residual(&self, sample: &Sample) -> Result<f64> {
        let (batch, residual) = self.bind(Rollout::new(self.network.task(), sample).input())?;
        Ok(checked(&residual, self.network.predict(&batch, None)?)?.2)
    }

    fn bind(&self, sample: &Sample) -> Result<(Batch, Residual)> {
        let batch = Batch::new(std::slice::from_ref(sample), self.network.task(), self.network.device())?;
        let residual = self.law.residual(self.network.task(), &batch)?;
        Ok((batch, residual))
    }

    /// Each way to go on from a rollout, with its cost.
    fn branches<'r>(&self, rollout: &Rollout<'r>, step: usize) -> Result<Vec<(Rollout<'r>, f64)>> {
        let (sample, (batch, residual)) = (rollout.input(), self.bind(rollout.input())?);
        let (mut best, mut share) = (checked(&residual, self.network.predict(&batch, None)?)?, 0.5);
        for _ in 0..self.corrections {
            let corrected = checked(&residual, (&best.0 - (&best.1 * share)?)?)?;
            (best, share) = if corrected.2 < best.2 { (corrected, share) } else { (best, share / 2.0) };
        }
        let (forecast, random) = (&best.0, &mut random::stream(sample.window as u64, &[step as u64]));
        let mut proposals = vec![(forecast.clone(), best.2)];
        for _ in 0..if self.beams > 0 { PROPOSAL_PAIRS } else { 0 } {
            let scale = if batch.geometry.axes().is_ok() { PROPOSAL_SCALE } else { 1.0 };
            let noise = perlin(random, &batch.geometry.shape(), scale, forecast.dim(D::Minus1)?);
            let noise =
                (Tensor::from_vec(noise, forecast.shape(), forecast.device())? * (PROPOSAL_SIZE * best.2.sqrt()))?;
            for proposal in [(forecast + &noise)?, (forecast - &noise)?] {
                proposals.push(checked(&residual, proposal).map(|(proposal, _, cost)| (proposal, cost))?);
            }
        }
        let branch = |(proposal, cost): (Tensor, f64)| {
            let mut branch = rollout.clone();
            branch.push(&self.network.physical(std::slice::from_ref(sample), &proposal)?[0]);
            Ok((branch, cost))
        };
        proposals.into_iter().map(branch).collect()
    }
}

impl Forecaster for Guided<'_> {
    fn forecast(&self, samples: &[Sample]) -> Result<Vec<Vec<f32>>> {
        let search = |sample| {
            let start = Rollout::new(self.network.task(), sample);
            let steps = start.steps();
            Ok(beam_search(start, steps, self.beams.max(1), |rollout, step| self.branches(rollout, step))?.forecast)
        };
        samples.iter().map(search).collect()
    }
}

fn checked(residual: &Residual, forecast: Tensor) -> Result<Checked> {
    let residual = residual.of(&forecast)?;
    let square = number(&residual.sqr()?.mean_all()?)?;
    Ok((forecast, residual, square))
}

/// The end of the cheapest path of `steps` steps that is found by keeping `beams` paths at each.
fn beam_search<S>(
    start: S,
    steps: usize,
    beams: usize,
    branches: impl Fn(&S, usize) -> Result<Vec<(S, f64)>>,
) -> Result<S> {
    let mut kept = vec![(start, 0.0)];
    for step in 0..steps {
        let mut grown = Vec::new();
        for (state, cost) in &kept {
            grown.extend(branches(state, step)?.into_iter().map(|(next, more)| (next, cost + more)));
        }
        grown.sort_by(|a: &(S, f64), b| a.1.total_cmp(&b.1));
        grown.truncate(beams);
        kept = grown;
    }
    Ok(kept.swap_remove(0).0)
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    #[test]
    fn a_wide_beam_matches_exhaustive_search_and_a_narrow_one_is_greedy() -> Result<()> {
        let mut greedy_misses = 0;
        for seed in 0..30 {
            // A path is a number in base 3, after a leading 1.
            let cost = |path: u64| random::stream(seed, &[path]).random::<f64>();
            let branches =
                |path: &u64, _| Ok((0..3).map(|digit| 3 * path + digit).map(|next| (next, cost(next))).collect());
            let total = |path: u64| [1, 3, 9, 27].map(|place| cost(path / place)).iter().sum::<f64>();
            let best = (81..162).min_by(|&a, &b| total(a).total_cmp(&total(b))).unwrap();
            assert_eq!(beam_search(1, 4, 27, branches)?, best);
            greedy_misses += usize::from(beam_search(1, 4, 1, branches)? != best);
        }
        assert!(greedy_misses > 5);
        Ok(())
    }
}
