//! MATLAB's v5 format, which `save -v6` and `-v7` write: tagged elements, each a matrix or a zlib stream that holds one.
//!
//! Only the headers are parsed here. The crates for this format load every value of a file into memory.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::container::{About, Container, Directory};
use super::raw::{Element, Extent, Packing, RawArray};

const FILE_HEADER: u64 = 128;
const TAG: usize = 8;
/// Flags, dimensions and a name of 63 characters fit in far less.
const MATRIX_HEADER: usize = 1024;
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const COMPLEX: u32 = 0x800;
const MOST_VARIABLES: usize = 100_000;

pub fn open(path: &Path, head: &[u8]) -> Result<Option<Box<dyn Container>>> {
    let big_endian = match head.get(124..128) {
        Some(b"\x00\x01IM") => false,
        Some(b"\x01\x00MI") => true,
        _ => return Ok(None),
    };
    let (file, mut directory, mut start) = (Extent::whole(path)?, Directory::new("MATLAB v5"), FILE_HEADER);
    for count in 0.. {
        if start == file.length {
            break;
        }
        ensure!(count < MOST_VARIABLES, "it has more than {MOST_VARIABLES} variables");
        let (kind, bytes) = Reader::of(&*file.part(start, TAG as u64, None)?, big_endian)?.tag()?;
        let body = start + TAG as u64;
        let matrix = match kind {
            COMPRESSED => {
                let peek = file.part(body, bytes, Some((Packing::Zlib, 0)))?;
                let length = TAG as u64 + Reader::of(&peek, big_endian)?.tag()?.1;
                file.part(body, bytes, Some((Packing::Zlib, length)))?
            }
            _ => file.part(start, TAG as u64 + bytes, None)?,
        };
        add(&mut directory, matrix, big_endian).with_context(|| format!("in the variable at byte {start}"))?;
        start = body + bytes;
    }
    Ok(Some(Box::new(directory)))
}

fn add(directory: &mut Directory, matrix: Arc<Extent>, big_endian: bool) -> Result<()> {
    let mut reader = Reader::of(&matrix, big_endian)?;
    let (kind, bytes) = reader.tag()?;
    ensure!(kind == MATRIX, "it is damaged: its type is {kind}");
    if bytes == 0 {
        return Ok(());
    }
    let flags = reader.words()?.first().copied().unwrap_or(0);
    // An object has its name where the others have their dimensions.
    let shape = if flags & 0xff == 17 { Vec::new() } else { reader.words()? };
    let shape: Vec<_> = shape.into_iter().map(|length| length as usize).collect();
    let name = String::from_utf8_lossy(reader.element()?).into_owned();
    let other = match flags & 0xff {
        _ if flags & COMPLEX != 0 => "complex numbers",
        1 => "a cell array",
        2 => "a struct",
        4 => "text",
        5 => "a sparse matrix",
        6..=15 => {
            // The type in the file may be narrower than the class: doubles that are whole may be stored as bytes.
            let (kind, bytes) = reader.tag()?;
            let element = element(kind).with_context(|| format!("`{name}` has values of the unknown type {kind}"))?;
            let expected = shape.iter().fold(element.bytes() as u64, |bytes, &n| bytes.saturating_mul(n as u64));
            ensure!(bytes == expected, "`{name}` has the shape {shape:?}, but {bytes} bytes of values");
            let about = About::column_major(shape.len());
            let array = RawArray::dense(matrix, reader.place as u64, element, shape.into_iter().rev().collect())?;
            directory.add(&name, array.big_endian(big_endian), about);
            return Ok(());
        }
        _ => "an object",
    };
    directory.add_other(&name, shape, other);
    Ok(())
}

fn element(kind: u32) -> Option<Element> {
    use Element::*;
    let kinds = [(1, I8), (2, U8), (3, I16), (4, U16), (5, I32), (6, U32), (7, F32), (9, F64), (12, I64), (13, U64)];
    kinds.into_iter().find(|&(code, _)| code == kind).map(|(_, element)| element)
}

struct Reader {
    bytes: Vec<u8>,
    place: usize,
    big_endian: bool,
}

impl Reader {
    fn of(extent: &Extent, big_endian: bool) -> Result<Self> {
        Ok(Self { bytes: extent.head(MATRIX_HEADER)?, place: 0, big_endian })
    }

    fn word(&mut self) -> Result<u32> {
        let bytes = self.bytes.get(self.place..).and_then(<[u8]>::first_chunk).context("its header is damaged")?;
        self.place += 4;
        Ok(decode(*bytes, self.big_endian))
    }

    /// An element's type and length. A small one has both in one word.
    fn tag(&mut self) -> Result<(u32, u64)> {
        let first = self.word()?;
        Ok(if first >> 16 == 0 { (first, self.word()?.into()) } else { (first & 0xffff, (first >> 16).into()) })
    }

    fn element(&mut self) -> Result<&[u8]> {
        let length = self.tag()?.1 as usize;
        let bytes = self.bytes.get(self.place..self.place + length).context("its header is damaged")?;
        self.place = (self.place + length).next_multiple_of(TAG);
        Ok(bytes)
    }

    fn words(&mut self) -> Result<Vec<u32>> {
        let big_endian = self.big_endian;
        Ok(self.element()?.as_chunks().0.iter().map(|&bytes| decode(bytes, big_endian)).collect())
    }
}

fn decode(bytes: [u8; 4], big_endian: bool) -> u32 {
    if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
}
