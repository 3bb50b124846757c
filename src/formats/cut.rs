//! Cropping, striding and coarsening: which cells of a file are kept, and how they merge.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use arrow_buffer::Buffer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::list;
use super::request::Request;
use super::setting::{OneOrEach, keys};
use super::source::{Dim, Source};
use crate::fields::{Axis, Boundary, Encoding, Geometry, Storage};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    #[default]
    Mean,
    #[serde(alias = "maximum")]
    Max,
}

/// What is kept of one axis.
#[derive(Clone)]
pub(super) struct Span {
    /// From the first index that is kept to just past the last.
    pub range: Range<usize>,
    pub stride: usize,
    pub factor: usize,
}

impl Span {
    pub fn single(index: usize) -> Self {
        Self { range: index..index + 1, stride: 1, factor: 1 }
    }

    pub fn indices(&self) -> std::iter::StepBy<Range<usize>> {
        self.range.clone().step_by(self.stride)
    }

    /// How many indices are kept, before any merge.
    pub fn len(&self) -> usize {
        self.indices().len()
    }

    /// The place of an index among those that are kept.
    pub fn position(&self, index: usize) -> usize {
        (index - self.range.start) / self.stride
    }

    /// The parts between the multiples of `size`.
    pub fn pieces(&self, size: usize) -> impl Iterator<Item = Self> {
        let piece = move |start: usize| {
            let end = self.range.end.min((start / size + 1) * size);
            (start < end).then(|| Self { range: start..end - (end - 1 - start) % self.stride, ..*self })
        };
        std::iter::successors(piece(self.range.start), move |last| {
            piece((last.range.end - 1).saturating_add(self.stride))
        })
    }
}

impl Request {
    /// A span for each of the source's axes.
    pub(super) fn spans(&self, source: &Source) -> Result<BTreeMap<Dim, Span>> {
        for dim in self.crop.keys().chain(keys(&self.stride)).chain(keys(&self.coarsen)) {
            let axes = list(source.sizes.keys());
            ensure!(
                source.sizes.contains_key(dim),
                "it has no {dim} axis to crop, stride or coarsen: its axes are {axes}"
            );
        }
        let particles = source.sizes.contains_key(&Dim::Particle);
        ensure!(self.coarsen.is_none() || !particles, "`coarsen` needs a grid, and it holds particles");
        let span = |(&dim, &size): (&Dim, &usize)| {
            ensure!(size > 0, "its {dim} axis is empty");
            let [start, end] = self.crop.get(&dim).copied().unwrap_or([0, size]);
            ensure!(end <= size, "`crop` asks for {dim} = [{start}, {end}], but that axis has length {size}");
            let factor = *self.coarsen.as_ref().filter(|_| dim.is_grid()).and_then(|all| all.get(&dim)).unwrap_or(&1);
            let stride = match &self.stride {
                Some(OneOrEach::One(stride)) if dim.is_grid() => *stride,
                Some(OneOrEach::Each(strides)) => strides.get(&dim).copied().unwrap_or(1),
                _ => 1,
            };
            let length = (end - start).div_ceil(stride);
            ensure!(factor <= length, "{dim} has {length} cells, too few to coarsen by {factor}");
            ensure!(
                length.is_multiple_of(factor),
                "{dim} has {length} cells, which {factor} does not divide: set `crop` to {dim} = [{start}, {}]",
                start + (length - length % factor) * stride
            );
            Ok((dim, Span { range: start..start + (length - 1) * stride + 1, stride, factor }))
        };
        source.sizes.iter().map(span).collect()
    }
}

