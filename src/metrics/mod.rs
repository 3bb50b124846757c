//! Scores of a forecast against the truth, in physical units.

mod blocks;
mod csi;
mod ensemble;
mod evaluation;
mod exhibits;
#[cfg(test)]
mod golden;
mod metric;
mod pointwise;
mod rel_l2;
mod scoreboard;
mod sequence;
mod shift;
mod spectral_error;
mod spectrum;
mod ssim;
mod tally;
mod verdict;

pub use evaluation::{Evaluation, TRUTH, judges, pooled};
pub use metric::{Judge, Metric, Panel, Scores};
pub use scoreboard::Scoreboard;
pub use sequence::Sequence;
pub use spectrum::{Spectrum, SpectrumOptions};
pub use ssim::gaussian_window;
pub use tally::Better;
pub use verdict::{Contest, Control, figure};
