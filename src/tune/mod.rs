//! Tuning by preferences: perturbations, pairs, the scorer and the objective.

pub mod budget;
pub mod candidates;
mod distances;
pub mod dpo;
pub mod pairs;
mod perlin;
pub mod perturbation;
pub mod scorer;
