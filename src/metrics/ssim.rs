//! Structural similarity (Wang et al. 2004), averaged over window positions:
//! S = (2·μp·μy + C₁)(2·σpy + C₂) / ((μp² + μy² + C₁)(σp² + σy² + C₂)), with Cᵢ = (kᵢ·range)².
//! A window that holds a missing cell is left out.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::tally::{Better, Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry, vectorised};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Ssim {
    /// The range of values. Without it, each channel's range in the training frames.
    data_range: Option<f64>,
    k1: f64,
    k2: f64,
    window: Window,
    /// Cells along each side of the window; odd.
    size: usize,
    /// The Gaussian window's standard deviation, in cells.
    sigma: f64,
    /// Multiplies variances by n/(n − 1), as scikit-image does by default.
    sample_covariance: bool,
    border: Border,
    /// Clips the forecast alone to this range first, as OpenSTL does.
    clip_pred: Option<[f64; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SsimWindow")]
enum Window {
    Gaussian,
    Uniform,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Border {
    /// Only windows wholly inside the grid.
    Valid,
    /// A window at every cell, with the grid mirrored at its edges, as torchmetrics does.
    Reflect,
}

impl Default for Ssim {
    fn default() -> Self {
        Self {
            data_range: None,
            k1: 0.01,
            k2: 0.03,
            window: Window::Gaussian,
            size: 11,
            sigma: 1.5,
            sample_covariance: false,
            border: Border::Valid,
            clip_pred: None,
        }
    }
}

impl Definition for Ssim {
    fn check(&self) -> Result<()> {
        ensure!(self.size >= 3 && self.size % 2 == 1, "`size` is {}, but must be odd and at least 3", self.size);
        for (key, value) in
            [("k1", self.k1), ("k2", self.k2), ("sigma", self.sigma), ("data_range", self.data_range.unwrap_or(1.0))]
        {
            ensure!(value > 0.0 && value.is_finite(), "`{key}` is {value}, but must be above 0");
        }
        ensure!(self.clip_pred.is_none_or(|[low, high]| low <= high), "`clip_pred` must be [low, high]");
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading { better: Some(Better::Higher), limits: -1.0..=1.0, ..Reading::error(label, Formula::Mean) }]
    }

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let shape: Vec<usize> = geometry.axes()?.iter().map(|axis| axis.size).collect();
        let size = self.size;
        ensure!(
            shape.iter().all(|&cells| cells >= size),
            "the grid, {shape:?}, is smaller than the window: lower `size` from {size}"
        );
        let weights = match self.window {
            Window::Gaussian => gaussian_window(size, self.sigma),
            Window::Uniform => vec![1.0 / size as f64; size],
        };
        let ranges: Vec<f64> = channels.iter().map(|channel| self.data_range.unwrap_or(channel.range)).collect();
        let options = self.clone();
        Ok(Box::new(move |forecast, truth| {
            let planes = forecast.planes().zip(truth.planes()).zip(ranges.iter().cycle());
            let planes =
                planes.map(|((forecast, truth), &range)| options.of_plane(forecast, truth, &shape, &weights, range));
            vec![breakdown(&planes.collect::<Vec<_>>(), truth.channels)]
        }))
    }
}

impl Ssim {
    fn of_plane(&self, forecast: &[f32], truth: &[f32], shape: &[usize], weights: &[f64], range: f64) -> Tally {
        let [low, high] = self.clip_pred.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
        let pairs = || forecast.iter().zip(truth).map(|(&p, &y)| (f64::from(p).clamp(low, high), f64::from(y)));
        let maps: [Vec<f64>; 4] = [
            pairs().map(|(p, _)| p).collect(),
            pairs().map(|(_, y)| y).collect(),
            pairs().map(|(p, y)| p * p + y * y).collect(),
            pairs().map(|(p, y)| p * y).collect(),
        ];
        let [forecast_means, true_means, squares, products] = maps.map(|map| self.local_means(map, shape, weights));

        let cells = (self.size as f64).powi(shape.len() as i32);
        let correction = if self.sample_covariance { cells / (cells - 1.0) } else { 1.0 };
        let (c1, c2) = ((self.k1 * range).powi(2), (self.k2 * range).powi(2));
        let mut tally = Tally::default();
        for ((p, y), (squares, product)) in forecast_means.iter().zip(&true_means).zip(squares.iter().zip(&products)) {
            let (variances, covariance) = (correction * (squares - p * p - y * y), correction * (product - p * y));
            let similarity = (2.0 * p * y + c1) * (2.0 * covariance + c2) / ((p * p + y * y + c1) * (variances + c2));
            if similarity.is_finite() {
                tally.sum += similarity;
                tally.count += 1;
            }
        }
        tally
    }

    fn local_means(&self, mut map: Vec<f64>, shape: &[usize], weights: &[f64]) -> Vec<f64> {
        for axis in 0..shape.len() {
            // Axes after this one have not shrunk yet, so the stride is the grid's own.
            let (mut length, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
            if self.border == Border::Reflect {
                map = mirrored(&map, length, stride, self.size / 2);
                length += self.size - 1;
            }
            map = vectorised(
                #[inline(always)]
                || slide(&map, length, stride, weights),
            );
        }
        map
    }
}

/// Weights that add up to one.
pub fn gaussian_window(size: usize, sigma: f64) -> Vec<f64> {
    let height = |index: usize| (-0.5 * ((index as f64 - (size / 2) as f64) / sigma).powi(2)).exp();
    let total: f64 = (0..size).map(height).sum();
    (0..size).map(|index| height(index) / total).collect()
}

/// Weighted sums along the middle axis of `[_, length, stride]`, wherever the weights fit.
#[inline(always)]
fn slide(map: &[f64], length: usize, stride: usize, weights: &[f64]) -> Vec<f64> {
    let kept = (length + 1 - weights.len()) * stride;
    let mut sums = vec![0.0; map.len() / (length * stride) * kept];
    for (sums, block) in sums.chunks_exact_mut(kept).zip(map.chunks_exact(length * stride)) {
        for (offset, weight) in weights.iter().enumerate() {
            sums.iter_mut().zip(&block[offset * stride..]).for_each(|(sum, value)| *sum += weight * value);
        }
    }
    sums
}

/// Extends the middle axis of `[_, length, stride]` at both ends, without repeating the edge.
fn mirrored(map: &[f64], length: usize, stride: usize, margin: usize) -> Vec<f64> {
    let order = (1..=margin).rev().chain(0..length).chain((length - 1 - margin..length - 1).rev());
    let blocks = map.chunks_exact(length * stride);
    blocks.flat_map(|block| order.clone().flat_map(|index| &block[index * stride..][..stride])).copied().collect()
}
