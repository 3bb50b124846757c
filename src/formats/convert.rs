//! Streams the files of a collection into shards, or takes over those that an earlier run made of the same files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::blocks::{Block, BlockReader, MOST_BYTES};
use super::collection::{Collection, Member};
use super::cut::Span;
use super::files::companions;
use crate::fields::{FieldsWriter, Given, ShardSummary, Trajectory, WrittenFrames};

/// Told of each number of frames that has been written. An error stops the work.
type Progress<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// Fields that were made by the same code with the same settings.
pub trait Earlier: Sync {
    fn folder(&self) -> PathBuf;

    /// Puts its file `shard` at `target`, if none of the `sources` has changed since. Says whether it did.
    fn adopt(&self, shard: &Path, sources: &[PathBuf], target: &Path) -> bool;
}

impl Collection<'_> {
    /// Writes the fields into `folder`, a shard for each file.
    pub fn convert(&self, folder: &Path, earlier: Option<&dyn Earlier>, progress: Progress) -> Result<()> {
        let writer = FieldsWriter::create(folder, self.layout.clone())?.read_with(self.opener.request.stored()?);
        let known = earlier.map(|earlier| ShardSummary::all(&earlier.folder(), &self.layout).unwrap_or_default());
        let known: HashMap<_, _> = known.iter().flatten().map(|shard| (&shard.0.source, shard)).collect();
        let adopt = |(shard, member): (usize, &Member)| {
            let (summary, path) = known.get(&member.file.name)?;
            earlier?.adopt(path, &self.sources(member), &writer.shard_path(shard)).then(|| summary.clone())
        };
        let adopted: Vec<_> = self.members.iter().enumerate().map(adopt).collect();

        // Threads share out the files or one file's blocks, never both, which bounds the blocks that are in memory.
        let threads = rayon::current_num_threads();
        let small = self.members.iter().all(|member| member.block_bytes * threads <= 2 * MOST_BYTES);
        let by_file = small && adopted.iter().filter(|summary| summary.is_none()).count() >= 4 * threads;
        let convert = |(shard, member): (usize, &Member)| {
            let mut reader = self.opener.open(&member.file)?;
            if let Some(summary) = adopted[shard].clone() {
                progress(member.whole.frames())?;
                let blocks = reader.blocks();
                let keys = blocks.iter().flat_map(Block::places).map(|place| member.key(&reader, place));
                return Ok(summary.holding(shard, keys));
            }
            let spilled = reader.spill(folder, &|| progress(0));
            spilled
                .and_then(|()| write(member, &reader, &writer, shard, !by_file, progress))
                .with_context(|| member.file.failure())
        };
        let shards: Result<Vec<_>> = if by_file {
            self.members.par_iter().enumerate().with_max_len(1).map(convert).collect()
        } else {
            self.members.iter().enumerate().map(convert).collect()
        };
        let joined = !self.members[0].moments.is_empty();
        let starting = self.members.iter().take(if joined { 1 } else { usize::MAX });
        writer.finish_from(starting.flat_map(|member| self.trajectories_of(member, joined)), shards?)
    }

    /// Every file that a member's shard depends on.
    fn sources(&self, Member { file, .. }: &Member) -> Vec<PathBuf> {
        let catalog = self.opener.catalog.iter().map(|(path, _)| path.clone());
        companions(&file.path, self.opener.request).into_iter().chain(catalog).chain([file.path.clone()]).collect()
    }

    /// Each trajectory's name and constants, read as they are asked for.
    fn trajectories_of(&self, member: &Member, joined: bool) -> impl Iterator<Item = Result<Trajectory>> {
        let (file, mut opened) = (if joined { "" } else { &member.file.name }, None);
        member.whole.trajectories.indices().map(move |run| {
            let reader = match &mut opened {
                Some(reader) => reader,
                None => opened.insert(self.opener.open(&member.file)?),
            };
            let block = Block { trajectories: Span::single(run), steps: Span::single(member.whole.steps.range.start) };
            let label = reader.source.label.as_ref().map(|label| label(run)).unwrap_or_default();
            let named = member.file.named_split().filter(|_| !joined && self.opener.catalog.is_none());
            Ok(Trajectory {
                name: format!("{file}#{}", label.name.unwrap_or_else(|| run.to_string())),
                given: Given {
                    split: label.split.or(named).map(str::to_owned),
                    group: label.group.map(|group| format!("{file}#{group}")),
                },
                constants: reader.read(&block, false).with_context(|| member.file.failure())?,
            })
        })
    }
}

fn write(
    member: &Member,
    reader: &BlockReader,
    writer: &FieldsWriter,
    shard: usize,
    parallel: bool,
    progress: Progress,
) -> Result<WrittenFrames> {
    let mut frames = writer.shard(shard, &member.file.name)?;
    let read = |block: &Block| {
        let keys = block.places().map(|place| member.key(reader, place)).collect();
        anyhow::Ok((writer.frames(keys, reader.read(block, true)?), block.frames()))
    };
    let mut write = |(ready, count)| frames.push(ready).and_then(|()| progress(count));
    let blocks = reader.blocks();
    if parallel {
        let ahead = (2 * MOST_BYTES / member.block_bytes).clamp(1, 4 * rayon::current_num_threads());
        let mut ready = Vec::new();
        for group in blocks.chunks(ahead).chain([&[][..]]) {
            let (written, next) = rayon::join(
                || ready.drain(..).try_for_each(&mut write),
                || group.par_iter().with_max_len(1).map(read).collect::<Result<Vec<_>>>(),
            );
            ready = written.and(next)?;
        }
    } else {
        blocks.iter().try_for_each(|block| write(read(block)?))?;
    }
    frames.finish()
}
