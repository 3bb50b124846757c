//! Activations, which the fused ops apply while their values are still in the cache.

use std::f32::consts::LOG2_E;

use anyhow::Result;
use candle_core::Tensor;
use pulp::Simd;

use crate::tensor::simd::{Lanes, Vectors, vectorized};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    /// x·Φ(x), with the normal distribution's own Φ.
    Gelu,
    /// x·σ(x).
    Silu,
}

impl Activation {
    pub fn plain(self, x: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Identity => x.clone(),
            Self::Gelu => x.gelu_erf()?,
            // Candle's own `silu` has a NaN for a gradient far below zero.
            Self::Silu => (x * (x * 0.5)?.tanh()?.affine(0.5, 0.5)?)?,
        })
    }

    /// Whether a backward pass needs the slopes.
    pub fn bends(self) -> bool {
        self != Self::Identity
    }

    /// Activates `values` in place. `slopes` gets the derivatives, unless it is empty.
    pub fn apply(self, values: &mut [f32], slopes: &mut [f32]) {
        vectorized!(simd => match self {
            Self::Identity => {}
            Self::Gelu => Self::Gelu.sweep(simd, values, slopes),
            Self::Silu => Self::Silu.sweep(simd, values, slopes),
        });
    }

    #[inline(always)]
    fn sweep<S: Simd>(self, simd: S, values: &mut [f32], slopes: &mut [f32]) {
        for at in simd.spans(values.len()) {
            let (value, slope) = self.with_slope(simd.load(values, at));
            value.store(values, at);
            if !slopes.is_empty() {
                slope.store(slopes, at);
            }
        }
    }

    #[inline(always)]
    pub fn with_slope<S: Simd>(self, x: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let one = x.0.splat(1.0);
        match self {
            Self::Identity => (x, one),
            Self::Gelu => {
                // Abramowitz and Stegun 26.2.17: the tail is the density times a polynomial, to 8e-8.
                let density = (x * x).mul_add(-0.5 * LOG2_E, -1.325_748).exp2();
                let t = one / x.abs().mul_add(0.231_641_9, one);
                let tail =
                    t.polynomial([1.330_274_5, -1.821_256, 1.781_477_9, -0.356_563_78, 0.319_381_53]) * t * density;
                let below = x.by_sign(tail, one - tail);
                (x * below, x.mul_add(density, below))
            }
            Self::Silu => {
                let small = (x.abs() * -LOG2_E).exp2();
                let gate = x.by_sign(small, one) / (small + one);
                let value = x * gate;
                (value, value.mul_add(one - gate, gate))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;

    #[test]
    fn values_and_slopes_match_the_closed_forms_far_into_the_tails() -> Result<()> {
        let points: Vec<f32> = (-2000..=2000).map(|step| step as f32 / 200.0).chain([-1e6, -200.0, 200.0]).collect();
        let x = Var::from_vec(points.iter().map(|&x| f64::from(x)).collect(), points.len(), &Device::Cpu)?;
        for activation in [Activation::Gelu, Activation::Silu] {
            let (mut values, mut slopes) = (points.clone(), points.clone());
            activation.apply(&mut values, &mut slopes);
            let exact = activation.plain(&x)?;
            let exact_slopes = exact.backward()?.get(&x).expect("x is a variable").to_vec1::<f64>()?;
            for (found, exact) in values.into_iter().chain(slopes).zip(exact.to_vec1()?.into_iter().chain(exact_slopes))
            {
                assert!(
                    (f64::from(found) - exact).abs() < 2e-6 * (1.0 + exact.abs()),
                    "{activation:?}: {found}, {exact}"
                );
            }
        }
        Ok(())
    }

    #[test]
    fn a_nan_is_not_hidden() {
        for activation in [Activation::Gelu, Activation::Silu] {
            let mut values = [f32::NAN];
            activation.apply(&mut values, &mut []);
            assert!(values[0].is_nan());
        }
    }
}
