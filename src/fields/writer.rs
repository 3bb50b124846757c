//! Writes a set of fields: `frames/*.arrow`, `constants.arrow`, `fields.json`, `shards.json`, and two tables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow_buffer::Buffer;
use serde::{Deserialize, Serialize};

use super::layout::{Description, Given, Layout};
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

#[derive(Default)]
pub struct Trajectory {
    /// Stays the same when files are added, as window ids are made from it: the file and the place in it, say.
    pub name: String,
    pub given: Given,
    /// The stored bytes of each static and parameter variable, in the layout's order, aligned for its type.
    pub constants: Vec<Buffer>,
}

/// What `shards.json` holds for each shard, so that a later set of fields can take it over unread.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShardSummary {
    pub source: String,
    moments: Vec<Moments>,
}

impl ShardSummary {
    const FILE: &str = "shards.json";

    /// Each shard in a folder of fields, with its path; none unless the fields are stored as `layout` says.
    pub fn all(folder: &Path, layout: &Layout) -> Result<Vec<(Self, PathBuf)>> {
        let description: Description = serde_json::from_slice(&std::fs::read(folder.join(Description::FILE))?)?;
        let summaries: Vec<Self> = serde_json::from_slice(&std::fs::read(folder.join(Self::FILE))?)?;
        let paths = (0..).map(|shard| shard_path(folder, shard));
        Ok(if description.layout == *layout { summaries.into_iter().zip(paths).collect() } else { Vec::new() })
    }

    /// As if the shard had just been written as number `shard`, with these frames in this order.
    pub fn holding(self, shard: usize, keys: impl IntoIterator<Item = FrameKey>) -> WrittenFrames {
        let row = |(row, FrameKey { trajectory, step, time })| FrameRow {
            trajectory,
            step,
            time,
            source: self.source.clone(),
            shard,
            row,
        };
        WrittenFrames { frames: keys.into_iter().enumerate().map(row).collect(), summary: self }
    }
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

    pub fn shard_path(&self, shard: usize) -> PathBuf {
        shard_path(&self.folder, shard)
    }

    /// Starts the shard for one source file. Shards may be written at the same time.
    pub fn shard(&self, shard: usize, source: &str) -> Result<FramesWriter> {
        let arrays = ShardWriter::create(&self.shard_path(shard), self.layout.columns(true))?;
        let summary = ShardSummary { source: source.to_owned(), moments: self.unmeasured(true) };
        Ok(FramesWriter { arrays, summary, shard, keys: Vec::new() })
    }

    /// `variables` holds the stored bytes of each state and forcing variable, in the layout's order, frame after frame.
    pub fn frames(&self, keys: Vec<FrameKey>, variables: Vec<Buffer>) -> Frames {
        Frames { moments: measure(self.layout.stored(true), &variables), keys, variables }
    }

    fn unmeasured(&self, in_time: bool) -> Vec<Moments> {
        vec![Moments::default(); self.layout.stored(in_time).count()]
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
        let (mut names, mut given) = (Vec::new(), Vec::new());
        let constant_moments = self.write_constants(trajectories.map(|trajectory| {
            let trajectory = trajectory?;
            names.push(trajectory.name);
            given.push(trajectory.given);
            Ok(trajectory.constants)
        }))?;
        let summaries: Vec<_> = shards.iter().map(|shard| &shard.summary).collect();
        std::fs::write(self.folder.join(ShardSummary::FILE), serde_json::to_vec(&summaries)?)?;
        let mut frame_moments = self.unmeasured(true);
        let mut frames = Vec::new();
        for mut shard in shards {
            merge(&mut frame_moments, shard.summary.moments);
            frames.append(&mut shard.frames);
        }
        frames.sort_by_key(|frame| (frame.trajectory, frame.step));
        let steps = frames.iter().map(|frame| frame.step + 1).max().context("there are no frames")?;
        for pair in frames.windows(2).filter(|pair| pair[0].trajectory == pair[1].trajectory) {
            let spell = |frame: &FrameRow| format!("{} in {}", self.layout.spell_time(frame.time), frame.source);
            ensure!(
                pair[1].time > pair[0].time,
                "times must rise, but {} is followed by {}",
                spell(&pair[0]),
                spell(&pair[1])
            );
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
                trajectories: names.len(),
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

        let description = Description {
            format: Description::FORMAT,
            layout: self.layout,
            settings: self.settings,
            trajectories: names,
            given,
        };
        Ok(std::fs::write(self.folder.join(Description::FILE), serde_json::to_vec_pretty(&description)?)?)
    }

    /// Returns their statistics.
    fn write_constants(&self, all: impl Iterator<Item = Result<Vec<Buffer>>>) -> Result<Vec<Moments>> {
        let create = |_| ShardWriter::create(&self.folder.join(CONSTANTS_FILE), self.layout.columns(false));
        let mut moments = self.unmeasured(false);
        let mut arrays = self.layout.stored(false).next().map(create).transpose()?;
        for constants in all {
            let constants = constants?;
            merge(&mut moments, measure(self.layout.stored(false), &constants));
            if let Some(arrays) = &mut arrays {
                arrays.push(&constants.iter().map(|bytes| bytes.as_slice()).collect::<Vec<_>>())?;
            }
        }
        arrays.map(ShardWriter::finish).transpose()?;
        Ok(moments)
    }
}

pub struct FramesWriter {
    arrays: ShardWriter,
    summary: ShardSummary,
    shard: usize,
    keys: Vec<FrameKey>,
}

pub struct WrittenFrames {
    frames: Vec<FrameRow>,
    summary: ShardSummary,
}

/// Frames with their statistics, which any thread can gather before the one that writes gets them.
pub struct Frames {
    keys: Vec<FrameKey>,
    variables: Vec<Buffer>,
    moments: Vec<Moments>,
}

impl FramesWriter {
    /// Frames may come in any order.
    pub fn push(&mut self, Frames { keys, variables, moments }: Frames) -> Result<()> {
        for index in 0..keys.len() {
            let row: Vec<_> = variables
                .iter()
                .map(|all| &all[index * (all.len() / keys.len())..][..all.len() / keys.len()])
                .collect();
            self.arrays.push(&row)?;
        }
        merge(&mut self.summary.moments, moments);
        self.keys.extend(keys);
        Ok(())
    }

    pub fn finish(self) -> Result<WrittenFrames> {
        self.arrays.finish()?;
        Ok(self.summary.holding(self.shard, self.keys))
    }
}

/// The statistics of each variable's stored bytes.
fn measure<'a>(variables: impl Iterator<Item = &'a Variable>, arrays: &[Buffer]) -> Vec<Moments> {
    const CACHED_BYTES: usize = 16 << 10;
    let mut decoded = Vec::new();
    let of_variable = |(variable, bytes): (&Variable, &Buffer)| {
        bytes.chunks(CACHED_BYTES).fold(Moments::default(), |moments, piece| {
            decoded.clear();
            variable.encoding.decode(piece, &mut decoded);
            moments.merge(Moments::of(&decoded))
        })
    };
    variables.zip(arrays).map(of_variable).collect()
}

fn merge(totals: &mut [Moments], pieces: Vec<Moments>) {
    totals.iter_mut().zip(pieces).for_each(|(total, piece)| *total = total.merge(piece));
}
