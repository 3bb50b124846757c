//! Many files as one set of fields: which trajectory and time each frame has, and the streaming of all into shards.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_buffer::Buffer;
use rayon::prelude::*;

use super::blocks::{Block, BlockReader, MOST_BYTES};
use super::request::Request;
use super::source::Dim;
use super::{list, timeline};
use crate::fields::{FieldsWriter, FrameKey, Geometry, Layout, Trajectory, WrittenFrames};

pub struct NamedFile {
    pub path: PathBuf,
    /// What the tables and messages call it.
    pub name: String,
}

impl NamedFile {
    fn failure(&self) -> String {
        format!("cannot ingest {}", self.name)
    }
}

/// A file, and where its frames go.
struct Member {
    file: NamedFile,
    whole: Block,
    first_trajectory: usize,
    /// The step and time of a file that holds one moment.
    moment: Option<(usize, f64)>,
}

pub struct Collection<'a> {
    request: &'a Request,
    layout: Layout,
    members: Vec<Member>,
    notes: Vec<String>,
}

/// Told of each number of frames that has been written. An error stops the work.
type Progress<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

impl<'a> Collection<'a> {
    /// Looks into every file, so that a wrong one is found before any is converted.
    pub fn survey(files: Vec<NamedFile>, request: &'a Request) -> Result<Self> {
        let first = files.first().context("there are no files to read")?;
        let first_name = first.name.clone();
        let reader = open(first, request)?;
        let (mut layout, moments) = (reader.layout(), !reader.source.sizes.contains_key(&Dim::Time));
        let (mut members, mut trajectories) = (Vec::new(), 0);
        for file in files {
            let other = open(&file, request)?;
            let (whole, name) = (other.whole(), &file.name);
            agree(&other.layout(), &layout).with_context(|| format!("{name} does not go with {first_name}"))?;
            let (count, expected) = (whole.trajectories.len(), reader.whole().trajectories.len());
            ensure!(!moments || count == expected, "{name} has {count} trajectories, and {first_name} has {expected}");
            layout.simulated |= other.source.simulated;
            members.push(Member { file, whole, first_trajectory: trajectories, moment: None });
            trajectories += if moments { 0 } else { count };
        }
        let mut notes = reader.source.notes;
        if moments {
            let names: Vec<_> = members.iter().map(|member| member.file.name.as_str()).collect();
            let timeline = timeline::of(&names, request.time_step.unwrap_or(1.0))?;
            layout.time_units = timeline.units.map(str::to_owned);
            let mut timed: Vec<_> = members.into_iter().zip(timeline.times).collect();
            timed.sort_by(|(_, a), (_, b)| a.total_cmp(b));
            let place = |(step, (member, time))| Member { moment: Some((step, time)), ..member };
            members = timed.into_iter().enumerate().map(place).collect();
            notes.extend(gaps(&members));
        }
        Ok(Self { request, layout, members, notes })
    }

