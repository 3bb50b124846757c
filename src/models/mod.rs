//! Backbones, and the forecaster built around one.

mod architecture;
pub mod backbone;
#[cfg(test)]
mod backbone_tests;
pub mod bands;
mod card;
pub mod clofnet;
pub mod cno;
mod codebook;
mod codec;
pub mod convlstm;
pub mod darts;
pub mod dit;
pub mod egnn;
mod features;
pub mod fno;
mod forecaster;
mod frames;
pub mod gates;
pub mod head;
pub mod imported;
mod increment;
mod lattice;
pub mod linear;
pub mod lsm;
pub mod mgn;
mod model;
pub mod mpnn;
pub mod mwt;
mod network;
#[cfg(test)]
mod particle_tests;
mod passing;
pub mod pastnet;
mod paths;
pub mod radial_field;
pub mod resnet;
mod roles;
mod rollout;
pub mod se3_transformer;
pub mod simvp;
pub mod swin;
mod system;
#[cfg(test)]
mod testing;
pub mod tfn;
mod tiling;
pub mod translator;
mod typed;
pub mod unet;
mod unit;
pub mod uno;
pub mod vit;
pub mod warp;

pub use architecture::Architecture;
pub use backbone::{Backbone, Latent, Layout, Particles};
pub use card::{Card, Forecasts, Method, Training};
pub use forecaster::{Forecaster, Persistence};
pub use frames::Frames;
pub use model::Model;
pub use network::Network;
pub use rollout::Rollout;
