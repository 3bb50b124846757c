//! The output transform T(y, z), which is the identity at z = 0, on normalised forecasts.
//!
//! The spectra of y's mean over leads and of the rest are each multiplied by exp(Σ z·hat), with six hats apiece. Then
//! y ← y·exp(g/2), where g interpolates the last four settings in log|y|, with knots at ½, 1, 2 and 4.

use std::f32::consts::LOG2_E;

use anyhow::Result;
use candle_core::{D, Tensor};
use pulp::Simd;

use crate::models::bands::{self, WAVELENGTHS};
use crate::tensor::fused::{self, Op};
use crate::tensor::hartley::hartley;
use crate::tensor::simd::{Lanes, Vectors, vectorized};
use crate::tensor::values::blank;
use crate::tensor::{Init, Scope, pointwise};

pub const PARAMETER: &str = "head";
pub const SETTINGS: usize = 2 * BANDS + KNOTS;
const BANDS: usize = WAVELENGTHS.len();
const KNOTS: usize = 4;
const FIRST_KNOT: f32 = 0.5;

/// A model's own z.
pub fn settings(scope: &Scope) -> Result<Tensor> {
    scope.get(PARAMETER, &[SETTINGS], Init::Constant(0.0))
}

/// The transform for one grid.
pub struct Transform {
    /// `[*shape, bands]`.
    hats: Tensor,
    channels: usize,
}

impl Transform {
    pub fn new(shape: &[usize], channels: usize, scope: &Scope) -> Result<Self> {
        let hats = bands::wavenumbers(shape, None).flat_map(bands::hats).collect();
        Ok(Self { hats: scope.constant(hats, &[shape, &[BANDS]].concat())?, channels })
    }

    pub fn apply(&self, forecast: &Tensor, settings: &Tensor) -> Result<Tensor> {
        // Only the change goes back through the transform, so that z = 0 returns the very same values.
        let change = |part: &Tensor, first: usize| {
            let exponents = bands::times(&self.hats, &settings.narrow(0, first, BANDS)?.unsqueeze(1)?)?;
            let gains = bands::mix(&(exponents.exp()? - 1.0)?, part.dim(D::Minus1)?, |_, _| 1.0)?;
            anyhow::Ok(part.broadcast_mul(&gains)?)
        };
        let [mean, rest] = bands::mean_and_rest(&hartley(forecast)?, self.channels)?;
        let change = hartley(&pointwise::add(&change(&mean, 0)?, &change(&rest, BANDS)?)?)?;
        let filtered = pointwise::add(forecast, &change)?;
        fused::apply(Amplify, &[&filtered, &settings.narrow(0, 2 * BANDS, KNOTS)?], forecast.shape())
    }
}

/// y·exp(g/2), from y and g's values at the knots.
struct Amplify;

impl Amplify {
    /// For each pair of neighbouring knots, how much of the way between them the values have gone; and their gains.
    #[inline(always)]
    fn locate<S: Simd>(values: Lanes<S>, knots: &[f32]) -> ([Lanes<S>; KNOTS - 1], Lanes<S>) {
        let one = values.0.splat(1.0);
        let (mut shares, mut exponent) = ([one; KNOTS - 1], one * knots[0]);
        for (below, share) in shares.iter_mut().enumerate() {
            let ratio = (values.abs() * Self::knot(below).recip()).max(1.0);
            *share = (ratio - 2.0).by_sign(ratio.log2_up_to_two(), one);
            exponent = share.mul_add(knots[below + 1] - knots[below], exponent);
        }
        let shrinking = (exponent.abs() * (-0.5 * LOG2_E)).exp2();
        (shares, exponent.by_sign(shrinking, one / shrinking))
    }

    #[inline(always)]
    fn knot(index: usize) -> f32 {
        FIRST_KNOT * (1 << index) as f32
    }
}

