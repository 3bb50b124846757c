//! Scores of a forecast against the truth, in physical units.

mod blocks;
mod bounds;
mod conservation;
mod contingency;
mod derivative;
mod divergence;
mod ensemble;
mod evaluation;
mod events;
mod exhibits;
mod fourier;
mod fss;
#[cfg(test)]
mod golden;
mod kinetic_energy;
mod learnt;
mod metric;
mod perceptual;
#[cfg(test)]
mod physical_tests;
mod planewise;
mod pointwise;
#[cfg(test)]
mod property_tests;
mod psnr;
mod rel_l2;
mod scoreboard;
mod sequence;
mod shift;
mod sorting;
mod spectral_error;
mod spectrum;
mod ssim;
mod sums;
mod tally;
#[cfg(test)]
mod testing;
mod tke;
mod verdict;
mod vision;

pub use evaluation::{Evaluation, TRUTH, judges, pooled};
pub use metric::{Judge, Metric, Panel, Scores};
pub use scoreboard::Scoreboard;
pub use sequence::Sequence;
pub use spectrum::{Spectrum, SpectrumOptions};
pub use ssim::gaussian_window;
pub use tally::Better;
pub use verdict::{Contest, Control, figure};
pub use vision::{Vision, Weights};
