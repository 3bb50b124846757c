//! The stream function of a flow in a channel: ∇²ψ = −ω, periodic in x, with ψ = 0 on both walls.
//!
//! A Fourier transform along x leaves one tridiagonal system along y for each wavenumber. Solving them inverts the
//! five-point Laplacian exactly, as a sine transform along y would, in fewer operations.

use std::f64::consts::PI;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use crate::fields::vectorised;

pub struct ChannelPoisson {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// The rows between the walls, each by wavenumber.
    spectrum: Vec<Complex32>,
    /// The reciprocal pivots of the elimination, once for the real part and once for the imaginary one.
    pivots: Vec<f32>,
    /// dy², and the factor that the two unnormalised transforms leave.
    scale: f32,
    row: Vec<f32>,
    scratch: Vec<Complex32>,
}

impl ChannelPoisson {
    /// For `rows` rows of `columns` points strictly between the walls.
    pub fn new(rows: usize, columns: usize, dy: f64, dx: f64) -> Self {
        let mut planner = RealFftPlanner::new();
        let (forward, inverse) = (planner.plan_fft_forward(columns), planner.plan_fft_inverse(columns));
        let modes = forward.complex_len();
        let mut pivots = vec![0.0; rows * modes * 2];
        for mode in 0..modes {
            let diagonal = 2.0 + (2.0 * dy / dx * (PI * mode as f64 / columns as f64).sin()).powi(2);
            let mut pivot = 0.0;
            for row in 0..rows {
                pivot = 1.0 / (diagonal - pivot);
                pivots[(row * modes + mode) * 2..][..2].fill(pivot as f32);
            }
        }
        Self {
            spectrum: vec![Complex32::ZERO; rows * modes],
            pivots,
            scale: (dy * dy / columns as f64) as f32,
            row: vec![0.0; columns],
            scratch: vec![Complex32::ZERO; forward.get_scratch_len().max(inverse.get_scratch_len())],
            forward,
            inverse,
        }
    }

    /// Both fields come as their rows between the walls, from the bottom up.
    pub fn solve<'a>(&mut self, omega: impl Iterator<Item = &'a [f32]>, psi: impl Iterator<Item = &'a mut [f32]>) {
        let modes = self.forward.complex_len();
        for (omega, spectrum) in omega.zip(self.spectrum.chunks_exact_mut(modes)) {
            // The transform overwrites its input.
            self.row.iter_mut().zip(omega).for_each(|(scaled, omega)| *scaled = omega * self.scale);
            self.forward.process_with_scratch(&mut self.row, spectrum, &mut self.scratch).expect("planned lengths");
        }
        let (values, pivots) = (as_reals(&mut self.spectrum), &self.pivots);
        vectorised(
            #[inline(always)]
            || eliminate(values, pivots, modes * 2),
        );
        for (psi, spectrum) in psi.zip(self.spectrum.chunks_exact_mut(modes)) {
            // The only complaint left is of a mean that is not real, after a blow-up, which callers find in ψ itself.
            self.inverse.process_with_scratch(spectrum, psi, &mut self.scratch).ok();
        }
    }
}

fn as_reals(values: &mut [Complex32]) -> &mut [f32] {
    // SAFETY: `Complex` is `repr(C)`, with two fields of `f32`.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), values.len() * 2) }
}

/// Thomas's algorithm for −ψ[j−1] + diagonal·ψ[j] − ψ[j+1] = values[j], on all `width` systems side by side.
#[inline(always)]
fn eliminate(values: &mut [f32], pivots: &[f32], width: usize) {
    let rows = values.len() / width;
    for (value, pivot) in values[..width].iter_mut().zip(pivots) {
        *value *= pivot;
    }
    for row in 1..rows {
        let (below, here) = values[(row - 1) * width..][..2 * width].split_at_mut(width);
        for ((value, below), pivot) in here.iter_mut().zip(&*below).zip(&pivots[row * width..]) {
            *value = (*value + below) * pivot;
        }
    }
    for row in (0..rows - 1).rev() {
        let (here, above) = values[row * width..][..2 * width].split_at_mut(width);
        for ((value, above), pivot) in here.iter_mut().zip(&*above).zip(&pivots[row * width..]) {
            *value += above * pivot;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn inverts_the_five_point_laplacian() {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        for (rows, columns, dy, dx) in [(7, 16, 0.125, 0.3), (12, 9, 0.2, 0.1), (1, 6, 0.5, 0.5)] {
            let omega: Vec<f32> = (0..rows * columns).map(|_| rng.random_range(-1.0..1.0)).collect();
            let mut psi = vec![0.0; (rows + 2) * columns];
            ChannelPoisson::new(rows, columns, dy, dx).solve(omega.chunks(columns), psi[columns..].chunks_mut(columns));
            let at = |row: usize, column: usize| f64::from(psi[row * columns + column % columns]);
            for (cell, omega) in omega.iter().enumerate() {
                let (j, i) = (cell / columns + 1, cell % columns + columns);
                let laplacian = (at(j, i + 1) - 2.0 * at(j, i) + at(j, i - 1)) / (dx * dx)
                    + (at(j + 1, i) - 2.0 * at(j, i) + at(j - 1, i)) / (dy * dy);
                assert!((laplacian + f64::from(*omega)).abs() < 1e-4, "{rows} by {columns}, cell {cell}");
            }
        }
    }
}
