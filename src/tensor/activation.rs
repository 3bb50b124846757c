//! Activations, which the fused ops apply while their values are still in the cache.

use std::f32::consts::LOG2_E;

use anyhow::Result;
use candle_core::Tensor;
use pulp::Simd;

use crate::tensor::dense::zeros_if;
use crate::tensor::fused::{self, Op};
use crate::tensor::simd::{self, Lanes, Vectors, vectorized};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    /// x·Φ(x), with the normal distribution's own Φ.
    Gelu,
    /// x·σ(x).
    Silu,
    /// x, times this slope below zero.
    Leaky(f32),
    Tanh,
}

impl Activation {
    pub const RELU: Self = Self::Leaky(0.0);

    /// On its own, where no layer takes it in.
    pub fn forward(self, x: &Tensor) -> Result<Tensor> {
        fused::apply(Alone(self), &[x], x.shape())
    }

    pub fn plain(self, x: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Identity => x.clone(),
            Self::Gelu => x.gelu_erf()?,
            // Candle's own `silu` has a NaN for a gradient far below zero.
            Self::Silu => (x * (x * 0.5)?.tanh()?.affine(0.5, 0.5)?)?,
            Self::Leaky(slope) => {
                (x * x.ge(0.0)?.to_dtype(x.dtype())?.affine(1.0 - f64::from(slope), slope.into())?)?
            }
            Self::Tanh => x.tanh()?,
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
            Self::Leaky(slope) => Self::Leaky(slope).sweep(simd, values, slopes),
            Self::Tanh => Self::Tanh.sweep(simd, values, slopes),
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
            Self::Leaky(slope) => {
                let slope = x.by_sign(x.0.splat(slope), one);
                (x * slope, slope)
            }
            Self::Tanh => {
                let small = (x.abs() * (-2.0 * LOG2_E)).exp2();
                let size = (one - small) / (one + small);
                (x.by_sign(-size, size), one - size * size)
            }
        }
    }
}

/// An activation as an op of its own.
struct Alone(Activation);

impl Op for Alone {
    /// The slopes.
    type Saved = Vec<f32>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.0.plain(&inputs[0])
    }

    fn forward(&self, inputs: &[&[f32]], training: bool) -> (Vec<f32>, Vec<f32>) {
        let (mut values, mut slopes) = (inputs[0].to_vec(), zeros_if(training && self.0.bends(), inputs[0].len()));
        self.0.apply(&mut values, &mut slopes);
        (values, slopes)
    }

    fn backward(&self, _: &[&[f32]], slopes: &Vec<f32>, mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        if self.0.bends() {
            simd::multiply(&mut gradient, slopes);
        }
        vec![gradient]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;

    const BENT: [Activation; 5] =
        [Activation::Gelu, Activation::Silu, Activation::RELU, Activation::Leaky(0.2), Activation::Tanh];

    #[test]
    fn values_and_slopes_match_the_closed_forms_far_into_the_tails() -> Result<()> {
        let points: Vec<f32> = (-2000..=2000).map(|step| step as f32 / 200.0).chain([-1e6, -200.0, 200.0]).collect();
        let x = Var::from_vec(points.iter().map(|&x| f64::from(x)).collect(), points.len(), &Device::Cpu)?;
        for activation in BENT {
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
        for activation in BENT {
            let mut values = [f32::NAN];
            activation.apply(&mut values, &mut []);
            assert!(values[0].is_nan());
        }
    }
}
