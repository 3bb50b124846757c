//! Candidate forecasts on disk: `candidates.parquet`, and their values in `forecasts.arrow`, a row each.

use std::path::Path;

use anyhow::{Context, Result};

use crate::fields::{Encoding, ShardColumn, ShardReader, ShardWriter, Task};
use crate::tables::{self, CandidateRow};

const FORECASTS_FILE: &str = "forecasts.arrow";

/// Starts the file for forecasts of windows of one shape, in physical units.
pub fn forecasts_writer(folder: &Path, task: &Task, shape: &[usize]) -> Result<ShardWriter> {
    let shape = [shape, &[task.horizon, task.state.len()]].concat();
    let column = ShardColumn { name: "forecast".to_owned(), shape, encoding: Encoding::PLAIN };
    ShardWriter::create(&folder.join(FORECASTS_FILE), vec![column])
}

pub struct Candidates {
    pub rows: Vec<CandidateRow>,
    forecasts: ShardReader,
}

impl Candidates {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { rows: tables::read(folder)?, forecasts: ShardReader::open(&folder.join(FORECASTS_FILE))? })
    }

    /// A candidate's forecast of `window`, whose truth has `values` values, as `[cells, horizon, channels]`.
    pub fn forecast(&self, candidate: usize, window: i64, values: usize) -> Result<&[f32]> {
        let belongs = self.rows.get(candidate).is_some_and(|row| row.window == window);
        let forecast = belongs.then(|| self.forecasts.bytes(candidate, 0)).transpose()?.map(bytemuck::cast_slice);
        forecast.filter(|forecast| forecast.len() == values).with_context(|| {
            format!("candidate {candidate} is not a forecast of window {window}: the needs come from different stages")
        })
    }
}
