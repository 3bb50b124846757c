//! Turbulent kinetic energy: at each cell, half the sum of the velocity components' variances over a forecast's leads,
//! with divisor T. `tke` compares the forecast's map of it with the truth's, and `tke_spectrum_tfnet` their spectra.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fourier::{Fourier, fill_with_mean};
use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::spectral_error::{Shells, mape, readings_with_spurious};
use super::spectrum::{RELATIVE_FLOOR, check_floor};
use super::sums::{moments, sums};
use super::tally::{Formula, Reading, Slice, Tally};
use crate::fields::{Channel, Geometry};

/// It is missing where any lead is.
pub(super) fn map(sequence: &Sequence) -> Vec<f64> {
    let (planes, mut energies) = (sequence.planes().collect::<Vec<_>>(), vec![0.0; sequence.cells()]);
    for channel in 0..sequence.channels {
        let leads: Vec<_> = planes.iter().copied().skip(channel).step_by(sequence.channels).collect();
        for (energy, scatter) in energies.iter_mut().zip(moments(&leads).1) {
            *energy += scatter * (0.5 / sequence.leads as f64);
        }
    }
    energies
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tke {}

impl Definition for Tke {
    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![
            Reading::error(label, Formula::RootMean),
            Reading::companion(&format!("{label}_forecast"), Formula::Mean, 1),
            Reading::companion(&format!("{label}_truth"), Formula::Mean, 2),
        ]
    }

    fn measure(&self, _: &Geometry, _: &[Channel]) -> Result<Measure> {
        Ok(Box::new(|forecast, truth| {
            let (totals, cells) = sums(&map(forecast), &map(truth), |p, y| [(p - y) * (p - y), p, y]);
            // One frame cannot fluctuate, and a score of 0 would read as perfect.
            totals.map(|total| vec![Tally::sum(total, if truth.leads > 1 { cells } else { 0 })]).into()
        }))
    }

    fn has(&self, slice: Slice) -> bool {
        slice == (None, None)
    }

    fn of_velocity(&self) -> bool {
        true
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TkeSpectrumTfnet {
    /// Rings where the truth has less than this share of its peak are not compared.
    relative_floor: f64,
}

impl Default for TkeSpectrumTfnet {
    fn default() -> Self {
        Self { relative_floor: RELATIVE_FLOOR }
    }
}

impl Definition for TkeSpectrumTfnet {
    fn check(&self) -> Result<()> {
        check_floor(self.relative_floor)
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        readings_with_spurious(label)
    }

    fn measure(&self, geometry: &Geometry, _: &[Channel]) -> Result<Measure> {
        let (rings, floor) = (Rings::new(geometry)?, self.relative_floor);
        Ok(Box::new(move |forecast, truth| {
            let (forecast, truth) = (rings.of(forecast), rings.of(truth));
            let shells = Shells::new((1..truth.len() - 1).map(|ring| (forecast[ring], truth[ring])), floor, truth[0]);
            let (error, spurious) = shells.tallies(mape);
            vec![vec![error], vec![spurious]]
        }))
    }

    fn has(&self, slice: Slice) -> bool {
        slice == (None, None)
    }

    fn of_velocity(&self) -> bool {
        true
    }
}

/// TF-Net's rings, which on an even grid are centred half a mode away from the zero mode.
pub(super) struct Rings {
    fourier: Fourier,
    /// For each mode of the full transform, its ring and where the real transform has its size.
    modes: Vec<(usize, usize)>,
    sizes: Vec<f64>,
}

impl Rings {
    pub(super) fn new(geometry: &Geometry) -> Result<Self> {
        let side = match geometry.axes()? {
            [rows, columns] if rows.size == columns.size => rows.size,
            _ => bail!("it needs a square grid, and this is {:?}: use `spectrum_mape`", geometry.shape()),
        };
        ensure!(side >= 4, "a grid of {side} cells a side has no rings to compare");
        let offset = |mode: usize| ((mode + side / 2) % side) as f64 - (side - 1) as f64 / 2.0;
        let place = |(row, column): (usize, usize)| {
            let ring = (offset(row).powi(2) + offset(column).powi(2)).sqrt() as usize;
            let (row, column) = if 2 * column <= side { (row, column) } else { ((side - row) % side, side - column) };
            (ring, row * (side / 2 + 1) + column)
        };
        let modes: Vec<_> = ndarray::indices([side, side]).into_iter().map(place).collect();
        let mut sizes = vec![0.0; modes.iter().map(|&(ring, _)| ring + 1).max().unwrap_or(0)];
        modes.iter().for_each(|&(ring, _)| sizes[ring] += 1.0);
        Ok(Self { fourier: Fourier::new(&[side, side], 0..1), modes, sizes })
    }

    /// The mean power of the energy's map in every ring.
    pub(super) fn of(&self, sequence: &Sequence) -> Vec<f64> {
        let mut map = map(sequence);
        fill_with_mean(&mut map);
        let (modes, mut powers) = (self.fourier.of(&mut map), vec![0.0; self.sizes.len()]);
        self.modes.iter().for_each(|&(ring, mode)| powers[ring] += modes[mode].norm_sqr());
        powers.iter().zip(&self.sizes).map(|(power, size)| power / size).collect()
    }
}
