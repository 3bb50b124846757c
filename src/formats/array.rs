//! An array in a file, and arrays that are made of others.

use std::ops::Range;

use anyhow::{Result, ensure};
use arrow_buffer::{Buffer, MutableBuffer};

use super::rearrange::{Stride, copy, strides};
use crate::fields::{Encoding, Storage};

/// The type in which an array's values arrive.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    /// Kept as it is.
    Narrow(Storage),
    /// f64, which stands for the wide integers too. It is decoded at once, and kept as f32.
    Wide,
}

impl Number {
    pub fn bytes(self) -> usize {
        match self {
            Self::Narrow(storage) => storage.bytes(),
            Self::Wide => size_of::<f64>(),
        }
    }

    /// Values of this type as f64.
    pub fn widen(self, values: &Buffer) -> Vec<f64> {
        let Self::Narrow(storage) = self else { return values.typed_data().to_vec() };
        let mut decoded = Vec::new();
        Encoding { storage, ..Encoding::PLAIN }.decode(values, &mut decoded);
        decoded.into_iter().map(f64::from).collect()
    }
}

pub trait Array: Send + Sync {
    /// Slowest axis first.
    fn shape(&self) -> &[usize];

    fn number(&self) -> Number;

    /// The shape of the pieces that can only be read whole, if there are such.
    fn chunk(&self) -> Option<&[usize]>;

    /// The values in a box, last axis fastest, in native byte order and aligned for their type.
    fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer>;
}

/// All of a small array, such as an axis's coordinates, which must be finite.
pub fn numbers(array: &dyn Array, name: &str) -> Result<Vec<f64>> {
    const MOST: usize = 20_000_000;
    let shape = array.shape();
    let count = shape.iter().fold(1, |count: usize, &length| count.saturating_mul(length));
    ensure!((1..=MOST).contains(&count), "`{name}` has the shape {shape:?}, not 1 to {MOST} values");
    let values = array.number().widen(&array.read(&whole(shape))?);
    ensure!(values.iter().all(|value| value.is_finite()), "`{name}` has a value that is not finite");
    Ok(values)
}

pub fn whole(shape: &[usize]) -> Vec<Range<usize>> {
    shape.iter().map(|&length| 0..length).collect()
}

pub fn lengths(ranges: &[Range<usize>]) -> Vec<usize> {
    ranges.iter().map(Range::len).collect()
}

struct Computed<F> {
    shape: Vec<usize>,
    number: Number,
    chunk: Option<Vec<usize>>,
    read: F,
}

impl<F: Fn(&[Range<usize>]) -> Result<Buffer> + Send + Sync> Array for Computed<F> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn number(&self) -> Number {
        self.number
    }

    fn chunk(&self) -> Option<&[usize]> {
        self.chunk.as_deref()
    }

    fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer> {
        (self.read)(ranges)
    }
}

fn computed(
    shape: Vec<usize>,
    number: Number,
    chunk: Option<Vec<usize>>,
    read: impl Fn(&[Range<usize>]) -> Result<Buffer> + Send + Sync + 'static,
) -> Box<dyn Array> {
    Box::new(Computed { shape, number, chunk, read })
}

/// An array with no axes.
pub fn constant(value: f64) -> Box<dyn Array> {
    computed(Vec::new(), Number::Wide, None, move |_| Ok(Buffer::from_vec(vec![value])))
}

/// An array whose values are changed as they are read, into the type `number`.
pub fn mapped(
    array: Box<dyn Array>,
    number: Number,
    change: impl Fn(Buffer) -> Buffer + Send + Sync + 'static,
) -> Box<dyn Array> {
    let (shape, chunk) = (array.shape().to_vec(), array.chunk().map(<[_]>::to_vec));
    computed(shape, number, chunk, move |ranges| array.read(ranges).map(&change))
}

/// `count` arrays like `model`, along a new first axis. `part` reads a box of one, which need not be kept open.
pub fn stacked(
    count: usize,
    model: &dyn Array,
    part: impl Fn(usize, &[Range<usize>]) -> Result<Buffer> + Send + Sync + 'static,
) -> Box<dyn Array> {
    let chunk = model.chunk().map(|chunk| [&[1], chunk].concat());
    computed([&[count], model.shape()].concat(), model.number(), chunk, move |ranges| {
        concatenate(ranges[0].clone().map(|index| part(index, &ranges[1..])))
    })
}

/// Some indices of an array's first axis.
pub fn chosen(array: Box<dyn Array>, indices: Vec<usize>) -> Box<dyn Array> {
    let shape = [&[indices.len()], &array.shape()[1..]].concat();
    computed(shape, array.number(), array.chunk().map(<[_]>::to_vec), move |ranges| {
        concatenate(indices[ranges[0].clone()].chunk_by(|a, b| a + 1 == *b).map(|run| {
            let mut ranges = ranges.to_vec();
            ranges[0] = run[0]..run[0] + run.len();
            array.read(&ranges)
        }))
    })
}

/// Two arrays of one type, end to end along their last axis, which alone may differ in length.
pub fn joined(parts: [Box<dyn Array>; 2]) -> Box<dyn Array> {
    let (mut shape, number) = (parts[0].shape().to_vec(), parts[0].number());
    let (last, width) = (shape.len() - 1, number.bytes());
    let starts = [0, shape[last]];
    shape[last] = shape[last].saturating_add(parts[1].shape()[last]);
    let chunk = parts[0].chunk().map(|chunk| [&chunk[..last], &shape[last..]].concat());
    computed(shape, number, chunk, move |ranges| {
        let (lines, wanted) = (lengths(&ranges[..last]).iter().product::<usize>(), &ranges[last]);
        let mut values = MutableBuffer::from_len_zeroed(lines * wanted.len() * width);
        for (part, start) in parts.iter().zip(starts) {
            let shared = wanted.start.max(start)..wanted.end.min(start + part.shape()[last]);
            if !shared.is_empty() {
                let mut own = ranges.to_vec();
                own[last] = shared.start - start..shared.end - start;
                let axes = Stride::zip(&[lines, shared.len()], &strides(&[lines, shared.len()]), &[wanted.len(), 1]);
                copy(&part.read(&own)?, &mut values[(shared.start - wanted.start) * width..], width, &axes);
            }
        }
        Ok(values.into())
    })
}

fn concatenate(parts: impl Iterator<Item = Result<Buffer>>) -> Result<Buffer> {
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let mut values = MutableBuffer::new(parts.iter().map(Buffer::len).sum());
    parts.iter().for_each(|part| values.extend_from_slice(part.as_slice()));
    Ok(values.into())
}
