//! Derivatives of a plane along one of its axes: by differences between neighbours, or by Fourier transform.

use std::f64::consts::TAU;
use std::sync::Arc;

use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use crate::fields::vectorised;

/// A linear map along the middle axis of `[_, length, stride]`.
pub trait AlongAxis: Send + Sync {
    fn add_to(&self, total: &mut [f64], plane: &[f64]);
}

/// What a stencil does at the two ends of its axis.
#[derive(Clone, Copy)]
pub enum Ends {
    Wrap,
    Repeat,
    /// Continues the parabola through the last three cells, which gives the one-sided difference of second order.
    Extrapolate,
}

/// Weights of the cell behind, the cell itself and the cell ahead. The axis has at least three cells.
pub struct Stencil {
    pub weights: [f64; 3],
    pub ends: Ends,
    pub length: usize,
    pub stride: usize,
}

impl Stencil {
    /// The cells and weights that make up the first cell's result, and the last one's.
    fn at_ends(&self) -> [(usize, [(usize, f64); 3]); 2] {
        let ([behind, own, ahead], last) = (self.weights, self.length - 1);
        let at = |[end, next, third, far]: [usize; 4], outer: f64, inner: f64| match self.ends {
            Ends::Wrap => (end, [(far, outer), (end, own), (next, inner)]),
            Ends::Repeat => (end, [(end, outer), (end, own), (next, inner)]),
            Ends::Extrapolate => (end, [(end, own + 3.0 * outer), (next, inner - 3.0 * outer), (third, outer)]),
        };
        [at([0, 1, 2, last], behind, ahead), at([last, last - 1, last - 2, 0], ahead, behind)]
    }
}

impl AlongAxis for Stencil {
    fn add_to(&self, total: &mut [f64], plane: &[f64]) {
        let (stride, size, ends) = (self.stride, self.length * self.stride, self.at_ends());
        vectorised(
            #[inline(always)]
            || {
                for (total, block) in total.chunks_exact_mut(size).zip(plane.chunks_exact(size)) {
                    let inner = [0, 1, 2].map(|tap| (&block[tap * stride..], self.weights[tap]));
                    add_three(&mut total[stride..size - stride], inner);
                    for (end, taps) in ends {
                        let taps = taps.map(|(cell, weight)| (&block[cell * stride..], weight));
                        add_three(&mut total[end * stride..][..stride], taps);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn add_three(total: &mut [f64], [(first, a), (second, b), (third, c)]: [(&[f64], f64); 3]) {
    for (((total, first), second), third) in total.iter_mut().zip(first).zip(second).zip(third) {
        *total += a * first + b * second + c * third;
    }
}

/// The derivative along a periodic axis that is exact for every wave that the grid holds.
pub struct Spectral {
    transforms: [Arc<dyn Fft<f64>>; 2],
    factors: Vec<Complex64>,
    stride: usize,
}

impl Spectral {
    pub fn new(length: usize, stride: usize, spacing: f64) -> Self {
        let factor = |mode: usize| {
            // The shortest wave of an even axis has no slope at any cell.
            let waves = if 2 * mode == length { 0.0 } else { mode as f64 - (2 * mode / length * length) as f64 };
            Complex64::new(0.0, TAU * waves / (spacing * (length as f64).powi(2)))
        };
        let mut planner = FftPlanner::new();
        let transforms = [planner.plan_fft_forward(length), planner.plan_fft_inverse(length)];
        Self { transforms, factors: (0..length).map(factor).collect(), stride }
    }
}

impl AlongAxis for Spectral {
    fn add_to(&self, total: &mut [f64], plane: &[f64]) {
        let (length, stride, [forward, inverse]) = (self.factors.len(), self.stride, &self.transforms);
        let (lines, start) = (plane.len() / length, |line: usize| line / stride * length * stride + line % stride);
        let mut values = vec![Complex64::ZERO; length];
        let mut scratch =
            vec![Complex64::ZERO; forward.get_inplace_scratch_len().max(inverse.get_inplace_scratch_len())];
        // The derivative of a real line is real, so two lines share each transform.
        for line in (0..lines).step_by(2) {
            let (real, imaginary) = (start(line), start((line + 1).min(lines - 1)));
            for (cell, value) in values.iter_mut().enumerate() {
                *value = Complex64::new(plane[real + cell * stride], plane[imaginary + cell * stride]);
            }
            forward.process_with_scratch(&mut values, &mut scratch);
            values.iter_mut().zip(&self.factors).for_each(|(value, factor)| *value *= factor);
            inverse.process_with_scratch(&mut values, &mut scratch);
            for (cell, value) in values.iter().enumerate() {
                total[real + cell * stride] += value.re;
                if imaginary != real {
                    total[imaginary + cell * stride] += value.im;
                }
            }
        }
    }
}
