//! Energy spectra: ½|û|², with û the discrete Fourier transform over the number of cells, summed over each shell of
//! wavenumbers. The shells add up to the mean of ½u².

use std::f64::consts::TAU;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fourier::{Fourier, fill_with_mean};
use super::sequence::Sequence;
use super::sums::moments;
use crate::fields::{Axis, Geometry};

pub(super) const RELATIVE_FLOOR: f64 = 1e-6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SpectrumOptions {
    /// Takes the spectrum along this axis alone, as suits a domain that is periodic only there. Else by shells.
    along: Option<AxisName>,
    /// Subtracts each cell's mean over the leads first, which gives the spectrum of the fluctuations.
    remove_time_mean: bool,
    window: Window,
    /// The first and the last wavenumber to compare. Without it, from 1 to the last whole shell.
    shells: Option<[usize; 2]>,
    /// Shells where the truth has less than this share of its peak are not compared: they hold only rounding.
    pub relative_floor: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AxisName {
    Z,
    Y,
    X,
}

impl AxisName {
    fn as_str(self) -> &'static str {
        ["z", "y", "x"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Taper")]
enum Window {
    None,
    /// Tapers the edges, whose jump on a grid that is not periodic hides any spectrum steeper than k⁻².
    Hann,
}

impl Default for SpectrumOptions {
    fn default() -> Self {
        Self {
            along: None,
            remove_time_mean: false,
            window: Window::None,
            shells: None,
            relative_floor: RELATIVE_FLOOR,
        }
    }
}

impl SpectrumOptions {
    pub(super) fn check(&self) -> Result<()> {
        check_floor(self.relative_floor)?;
        ensure!(self.shells.is_none_or(|[first, last]| first <= last), "`shells` must be [first, last]");
        Ok(())
    }

    pub fn in_words(&self) -> String {
        let kind = self.along.map_or("by shells".to_owned(), |axis| format!("along {}", axis.as_str()));
        let mean = if self.remove_time_mean { ", time mean removed" } else { "" };
        let window = if self.window == Window::Hann { ", Hann window" } else { "" };
        format!("energy {kind}{mean}{window}")
    }
}

pub(super) fn check_floor(relative_floor: f64) -> Result<()> {
    ensure!((0.0..1.0).contains(&relative_floor), "`relative_floor` must be at least 0 and below 1");
    Ok(())
}

/// A spectrum made ready for one grid.
pub struct Spectrum {
    /// The wavenumbers to compare.
    pub shells: RangeInclusive<usize>,
    remove_time_mean: bool,
    taper: Option<Vec<f64>>,
    fourier: Fourier,
    /// Each mode's shell, and what turns its squared size into energy.
    modes: Vec<(usize, f64)>,
    shell_count: usize,
}

impl Spectrum {
    pub fn new(options: &SpectrumOptions, geometry: &Geometry) -> Result<Self> {
        let axes = geometry.axes()?;
        let chosen: Vec<usize> = match options.along.map(AxisName::as_str) {
            Some(name) => {
                vec![axes.iter().position(|axis| axis.name == name).with_context(|| format!("it has no axis {name}"))?]
            }
            None => (0..axes.len()).filter(|&axis| axes[axis].size > 1).collect(),
        };
        let waves = waves_per_mode(axes, &chosen)?;
        // The small excess makes exact ties, which grids that are not square have, round up.
        let whole_shells =
            chosen.iter().map(|&axis| (waves[axis] * axes[axis].size as f64 / 2.0 + 1e-9) as usize).min();
        let shell_of = |index: &ndarray::IxDyn| {
            let component =
                |&axis: &usize| (index[axis].min(axes[axis].size - index[axis]) as f64 * waves[axis]).powi(2);
            (chosen.iter().map(component).sum::<f64>().sqrt() + 0.5 + 1e-9) as usize
        };

        let last = axes.len() - 1;
        let across = chosen.iter().filter(|&&axis| axis != last);
        let fourier = Fourier::new(&geometry.shape(), across.clone().copied());
        let transformed_cells = axes[last].size * across.map(|&axis| axes[axis].size).product::<usize>();
        let energy = 0.5 / (transformed_cells as f64 * geometry.cells() as f64);
        // A real transform leaves out the mirror image of each mode that has one.
        let images = |index: &ndarray::IxDyn| if (2 * index[last]).is_multiple_of(axes[last].size) { 1.0 } else { 2.0 };
        let modes: Vec<_> =
            ndarray::indices(&fourier.shape[..]).into_iter().map(|at| (shell_of(&at), images(&at) * energy)).collect();

        let shell_count = modes.iter().map(|&(shell, _)| shell + 1).max().unwrap_or(0);
        let [first, end] = options.shells.unwrap_or([1, whole_shells.unwrap_or(0)]);
        ensure!(
            first <= end && end < shell_count,
            "its grid has no shells {first} to {end}: the last is {}",
            shell_count - 1
        );
        Ok(Self {
            shells: first..=end,
            remove_time_mean: options.remove_time_mean,
            taper: (options.window == Window::Hann).then(|| hann(&geometry.shape(), &chosen)),
            fourier,
            modes,
            shell_count,
        })
    }

    /// The shell of each mode of a full transform of the grid, for a spectrum that is taken elsewhere.
    pub fn shell_of_each_mode(&self, shape: &[usize]) -> Result<Vec<u32>> {
        ensure!(self.taper.is_none(), "a spectrum with a `window` cannot be differentiated");
        let length = shape[shape.len() - 1];
        let mirrored =
            |row: &[(usize, f64)]| (0..length).map(|at| row[at.min(length - at)].0 as u32).collect::<Vec<_>>();
        Ok(self.modes.chunks_exact(length / 2 + 1).flat_map(mirrored).collect())
    }

    /// The energy in every shell, for each plane. A missing cell takes its plane's mean, and so adds no waves.
    pub fn of_planes(&self, sequence: &Sequence) -> Vec<Vec<f64>> {
        let (planes, mut values) = (sequence.planes().collect::<Vec<_>>(), vec![0.0; sequence.cells()]);
        let time_mean = |channel: usize| {
            moments(&planes.iter().copied().skip(channel).step_by(sequence.channels).collect::<Vec<_>>()).0
        };
        let time_means: Vec<_> = (0..sequence.channels).filter(|_| self.remove_time_mean).map(time_mean).collect();
        let of_plane = |(index, plane): (usize, &&[f32])| {
            values.iter_mut().zip(*plane).for_each(|(wide, &value)| *wide = value.into());
            if let Some(means) = time_means.get(index % sequence.channels) {
                values.iter_mut().zip(means).for_each(|(value, mean)| *value -= mean);
            }
            self.of_plane(&mut values)
        };
        planes.iter().enumerate().map(of_plane).collect()
    }

    /// The energy in every shell, summed over channels and averaged over leads.
    pub fn of(&self, sequence: &Sequence) -> Vec<f64> {
        let planes = self.of_planes(sequence);
        (0..self.shell_count)
            .map(|shell| planes.iter().map(|plane| plane[shell]).sum::<f64>() / sequence.leads as f64)
            .collect()
    }

    fn of_plane(&self, plane: &mut [f64]) -> Vec<f64> {
        let mean = fill_with_mean(plane);
        if let Some(taper) = &self.taper {
            plane.iter_mut().zip(taper).for_each(|(value, taper)| *value = (*value - mean) * taper);
        }
        let modes = self.fourier.of(plane);
        let mut energies = vec![0.0; self.shell_count];
        modes.iter().zip(&self.modes).for_each(|(mode, &(shell, energy))| energies[shell] += energy * mode.norm_sqr());
        energies
    }
}

/// For each chosen axis, how many waves across the shortest one its first mode amounts to.
fn waves_per_mode(axes: &[Axis], chosen: &[usize]) -> Result<Vec<f64>> {
    let spacings = chosen.iter().map(|&axis| axes[axis].even_spacing()).collect::<Result<Vec<_>>>()?;
    let mut lengths = vec![f64::INFINITY; axes.len()];
    for (&axis, spacing) in chosen.iter().zip(&spacings) {
        // Rounded, so that coordinates stored as f32 do not move a mode into another shell.
        lengths[axis] = axes[axis].size as f64 * f64::from(half::f16::from_f64(spacing / spacings[0]));
    }
    let shortest = lengths.iter().copied().fold(f64::INFINITY, f64::min);
    Ok(lengths.iter().map(|length| shortest / length).collect())
}

/// The product of a Hann window along each chosen axis, with a root mean square of one.
fn hann(shape: &[usize], chosen: &[usize]) -> Vec<f64> {
    let height = |at: ndarray::IxDyn| -> f64 {
        chosen.iter().map(|&axis| 0.5 - 0.5 * (TAU * at[axis] as f64 / shape[axis] as f64).cos()).product()
    };
    let window: Vec<f64> = ndarray::indices(shape).into_iter().map(height).collect();
    let size = (window.iter().map(|value| value * value).sum::<f64>() / window.len() as f64).sqrt();
    window.into_iter().map(|value| value / size).collect()
}
