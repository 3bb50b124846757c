//! Reads one file in blocks of whole frames, of bounded size, cropped, coarsened and in the order of stored fields.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow_buffer::Buffer;

use super::array::{Number, lengths};
use super::cut::{self, Span};
use super::rearrange::{gather, strides};
use super::request::Request;
use super::source::{Dim, Field, Source};
use super::spill::Spill;
use crate::fields::{Encoding, Layout, Role, Variable};

/// Blocks of about this size stay in the processor's cache between being read and being written.
const USUAL_BYTES: usize = 1 << 20;
/// A block grows to this size to take in whole chunks. Past it, the array is first spilled.
pub const MOST_BYTES: usize = 64 << 20;
const MOST_FRAME_BYTES: f64 = (4_u64 << 30) as f64;
const MOST_FRAMES: f64 = 1e8;

/// Some steps of some trajectories, by their indices in the file.
#[derive(Clone)]
pub struct Block {
    pub trajectories: Span,
    pub steps: Span,
}

impl Block {
    pub fn frames(&self) -> usize {
        self.trajectories.len() * self.steps.len()
    }

    /// Each frame's trajectory and step.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.trajectories.indices().flat_map(|run| self.steps.indices().map(move |step| (run, step)))
    }
}

pub struct BlockReader<'a> {
    pub source: Source,
    spans: BTreeMap<Dim, Span>,
    request: &'a Request,
    /// By the name of the variable.
    spills: BTreeMap<String, Spill>,
}

impl<'a> BlockReader<'a> {
    pub fn new(source: Source, request: &'a Request) -> Result<Self> {
        let reader = Self { spans: request.spans(&source)?, source, request, spills: BTreeMap::new() };
        let state = reader.source.fields.iter().any(|field| field.variable.role == Role::State);
        ensure!(state, "none of the variables is a field that varies in time, so there is nothing to forecast");
        let frame_bytes: f64 = reader.source.fields.iter().map(|field| reader.frame_bytes(field)).sum();
        ensure!(
            frame_bytes <= MOST_FRAME_BYTES,
            "a frame takes {frame_bytes:.1e} bytes, over the limit of 4 GiB: crop it"
        );
        let Block { trajectories, steps } = reader.whole();
        let frames = trajectories.len() as f64 * steps.len() as f64;
        ensure!(frames <= MOST_FRAMES, "it has {frames:.1e} frames, over the limit of {MOST_FRAMES:e}: crop it");
        Ok(reader)
    }

    pub fn layout(&self) -> Layout {
        let variable = |field: &Field| Variable { encoding: self.encodings(field).1, ..field.variable.clone() };
        Layout {
            geometry: cut::geometry(&self.source, &self.spans),
            variables: self.source.fields.iter().map(variable).collect(),
            time_units: self.source.time_units.clone(),
            simulated: self.source.simulated,
        }
    }

    /// All that is kept. An axis that the file lacks has one index, 0.
    pub fn whole(&self) -> Block {
        let range = |dim| self.spans.get(&dim).cloned().unwrap_or(Span::single(0));
        Block { trajectories: range(Dim::Trajectory), steps: range(Dim::Time) }
    }

    pub fn time(&self, trajectory: usize, step: usize) -> f64 {
        match &self.source.times {
            Some(times) => times[(trajectory * self.source.size(Dim::Time) + step) % times.len()],
            None => step as f64 * self.request.time_step.unwrap_or(1.0),
        }
    }

    /// The most bytes that reading a block takes.
    pub fn block_bytes(&self) -> usize {
        let (Block { trajectories, steps }, [runs, length]) = (self.whole(), self.block_shape());
        self.bytes_of_a_frame() * runs.min(trajectories.range.len()) * length.min(steps.range.len())
    }

    fn bytes_of_a_frame(&self) -> usize {
        self.fields(true).map(|field| self.frame_bytes(field) as usize).sum()
    }