/// The geometry of what is kept. An axis that is cropped loses its boundary, and one of a single cell is dropped.
pub(super) fn geometry(source: &Source, spans: &BTreeMap<Dim, Span>) -> Geometry {
    if let Some(particles) = spans.get(&Dim::Particle) {
        return Geometry::Particles(particles.len());
    }
    let axis = |(dim, span): (&Dim, &Span)| {
        let centres = |all: &Vec<f64>| {
            let kept: Vec<_> = span.indices().map(|index| all[index]).collect();
            kept.chunks(span.factor).map(|cells| cells.iter().sum::<f64>() / span.factor as f64).collect()
        };
        let whole = span.len().saturating_mul(span.stride) == source.sizes[dim];
        Axis {
            name: dim.to_string(),
            size: span.len() / span.factor,
            coordinates: source.coordinates.get(dim).map(centres),
            boundary: source.boundaries.get(dim).filter(|_| whole).copied().unwrap_or(Boundary::Open),
        }
    };
    let mut axes: Vec<_> = spans.iter().filter(|(dim, _)| dim.is_grid()).map(axis).collect();
    while axes.len() > 1
        && let Some(flat) = axes.iter().position(|axis| axis.size == 1)
    {
        axes.remove(flat);
    }
    Geometry::Grid(axes)
}

impl Pooling {
    /// How merged cells are stored. A maximum is one of the stored values, so its type can stay narrow.
    pub(super) fn encoding(self, fine: Encoding) -> Encoding {
        match self {
            Self::Mean => Encoding { storage: Storage::F32, missing: None, ..fine },
            Self::Max => fine,
        }
    }

    /// Coarsens frames that lie one after another, each along the `grid`'s axes and then by channel.
    pub(super) fn apply(self, frames: &[u8], encoding: Encoding, grid: &[&Span], channels: usize) -> Buffer {
        let (mut shape, mut factors) = ([1; 3], [1; 3]);
        for (axis, span) in (3 - grid.len()..).zip(grid) {
            (shape[axis], factors[axis]) = (span.len(), span.factor);
        }
        let ([_, rows, columns], [deep, high, wide]) = (shape, factors);
        let line_bytes = columns * channels * encoding.storage.bytes();
        // With a negative scale the greatest value is the least stored one.
        let sign = if self == Self::Max { encoding.scale.signum() } else { 1.0 };
        let unscaled = Encoding { scale: sign, offset: 0.0, ..encoding };
        let (mut coarse, mut line) = (Vec::new(), Vec::new());
        let (mut totals, mut counts) = (vec![0.0; columns * channels], vec![0_u32; columns * channels]);
        let start = if self == Self::Max { f64::NEG_INFINITY } else { 0.0 };
        for slab in frames.chunks_exact(deep * rows * line_bytes) {
            for top in (0..rows).step_by(high) {
                totals.fill(start);
                counts.fill(0);
                for row in (0..deep).flat_map(|level| level * rows + top..level * rows + top + high) {
                    line.clear();
                    unscaled.decode(&slab[row * line_bytes..][..line_bytes], &mut line);
                    for ((total, count), value) in totals.iter_mut().zip(&mut counts).zip(&line) {
                        *total = self.merge(*total, if value.is_nan() { start } else { f64::from(*value) });
                        *count += u32::from(!value.is_nan());
                    }
                }
                for (totals, counts) in totals.chunks_exact(wide * channels).zip(counts.chunks_exact(wide * channels)) {
                    coarse.extend((0..channels).map(|channel| {
                        let cells = (0..wide).map(|column| column * channels + channel);
                        let count: u32 = cells.clone().map(|cell| counts[cell]).sum();
                        let total = cells.fold(start, |total, cell| self.merge(total, totals[cell]));
                        match self {
                            Self::Mean => (total / f64::from(count)) as f32,
                            Self::Max if count == 0 => encoding.missing.unwrap_or(f64::NAN) as f32,
                            Self::Max => (total * sign) as f32,
                        }
                    }));
                }
            }
        }
        let values = coarse.iter().copied();
        match self.encoding(encoding).storage {
            Storage::U8 => values.map(|value| value as u8).collect(),
            Storage::I8 => values.map(|value| value as i8).collect(),
            Storage::U16 => values.map(|value| value as u16).collect(),
            Storage::I16 => values.map(|value| value as i16).collect(),
            Storage::F16 => values.map(half::f16::from_f32).collect(),
            // The sign of 0/0 differs between processors, and the bytes should not.
            Storage::F32 => values.map(|value| if value.is_nan() { f32::NAN } else { value }).collect(),
        }
    }

    fn merge(self, total: f64, value: f64) -> f64 {
        match self {
            Self::Mean => total + value,
            Self::Max if value > total => value,
            Self::Max => total,
        }
    }
}
