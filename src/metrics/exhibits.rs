//! What a report shows beside the scores: mean spectra, and a few forecasts thinned for plotting.

use super::sequence::Sequence;
use super::spectrum::{Spectrum, SpectrumOptions};
use crate::fields::{Channel, Geometry, spread};
use crate::tables::{ExampleRow, SpectrumRow};

const MOST_LEADS: usize = 4;
const MOST_CHANNELS: usize = 4;
const MOST_CELLS_A_SIDE: usize = 256;

/// Adds up the spectra of one source's windows on one grid.
#[derive(Clone, Default)]
pub struct MeanSpectrum {
    sums: Vec<f64>,
    windows: usize,
}

impl MeanSpectrum {
    pub fn add(&mut self, energies: &[f64]) {
        self.sums.resize(energies.len(), 0.0);
        self.sums.iter_mut().zip(energies).for_each(|(sum, energy)| *sum += energy);
        self.windows += 1;
    }

    pub fn rows(&self, model: &str, split: &str, spectrum: &Spectrum, options: &SpectrumOptions) -> Vec<SpectrumRow> {
        let row = |wavenumber: usize| SpectrumRow {
            model: model.to_owned(),
            split: split.to_owned(),
            wavenumber,
            energy: self.sums[wavenumber] / self.windows as f64,
            definition: options.in_words(),
        };
        spectrum.shells.clone().map(row).collect()
    }
}

/// Planes of one sequence, up to its last lead. `forecast` says which it is. Particles have no planes to show.
pub fn examples(
    sequence: &Sequence,
    geometry: &Geometry,
    channels: &[Channel],
    forecast: &ExampleRow,
) -> Vec<ExampleRow> {
    let Ok(axes) = geometry.axes() else { return Vec::new() };
    let (levels, shown) = axes.split_at(axes.len().saturating_sub(2));
    let (columns, cells) = (shown[shown.len() - 1].size, shown.iter().map(|axis| axis.size).product::<usize>());
    let first = levels.first().map_or(0, |axis| axis.size / 2 * cells);
    let kept = |count| spread(count, MOST_CELLS_A_SIDE);
    let places: Vec<usize> =
        kept(cells / columns).flat_map(|row| kept(columns).map(move |column| first + row * columns + column)).collect();

    let (planes, leads) = (sequence.planes().collect::<Vec<_>>(), sequence.leads.min(MOST_LEADS));
    let mut rows = Vec::new();
    for lead in (1..=leads).map(|index| index * sequence.leads / leads) {
        rows.extend(channels.iter().enumerate().filter(|(_, channel)| !channel.input_only).take(MOST_CHANNELS).map(
            |(index, channel)| ExampleRow {
                lead,
                channel: channel.name.clone(),
                units: channel.units.clone(),
                shape: shown.iter().map(|axis| kept(axis.size).count()).collect(),
                extent: shown.iter().map(|axis| axis.mean_spacing() * axis.size as f64).collect(),
                upward: shown[0].rises(),
                values: places.iter().map(|&place| planes[(lead - 1) * channels.len() + index][place]).collect(),
                ..forecast.clone()
            },
        ));
    }
    rows
}
