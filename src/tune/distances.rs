//! The distances from a normalised forecast p to the truth y that a scorer may weigh. All are differentiable.
//!
//! - Spectral: the mean over a band's shells of √((log Eₚ − log Eᵧ)² + 0.01), for the mean over leads and the rest, by |k|
//!   and along each axis. A band's total would not do: a backbone with patches learns to fill it at their one wavelength.
//! - Events, with a = σ(10(|p|/t − 1)) and b = [|y| ≥ t]: |Σa − Σb|/(Σa + Σb + 10) and 1 − Σab/(Σa + Σb − Σab + 10).
//! - The log of the mean squared error, and 1 − SSIM.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use candle_core::{D, Tensor};
use serde::{Deserialize, Serialize};

use crate::fields::{Channel, Masked};
use crate::metrics::gaussian_window;
use crate::models::bands::{self, WAVELENGTHS};
use crate::tables::WeightRow;
use crate::tensor::Activation;
use crate::tensor::hartley::hartley;
use crate::tensor::picks::Picks;

pub const QUANTILES: [f64; 4] = [0.5, 0.75, 0.9, 0.97];
/// Added to mean energies, so that a dry scene has a logarithm.
const LEAST_ENERGY: f64 = 1e-8;
const SSIM_WINDOW: usize = 11;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    Spectrum,
    /// At one of the thresholds.
    Events(usize),
    Mse,
    Ssim,
}

#[derive(Serialize, Deserialize)]
pub struct Distances {
    pub channels: Vec<Channel>,
    pub axes: Vec<String>,
    /// The [`QUANTILES`] of |y| over cells that are not zero.
    pub thresholds: [f64; 4],
    #[serde(skip)]
    grids: Mutex<HashMap<Vec<usize>, Arc<Grid>>>,
}

/// Constants for one shape.
struct Grid {
    /// For each direction, each mode's shell and, as `[shells, bands]`, each shell's share of each band.
    shells: Vec<(Picks, Tensor)>,
    /// `[*shape, 1]`: the spectrum of SSIM's window.
    blur: Tensor,
    /// `[*shape, 1]`: one where that window lies inside the grid.
    inside: Tensor,
}

impl Distances {
    pub fn new(channels: Vec<Channel>, axes: Vec<String>, thresholds: [f64; 4]) -> Self {
        Self { channels, axes, thresholds, grids: Mutex::default() }
    }

    pub fn families() -> impl Iterator<Item = Family> {
        [Family::Spectrum]
            .into_iter()
            .chain((0..QUANTILES.len()).map(Family::Events))
            .chain([Family::Mse, Family::Ssim])
    }

    /// A family's distances in order, by name and in words.
    pub fn describe(&self, family: Family) -> Vec<WeightRow> {
        let row = |family: &str, distance: String, meaning: String| WeightRow {
            distance,
            family: family.to_owned(),
            meaning,
            ..WeightRow::default()
        };
        match family {
            Family::Spectrum => {
                let mut rows = Vec::new();
                for (part, in_words) in [("mean", "steady"), ("rest", "changing")] {
                    for direction in self.directions() {
                        let axis = direction.map(|axis| self.axes[axis].as_str());
                        let along = axis.map_or(String::new(), |axis| format!(" along {axis}"));
                        rows.extend(WAVELENGTHS.map(|length| {
                            let meaning =
                                format!("the right energy in {in_words} features about {length} cells long{along}");
                            row("spectrum", format!("spectrum_{part}_k{}_{length}", axis.unwrap_or("")), meaning)
                        }));
                    }
                }
                rows
            }
            Family::Events(level) => {
                let (percent, top) = ((100.0 * QUANTILES[level]).round(), (100.0 - 100.0 * QUANTILES[level]).round());
                vec![
                    row(
                        "events",
                        format!("events_area_{percent}"),
                        format!("the right area for the strongest {top}% of values"),
                    ),
                    row(
                        "events",
                        format!("events_overlap_{percent}"),
                        format!("the right place for the strongest {top}% of values"),
                    ),
                ]
            }
            Family::Mse => vec![row("mse", "log_mse".to_owned(), "a small error cell by cell".to_owned())],
            Family::Ssim => vec![row("ssim", "ssim".to_owned(), "the right local structure (SSIM)".to_owned())],
        }
    }

