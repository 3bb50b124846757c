//! Frames, windows and normalisation.

mod batch;
mod calendar;
mod dry;
mod encoding;
mod geometry;
mod hold_out;
mod layout;
mod normalisation;
mod outlook;
mod shard;
mod simd;
mod split;
mod stats;
mod store;
mod task;
#[cfg(test)]
pub mod testing;
mod tile;
mod variable;
mod windows;
mod writer;

pub use batch::{Batch, Masked};
pub use calendar::{Calendar, time_of_day};
pub use dry::Dry;
pub use encoding::{Encoding, Storage};
pub use geometry::{Axis, Boundary, Geometry};
pub use hold_out::HoldOut;
pub use layout::{Given, Layout};
pub use normalisation::Channel;
pub use outlook::Outlook;
pub use shard::{ShardColumn, ShardReader, ShardWriter};
pub use simd::vectorised;
pub use split::{Division, Moment, SPLITS, SplitBy, Splitter, Stretch, TEST, TRAIN, UNLABELLED, VALIDATION};
pub use stats::Moments;
pub use store::Fields;
pub use task::{Origin, Task};
pub use tile::Tile;
pub use variable::{Bounds, Role, Variable};
pub use windows::{Sample, TASK_FILE, Windows, groups, spread};
pub use writer::{FieldsWriter, FrameKey, Frames, FramesWriter, ShardSummary, Trajectory, WrittenFrames};
