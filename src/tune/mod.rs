//! Tuning by preferences and by physics rewards, and forecasts that an equation guides.

mod bradley_terry;
pub mod budget;
pub mod candidates;
pub mod choices;
pub mod contender;
pub mod critic;
pub mod direct;
mod distances;
pub mod dpo;
pub mod fixed;
pub mod guide;
pub mod jury;
pub mod novelty;
pub mod oracle;
pub mod pairs;
mod perlin;
pub mod perturbation;
mod policy;
pub mod ppo;
pub mod published;
pub mod scorer;
mod symmetry;
pub mod true_dpo;
