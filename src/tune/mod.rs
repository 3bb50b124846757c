//! Tuning by preferences and by physics rewards, and forecasts that an equation guides.

mod bradley_terry;
pub mod budget;
pub mod candidates;
pub mod choices;
pub mod contender;
pub mod critic;
pub mod direct;
pub mod distances;
pub mod dpo;
pub mod fixed;
pub mod guide;
pub mod held_out;
pub mod jury;
pub mod labels;
pub mod novelty;
pub mod oracle;
pub mod pairs;
mod perlin;
pub mod perturbation;
mod policy;
pub mod ppo;
pub mod published;
pub mod scorer;
pub mod stand_in;
mod symmetry;
pub mod true_dpo;