    /// `[batch, distances]`, from `[batch, *shape, leads × channels]`. `forecast` is zero where the truth is missing.
    pub fn measure(&self, family: Family, forecast: &Tensor, truth: &Masked) -> Result<Tensor> {
        match family {
            Family::Spectrum => self.spectral_gaps(forecast, &truth.values),
            Family::Events(level) => events(forecast, &truth.values, self.thresholds[level]),
            Family::Mse => {
                Ok(((forecast - &truth.values)?.sqr()?.flatten_from(1)?.mean_keepdim(1)? + LEAST_ENERGY)?.log()?)
            }
            Family::Ssim => self.dissimilarity(forecast, truth),
        }
    }

    /// By the size of the wavenumber and, where there are several axes, along each.
    fn directions(&self) -> impl Iterator<Item = Option<usize>> {
        std::iter::once(None).chain((0..self.axes.len()).filter(|_| self.axes.len() > 1).map(Some))
    }

    fn spectral_gaps(&self, forecast: &Tensor, truth: &Tensor) -> Result<Tensor> {
        let powers = [self.power(forecast)?, self.power(truth)?];
        let of_direction = |(shells, shares): &(Picks, Tensor)| {
            let [own, right] =
                powers.each_ref().map(|power| anyhow::Ok((shells.sum(power, 1)? + LEAST_ENERGY)?.log()?));
            bands::times(&((own? - right?)?.sqr()? + 0.01)?.sqrt()?.t()?.contiguous()?, shares)
        };
        let each = self.grid(forecast)?.shells.iter().map(of_direction).collect::<Result<Vec<_>>>()?;
        Ok(Tensor::cat(&each, 2)?.flatten_from(1)?)
    }

    /// `[batch, modes, 2]`: each mode's part of the mean square, in the mean over leads and in the rest.
    fn power(&self, field: &Tensor) -> Result<Tensor> {
        let share = field.dim(0)? as f64 / field.elem_count() as f64;
        let parts = bands::mean_and_rest(&hartley(field)?, self.channels.len())?;
        let of_part =
            |part: usize| bands::mix(&parts[part].sqr()?, 2, |_, column| if column == part { share } else { 0.0 });
        Ok((of_part(0)? + of_part(1)?)?.reshape((field.dim(0)?, (), 2))?)
    }

    fn dissimilarity(&self, forecast: &Tensor, truth: &Masked) -> Result<Tensor> {
        let (grid, y, width) = (self.grid(forecast)?, &truth.values, forecast.dim(D::Minus1)?);
        let widened =
            |column: &Tensor| anyhow::Ok(bands::mix(column, width, |_, _| 1.0)?.broadcast_as(y.shape())?.contiguous()?);
        let window = widened(&grid.blur)?;
        let blur = |x: &Tensor| hartley(&(hartley(x)? * &window)?);
        let by_channel = |value: &dyn Fn(&Channel) -> f64| {
            let ones = Tensor::ones([&y.dims()[..y.rank() - 1], &[1]].concat(), y.dtype(), y.device())?;
            bands::mix(&ones, width, |_, place| value(&self.channels[place % self.channels.len()]))
        };
        let range =
            |channel: &Channel| f64::from(channel.normalise(channel.range as f32) - channel.normalise(0.0)).max(1e-3);
        let [c1, c2] = [0.01, 0.03].map(|k| by_channel(&|channel| (k * range(channel)).powi(2)));
        // The first factor depends on where the physical zero is.
        let zero = by_channel(&|channel| channel.normalise(0.0).into())?;

        let (forecast_mean, true_mean) = (blur(forecast)?, blur(y)?);
        let mean_gap = (&forecast_mean - &true_mean)?.sqr()?;
        let variances = ((blur(&(forecast.sqr()? + y.sqr()?)?)? - forecast_mean.sqr()?)? - true_mean.sqr()?)?;
        let gap_variance = (blur(&(forecast - y)?.sqr()?)? - &mean_gap)?;
        let brightness = (((forecast_mean - &zero)?.sqr()? + (true_mean - &zero)?.sqr()?)? + c1?)?;
        let similarity = ((1.0 - (mean_gap / brightness)?)? * (1.0 - (gap_variance / (variances + c2?)?)?)?)?;
        let counted = truth.hide(&widened(&grid.inside)?)?;
        Ok((1.0 - (total(&(similarity * &counted)?)? / total(&counted)?.maximum(1.0)?)?)?)
    }

