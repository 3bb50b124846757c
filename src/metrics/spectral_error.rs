//! Compares each window's energy spectrum with the truth's, over the shells where the truth has energy:
//! `spectrum_mape` = 100·mean |Ep − Ey|/Ey, and `log_spectral_distance` = √mean (10·log₁₀(Ep/Ey))².

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::spectrum::{Spectrum, SpectrumOptions};
use super::tally::{Formula, Reading, Tally, planes_in, slices};
use crate::fields::{Channel, Geometry};

/// A shell with no energy counts as 60 dB short, not infinitely so.
const LEAST_RATIO: f64 = 1e-6;
/// Energy below this share of the field's own is the rounding of a transform in f64, as of a constant field.
const ROUNDING: f64 = 1e-24;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpectrumMape(SpectrumOptions);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogSpectralDistance(SpectrumOptions);

trait SpectralError {
    fn options(&self) -> &SpectrumOptions;

    /// From Ep/Ey in each compared shell.
    fn of(ratios: &[f64]) -> f64;
}

impl SpectralError for SpectrumMape {
    fn options(&self) -> &SpectrumOptions {
        &self.0
    }

    fn of(ratios: &[f64]) -> f64 {
        mape(ratios)
    }
}

impl SpectralError for LogSpectralDistance {
    fn options(&self) -> &SpectrumOptions {
        &self.0
    }

    fn of(ratios: &[f64]) -> f64 {
        let squares = ratios.iter().map(|ratio| (10.0 * ratio.max(LEAST_RATIO).log10()).powi(2));
        (squares.sum::<f64>() / ratios.len() as f64).sqrt()
    }
}

impl<E: SpectralError> Definition for E {
    fn check(&self) -> Result<()> {
        self.options().check()
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        readings_with_spurious(label)
    }

    fn measure(&self, geometry: &Geometry, _: &[Channel]) -> Result<Measure> {
        let (spectrum, floor) = (Spectrum::new(self.options(), geometry)?, self.options().relative_floor);
        let error: fn(&[f64]) -> f64 = E::of;
        Ok(Box::new(move |forecast, truth| {
            let (leads, channels) = (truth.leads, truth.channels);
            let (forecast, truth) = (spectrum.of_planes(forecast), spectrum.of_planes(truth));
            let compare = |slice| {
                let in_shell = |planes: &[Vec<f64>], shell: usize| -> f64 {
                    planes_in(slice, leads, channels).map(|plane| planes[plane][shell]).sum()
                };
                let shells = spectrum.shells.clone().map(|shell| (in_shell(&forecast, shell), in_shell(&truth, shell)));
                Shells::new(shells, floor, in_shell(&truth, 0)).tallies(error)
            };
            let (errors, spurious) = slices(leads, channels).map(compare).unzip();
            vec![errors, spurious]
        }))
    }

    fn spectrum(&self) -> Option<&SpectrumOptions> {
        Some(self.options())
    }
}

pub(super) fn mape(ratios: &[f64]) -> f64 {
    100.0 * ratios.iter().map(|ratio| (ratio - 1.0).abs()).sum::<f64>() / ratios.len() as f64
}

/// Leaving shells out would hide spurious energy there, so its share of the truth's energy is reported too.
pub(super) fn readings_with_spurious(label: &str) -> Vec<Reading> {
    vec![Reading::error(label, Formula::Mean), Reading::companion(&format!("{label}_spurious"), Formula::Mean, 1)]
}

/// The forecast's and the truth's energy in each shell, by whether the truth has enough to compare with.
pub(super) struct Shells {
    pub kept: Vec<(f64, f64)>,
    left_out: Vec<(f64, f64)>,
}

impl Shells {
    /// `steady` is the truth's energy in the shell of its mean.
    pub fn new(energies: impl Iterator<Item = (f64, f64)>, relative_floor: f64, steady: f64) -> Self {
        let shells: Vec<_> = energies.collect();
        let peak = shells.iter().map(|shell| shell.1).fold(0.0, f64::max);
        let least = (relative_floor * peak).max(ROUNDING * steady);
        let (kept, left_out) = shells.into_iter().partition(|shell| shell.1 > least);
        Self { kept, left_out }
    }

    /// The error, from Ep/Ey in each kept shell, and the spurious share.
    pub fn tallies(&self, error: fn(&[f64]) -> f64) -> (Tally, Tally) {
        let Self { kept, left_out } = self;
        let ratios: Vec<f64> = kept.iter().map(|(forecast, truth)| forecast / truth).collect();
        let spurious =
            left_out.iter().fold(0.0, |sum, shell| sum + shell.0) / kept.iter().map(|shell| shell.1).sum::<f64>();
        let term = |value| Tally::of((!kept.is_empty()).then_some(value));
        (term(error(&ratios)), term(spurious))
    }
}
