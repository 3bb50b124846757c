//! Digests of content, and the stamps that say when a file must be hashed again.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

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
            let (file, mut hasher, mut piece) = (File::open(path)?, blake3::Hasher::new(), Vec::new());
            while (&file).take(1 << 20).read_to_end(&mut piece)? > 0 {
                hasher.update(&piece);
                piece.clear();
            }
            Ok(Digest(hasher.finalize().into()))
        };
        hash().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Enough of it for people.
    pub fn short(&self) -> String {
        self.to_string()[..12].into()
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
