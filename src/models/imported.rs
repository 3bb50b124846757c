//! Another program's forecasts, by window. They stand in a model's folder in place of a backbone's weights.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::fields::{Encoding, Sample, ShardColumn, ShardReader, ShardWriter, Task};
use crate::tables::{self, ImportedRow};

/// Why a stage cannot take an imported model.
pub const FROZEN: &str =
    "an imported model is a set of finished forecasts, with no network to run again or differentiate";

pub struct Imported {
    folder: PathBuf,
    rows: HashMap<i64, ImportedRow>,
    shards: Vec<ShardReader>,
}

impl Imported {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let rows: Vec<ImportedRow> = tables::read(folder)?;
        let shards = 0..rows.iter().map(|row| row.shard + 1).max().unwrap_or(0);
        Ok(Self {
            folder: folder.to_owned(),
            shards: shards.map(|shard| ShardReader::open(&shard_path(folder, shard))).collect::<Result<_>>()?,
            rows: rows.into_iter().map(|row| (row.window, row)).collect(),
        })
    }

    pub(super) fn copy_to(&self, folder: &Path) -> Result<()> {
        for shard in 0..self.shards.len() {
            std::fs::copy(shard_path(&self.folder, shard), shard_path(folder, shard))?;
        }
        std::fs::copy(tables::path::<ImportedRow>(&self.folder), tables::path::<ImportedRow>(folder))?;
        Ok(())
    }

    /// `[cells, horizon, channels]`, in physical units. A sample that differs from its window, by noise, a rollout or
    /// other data, is refused: the program never saw it.
    pub fn forecast(&self, sample: &Sample) -> Result<&[f32]> {
        let window = sample.window;
        let row = self.rows.get(&window).with_context(|| {
            format!("no forecast of window {window} was imported: import its split too, or choose another split")
        })?;
        ensure!(
            row.input == fingerprint(sample),
            "window {window} has another input or horizon than was imported: {FROZEN}"
        );
        Ok(bytemuck::cast_slice(self.shards[row.shard].bytes(row.row, 0)?))
    }
}

/// Writes forecasts as they come, a shard for each shape.
pub struct Importer<'a> {
    folder: &'a Path,
    task: &'a Task,
    shards: Vec<(Vec<usize>, ShardWriter)>,
    rows: Vec<ImportedRow>,
    digest: blake3::Hasher,
}

impl<'a> Importer<'a> {
    pub fn new(folder: &'a Path, task: &'a Task) -> Self {
        Self { folder, task, shards: Vec::new(), rows: Vec::new(), digest: blake3::Hasher::new() }
    }

    /// Keeps a forecast within bounds, and missing where a network's would be.
    pub fn push(&mut self, sample: &Sample, mut forecast: Vec<f32>) -> Result<()> {
        let (channels, shape) = (&self.task.state, sample.geometry.shape());
        let mut scored = vec![0.0; forecast.len()];
        sample.hide_unknown(&mut scored, channels.len());
        self.task.hide_input_only(&mut scored);
        for (place, ((value, scored), channel)) in
            forecast.iter_mut().zip(scored).zip(channels.iter().cycle()).enumerate()
        {
            // Metrics would take it for a missing cell, and so reward a program for giving up on the hard ones.
            ensure!(
                value.is_finite() || scored.is_nan(),
                "`{}` is {value} at lead {} in cell {}, which has a history: fill such cells in",
                channel.name,
                place / channels.len() % sample.horizon + 1,
                place / channels.len() / sample.horizon
            );
            *value = value.clamp(channel.limits().0, channel.limits().1) + scored;
        }

        let shard = self.shards.iter().position(|(own, _)| *own == shape).unwrap_or(self.shards.len());
        if shard == self.shards.len() {
            let dims = [&shape[..], &[sample.horizon, channels.len()]].concat();
            let column = ShardColumn { name: "forecast".to_owned(), shape: dims, encoding: Encoding::PLAIN };
            self.shards.push((shape, ShardWriter::create(&shard_path(self.folder, shard), vec![column])?));
        }
        let bytes = bytemuck::cast_slice(&forecast);
        self.digest.update(&sample.window.to_le_bytes()).update(bytes);
        let row = self.shards[shard].1.push(&[bytes])?;
        self.rows.push(ImportedRow { window: sample.window, shard, row, input: fingerprint(sample) });
        Ok(())
    }

    /// Gives the digest of all the forecasts.
    pub fn finish(self) -> Result<String> {
        self.shards.into_iter().try_for_each(|(_, shard)| shard.finish())?;
        tables::write(self.folder, self.rows)?;
        Ok(self.digest.finalize().to_string())
    }
}

fn shard_path(folder: &Path, shard: usize) -> PathBuf {
    folder.join(format!("forecasts-{shard}.arrow"))
}

fn fingerprint(sample: &Sample) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&(sample.horizon as u64).to_le_bytes()).update(bytemuck::cast_slice(&sample.history));
    hasher.finalize().to_hex()[..16].to_owned()
}
