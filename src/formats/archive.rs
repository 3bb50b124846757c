//! The members of a ZIP archive, which is what `.npz` and `.pt` files are.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use zip::{CompressionMethod, ZipArchive};

use super::raw::{Extent, Packing};

const MOST_MEMBERS: usize = 100_000;

/// Each member's name and content; none if `head` is not that of an archive.
pub fn members(path: &Path, head: &[u8]) -> Result<Vec<(String, Arc<Extent>)>> {
    if !head.starts_with(b"PK\x03\x04") {
        return Ok(Vec::new());
    }
    let mut archive =
        ZipArchive::new(BufReader::new(File::open(path)?)).context("the archive is cut short or damaged")?;
    ensure!(archive.len() <= MOST_MEMBERS, "the archive has more than {MOST_MEMBERS} members");
    let (file, count) = (Extent::whole(path)?, archive.len());
    let member = |index| {
        let member = archive.by_index_raw(index)?;
        let name = member.name()?.into_owned();
        let packed = match member.compression() {
            _ if member.encrypted() => bail!("{name} is encrypted"),
            CompressionMethod::STORE => None,
            CompressionMethod::DEFLATE => Some((Packing::Deflate(member.crc32()), member.size())),
            other => bail!("{name} is compressed with {other}, not deflate"),
        };
        let start = member.data_start().with_context(|| format!("{name} has no data"))?;
        Ok((name, file.part(start, member.compressed_size(), packed)?))
    };
    (0..count).map(member).collect()
}
