//! Reads deflated chunks straight from the file. The HDF5 library inflates under one lock for the whole process; this
//! runs on every thread, with a faster decoder.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use arrow_buffer::{Buffer, MutableBuffer};
use hdf5::filters::Filter;
use hdf5::{Dataset, H5Type};
use libdeflater::Decompressor;

use crate::formats::blocks::pieces;
use crate::formats::rearrange::{Stride, copy, strides};

/// The index of this many chunks takes 100 MB.
const MOST_CHUNKS: usize = 4 << 20;

#[derive(Clone, Copy, Default)]
struct Place {
    address: u64,
    bytes: u64,
    /// A bit for each filter that this chunk did not go through.
    skipped: u32,
}

pub struct Deflated {
    file: std::fs::File,
    chunk: Vec<usize>,
    /// How far apart in `places` the neighbouring chunks along each axis are.
    grid_strides: Vec<usize>,
    places: Vec<Place>,
    shuffled: bool,
    width: usize,
}

impl Deflated {
    /// `None` leaves the reading to the library: for other filters, types that need converting, or absent chunks.
    pub fn index<T: H5Type>(dataset: &Dataset) -> Option<Self> {
        let shuffled = match dataset.filters()[..] {
            [Filter::Deflate(_)] => false,
            [Filter::Shuffle, Filter::Deflate(_)] => true,
            _ => return None,
        };
        let (file, chunk) = (dataset.file().ok()?, dataset.chunk()?);
        let grid: Vec<_> = dataset.shape().iter().zip(&chunk).map(|(length, chunk)| length.div_ceil(*chunk)).collect();
        let count = grid.iter().try_fold(1, |count: usize, &chunks| count.checked_mul(chunks))?;
        let edges_filtered = dataset.dcpl().ok()?.chunk_opts().is_none_or(|options| options.is_empty());
        if !dataset.dtype().ok()?.is::<T>() || file.userblock() != 0 || count > MOST_CHUNKS || !edges_filtered {
            return None;
        }
        let (mut places, grid_strides) = (vec![Place::default(); count], strides(&grid));
        let visited = dataset.chunks_visit(|found| {
            let steps = found.offset.iter().zip(&chunk).zip(&grid_strides);
            let index: usize = steps.map(|((&offset, chunk), stride)| offset as usize / chunk * stride).sum();
            let Some(place) = places.get_mut(index) else { return -1 };
            *place = Place { address: found.addr, bytes: found.size, skipped: found.filter_mask };
            0
        });
        if visited.is_err() || places.iter().any(|place| place.bytes == 0 || place.bytes > file.size()) {
            return None;
        }
        let file = std::fs::File::open(file.filename()).ok()?;
        Some(Self { file, chunk, grid_strides, places, shuffled, width: size_of::<T>() })
    }

    pub fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer> {
        let shape: Vec<_> = ranges.iter().map(Range::len).collect();
        let mut values = MutableBuffer::from_len_zeroed(shape.iter().product::<usize>() * self.width);
        let (from, to) = (strides(&self.chunk), strides(&shape));
        let parts: Vec<Vec<_>> =
            ranges.iter().zip(&self.chunk).map(|(range, &chunk)| pieces(range.clone(), chunk).collect()).collect();
        let counts: Vec<_> = parts.iter().map(Vec::len).collect();
        let part_strides = strides(&counts);
        let (mut decoder, mut buffers) = (Decompressor::new(), [Vec::new(), Vec::new()]);
        for number in 0..counts.iter().product() {
            let (mut index, mut source, mut target, mut axes) = (0, 0, 0, Vec::new());
            for axis in 0..ranges.len() {
                let part = &parts[axis][number / part_strides[axis] % counts[axis]];
                index += part.start / self.chunk[axis] * self.grid_strides[axis];
                source += part.start % self.chunk[axis] * from[axis] * self.width;
                target += (part.start - ranges[axis].start) * to[axis] * self.width;
                axes.push(Stride { length: part.len(), from: from[axis], to: to[axis] });
            }
            let place = self.places[index];
            self.decode(place, &mut decoder, &mut buffers)
                .with_context(|| format!("the chunk at byte {} is damaged", place.address))?;
            copy(&buffers[0][source..], &mut values[target..], self.width, &axes);
        }
        Ok(values.into())
    }

    /// Leaves the chunk's values in the first buffer.
    fn decode(&self, place: Place, decoder: &mut Decompressor, [bytes, spare]: &mut [Vec<u8>; 2]) -> Result<()> {
        let length = self.chunk.iter().product::<usize>() * self.width;
        bytes.resize(place.bytes as usize, 0);
        self.file.read_exact_at(bytes, place.address)?;
        spare.resize(length, 0);
        if place.skipped & (1 << u32::from(self.shuffled)) == 0 {
            let inflated = decoder.zlib_decompress(bytes, spare)?;
            spare.truncate(inflated);
            std::mem::swap(bytes, spare);
        }
        ensure!(bytes.len() == length, "it has {} bytes, not {length}", bytes.len());
        if self.shuffled && place.skipped & 1 == 0 {
            spare.resize(length, 0);
            match self.width {
                2 => unshuffle::<2>(bytes, spare),
                4 => unshuffle::<4>(bytes, spare),
                8 => unshuffle::<8>(bytes, spare),
                _ => return Ok(()),
            }
            std::mem::swap(bytes, spare);
        }
        Ok(())
    }
}

/// A shuffled chunk holds the first byte of every value, then the second of every value, and so on.
fn unshuffle<const WIDTH: usize>(shuffled: &[u8], values: &mut [u8]) {
    let values = values.as_chunks_mut::<WIDTH>().0;
    let planes: [&[u8]; WIDTH] = std::array::from_fn(|byte| &shuffled[byte * values.len()..][..values.len()]);
    for (index, value) in values.iter_mut().enumerate() {
        *value = std::array::from_fn(|byte| planes[byte][index]);
    }
}
