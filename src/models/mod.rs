//! Backbones, and the forecaster built around one.

mod architecture;
pub mod backbone;
#[cfg(test)]
mod backbone_tests;
pub mod bands;
mod card;
pub mod egnn;
mod features;
pub mod fno;
mod forecaster;
mod frames;
pub mod head;
mod increment;
mod model;
mod network;
mod rollout;
mod tiling;
pub mod unet;
pub mod vit;

pub use architecture::Architecture;
pub use backbone::{Backbone, Latent, Layout, Particles};
pub use card::{Card, Method, Training};
pub use forecaster::{Forecaster, Persistence};
pub use frames::Frames;
pub use model::Model;
pub use network::Network;
