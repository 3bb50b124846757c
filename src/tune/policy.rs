//! PPO for a forecaster, which is taken as the mean μ of a Gaussian policy. Actions are antithetic pairs a = μ ± σε,
//! and an action's advantage is its reward less the mean over its state's actions.
//!
//! With d = (μ_new − μ)/σ, the probability ratio of one cell is exp(εd − d²/2).

use anyhow::Result;
use candle_core::Tensor;
use rand::Rng;

use crate::tensor::random;

/// Actions taken about a batch's forecasts.
pub struct Actions {
    mean: Tensor,
    sigma: Tensor,
    /// Each action's ε and advantage: for each cell, or for each state as `[batch, 1]`.
    taken: Vec<(Tensor, Tensor)>,
}

/// What is explored about. `sigma` has the shape of `mean`.
pub struct Exploration<'a> {
    pub mean: &'a Tensor,
    pub sigma: &'a Tensor,
    pub pairs: usize,
}

impl Exploration<'_> {
    /// Each cell has a reward of its own, −r²/σ², and so an advantage and a ratio of its own. A cell's reward hardly
    /// depends on the noise elsewhere, which a reward for the whole forecast would add to its gradient.
    pub fn by_cell(&self, random: &mut impl Rng, residual: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Actions> {
        // Each pair is its own baseline, which cancels the square of its noise as well.
        let (pair, reward) = (Exploration { pairs: 1, ..*self }, |action: &Tensor| {
            Ok((residual(action)? / self.sigma)?.sqr()?.neg()?)
        });
        let mut actions = pair.take(random, reward)?;
        for _ in 1..self.pairs {
            actions.taken.extend(pair.take(random, reward)?.taken);
        }
        let mut squares = Tensor::zeros((self.mean.dim(0)?, 1), self.mean.dtype(), self.mean.device())?;
        for (_, advantage) in &actions.taken {
            squares = (squares + advantage.sqr()?.mean_keepdim(1)?)?;
        }
        let size = squares.affine(1.0 / actions.taken.len() as f64, 1e-20)?.sqrt()?;
        for (_, advantage) in &mut actions.taken {
            *advantage = advantage.broadcast_div(&size)?;
        }
        Ok(actions)
    }

    /// `reward` gives a number for each state, or for each cell.
    pub fn take(&self, random: &mut impl Rng, reward: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Actions> {
        let (mut noises, mut rewards) = (Vec::new(), Vec::new());
        for _ in 0..self.pairs {
            let noise = random::normal(random, self.mean.shape(), self.mean.device())?.to_dtype(self.mean.dtype())?;
            for noise in [noise.neg()?, noise] {
                rewards.push(by_state(&reward(&(self.mean + (self.sigma * &noise)?)?)?)?);
                noises.push(by_state(&noise)?);
            }
        }
        let baseline =
            (rewards[1..].iter().try_fold(rewards[0].clone(), |sum, reward| sum + reward)? / rewards.len() as f64)?;
        let taken = noises.into_iter().zip(rewards).map(|(noise, reward)| Ok((noise, (reward - &baseline)?)));
        Ok(Actions { mean: by_state(self.mean)?, sigma: by_state(self.sigma)?, taken: taken.collect::<Result<_>>()? })
    }
}

impl Actions {
    /// The clipped surrogate loss of new forecasts, added up over the states.
    pub fn loss(&self, forecast: &Tensor, clip: f64) -> Result<Tensor> {
        let shift = ((by_state(forecast)? - &self.mean)? / &self.sigma)?;
        let (half_square, mut total) = ((shift.sqr()? * 0.5)?, Tensor::zeros((), shift.dtype(), shift.device())?);
        for (noise, advantage) in &self.taken {
            let mut log_ratio = ((noise * &shift)? - &half_square)?;
            if advantage.dims() != log_ratio.dims() {
                log_ratio = log_ratio.sum_keepdim(1)?;
            }
            // The cap only keeps a ratio that is far past the clip from overflowing.
            let ratio = log_ratio.minimum(20.0)?.exp()?;
            let gain = (&ratio * advantage)?.minimum(&(ratio.clamp(1.0 - clip, 1.0 + clip)? * advantage)?)?;
            total = (total - gain.mean(1)?.sum_all()?)?;
        }
        Ok((total / self.taken.len() as f64)?)
    }
}

/// `[batch, values]`.
pub fn by_state(values: &Tensor) -> Result<Tensor> {
    Ok(values.reshape((values.dim(0)?, ()))?)
}

/// `[batch, 1]`: the mean square of each state's values.
pub fn mean_square(values: &Tensor) -> Result<Tensor> {
    Ok(by_state(values)?.sqr()?.mean_keepdim(1)?)
}

#[cfg(test)]
mod tests {
    use candle_core::Var;

    use super::*;
    use crate::tensor::check::{self, noise};
    use crate::tensor::fused;

    fn slope(mean: &Tensor, loss: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let variable = Var::from_tensor(mean)?;
        Ok(fused::gradients(&loss(&variable)?, [&variable])?.remove(0).unwrap())
    }

    /// The largest gap between PPO's mean gradient and that of ½·ln(mean r²).
    fn gap(residual: impl Fn(&Tensor) -> Result<Tensor>, by_cell: bool) -> Result<f64> {
        let mean = noise(0, &[2, 6, 1]);
        let squares = mean_square(&residual(&mean)?)?;
        let sigma = squares.sqrt()?.unsqueeze(2)?.broadcast_as(mean.shape())?.contiguous()?;
        let (exploration, random) =
            (Exploration { mean: &mean, sigma: &sigma, pairs: 3000 }, &mut random::stream(0, &[]));
        let actions = match by_cell {
            true => exploration.by_cell(random, &residual)?,
            false => exploration.take(random, |action| Ok(((mean_square(&residual(action)?)? / &squares)? * -0.5)?))?,
        };
        // One action at a time, as a graph thousands of nodes deep would overflow the stack.
        let mut total = mean.zeros_like()?;
        for action in &actions.taken {
            let one = Actions { mean: actions.mean.clone(), sigma: actions.sigma.clone(), taken: vec![action.clone()] };
            total = (total + slope(&mean, |forecast| one.loss(forecast, 0.2))?.detach())?;
        }
        let direct = slope(&mean, |forecast| Ok((mean_square(&residual(forecast)?)?.log()?.sum_all()? * 0.5)?))?;
        check::error(&(total / actions.taken.len() as f64)?, &direct)
    }

    #[test]
    fn the_mean_gradient_is_the_direct_one() -> Result<()> {
        let target = noise(1, &[2, 6, 1]);
        assert!(gap(|forecast| Ok((forecast - &target)?), true)? < 0.06);
        let coupled = |forecast: &Tensor| Ok(((forecast + (forecast.roll(1, 1)? * 0.5)?)? - &target)?);
        assert!(gap(coupled, false)? < 0.08);
        Ok(())
    }

    #[test]
    fn past_the_clip_a_gain_has_no_gradient_and_a_loss_keeps_its_own() -> Result<()> {
        let [mean, sigma] = [0.0_f32, 1.0].map(|value| Tensor::full(value, (1, 2), &candle_core::Device::Cpu).unwrap());
        let taken = vec![(sigma.clone(), Tensor::new(&[[1.0_f32, -1.0]], mean.device())?)];
        let moved = (&sigma * 0.5)?;
        let actions = Actions { mean, sigma, taken };
        let found = slope(&moved, |forecast| actions.loss(forecast, 0.2))?.to_vec2::<f32>()?.remove(0);
        assert!(found[0] == 0.0 && (found[1] - 0.25 * 0.375_f32.exp()).abs() < 1e-6, "{found:?}");
        Ok(())
    }
}
