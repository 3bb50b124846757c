//! Writes a set of fields: `frames/*.arrow`, `constants.arrow`, `fields.json`, and the `frames` and `stats` tables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::layout::{Description, Layout};
use super::shard::ShardWriter;
use super::stats::Moments;
use super::store::{CONSTANTS_FILE, FRAMES_FOLDER, shard_path};
use super::variable::Variable;
use crate::tables::{self, FrameRow, StatsRow};

#[derive(Debug, Clone, Copy)]
pub struct FrameKey {
    pub trajectory: usize,
    pub step: usize,
    pub time: f64,
}

pub struct Trajectory {
    /// Stays the same when files are added, as window ids are made from it: the file and the place in it, say.
    pub name: String,
    /// The stored bytes of each static and parameter variable, in the layout's order, aligned for its type.
    pub constants: Vec<arrow_buffer::Buffer>,
}

pub struct FieldsWriter {
    folder: PathBuf,
    layout: Layout,
    settings: serde_json::Value,
}

impl FieldsWriter {
    pub fn create(folder: &Path, layout: Layout) -> Result<Self> {
        std::fs::create_dir_all(folder.join(FRAMES_FOLDER)).context("cannot create the folder for frames")?;
        Ok(Self { folder: folder.to_owned(), layout, settings: serde_json::json!({}) })
    }

    /// Records the settings with which the raw files were read.
    pub fn read_with(self, settings: serde_json::Value) -> Self {
        Self { settings, ..self }
    }

    /// Starts the shard for one source file. Shards may be written at the same time.
    pub fn shard(&self, shard: usize, source: &str) -> Result<FramesWriter<'_>> {
        Ok(FramesWriter {
            arrays: Measured::create(&shard_path(&self.folder, shard), &self.layout, true)?,
            source: source.to_owned(),
            shard,
            frames: Vec::new(),
        })
    }

    pub fn finish(self, trajectories: Vec<Trajectory>, shards: Vec<WrittenFrames>) -> Result<()> {
        self.finish_from(trajectories.into_iter().map(Ok), shards)
    }

    /// Takes the trajectories one at a time, so that their static fields need not all be in memory.
    pub fn finish_from(
        self,
        trajectories: impl Iterator<Item = Result<Trajectory>>,
        shards: Vec<WrittenFrames>,
    ) -> Result<()> {
        let (trajectories, constant_moments) = self.write_constants(trajectories)?;
        let mut frame_moments = vec![Moments::default(); self.layout.stored(true).count()];
        let mut frames = Vec::new();
        for mut shard in shards {
            frame_moments.iter_mut().zip(shard.moments).for_each(|(total, piece)| *total = total.merge(piece));
            frames.append(&mut shard.frames);
        }
        frames.sort_by_key(|frame| (frame.trajectory, frame.step));
        let steps = frames.iter().map(|frame| frame.step + 1).max().context("there are no frames")?;
        for pair in frames.windows(2).filter(|pair| pair[0].trajectory == pair[1].trajectory) {
            let [before, after] = [&pair[0], &pair[1]].map(|frame| format!("{} in {}", frame.time, frame.source));
            ensure!(pair[1].time > pair[0].time, "times must rise, but {before} is followed by {after}");
        }
        tables::write(&self.folder, frames)?;

        let mut measured: Vec<_> = self.layout.stored(true).zip(frame_moments).collect();
        measured.extend(self.layout.stored(false).zip(constant_moments));
        measured.sort_by_key(|(variable, _)| variable.role);
        let row = |(variable, moments): (&Variable, Moments)| {
            let known = |value| (moments.count > 0).then_some(value);
            StatsRow {
                variable: variable.name.clone(),
                role: variable.role.name().to_owned(),
                trajectories: trajectories.len(),
                steps,
                shape: self.layout.shape_of(variable),
                min: known(moments.min),
                max: known(moments.max),
                mean: known(moments.mean),
                std: known(moments.std()),
                missing: moments.missing,
                units: variable.units.clone(),
                components: variable.components.clone(),
            }
        };
        tables::write(&self.folder, measured.into_iter().map(row))?;

        let description =
            Description { format: Description::FORMAT, layout: self.layout, settings: self.settings, trajectories };
        Ok(std::fs::write(self.folder.join(Description::FILE), serde_json::to_vec_pretty(&description)?)?)
    }

    /// Returns the trajectories' names, and the statistics of their constants.
    fn write_constants(&self, all: impl Iterator<Item = Result<Trajectory>>) -> Result<(Vec<String>, Vec<Moments>)> {
        let create = |_| Measured::create(&self.folder.join(CONSTANTS_FILE), &self.layout, false);
        let mut arrays = self.layout.stored(false).next().map(create).transpose()?;
        let mut names = Vec::new();
        for trajectory in all {
            let Trajectory { name, constants } = trajectory?;
            if let Some(arrays) = &mut arrays {
                arrays.push(&constants.iter().map(|bytes| bytes.as_slice()).collect::<Vec<_>>())?;
            }
            names.push(name);
        }
        Ok((names, arrays.map_or(Ok(Vec::new()), Measured::finish)?))
    }
}

pub struct FramesWriter<'a> {
    arrays: Measured<'a>,
    source: String,
    shard: usize,
    frames: Vec<FrameRow>,
}

pub struct WrittenFrames {
    frames: Vec<FrameRow>,
    moments: Vec<Moments>,
}

impl FramesWriter<'_> {
    /// Adds a frame: the stored bytes of each state and forcing variable, in the layout's order, aligned for its type.
    /// Frames may come in any order.
    pub fn push(&mut self, FrameKey { trajectory, step, time }: FrameKey, variables: &[&[u8]]) -> Result<()> {
        let row = self.arrays.push(variables)?;
        self.frames.push(FrameRow { trajectory, step, time, source: self.source.clone(), shard: self.shard, row });
        Ok(())
    }

    pub fn finish(self) -> Result<WrittenFrames> {
        Ok(WrittenFrames { frames: self.frames, moments: self.arrays.finish()? })
    }
}

/// A shard that gathers each variable's statistics as it is written.
struct Measured<'a> {
    shard: ShardWriter,
    variables: Vec<(&'a Variable, Moments)>,
    decoded: Vec<f32>,
}

impl<'a> Measured<'a> {
    fn create(path: &Path, layout: &'a Layout, in_time: bool) -> Result<Self> {
        let variables = layout.stored(in_time).map(|variable| (variable, Moments::default())).collect();
        Ok(Self { shard: ShardWriter::create(path, layout.columns(in_time))?, variables, decoded: Vec::new() })
    }

    fn push(&mut self, row: &[&[u8]]) -> Result<usize> {
        const CACHED_BYTES: usize = 16 << 10;
        let number = self.shard.push(row)?;
        for ((variable, moments), bytes) in self.variables.iter_mut().zip(row) {
            for piece in bytes.chunks(CACHED_BYTES) {
                self.decoded.clear();
                variable.encoding.decode(piece, &mut self.decoded);
                *moments = moments.merge(Moments::of(&self.decoded));
            }
        }
        Ok(number)
    }

    fn finish(self) -> Result<Vec<Moments>> {
        self.shard.finish()?;
        Ok(self.variables.into_iter().map(|(_, moments)| moments).collect())
    }
}
