//! Backbones, and the forecaster built around one.

mod architecture;
pub mod backbone;
#[cfg(test)]
mod backbone_tests;
pub mod bands;
mod card;
pub mod clofnet;
pub mod egnn;
mod features;
pub mod fno;
mod forecaster;
mod frames;
pub mod head;
mod increment;
mod lattice;
pub mod linear;
pub mod mgn;
mod model;
pub mod mpnn;
mod network;
#[cfg(test)]
mod particle_tests;
mod passing;
mod paths;
pub mod radial_field;
mod roles;
mod rollout;
pub mod se3_transformer;
mod system;
pub mod tfn;
mod tiling;
mod typed;
pub mod unet;
pub mod vit;

pub use architecture::Architecture;
pub use backbone::{Backbone, Latent, Layout, Particles};
pub use card::{Card, Method, Training};
pub use forecaster::{Forecaster, Persistence};
pub use frames::Frames;
pub use model::Model;
pub use network::Network;
