//! Frames, windows and normalisation.

mod batch;
mod encoding;
mod geometry;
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
pub use encoding::{Encoding, Storage};
pub use geometry::{Axis, Boundary, Geometry};
pub use layout::Layout;
pub use normalisation::Channel;
pub use outlook::Outlook;
pub use shard::{ShardColumn, ShardReader, ShardWriter};
pub use simd::vectorised;
pub use split::{SplitBy, Splitter, Stretch, TEST, TRAIN, VALIDATION};
pub use stats::Moments;
pub use store::Fields;
pub use task::{Origin, Task};
pub use tile::Tile;
pub use variable::{Bounds, Role, Variable};
pub use windows::{Sample, TASK_FILE, Windows, groups, spread};
pub use writer::{FieldsWriter, FrameKey, FramesWriter, Trajectory, WrittenFrames};