    /// Blocks that cover the file, with their edges on those of its chunks. They depend on nothing but the file.
    pub fn blocks(&self) -> Vec<Block> {
        let (Block { trajectories, steps }, [runs, length]) = (self.whole(), self.block_shape());
        let block = |trajectories: Span| {
            steps.pieces(length).map(move |steps| Block { trajectories: trajectories.clone(), steps })
        };
        trajectories.pieces(runs).flat_map(block).collect()
    }

    /// Copies into `folder`, in one pass, each array that the blocks would pass over more than once.
    pub fn spill(&mut self, folder: &Path, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let (whole, blocks, shape) = (self.whole(), self.blocks(), self.block_shape());
        let mut spills = BTreeMap::new();
        for field in self.fields(true) {
            let cuts_grain = |(dim, span, size): (Dim, &Span, usize)| {
                size < grain(field, dim).unwrap_or(1) && span.pieces(size).nth(1).is_some()
            };
            if cuts_grain((Dim::Trajectory, &whole.trajectories, shape[0]))
                || cuts_grain((Dim::Time, &whole.steps, shape[1]))
            {
                let (name, boxes) = (&field.variable.name, blocks.iter().map(|block| self.ranges(field, block)));
                let spill = Spill::create(&*field.array, &self.ranges(field, &whole), boxes, folder, go_on);
                spills.insert(name.clone(), spill.with_context(|| format!("in `{name}`"))?);
            }
        }
        self.spills = spills;
        Ok(())
    }

    /// How many trajectories and steps a block spans.
    fn block_shape(&self) -> [usize; 2] {
        let steps = self.whole().steps.range;
        let frame_bytes = self.bytes_of_a_frame();
        let (most, usual) = ((MOST_BYTES / frame_bytes).max(1), USUAL_BYTES / frame_bytes);
        // Where not all can be had, the axis that is faster in the file is the one to keep whole.
        let coarsest = |dim| self.fields(true).filter_map(|field| grain(field, dim)).max().unwrap_or(1);
        let (mut runs, mut length) = (coarsest(Dim::Trajectory), coarsest(Dim::Time));
        let position = |dim| self.fields(true).find_map(|field| field.dims.iter().position(|&other| other == dim));
        let (fast, slow) = if position(Dim::Trajectory) > position(Dim::Time) {
            (&mut runs, &mut length)
        } else {
            (&mut length, &mut runs)
        };
        *fast = most.min(*fast);
        *slow = (most / *fast).min(*slow);
        length *= (usual / (runs * length)).clamp(1, steps.end.div_ceil(length));
        runs *= (usual / (runs * length)).max(1);
        [runs, length]
    }

    /// The stored values of each variable that varies in time if `in_time`, else of each of the others.
    /// Frames lie one after another, by trajectory and then by step.
    pub fn read(&self, block: &Block, in_time: bool) -> Result<Vec<Buffer>> {
        let read =
            |field: &Field| self.read_field(field, block).with_context(|| format!("in `{}`", field.variable.name));
        self.fields(in_time).map(read).collect()
    }

    fn fields(&self, in_time: bool) -> impl Iterator<Item = &Field> {
        self.source.fields.iter().filter(move |field| field.variable.role.varies_in_time() == in_time)
    }

    fn space(&self, field: &Field) -> impl Iterator<Item = (&Dim, &Span)> {
        let in_space = field.variable.role != Role::Parameter;
        self.spans.iter().filter(move |(dim, _)| in_space && dim.is_spatial())
    }

    fn is_coarsened(&self, field: &Field) -> bool {
        self.space(field).any(|(_, span)| span.factor > 1)
    }

    /// In f64, since a damaged file's shape can overflow any integer.
    fn frame_bytes(&self, field: &Field) -> f64 {
        let cells: f64 = self.space(field).map(|(_, span)| span.range.len() as f64).product();
        cells * (field.variable.channels() * field.array.number().bytes()) as f64
    }

