//! Many files as one set of fields: that they go together, and which trajectory and time each frame has.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::blocks::{Block, BlockReader};
use super::catalog::Catalog;
use super::files::{self, NamedFile};
use super::hdf5::sevir;
use super::request::{Join, Request};
use super::source::Dim;
use super::{list, timeline};
use crate::fields::{Encoding, FrameKey, Geometry, Layout, Variable};

const MOST_NOTES: usize = 5;

/// A file, and where its frames go.
pub(super) struct Member {
    pub file: NamedFile,
    pub whole: Block,
    first_trajectory: usize,
    /// Where files follow each other in time, the step and the time of each of its own steps.
    pub moments: Vec<(usize, f64)>,
    /// What reading its largest block takes.
    pub block_bytes: usize,
}

impl Member {
    /// Where the frame at these indices of the file goes.
    pub fn key(&self, reader: &BlockReader, (run, step): (usize, usize)) -> FrameKey {
        let own = self.whole.steps.position(step);
        let (step, time) = self.moments.get(own).copied().unwrap_or_else(|| (own, reader.time(run, step)));
        FrameKey { trajectory: self.first_trajectory + self.whole.trajectories.position(run), step, time }
    }
}

pub struct Collection<'a> {
    pub(super) opener: Opener<'a>,
    pub(super) layout: Layout,
    pub(super) members: Vec<Member>,
    notes: Vec<String>,
    format: &'static str,
}

pub(super) struct Opener<'a> {
    pub request: &'a Request,
    pub catalog: Option<(PathBuf, Catalog)>,
    /// Whether the files pack their values in different ways, and so are all stored as f32.
    unpacks: bool,
}

impl<'a> Opener<'a> {
    pub fn open(&self, file: &NamedFile) -> Result<BlockReader<'a>> {
        let open = || {
            let mut source = super::describe(file, self.request)?;
            if let Some((_, catalog)) = self.catalog.as_ref().filter(|_| source.format == sevir::NAME) {
                source = catalog.annotate(source, file)?;
            }
            let source = self.request.apply(source)?;
            BlockReader::new(if self.unpacks { source.unpacked() } else { source }, self.request)
        };
        open().with_context(|| file.failure())
    }
}

impl<'a> Collection<'a> {
    /// Looks into every file, so that a wrong one is found before any is converted.
    pub fn survey(files: Vec<NamedFile>, request: &'a Request) -> Result<Self> {
        let (files, catalog) = files::sort_out(files, request)?;
        let mut opener = Opener { request, catalog, unpacks: false };
        let first = files.first().context("there are no files to read")?.clone();
        let reader = opener.open(&first)?;
        let (mut layout, source) = (reader.layout(), &reader.source);
        let lone = !source.sizes.contains_key(&Dim::Trajectory);
        let timeless = source.times.is_none() && source.sizes.get(&Dim::Time).is_none_or(|&steps| steps == 1 && lone);
        let dated =
            source.time_units.as_ref().is_some_and(|units| units.contains(" since ") || units.contains(" from "));
        let joined = request.join.map_or(timeless || dated && lone, |join| join == Join::Time);

        let (mut members, mut notes, mut trajectories, mut elapsed, mut unpacks) =
            (Vec::new(), Vec::new(), 0, 0.0, false);
        for file in files {
            let other = opener.open(&file)?;
            let (whole, own, name) = (other.whole(), other.layout(), &file.name);
            agree(&own, &layout).with_context(|| format!("{name} does not go with {}", first.name))?;
            unpacks |= own.variables != layout.variables;
            layout.simulated |= own.simulated;
            let (count, expected) = (whole.trajectories.len(), reader.whole().trajectories.len());
            ensure!(!joined || count == expected, "{name} has {count} trajectories, and {} has {expected}", first.name);
            ensure!(
                other.source.times.is_some() == source.times.is_some(),
                "only one of {name} and {} has times",
                first.name
            );
            let time = |step| (0, elapsed + other.time(whole.trajectories.range.start, step));
            let moments = if joined { whole.steps.indices().map(time).collect() } else { Vec::new() };
            if other.source.times.is_none() {
                elapsed += other.time(0, other.source.size(Dim::Time));
            }
            let block_bytes = other.block_bytes();
            for note in other.source.notes {
                if notes.len() < MOST_NOTES && !notes.contains(&note) {
                    notes.push(note);
                }
            }
            members.push(Member { file, whole, first_trajectory: trajectories, moments, block_bytes });
            trajectories += if joined { 0 } else { count };
        }
        if unpacks {
            opener.unpacks = true;
            layout.variables = opener.open(&first)?.layout().variables;
        }
        if joined && timeless {
            let names: Vec<_> = members.iter().map(|member| member.file.name.as_str()).collect();
            let timeline = timeline::of(&names, request.time_step.unwrap_or(1.0))?;
            layout.time_units = timeline.units;
            members.iter_mut().zip(timeline.times).for_each(|(member, time)| member.moments = vec![(0, time)]);
        }
        if joined {
            notes.extend(put_in_order(&mut members, &layout)?);
        }
        Ok(Self { opener, layout, members, notes, format: source.format })
    }

    pub fn format(&self) -> &str {
        self.format
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn frames(&self) -> usize {
        self.members.iter().map(|member| member.whole.frames()).sum()
    }

    pub fn trajectories(&self) -> usize {
        self.members.iter().map(|member| member.first_trajectory + member.whole.trajectories.len()).max().unwrap_or(0)
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Numbers the steps of files that follow each other in time, and tells of gaps.
fn put_in_order(members: &mut [Member], layout: &Layout) -> Result<Option<String>> {
    members.sort_by(|a, b| a.moments[0].1.total_cmp(&b.moments[0].1));
    let mut all = Vec::new();
    for Member { file, moments, .. } in members {
        all.extend(moments.iter_mut().map(|(step, time)| (*time, &file.name, step)));
    }
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all.iter_mut().enumerate().for_each(|(step, moment)| *moment.2 = step);
    if let Some([(time, one, _), (_, other, _)]) = all.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let time = layout.spell_time(*time);
        ensure!(one != other, "{one} has the time {time} twice");
        bail!("{one} and {other} both have the time {time}; if they are separate runs, set `join = \"trajectory\"`");
    }
    let steps: Vec<_> = all.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    let mut sorted = steps.clone();
    sorted.sort_by(f64::total_cmp);
    let usual = sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or_default();
    let gaps: Vec<_> = all.iter().zip(steps).filter(|(_, step)| *step > 1.4 * usual).collect();
    Ok(gaps.first().map(|((time, name, _), _)| {
        let first = format!("{} in {name}", layout.spell_time(*time));
        match gaps.len() {
            1 => format!("there is a gap in time after {first}"),
            count => format!("there are {count} gaps in time, the first after {first}"),
        }
    }))
}

/// Says how a file's layout differs from the first file's, other than in how values are packed.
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
    let physical = |variable: &Variable| Variable { encoding: Encoding::PLAIN, ..variable.clone() };
    for (variable, expected) in layout.variables.iter().zip(&first.variables) {
        ensure!(
            physical(variable) == physical(expected),
            "its `{}` has another role, units or number of channels",
            variable.name
        );
    }
    ensure!(layout.time_units == first.time_units, "its times have other units");
    Ok(())
}
