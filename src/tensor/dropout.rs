//! Dropout of whole channels (Tompson et al. 2015).
//!
//! A sample keeps or loses a channel in all its cells. So an ensemble's members are as smooth as the model makes
//! them, keep its symmetries, and agree where tiles overlap.

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};
use rand::Rng;

use crate::tensor::fused::{self, Op};
use crate::tensor::simd::{Vectors, vectorized};
use crate::tensor::{Scope, random};

pub struct Dropout {
    rate: f64,
    key: u64,
}

impl Dropout {
    /// Each scope draws masks of its own.
    pub fn new(scope: &Scope, rate: f64) -> Self {
        Self { rate, key: scope.key() }
    }

    /// `x` is `[batch, .., channels]`, with a seed for each sample. Without seeds it is returned as it is.
    pub fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let Some(seeds) = seeds.filter(|_| self.rate > 0.0) else { return Ok(x.clone()) };
        let (batch, channels) = (x.dim(0)?, x.dim(D::Minus1)?);
        ensure!(seeds.len() == batch, "{} dropout seeds for {batch} samples", seeds.len());
        let kept = (1.0 - self.rate).recip() as f32;
        let mask = |&seed: &u64| {
            let mut rng = random::stream(seed, &[self.key]);
            (0..channels).map(move |_| if rng.random::<f64>() < self.rate { 0.0 } else { kept })
        };
        fused::apply(Scale { factors: seeds.iter().flat_map(mask).collect(), channels }, &[x], x.shape())
    }
}

struct Scale {
    /// `[batch, channels]`.
    factors: Vec<f32>,
    channels: usize,
}

impl Scale {
    fn scale(&self, mut values: Vec<f32>) -> Vec<f32> {
        let sample = values.len() / (self.factors.len() / self.channels);
        for (sample, factors) in values.chunks_mut(sample).zip(self.factors.chunks(self.channels)) {
            vectorized!(simd => for cell in sample.chunks_exact_mut(self.channels) {
                for at in simd.spans(self.channels) {
                    (simd.load(cell, at) * simd.load(factors, at)).store(cell, at);
                }
            });
        }
        values
    }
}

impl Op for Scale {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (x, batch) = (&inputs[0], inputs[0].dim(0)?);
        let factors = Tensor::from_slice(&self.factors, (batch, 1, self.channels), x.device())?.to_dtype(x.dtype())?;
        Ok(x.reshape((batch, (), self.channels))?.broadcast_mul(&factors)?.reshape(x.shape())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (self.scale(inputs[0].to_vec()), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![self.scale(gradient)]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{DType, Device};

    use super::*;
    use crate::tensor::check;

    #[test]
    fn a_mask_follows_its_sample_and_keeps_the_mean() -> Result<()> {
        let dropout = Dropout { rate: 0.25, key: 0 };
        let ones = Tensor::ones((2, 1, 4000), DType::F32, &Device::Cpu)?;
        let masks = |seeds: [u64; 2]| Ok::<_, anyhow::Error>(dropout.forward(&ones, Some(&seeds))?.to_vec3::<f32>()?);
        let (first, second) = (masks([1, 2])?, masks([3, 1])?);
        assert!(first[0] == second[1] && first[0] != first[1]);
        assert!((first[0][0].iter().sum::<f32>() / 4000.0 - 1.0).abs() < 0.03);
        check::twins(&[check::noise(0, &[2, 3, 5, 19])], |x| dropout.forward(&x[0], Some(&[1, 2])))
    }
}
