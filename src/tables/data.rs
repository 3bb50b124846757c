//! Tables that describe data: what `ingest` and `split` write.

use super::row::table;

table! {
    /// A row per variable, `state` ones first, in physical units. Missing cells are left out.
    StatsRow("stats") {
        /// The variable's name.
        variable: String,
        /// `state`, `static`, `forcing` or `parameter`.
        role: String,
        /// How many trajectories there are.
        trajectories: usize,
        /// The most frames in one trajectory.
        steps: usize,
        /// Cells along each spatial axis, in z, y, x order.
        shape: Vec<usize>,
        /// The least value; null if every cell is missing.
        min: Option<f64>,
        /// The greatest value.
        max: Option<f64>,
        /// The mean over all cells and components.
        mean: Option<f64>,
        /// The standard deviation, with divisor N.
        std: Option<f64>,
        /// How many cells are missing, over all frames.
        missing: usize,
        /// The units, where they are known.
        units: Option<String>,
        /// The components' names; empty for a scalar.
        components: Vec<String>,
    }
}

table! {
    /// A row per frame, in order of trajectory and step.
    FrameRow("frames") {
        /// The trajectory's number, from 0.
        trajectory: usize,
        /// The frame's place in its trajectory, from 0.
        step: usize,
        /// The frame's time, in the `time_units` of `fields.json`.
        time: f64,
        /// The file that it came from.
        source: String,
        /// The number of the file in `frames/` that holds it.
        shard: usize,
        /// Its row in that file.
        row: usize,
    }
}

table! {
    /// A row per window: `history` frames to forecast from, then `horizon` frames to forecast.
    WindowRow("windows") {
        /// An id made from the data's name, the trajectory's name, the time and the tile, so it survives added data.
        window: i64,
        /// `train`, `validation`, `test`, or a further split such as `ood`.
        split: String,
        /// The trajectory's number in its data's `frames` table.
        trajectory: usize,
        /// The step of the first frame of history.
        start: usize,
        /// The time of that frame.
        time: f64,
        /// The tile's first cell along each spatial axis; zeros for a whole grid.
        origin: Vec<usize>,
        /// The tile's size along each spatial axis.
        shape: Vec<usize>,
        /// The `ingest` stage that holds the frames.
        data: String,
    }
}
