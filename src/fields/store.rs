//! Reads a set of fields. Frames are mapped and decoded a tile at a time, so the data may be larger than memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::layout::{Description, Given, Layout};
use super::shard::ShardReader;
use super::tile::Tile;
use super::variable::Role;
use crate::tables::{self, FrameRow};

pub(super) const FRAMES_FOLDER: &str = "frames";
pub(super) const CONSTANTS_FILE: &str = "constants.arrow";
/// Linux allows a process about 65,000 mappings, and a year of radar is more files than that.
const MAPPED_SHARDS: usize = 4096;

pub(super) fn shard_path(folder: &Path, shard: usize) -> PathBuf {
    folder.join(FRAMES_FOLDER).join(format!("{shard:06}.arrow"))
}

pub struct Fields {
    pub layout: Layout,
    /// The parameters of the `ingest` that made them, less its paths.
    pub settings: serde_json::Value,
    pub trajectory_names: Vec<String>,
    /// One for each trajectory.
    pub given: Vec<Given>,
    /// Each trajectory's frames, by step.
    pub frames: Vec<Vec<FrameRow>>,
    folder: PathBuf,
    constants: Option<ShardReader>,
    mapped: Mutex<HashMap<usize, Arc<ShardReader>>>,
}

impl Fields {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(Description::FILE);
        let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let Description { format, layout, settings, trajectories, given } = serde_json::from_slice(&text)?;
        ensure!(format <= Description::FORMAT, "{} was written by a newer flowtune", path.display());
        let mut frames = vec![Vec::new(); trajectories.len()];
        for frame in tables::read::<FrameRow>(folder)? {
            frames[frame.trajectory].push(frame);
        }
        let constants = layout.stored(false).next().map(|_| ShardReader::open(&folder.join(CONSTANTS_FILE)));
        Ok(Self {
            constants: constants.transpose()?,
            layout,
            settings,
            trajectory_names: trajectories,
            given,
            frames,
            folder: folder.to_owned(),
            mapped: Mutex::default(),
        })
    }

    /// The physical values, as `[cells, channels]`, of the variables that have `role`. Missing cells are NaN.
    /// Static fields and parameters are the same at every step, and parameters have one cell.
    pub fn read(&self, role: Role, trajectory: usize, step: usize, tile: &Tile) -> Result<Vec<f32>> {
        let channels = self.layout.channels(role);
        if channels == 0 {
            return Ok(Vec::new());
        }
        let frame = &self.frames[trajectory][step];
        let frames = self.shard(frame.shard)?;
        let (shard, row) = match &self.constants {
            Some(constants) if !role.varies_in_time() => (constants, trajectory),
            _ => (&*frames, frame.row),
        };
        let runs = match role {
            Role::Parameter => Tile::whole(&[1]).runs(&[1]),
            _ => tile.runs(&self.layout.geometry.shape()),
        };
        let cells: usize = runs.iter().map(|run| run.len()).sum();

        let (mut values, mut first_channel) = (Vec::new(), 0);
        let stored = self.layout.stored(role.varies_in_time()).enumerate();
        for (column, variable) in stored.filter(|(_, variable)| variable.role == role) {
            let (bytes, width) = (shard.bytes(row, column)?, variable.channels());
            let cell_bytes = width * variable.encoding.storage.bytes();
            let mut decoded = Vec::with_capacity(cells * width);
            for run in &runs {
                variable.encoding.decode(&bytes[run.start * cell_bytes..run.end * cell_bytes], &mut decoded);
            }
            if width == channels {
                return Ok(decoded);
            }
            values.resize(cells * channels, 0.0);
            interleave(&decoded, width, &mut values[first_channel..], channels);
            first_channel += width;
        }
        Ok(values)
    }

    fn shard(&self, shard: usize) -> Result<Arc<ShardReader>> {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(reader) = mapped.get(&shard) {
            return Ok(reader.clone());
        }
        if mapped.len() == MAPPED_SHARDS {
            mapped.clear();
        }
        let reader = Arc::new(ShardReader::open(&shard_path(&self.folder, shard))?);
        mapped.insert(shard, reader.clone());
        Ok(reader)
    }
}

/// Copies rows of `width` values to places `stride` apart.
pub fn interleave(rows: &[f32], width: usize, target: &mut [f32], stride: usize) {
    // Rows are a few values long, so a loop down each column beats a copy of each row.
    for column in 0..width {
        for (place, row) in target[column..].iter_mut().step_by(stride).zip(rows.chunks_exact(width)) {
            *place = row[column];
        }
    }
}