    fn grid(&self, like: &Tensor) -> Result<Arc<Grid>> {
        let shape = &like.dims()[1..like.rank() - 1];
        let mut grids = self.grids.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(grid) = grids.get(shape).filter(|grid| grid.blur.dtype() == like.dtype()) {
            return Ok(grid.clone());
        }
        let constant =
            |values: Vec<f64>, dims: &[usize]| Tensor::from_vec(values, dims, like.device())?.to_dtype(like.dtype());
        let shells = self.directions().map(|along| {
            let (of_mode, shares) = shells(shape, along);
            let count = shares.len() / WAVELENGTHS.len();
            Ok((Picks::new(count, of_mode, like.device())?, constant(shares, &[count, WAVELENGTHS.len()])?))
        });
        // The product over the axes of a function of the index and the length.
        let separable = |factor: &dyn Fn(usize, usize) -> f64| {
            let at_cell = |at: ndarray::IxDyn| (0..shape.len()).map(|axis| factor(at[axis], shape[axis])).product();
            constant(ndarray::indices(shape).into_iter().map(at_cell).collect(), &[shape, &[1]].concat())
        };
        let (window, reach) = (gaussian_window(SSIM_WINDOW, 1.5), SSIM_WINDOW / 2);
        let response = |mode: usize, length: usize| {
            let phase = |tap: usize| TAU * mode as f64 * (tap as f64 - reach as f64) / length as f64;
            window.iter().enumerate().map(|(tap, weight)| weight * phase(tap).cos()).sum()
        };
        let grid = Arc::new(Grid {
            shells: shells.collect::<Result<_>>()?,
            blur: separable(&response)?,
            inside: separable(&|cell, length| {
                f64::from(length < SSIM_WINDOW || (reach..length - reach).contains(&cell))
            })?,
        });
        grids.insert(shape.to_vec(), grid.clone());
        Ok(grid)
    }
}

/// Each mode's shell, in waves along an axis or across the longest side, and each shell's share of each band.
fn shells(shape: &[usize], along: Option<usize>) -> (Vec<u32>, Vec<f64>) {
    let side = along.map_or(shape.iter().copied().fold(1, usize::max), |axis| shape[axis]) as f64;
    let of_mode: Vec<u32> = bands::wavenumbers(shape, along).map(|cycles| (cycles * side).round() as u32).collect();
    let last = of_mode.iter().copied().fold(0, u32::max);
    let hats: Vec<_> = (0..=last).map(|shell| bands::hats(f64::from(shell) / side)).collect();
    let totals = (0..WAVELENGTHS.len()).map(|band| hats.iter().map(|hats| hats[band]).sum::<f64>()).collect::<Vec<_>>();
    let shares =
        hats.iter().flatten().zip(totals.iter().cycle()).map(|(hat, total)| hat / total.max(f64::MIN_POSITIVE));
    (of_mode, shares.collect())
}

fn events(forecast: &Tensor, truth: &Tensor, threshold: f64) -> Result<Tensor> {
    // σ(2x) = (1 + tanh x)/2, which cannot overflow.
    let forecast_events =
        Activation::Tanh.forward(&forecast.abs()?.affine(5.0 / threshold, -5.0)?)?.affine(0.5, 0.5)?;
    let true_events = truth.abs()?.ge(threshold)?.to_dtype(truth.dtype())?;
    let (a, b, both) = (total(&forecast_events)?, total(&true_events)?, total(&(&forecast_events * &true_events)?)?);
    let either = ((&a + &b)? + 10.0)?;
    Ok(Tensor::cat(&[((a - b)?.abs()? / &either)?, (1.0 - (&both / (either - &both)?)?)?], 1)?)
}

