//! The discrete Fourier transform of a real plane, along its last axis and some of the others.

use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

pub struct Fourier {
    /// Of the modes. Along the last axis, those that mirror another are left out.
    pub shape: Vec<usize>,
    along_rows: Arc<dyn RealToComplex<f64>>,
    /// A transform for each further axis, with that axis's stride among the modes.
    across_rows: Vec<(Arc<dyn Fft<f64>>, usize)>,
}

impl Fourier {
    pub fn new(grid: &[usize], further_axes: impl Iterator<Item = usize>) -> Self {
        let (mut shape, last) = (grid.to_vec(), grid.len() - 1);
        shape[last] = grid[last] / 2 + 1;
        let plan = |axis: usize| (FftPlanner::new().plan_fft_forward(grid[axis]), shape[axis + 1..].iter().product());
        let across_rows = further_axes.map(plan).collect();
        Self { shape, along_rows: RealFftPlanner::new().plan_fft_forward(grid[last]), across_rows }
    }

    /// Not normalised. It overwrites the plane.
    pub fn of(&self, plane: &mut [f64]) -> Vec<Complex64> {
        let mut modes = vec![Complex64::ZERO; self.shape.iter().product()];
        let mut scratch = self.along_rows.make_scratch_vec();
        let rows = plane.chunks_exact_mut(self.along_rows.len());
        for (row, modes) in rows.zip(modes.chunks_exact_mut(self.along_rows.complex_len())) {
            self.along_rows.process_with_scratch(row, modes, &mut scratch).expect("the rows have the planned lengths");
        }
        for (fft, stride) in &self.across_rows {
            let mut lines = vec![Complex64::ZERO; fft.len() * stride];
            for block in modes.chunks_exact_mut(lines.len()) {
                transpose::transpose(block, &mut lines, *stride, fft.len());
                fft.process(&mut lines);
                transpose::transpose(&lines, block, fft.len(), *stride);
            }
        }
        modes
    }
}

/// Puts the mean of the other cells in each missing one, which so adds no waves, and gives that mean.
pub fn fill_with_mean(plane: &mut [f64]) -> f64 {
    let ([sum], present) = super::sums::sums(plane, plane, |value, _| [value]);
    let mean = sum / present.max(1) as f64;
    if present < plane.len() {
        plane.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = mean);
    }
    mean
}
