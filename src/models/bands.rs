//! The directions along which forecasts are varied and compared: six bands of wavelength, and the mean over leads
//! against the rest. Bands are in cells, so they mean the same on a tile as on the whole grid.

use anyhow::Result;
use candle_core::{D, Tensor};

use crate::tensor::dense::Linear;
use crate::tensor::resident;

/// Each band is a hat in log₂|k|, peaking at one of these wavelengths and flat beyond the outermost.
pub const WAVELENGTHS: [usize; 6] = [64, 32, 16, 8, 4, 2];

/// Each mode's cycles per cell, along one axis or in all.
pub fn wavenumbers(shape: &[usize], along: Option<usize>) -> impl Iterator<Item = f64> {
    ndarray::indices(shape).into_iter().map(move |mode| {
        let cycles = |axis: usize| mode[axis].min(shape[axis] - mode[axis]) as f64 / shape[axis] as f64;
        along.map_or_else(|| (0..shape.len()).map(|axis| cycles(axis).powi(2)).sum::<f64>().sqrt(), cycles)
    })
}

/// Each band's weight on a wavenumber.
pub fn hats(wavenumber: f64) -> [f64; WAVELENGTHS.len()] {
    let place = (wavenumber * WAVELENGTHS[0] as f64).log2().clamp(0.0, (WAVELENGTHS.len() - 1) as f64);
    std::array::from_fn(|band| (1.0 - (place - band as f64).abs()).max(0.0))
}

/// `x` times a fixed matrix on its last axis, whose entries are given by row and column.
pub fn mix(x: &Tensor, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Tensor> {
    let rows = x.dim(D::Minus1)?;
    let entries: Vec<_> = (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect();
    times(x, &resident::like(&entries, x)?.reshape((rows, columns))?)
}

/// `x` times a matrix on its last axis.
pub fn times(x: &Tensor, matrix: &Tensor) -> Result<Tensor> {
    Linear { weight: matrix.clone(), bias: Tensor::zeros(matrix.dim(1)?, x.dtype(), x.device())? }.forward(x)
}

/// From `[.., leads × channels]` to the mean over leads, repeated at each, and the rest.
pub fn mean_and_rest(x: &Tensor, channels: usize) -> Result<[Tensor; 2]> {
    let width = x.dim(D::Minus1)?;
    let same_channel = |from: usize, to: usize| f64::from(from % channels == to % channels);
    let mean = mix(x, channels, |from, to| same_channel(from, to) * channels as f64 / width as f64)?;
    let mean = mix(&mean, width, same_channel)?;
    let rest = (x - &mean)?;
    Ok([mean, rest])
}