/// `[batch, 1]`.
pub fn total(field: &Tensor) -> Result<Tensor> {
    Ok(field.flatten_from(1)?.sum_keepdim(1)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::testing::{channel, grid};
    use crate::metrics::{Panel, Sequence};
    use crate::tables::ScoreRow;
    use crate::tensor::check::{self, noise};

    fn distances(channel: Channel) -> Distances {
        Distances::new(vec![channel], vec!["y".into(), "x".into()], [0.6, 1.1, 1.6, 2.2])
    }

    #[test]
    fn every_distance_has_a_name_and_the_right_gradient() -> Result<()> {
        let (distances, shape) = (distances(channel()), [2, 12, 15, 3]);
        for family in Distances::families() {
            let measure = |x: &[Tensor]| {
                let values = (noise(0, &shape) + noise(1, &shape))?.to_dtype(x[0].dtype())?;
                distances.measure(family, &x[0], &Masked { values, mask: None })
            };
            assert_eq!(measure(&[noise(0, &shape)])?.dims(), [2, distances.describe(family).len()]);
            check::twins(&[noise(0, &shape)], measure).map_err(|error| error.context(format!("{family:?}")))?;
        }
        Ok(())
    }

    #[test]
    fn doubling_a_field_puts_every_band_four_times_off() -> Result<()> {
        let truth = Masked { values: (noise(0, &[1, 64, 64, 3]) * 100.0)?, mask: None };
        let found = distances(channel()).measure(Family::Spectrum, &(&truth.values * 2.0)?, &truth)?;
        assert!(check::error(&found, &(found.ones_like()? * 4.0_f64.ln().hypot(0.1))?)? < 1e-4);
        Ok(())
    }

    #[test]
    fn a_band_cannot_be_filled_at_one_wavelength() -> Result<()> {
        // Waves of 7, 8 and 9 cycles in 64 cells, against the same energy all in 8.
        let field = |sizes: [f64; 3]| {
            let wave = |cell: usize, cycles: f64| (TAU * cycles * cell as f64 / 64.0).cos();
            let at =
                |cell| sizes.iter().zip([7.0, 8.0, 9.0]).map(|(size, cycles)| size * wave(cell, cycles)).sum::<f64>();
            Tensor::from_iter((0..64).map(|cell| at(cell) as f32), &candle_core::Device::Cpu)?.reshape((1, 64, 1))
        };
        let (line, truth) = (Distances::new(vec![channel()], vec!["x".into()], [1.0; 4]), field([1.0; 3])?);
        let gap = |forecast: Tensor| anyhow::Ok(line.spectral_gaps(&forecast, &truth)?.to_vec2::<f32>()?[0][3]);
        assert!((gap(truth.clone())? - 0.1).abs() < 1e-5);
        assert!(gap(field([0.0, 3.0_f64.sqrt(), 0.0])?)? > 10.0 * gap(field([0.7; 3])?)?);
        Ok(())
    }

    #[test]
    fn the_structural_distance_is_one_less_the_metric() -> Result<()> {
        let warm = Channel { shift: 5.0, scale: 2.0, range: 16.0, ..channel() };
        let (truth, shape) = (noise(0, &[1, 14, 19, 2]), [14, 19]);
        let forecast = ((&truth * 0.7)? + (noise(1, truth.dims()) * 0.4)?)?;
        let physical =
            |x: &Tensor| anyhow::Ok(Sequence::from_channels_last(&x.affine(2.0, 5.0)?.flatten_all()?.to_vec1()?, 2, 1));
        let panel = Panel::new(&[serde_json::from_str(r#"{"name": "ssim"}"#)?], std::slice::from_ref(&warm), 2);
        let scores = panel.judge(&grid(&shape))?.score(&physical(&forecast)?, &physical(&truth)?);
        let ssim = panel.rows(&scores, &ScoreRow::default())[0].value.unwrap();
        let found = distances(warm).measure(Family::Ssim, &forecast, &Masked { values: truth, mask: None })?;
        assert!((f64::from(found.to_vec2::<f32>()?[0][0]) - (1.0 - ssim)).abs() < 1e-5);
        Ok(())
    }
}
