//! Bradley and Terry's model of choice: the winner is chosen with probability σ(margin).

use anyhow::Result;
use candle_core::Tensor;
use rand::Rng;

use crate::tensor::random;

/// The sum of −log σ(margin), in a form that cannot overflow and is smooth at zero, where training starts.
pub fn loss(margins: &Tensor) -> Result<Tensor> {
    // To sum a scalar, Candle would ask CUDA for an allocation of no bytes.
    let margins = margins.flatten_all()?;
    let larger = margins.detach().neg()?.relu()?;
    Ok(((larger.neg()?.exp()? + (margins.neg()? - &larger)?.exp()?)?.log()? + larger)?.sum_all()?)
}

/// The share of choices that have a positive margin.
pub fn agreement(margins: &[f32]) -> f64 {
    margins.iter().filter(|&&margin| margin > 0.0).count() as f64 / margins.len() as f64
}

/// Which of so many choices a step learns from.
pub fn batch(seed: u64, step: usize, size: usize, choices: usize) -> Vec<usize> {
    let mut random = random::stream(seed, &[random::key("choices"), step as u64]);
    (0..size).map(|_| random.random_range(0..choices)).collect()
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn the_loss_is_the_logistic_one_even_far_out() -> Result<()> {
        for (margin, expected) in
            [(0.0, 2.0_f32.ln()), (3.0_f32.ln(), (4.0_f32 / 3.0).ln()), (-500.0, 500.0), (500.0, 0.0)]
        {
            let found: f32 = loss(&Tensor::new(&[margin], &Device::Cpu)?)?.to_scalar()?;
            assert!((found - expected).abs() < 1e-6, "{margin}: {found}");
        }
        Ok(())
    }
}