    pub fn frames(&self) -> usize {
        self.members.iter().map(|member| member.whole.frames()).sum()
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Writes the fields into `folder`, a shard for each file.
    pub fn convert(&self, folder: &Path, progress: Progress) -> Result<()> {
        let writer = FieldsWriter::create(folder, self.layout.clone())?.read_with(self.request.stored()?);
        // Threads share out the files or one file's blocks, never both, which bounds the blocks that are in memory.
        let by_file = self.members.len() >= 4 * rayon::current_num_threads();
        let convert = |(shard, member): (usize, &Member)| {
            let reader = open(&member.file, self.request)?;
            member.write_frames(&reader, &writer, shard, !by_file, progress).with_context(|| member.file.failure())
        };
        let shards: Result<Vec<_>> = if by_file {
            self.members.par_iter().enumerate().with_max_len(1).map(convert).collect()
        } else {
            self.members.iter().enumerate().map(convert).collect()
        };
        let starting = self.members.iter().filter(|member| member.moment.is_none_or(|(step, _)| step == 0));
        writer.finish_from(starting.flat_map(|member| member.trajectories(self.request)), shards?)
    }
}

impl Member {
    fn write_frames(
        &self,
        reader: &BlockReader,
        writer: &FieldsWriter,
        shard: usize,
        parallel: bool,
        progress: Progress,
    ) -> Result<WrittenFrames> {
        let mut frames = writer.shard(shard, &self.file.name)?;
        let mut write = |block: &Block, variables: &[Buffer]| {
            let places = block.trajectories.clone().flat_map(|run| block.steps.clone().map(move |step| (run, step)));
            for (index, (run, step)) in places.enumerate() {
                let (step, time) = self.moment.unwrap_or((step - self.whole.steps.start, reader.time(run, step)));
                let trajectory = self.first_trajectory + run - self.whole.trajectories.start;
                let row: Vec<_> = variables.iter().map(|all| part(all, index, block.frames())).collect();
                frames.push(FrameKey { trajectory, step, time }, &row)?;
            }
            progress(block.frames())
        };
        let blocks = reader.blocks();
        if parallel {
            let largest = blocks.iter().map(|block| reader.bytes(block)).max().unwrap_or(1);
            let ahead = (2 * MOST_BYTES / largest).clamp(1, 4 * rayon::current_num_threads());
            let mut ready: Vec<(&Block, Vec<Buffer>)> = Vec::new();
            for group in blocks.chunks(ahead).chain([&[][..]]) {
                let read = |block| Ok((block, reader.read(block, true)?));
                let (written, next) = rayon::join(
                    || ready.drain(..).try_for_each(|(block, variables)| write(block, &variables)),
                    || group.par_iter().map(read).collect::<Result<Vec<_>>>(),
                );
                ready = written.and(next)?;
            }
        } else {
            blocks.iter().try_for_each(|block| write(block, &reader.read(block, true)?))?;
        }
        frames.finish()
    }

    /// Each trajectory's name and constants, read as they are asked for.
    fn trajectories(&self, request: &Request) -> impl Iterator<Item = Result<Trajectory>> {
        let file = if self.moment.is_some() { "" } else { &self.file.name };
        let mut opened = None;
        self.whole.trajectories.clone().map(move |run| {
            let reader = match &mut opened {
                Some(reader) => reader,
                None => opened.insert(open(&self.file, request)?),
            };
            let constants = reader.read(&Block { trajectories: run..run + 1, steps: 0..1 }, false);
            Ok(Trajectory { name: format!("{file}#{run}"), constants: constants.with_context(|| self.file.failure())? })
        })
    }
}

fn open<'a>(file: &NamedFile, request: &'a Request) -> Result<BlockReader<'a>> {
    let reader = super::open(&file.path, request).and_then(|source| BlockReader::new(source, request));
    reader.with_context(|| file.failure())
}

fn part(bytes: &[u8], index: usize, parts: usize) -> &[u8] {
    let length = bytes.len() / parts;
    &bytes[index * length..][..length]
}

/// Says how a file's layout differs from the first file's.
fn agree(layout: &Layout, first: &Layout) -> Result<()> {
    let (shape, expected) = (layout.geometry.shape(), first.geometry.shape());
    ensure!(shape == expected, "its frames have the shape {shape:?}, not {expected:?}");
    if let (Geometry::Grid(axes), Geometry::Grid(expected)) = (&layout.geometry, &first.geometry)
        && let Some((axis, _)) = axes.iter().zip(expected).find(|(axis, expected)| axis != expected)
    {
        bail!("its {} axis has other coordinates or boundaries", axis.name);
    }
    let [names, expected] = [layout, first].map(|layout| list(layout.variables.iter().map(|variable| &variable.name)));
    ensure!(names == expected, "its variables are {names}, not {expected}");
    for (variable, expected) in layout.variables.iter().zip(&first.variables) {
        ensure!(variable == expected, "its `{}` has another type, role, units or number of channels", variable.name);
    }
    ensure!(layout.time_units == first.time_units, "its times have other units");
    Ok(())
}

/// Tells of files that seem to be missing from a series.
fn gaps(members: &[Member]) -> Option<String> {
    let times: Vec<_> = members.iter().filter_map(|member| Some(member.moment?.1)).collect();
    let steps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let mut sorted = steps.clone();
    sorted.sort_by(f64::total_cmp);
    let usual = sorted.get(sorted.len().checked_sub(1)? / 2)?;
    let gaps: Vec<_> = members.iter().zip(steps).filter(|(_, step)| *step > 1.5 * usual).collect();
    let first = &gaps.first()?.0.file.name;
    Some(match gaps.len() {
        1 => format!("there is a gap in time after {first}"),
        count => format!("there are {count} gaps in time, the first after {first}"),
    })
}
