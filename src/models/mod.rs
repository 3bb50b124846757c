//! Backbones, and the forecaster built around one.

mod architecture;
pub mod backbone;
pub mod fno;

pub use architecture::Architecture;
pub use backbone::{Backbone, Latent, Layout, Particles};
