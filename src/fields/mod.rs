//! Frames, windows and normalisation.

mod encoding;
mod geometry;
mod layout;
mod shard;
mod simd;
mod stats;
mod store;
mod tile;
mod variable;
mod writer;

pub use encoding::{Encoding, Storage};
pub use geometry::{Axis, Boundary, Geometry};
pub use layout::Layout;
pub use shard::{ShardColumn, ShardReader, ShardWriter};
pub use simd::vectorised;
pub use stats::Moments;
pub use store::{Fields, interleave};
pub use tile::Tile;
pub use variable::{Bounds, Role, Variable};
pub use writer::{FieldsWriter, FrameKey, FramesWriter, Trajectory, WrittenFrames};