    /// A field's encoding before it is coarsened, and after.
    fn encodings(&self, field: &Field) -> (Encoding, Encoding) {
        let fine = if field.array.number() == Number::Wide { Encoding::PLAIN } else { field.variable.encoding };
        (fine, if self.is_coarsened(field) { self.request.coarsen_by.encoding(fine) } else { fine })
    }

    /// What a block keeps of each axis that a field is stored along.
    fn kept<'b>(&'b self, field: &'b Field, block: &'b Block) -> impl Iterator<Item = (Dim, &'b Span)> {
        let space = self.space(field).map(|(&dim, span)| (dim, span));
        [(Dim::Trajectory, &block.trajectories), (Dim::Time, &block.steps)].into_iter().chain(space)
    }

    /// The box of a field's array that holds a block.
    fn ranges(&self, field: &Field, block: &Block) -> Vec<Range<usize>> {
        let range = |(&dim, &length): (&Dim, &usize)| match self.kept(field, block).find(|kept| kept.0 == dim) {
            Some((_, span)) if length > 1 => span.range.clone(),
            _ => 0..length,
        };
        field.dims.iter().zip(field.array.shape()).map(range).collect()
    }

    fn read_field(&self, field: &Field, block: &Block) -> Result<Buffer> {
        let ranges = self.ranges(field, block);
        let mut values = match self.spills.get(&field.variable.name) {
            Some(spill) => spill.read(&ranges)?,
            None => field.array.read(&ranges)?,
        };
        if field.array.number() == Number::Wide {
            values = narrow(values.typed_data(), field.variable.encoding)?;
        }

        let shape = lengths(&ranges);
        let stored = || field.dims.iter().zip(shape.iter().copied().zip(strides(&shape)));
        let stride =
            |dim| stored().find(|&(&other, (length, _))| other == dim && length > 1).map_or(0, |(_, axis)| axis.1);
        let mut axes: Vec<_> =
            self.kept(field, block).map(|(dim, span)| (span.len(), stride(dim) * span.stride)).collect();
        axes.extend(stored().filter(|(dim, _)| **dim == Dim::Channel).map(|(_, axis)| axis));
        let encoding = self.encodings(field).0;
        let values = gather(values, encoding.storage.bytes(), &axes);
        if !self.is_coarsened(field) {
            return Ok(values);
        }
        let grid: Vec<_> = self.space(field).map(|(_, span)| span).collect();
        Ok(self.request.coarsen_by.apply(&values, encoding, &grid, field.variable.channels()))
    }
}

/// How many indices along an axis are best read together: a chunk's, or all if it is faster than a spatial one.
fn grain(field: &Field, dim: Dim) -> Option<usize> {
    let axis = field.dims.iter().position(|&other| other == dim)?;
    let (length, scattered) = (field.array.shape()[axis], field.dims[..axis].iter().any(|slower| slower.is_spatial()));
    Some(field.array.chunk().map_or(if scattered { length } else { 1 }, |chunk| chunk[axis].min(length)))
}

/// A range, cut at the multiples of `size`.
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    (range.start / size..range.end.div_ceil(size))
        .map(move |piece| range.start.max(piece * size)..range.end.min((piece + 1) * size))
}

/// Decodes wide values before they lose digits, among which may be those that tell a cell from a missing one.
fn narrow(values: &[f64], Encoding { scale, offset, missing, .. }: Encoding) -> Result<Buffer> {
    let missing = missing.unwrap_or(f64::NAN);
    let is_known = |value: f64| value.is_finite() & (value != missing);
    let decode = |&value: &f64| if is_known(value) { (value * scale + offset) as f32 } else { f32::NAN };
    let decoded: Vec<f32> = values.iter().map(decode).collect();
    if let Some(cell) = decoded.iter().position(|value| value.is_infinite()) {
        bail!("the value {:e} is too large for 32 bits: name it in `missing`, or set `scale`", values[cell]);
    }
    Ok(Buffer::from_vec(decoded))
}
