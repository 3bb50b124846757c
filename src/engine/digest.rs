//! Digests of content, and the stamps that say when a file must be hashed again.

use std::fmt;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use blake3::hazmat::{self, ChainingValue, HasherExt};
use serde::{Deserialize, Serialize};

/// A stretch of a file this long is shared among threads.
const SHARED_BYTES: u64 = 32 << 20;

/// A BLAKE3 hash, as `b3sum` prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// The digest of a value's JSON.
    pub fn of(value: &impl Serialize) -> Digest {
        Digest(blake3::hash(&serde_json::to_vec(value).expect("digested values have text for keys")).into())
    }

    pub fn of_file(path: &Path) -> Result<Digest> {
        // Read, not mapped: a mapped file that someone shortens kills the process.
        let hash = || -> std::io::Result<Digest> {
            let file = File::open(path)?;
            Ok(Digest(match file.metadata()?.len() {
                length @ SHARED_BYTES.. => {
                    let [left, right] = halves(&file, 0, length)?;
                    hazmat::merge_subtrees_root(&left, &right, hazmat::Mode::Hash).into()
                }
                _ => stretch(&file, 0, u64::MAX)?.finalize().into(),
            }))
        };
        hash().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Enough of it for people.
    pub fn short(&self) -> String {
        self.to_string()[..12].into()
    }
}

/// The two subtrees of BLAKE3's own tree over a stretch of a file.
fn halves(file: &File, start: u64, length: u64) -> std::io::Result<[ChainingValue; 2]> {
    let subtree = |start, length| match length {
        SHARED_BYTES.. => halves(file, start, length)
            .map(|[left, right]| hazmat::merge_subtrees_non_root(&left, &right, hazmat::Mode::Hash)),
        _ => stretch(file, start, length).and_then(|hasher| match hasher.count() {
            0 => Err(std::io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(hasher.finalize_non_root()),
        }),
    };
    let left = hazmat::left_subtree_len(length);
    let (left, right) = rayon::join(|| subtree(start, left), || subtree(start + left, length - left));
    Ok([left?, right?])
}

fn stretch(file: &File, start: u64, most: u64) -> std::io::Result<blake3::Hasher> {
    let (mut hasher, mut piece) = (blake3::Hasher::new(), vec![0; 1 << 16]);
    hasher.set_input_offset(start);
    loop {
        let wanted = (most - hasher.count()).min(piece.len() as u64) as usize;
        match file.read_at(&mut piece[..wanted], start + hasher.count()) {
            Ok(0) => return Ok(hasher),
            Ok(read) => _ = hasher.update(&piece[..read]),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> String {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Digest, Self::Error> {
        Ok(Digest(blake3::Hash::from_hex(hex)?.into()))
    }
}

/// While a file's stamp stays the same, so does its content. A new stamp means "hash again", not "changed".
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// The inode, the size and the time of the last write.
    pub written: (u64, u64, i64, i64),
    /// The time of the last change of any sort, which no program can set back.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        Stamp {
            written: (file.ino(), file.len(), file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn read(path: &Path) -> Result<Stamp> {
        Ok(Stamp::of(&path.metadata().with_context(|| format!("cannot read {}", path.display()))?))
    }

    /// How long until the file system's clock has ticked. Before that, a second edit could leave the stamp as it is.
    pub fn unsettled_for(&self) -> Duration {
        let (seconds, nanoseconds) = self.changed;
        let tick = if nanoseconds == 0 { Duration::from_secs(2) } else { Duration::from_millis(12) };
        let changed = SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        tick.saturating_sub(changed.elapsed().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_threads_share_has_the_plain_digest() {
        let bytes: Vec<_> = (0..2 * SHARED_BYTES + 5).map(|index| (index % 251) as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        for length in [2 * SHARED_BYTES + 5, SHARED_BYTES, 70_000, 0] {
            file.as_file().set_len(length).unwrap();
            assert_eq!(Digest::of_file(file.path()).unwrap(), Digest(blake3::hash(&bytes[..length as usize]).into()));
        }
    }
}