impl Op for Amplify {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (values, knots) = (&inputs[0], &inputs[1]);
        let place = ((values.abs()?.maximum(FIRST_KNOT)? / f64::from(FIRST_KNOT))?.log()? / std::f64::consts::LN_2)?;
        let mut exponent = knots.get(0)?;
        for below in 0..KNOTS - 1 {
            let rise = (knots.get(below + 1)? - knots.get(below)?)?;
            exponent = exponent.broadcast_add(&(&place - below as f64)?.clamp(0.0, 1.0)?.broadcast_mul(&rise)?)?;
        }
        Ok((values * (exponent * 0.5)?.exp()?)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut output = blank(inputs[0].len());
        vectorized!(simd => for at in simd.spans(output.len()) {
            let values = simd.load(inputs[0], at);
            (values * Self::locate(values, inputs[1]).1).store(&mut output, at);
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (knots, mut knot_slopes) = (inputs[1], [0.0_f64; KNOTS]);
        // Short runs are added up in f32, and their sums in f64.
        vectorized!(simd => for (slopes, values) in gradient.chunks_mut(1024).zip(inputs[0].chunks(1024)) {
            let zero = simd.splat(0.0);
            let mut sums = [zero; KNOTS];
            for at in simd.spans(values.len()) {
                let (value, slope) = (simd.load(values, at), simd.load(slopes, at));
                let (shares, gain) = Self::locate(value, knots);
                let (along_exponent, mut rise) = (slope * value * gain * 0.5, zero);
                sums[0] = sums[0] + along_exponent;
                for (below, share) in shares.into_iter().enumerate() {
                    sums[below] = sums[below] - along_exponent * share;
                    sums[below + 1] = sums[below + 1] + along_exponent * share;
                    rise = (value.abs() - Self::knot(below)).by_sign(rise, zero + (knots[below + 1] - knots[below]));
                }
                let rise = (value.abs() - Self::knot(KNOTS - 1)).by_sign(rise, zero);
                (slope * gain * rise.mul_add(0.5 * LOG2_E, 1.0)).store(slopes, at);
            }
            for (total, sum) in knot_slopes.iter_mut().zip(sums) {
                *total += f64::from(sum.sum());
            }
        });
        vec![gradient, knot_slopes.map(|slope| slope as f32).to_vec()]
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use candle_core::{DType, Device};

    use super::*;
    use crate::tensor::Parameters;
    use crate::tensor::check::{self, noise};

    fn transform(forecast: &Tensor, channels: usize, settings: &Tensor) -> Result<Tensor> {
        let parameters = Parameters::from_tensors([], forecast.dtype(), &Device::Cpu)?;
        let shape = &forecast.dims()[1..forecast.rank() - 1];
        Transform::new(shape, channels, &parameters.detached())?.apply(forecast, settings)
    }

    fn only(index: usize, value: f32) -> Tensor {
        Tensor::from_iter((0..SETTINGS).map(|at| if at == index { value } else { 0.0 }), &Device::Cpu).unwrap()
    }

    #[test]
    fn it_is_exactly_the_identity_at_zero() -> Result<()> {
        let forecast = noise(0, &[2, 9, 12, 6]);
        let same = transform(&forecast, 2, &Tensor::zeros(SETTINGS, DType::F32, &Device::Cpu)?)?;
        assert_eq!(check::error(&same, &forecast)?, 0.0);
        Ok(())
    }

    #[test]
    fn a_setting_scales_its_own_band_and_part_alone() -> Result<()> {
        let wave = |cell: usize, length: f32| (TAU * cell as f32 / length + 1.0).sin();
        // A steady wave 16 cells long, and waves of 16 and 4 that change sign between two leads.
        let field = |[steady, long, short]: [f32; 3]| {
            let cell = |at| {
                [1.0, -1.0].map(|sign| steady * wave(at, 16.0) + sign * (long * wave(at, 16.0) + short * wave(at, 4.0)))
            };
            Tensor::from_vec((0..32).flat_map(cell).collect(), (1, 32, 2), &Device::Cpu)
        };
        for (setting, expected) in [(2, [2.0, 1.0, 1.0]), (BANDS + 2, [1.0, 2.0, 1.0]), (BANDS + 4, [1.0, 1.0, 2.0])] {
            let found = transform(&field([1.0; 3])?, 1, &only(setting, 2.0_f32.ln()))?;
            assert!(check::error(&found, &field(expected)?)? < 1e-5, "setting {setting}");
        }
        let values = Tensor::new(&[[[0.25_f32], [-2.0], [8.0]]], &Device::Cpu)?;
        let amplified = transform(&values, 1, &only(2 * BANDS + 2, 9.0_f32.ln()))?;
        assert!(check::error(&amplified, &Tensor::new(&[[[0.25_f32], [-6.0], [8.0]]], &Device::Cpu)?)? < 1e-6);
        Ok(())
    }

    #[test]
    fn it_matches_its_twin_and_finite_differences() -> Result<()> {
        let inputs = [(noise(0, &[2, 7, 10, 4]) * 2.0)?, (noise(1, &[SETTINGS]) * 0.3)?];
        check::twins(&inputs, |x| transform(&x[0], 2, &x[1]))
    }
}
