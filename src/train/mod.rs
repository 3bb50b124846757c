//! The one training loop, its optimiser and its checkpoints.

pub mod agreement;
mod checkpoint;
pub mod fit;
pub mod lessons;
pub mod optimizer;
pub mod pretrain;
pub mod step;
pub mod workloads;
