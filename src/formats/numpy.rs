//! NumPy's `.npy`, a header and then the values, and `.npz`, an archive of those.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::archive;
use super::container::{About, Container, Directory, UNNAMED};
use super::raw::{Element, Extent, RawArray};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses headers of more than 10,000 bytes.
const LONGEST_HEADER: usize = 12_000;

#[derive(Deserialize)]
struct Header {
    descr: serde_json::Value,
    fortran_order: bool,
    shape: Vec<usize>,
}

pub fn open(path: &Path, head: &[u8]) -> Result<Option<Box<dyn Container>>> {
    let mut directory = Directory::new("NumPy");
    if head.starts_with(MAGIC) {
        add(&mut directory, UNNAMED, Extent::whole(path)?)?;
        return Ok(Some(Box::new(directory)));
    }
    for (name, member) in archive::members(path, head)? {
        if let Some(name) = name.strip_suffix(".npy") {
            add(&mut directory, name, member).with_context(|| format!("in `{name}`"))?;
        }
    }
    Ok(if directory.listing().is_empty() { None } else { Some(Box::new(directory)) })
}

fn add(directory: &mut Directory, name: &str, extent: Arc<Extent>) -> Result<()> {
    let (Header { descr, fortran_order, mut shape }, offset) =
        header(&extent.head(LONGEST_HEADER)?).context("its NumPy header is cut short or damaged")?;
    let (order, kind) = descr.as_str().and_then(|descr| descr.split_at_checked(1)).unwrap_or_default();
    let Some(element) = element(kind) else {
        let kind = match kind.chars().next() {
            Some('c') => "complex numbers",
            Some('O') => "pickled objects",
            Some('S' | 'U') => "text",
            Some('M' | 'm') => "dates",
            _ => "records",
        };
        directory.add_other(name, shape, kind);
        return Ok(());
    };
    let mut about = About::default();
    if fortran_order {
        shape.reverse();
        about = About::column_major(shape.len());
    }
    directory.add(name, RawArray::dense(extent, offset as u64, element, shape)?.big_endian(order == ">"), about);
    Ok(())
}

/// The header, and where it ends.
fn header(bytes: &[u8]) -> Option<(Header, usize)> {
    let (start, length) = match *bytes.strip_prefix(MAGIC)? {
        [1, _, low, high, ..] => (10, usize::from(u16::from_le_bytes([low, high]))),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return None,
    };
    // It is a Python literal, which differs from JSON only in its spelling. Python 2 ends long integers with L.
    let mut text = String::from_utf8_lossy(bytes.get(start..start + length)?).into_owned();
    let spellings =
        [(" ", ""), ("'", "\""), ("(", "["), (")", "]"), ("L,", ","), ("L]", "]"), (",]", "]"), (",}", "}")];
    for (python, json) in spellings.into_iter().chain([("True", "true"), ("False", "false")]) {
        text = text.replace(python, json);
    }
    Some((serde_json::from_str(&text).ok()?, start + length))
}

fn element(kind: &str) -> Option<Element> {
    Some(match kind {
        "b1" | "u1" => Element::U8,
        "i1" => Element::I8,
        "u2" => Element::U16,
        "i2" => Element::I16,
        "u4" => Element::U32,
        "i4" => Element::I32,
        "u8" => Element::U64,
        "i8" => Element::I64,
        "f2" => Element::F16,
        "f4" => Element::F32,
        "f8" => Element::F64,
        _ => return None,
    })
}
