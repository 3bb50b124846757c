//! From a pipeline file to a graph, keys and a schedule; the cache; executors. It knows no tensors.

pub mod interrupt;
mod job;
mod kind;

pub use job::{Input, Job, Progress, SourceFile};
pub use kind::{Action, Entry, Invalid, Kind, Need, Pattern};
