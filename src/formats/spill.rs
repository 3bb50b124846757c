//! Reads an array in one pass when its blocks cut across the order in which it is stored, as they do where the
//! trajectory is the fastest axis. Each part of the array goes to its block's place in a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use arrow_buffer::{Buffer, MutableBuffer};
use rayon::prelude::*;

use super::array::{Array, lengths};
use super::blocks::{MOST_BYTES, pieces};
use super::rearrange::{gather, offsets, strides};

type Ranges = Vec<Range<usize>>;

pub struct Spill {
    file: File,
    width: usize,
    /// Where each box's values start, which lie as the array would give them.
    places: HashMap<Ranges, u64>,
}

impl Spill {
    /// Keeps the `boxes`, all of which are within `whole`. An error from `go_on` stops the work.
    pub fn create(
        array: &dyn Array,
        whole: &[Range<usize>],
        boxes: impl Iterator<Item = Ranges>,
        folder: &Path,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let (file, width) = (tempfile::tempfile_in(folder)?, array.number().bytes());
        let (mut spill, mut end) = (Self { file, width, places: HashMap::new() }, 0);
        for ranges in boxes {
            let bytes = spill.bytes(&ranges) as u64;
            spill.places.entry(ranges).or_insert_with(|| {
                end += bytes;
                end - bytes
            });
        }
        for slab in slabs(array, whole) {
            go_on()?;
            let values = array.read(&slab)?;
            spill.places.par_iter().try_for_each(|(ranges, &place)| spill.write(&values, &slab, ranges, place))?;
        }
        Ok(spill)
    }

    pub fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer> {
        let mut values = MutableBuffer::from_len_zeroed(self.bytes(ranges));
        self.file.read_exact_at(&mut values, self.places[ranges])?;
        Ok(values.into())
    }

    fn bytes(&self, ranges: &[Range<usize>]) -> usize {
        ranges.iter().map(Range::len).product::<usize>() * self.width
    }

    /// Writes what a slab shares with the box `ranges`.
    fn write(&self, values: &Buffer, slab: &[Range<usize>], ranges: &[Range<usize>], place: u64) -> Result<()> {
        let shared: Ranges = slab.iter().zip(ranges).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
        if shared.iter().any(Range::is_empty) {
            return Ok(());
        }
        let (shape, from, to) = (lengths(&shared), strides(&lengths(slab)), strides(&lengths(ranges)));
        let corner = |within: &[Range<usize>], strides: &[usize]| -> usize {
            shared.iter().zip(within).zip(strides).map(|((part, all), stride)| (part.start - all.start) * stride).sum()
        };
        let axes: Vec<_> = shape.iter().copied().zip(from.iter().copied()).collect();
        let piece = gather(values.slice(corner(slab, &from) * self.width), self.width, &axes);
        // From the last axis that is cut, the values lie together in the box too.
        let cut = (0..shape.len()).rfind(|&axis| shared[axis] != ranges[axis]).unwrap_or(0);
        for (run, offset) in piece.chunks_exact(self.bytes(&shared[cut..])).zip(offsets(&shape[..cut], &to)) {
            let offset = place + ((corner(ranges, &to) + offset) * self.width) as u64;
            self.file.write_all_at(run, offset).context("cannot write a temporary copy")?;
        }
        Ok(())
    }
}

/// Boxes of whole chunks that cover `whole` in the order in which it is stored.
fn slabs(array: &dyn Array, whole: &[Range<usize>]) -> Vec<Ranges> {
    let mut shape = array.chunk().map_or_else(|| vec![1; whole.len()], <[_]>::to_vec);
    let mut room = MOST_BYTES / array.number().bytes() / shape.iter().product::<usize>();
    for (length, range) in shape.iter_mut().zip(whole).rev() {
        let needed = pieces(range.clone(), *length).count();
        *length *= if room >= needed { range.end.div_ceil(*length) } else { room.max(1) };
        room /= needed;
    }
    whole.iter().zip(shape).fold(vec![Vec::new()], |slabs, (range, length)| {
        let extend = |slab: Ranges| pieces(range.clone(), length).map(move |piece| [&slab[..], &[piece]].concat());
        slabs.into_iter().flat_map(extend).collect()
    })
}
