//! The one training loop, its optimiser and its checkpoints.

pub mod optimizer;
pub mod step;
pub mod workloads;
