//! An array that lies in a file as plain bytes at fixed strides, as most formats have it, perhaps deflated as a whole.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_buffer::{Buffer, MutableBuffer};

use super::array::{Array, Number, lengths};
use super::rearrange::{Stride, copy, offsets, strides};
use crate::fields::Storage;

/// The deflate format cannot shrink anything by more.
const MOST_RATIO: u64 = 1032;
/// Reading this much costs about as much as asking for it.
const PAGE: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Element {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn number(self) -> Number {
        match self {
            Self::U8 => Number::Narrow(Storage::U8),
            Self::I8 => Number::Narrow(Storage::I8),
            Self::U16 => Number::Narrow(Storage::U16),
            Self::I16 => Number::Narrow(Storage::I16),
            Self::F16 => Number::Narrow(Storage::F16),
            Self::Bf16 | Self::F32 => Number::Narrow(Storage::F32),
            Self::U32 | Self::I32 | Self::U64 | Self::I64 | Self::F64 => Number::Wide,
        }
    }

    fn to_number(self, values: Buffer) -> Buffer {
        match self {
            Self::U32 => values.typed_data::<u32>().iter().map(|&value| f64::from(value)).collect(),
            Self::I32 => values.typed_data::<i32>().iter().map(|&value| f64::from(value)).collect(),
            Self::U64 => values.typed_data::<u64>().iter().map(|&value| value as f64).collect(),
            Self::I64 => values.typed_data::<i64>().iter().map(|&value| value as f64).collect(),
            Self::Bf16 => {
                values.typed_data::<u16>().iter().map(|&bits| f32::from_bits(u32::from(bits) << 16)).collect()
            }
            _ => values,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Packing {
    Zlib,
    /// Bare deflate, with the CRC-32 that a ZIP archive keeps apart.
    Deflate(u32),
}

/// A stretch of a file.
pub struct Extent {
    file: Arc<File>,
    place: Range<u64>,
    packing: Option<Packing>,
    /// Once unpacked.
    pub length: u64,
    unpacked: OnceLock<Result<File, String>>,
}

impl Extent {
    pub fn whole(path: &std::path::Path) -> Result<Arc<Self>> {
        let file = Arc::new(File::open(path)?);
        let length = file.metadata()?.len();
        Ok(Arc::new(Self { file, place: 0..length, packing: None, length, unpacked: OnceLock::new() }))
    }

    /// A part of a plain extent. One that is packed comes with its length when unpacked.
    pub fn part(&self, start: u64, bytes: u64, packed: Option<(Packing, u64)>) -> Result<Arc<Self>> {
        self.require(start.saturating_add(bytes))?;
        let length = packed.map_or(bytes, |(_, length)| length);
        ensure!(length / MOST_RATIO <= bytes, "it is damaged: {bytes} bytes cannot unpack to {length}");
        let (file, start, packing) = (self.file.clone(), self.place.start + start, packed.map(|packed| packed.0));
        Ok(Arc::new(Self { file, place: start..start + bytes, packing, length, unpacked: OnceLock::new() }))
    }

    /// Up to `most` bytes from the start, without unpacking the rest.
    pub fn head(&self, most: usize) -> Result<Vec<u8>> {
        // A deflate block starts with its code tables.
        let mut stored = vec![0; (self.place.end - self.place.start).min(2 * most as u64 + 1024) as usize];
        self.file.read_exact_at(&mut stored, self.place.start)?;
        let reader: Box<dyn Read> = match self.packing {
            None => Box::new(&stored[..]),
            Some(Packing::Zlib) => Box::new(flate2::bufread::ZlibDecoder::new(&stored[..])),
            Some(Packing::Deflate(_)) => Box::new(flate2::bufread::DeflateDecoder::new(&stored[..])),
        };
        let mut head = Vec::new();
        reader.take(most as u64).read_to_end(&mut head).context("its compressed data is damaged")?;
        Ok(head)
    }

    fn require(&self, end: u64) -> Result<()> {
        ensure!(end <= self.length, "the file is cut short: {end} bytes are called for, and {} are there", self.length);
        Ok(())
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let Some(packing) = self.packing else { return Ok(self.file.read_exact_at(bytes, self.place.start + offset)?) };
        let unpacked = self.unpacked.get_or_init(|| self.unpack(packing).map_err(|error| format!("{error:#}")));
        Ok(unpacked.as_ref().map_err(|error| anyhow!("{error}"))?.read_exact_at(bytes, offset)?)
    }

    /// The decoder wants both sides whole, so they lie in a nameless temporary file and not on the heap.
    fn unpack(&self, packing: Packing) -> Result<File> {
        let bytes = self.length + self.place.end - self.place.start;
        let reserve = || {
            let mut scratch = std::io::BufWriter::with_capacity(1 << 20, tempfile::tempfile()?);
            // Else a full disk would kill the process when the mapping is written.
            std::io::copy(&mut std::io::repeat(0).take(bytes), &mut scratch)?;
            anyhow::Ok(scratch.into_inner()?)
        };
        let scratch = reserve().with_context(|| format!("cannot unpack {bytes} bytes into TMPDIR"))?;
        // SAFETY: the file has no name, so nothing else can change it.
        let mut mapped = unsafe { memmap2::MmapMut::map_mut(&scratch)? };
        let (unpacked, packed) = mapped.split_at_mut(self.length as usize);
        self.file.read_exact_at(packed, self.place.start)?;
        let mut decoder = libdeflater::Decompressor::new();
        let intact = match packing {
            Packing::Zlib => decoder.zlib_decompress(packed, unpacked) == Ok(unpacked.len()),
            Packing::Deflate(crc) => {
                decoder.deflate_decompress(packed, unpacked) == Ok(unpacked.len())
                    && libdeflater::crc32(unpacked) == crc
            }
        };
        ensure!(intact, "its compressed data is damaged");
        Ok(scratch)
    }
}

#[derive(Clone)]
pub struct RawArray {
    extent: Arc<Extent>,
    offset: u64,
    element: Element,
    swapped: bool,
    shape: Vec<usize>,
    /// In bytes.
    strides: Vec<usize>,
}

impl RawArray {
    /// With the last axis fastest, and no gaps.
    pub fn dense(extent: Arc<Extent>, offset: u64, element: Element, shape: Vec<usize>) -> Result<Self> {
        let stride = |axis: usize| shape[axis + 1..].iter().fold(element.bytes(), |bytes, &n| bytes.saturating_mul(n));
        let strides = (0..shape.len()).map(stride).collect();
        Self::strided(extent, offset, element, shape, strides)
    }

    /// `strides` are in bytes. Values are taken to be little-endian.
    pub fn strided(
        extent: Arc<Extent>,
        offset: u64,
        element: Element,
        shape: Vec<usize>,
        strides: Vec<usize>,
    ) -> Result<Self> {
        if !shape.contains(&0) {
            let reach = shape.iter().zip(&strides).map(|(length, &stride)| (length - 1).saturating_mul(stride) as u64);
            let end = reach.fold(offset.saturating_add(element.bytes() as u64), u64::saturating_add);
            extent.require(end).with_context(|| format!("an array has the shape {shape:?}"))?;
        }
        Ok(Self { extent, offset, element, swapped: cfg!(target_endian = "big"), shape, strides })
    }

    pub fn big_endian(self, big: bool) -> Self {
        Self { swapped: big != cfg!(target_endian = "big"), ..self }
    }

    pub fn kind(&self) -> String {
        let name = format!("{:?}", self.element);
        name.replace("Bf", "bfloat").replace('F', "float").replace('I', "int").replace('U', "uint")
    }
}

impl Array for RawArray {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn number(&self) -> Number {
        self.element.number()
    }

    fn chunk(&self) -> Option<&[usize]> {
        None
    }

    fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer> {
        let (shape, width, rank) = (lengths(ranges), self.element.bytes(), ranges.len());
        let wanted = |from: usize| shape[from..].iter().product::<usize>() * width;
        let spanned =
            |from: usize| (from..rank).map(|axis| (shape[axis] - 1) * self.strides[axis]).sum::<usize>() + width;
        // The axes from here on are read in one call, gaps and all.
        let in_one = |&from: &usize| {
            self.strides[from..].iter().all(|stride| stride.is_multiple_of(width))
                && spanned(from) <= PAGE.max(2 * wanted(from))
        };
        let inner = (0..rank).find(in_one).unwrap_or(rank);
        let from: Vec<_> = self.strides[inner..].iter().map(|stride| stride / width).collect();
        let axes = Stride::zip(&shape[inner..], &from, &strides(&shape[inner..]));
        let dense = axes.iter().all(|axis| axis.length == 1 || axis.from == axis.to);

        let corner: usize = ranges.iter().zip(&self.strides).map(|(range, stride)| range.start * stride).sum();
        let mut values = MutableBuffer::from_len_zeroed(wanted(0));
        let mut span = vec![0; if dense { 0 } else { spanned(inner) }];
        for (piece, offset) in values.chunks_exact_mut(wanted(inner)).zip(offsets(&shape[..inner], &self.strides)) {
            let offset = self.offset + (corner + offset) as u64;
            if dense {
                self.extent.read_at(piece, offset)?;
            } else {
                self.extent.read_at(&mut span, offset)?;
                copy(&span, piece, width, &axes);
            }
        }
        match width {
            2 if self.swapped => values.typed_data_mut::<u16>().iter_mut().for_each(|bits| *bits = bits.swap_bytes()),
            4 if self.swapped => values.typed_data_mut::<u32>().iter_mut().for_each(|bits| *bits = bits.swap_bytes()),
            8 if self.swapped => values.typed_data_mut::<u64>().iter_mut().for_each(|bits| *bits = bits.swap_bytes()),
            _ => {}
        }
        Ok(self.element.to_number(values.into()))
    }
}
