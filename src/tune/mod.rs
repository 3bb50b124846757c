//! Tuning by preferences and by physics rewards, and forecasts that an equation guides.

pub mod budget;
pub mod candidates;
pub mod contender;
mod distances;
pub mod dpo;
pub mod guide;
pub mod novelty;
pub mod oracle;
pub mod pairs;
mod perlin;
pub mod perturbation;
mod policy;
pub mod ppo;
pub mod scorer;
mod symmetry;
