//! What is kept beside a result: how it was made, and the digest of every file in it.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::disk;
use super::recipe::Recipe;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub recipe: Recipe,
    pub outputs: Outputs,
    /// The names and digests of the results that this one refers into.
    pub refers: Vec<(String, Digest)>,
    pub summary: Vec<String>,
    pub seconds: f64,
    pub made: Origin,
    /// Set if older code made the result and `flowtune keep` accepted it.
    pub kept: Option<Kept>,
}

/// By relative name.
pub type Outputs = BTreeMap<String, Output>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// `None` for an empty folder.
    pub digest: Option<Digest>,
    pub bytes: u64,
    pub executable: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Kept {
    /// The digest of the code that really made it.
    pub code: Option<String>,
    pub accepted: Origin,
}

/// When, where and with which build something was done.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// RFC 3339, in UTC.
    pub time: String,
    pub user: String,
    pub host: String,
    pub build: String,
}

impl Origin {
    pub fn now() -> Origin {
        Origin {
            time: format!("{:.0}", jiff::Timestamp::now()),
            user: std::env::var("USER").unwrap_or_else(|_| format!("user {}", rustix::process::getuid().as_raw())),
            host: host(),
            build: super::code::build(),
        }
    }
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl Manifest {
    /// The result's content, which is what later stages' keys hold.
    pub fn digest(&self) -> Digest {
        Digest::of(&(&self.outputs, &self.refers))
    }
}

/// Every file and empty folder below `root`, sorted by relative name. Links are not followed.
pub fn survey(root: &Path) -> Result<Vec<(String, Metadata)>> {
    let (mut found, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let (path, before) = (root.join(&folder), found.len() + folders.len());
        for entry in fs::read_dir(&path).with_context(|| format!("cannot list {}", path.display()))? {
            let entry = entry?;
            let name = entry
                .file_name()
                .into_string()
                .ok()
                .with_context(|| format!("{:?} is not named in UTF-8", entry.path()))?;
            match entry.metadata()? {
                file if file.is_dir() => folders.push(format!("{folder}{name}/")),
                file => found.push((format!("{folder}{name}"), file)),
            }
        }
        if found.len() + folders.len() == before && !folder.is_empty() {
            found.push((folder, path.metadata()?));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

pub fn hash(root: &Path, files: &[(String, Metadata)]) -> Result<Outputs> {
    let output = |(name, file): &(String, Metadata)| {
        let digest = file.is_file().then(|| Digest::of_file(&root.join(name))).transpose()?;
        let (bytes, executable) = if file.is_file() { (file.len(), file.mode() & 0o100 != 0) } else { (0, false) };
        Ok((name.clone(), Output { digest, bytes, executable }))
    };
    // Threads that are busy training would keep a small result waiting.
    match files.len() > 1 && files.iter().map(|file| file.1.len()).sum::<u64>() > 8 << 20 {
        true => files.par_iter().map(output).collect(),
        false => files.iter().map(output).collect(),
    }
}

/// Makes what a stage wrote read-only and independent of all else. `mode` is the cache's.
/// What it `adopted` from an earlier result is so already.
pub fn freeze(root: &Path, mode: u32, adopted: &Outputs) -> Result<()> {
    // Set back by a clock's tick, the time of the last write shows even an edit that follows at once.
    let written = SystemTime::now() - Duration::from_secs(2);
    // Whoever may write to the cache shares it. Nobody else gains access to what the stage kept private.
    let sharers = (mode & 0o222) / 2 * 7;
    for (name, file) in survey(root)? {
        let path = root.join(&name);
        for folder in path.ancestors().skip(usize::from(!file.is_dir())).take_while(|folder| *folder != root) {
            fs::set_permissions(folder, Permissions::from_mode(folder.metadata()?.mode() | sharers))?;
        }
        if file.is_dir() || adopted.contains_key(&name) {
            continue;
        }
        ensure!(path.is_file(), "the output {name} is not a file, a folder or a link to a file");
        // Through a link, a later edit of the original would change the result.
        if file.is_symlink() || file.nlink() > 1 {
            let copy = root.with_file_name(disk::unique_name());
            fs::copy(&path, &copy)
                .and_then(|_| fs::rename(&copy, &path))
                .with_context(|| format!("cannot copy {name}"))?;
        }
        let opened = File::open(&path).with_context(|| format!("cannot read the output {name}"))?;
        let file = opened.metadata()?;
        let allowed = if file.mode() & 0o100 == 0 { 0o444 } else { 0o555 };
        opened.set_permissions(Permissions::from_mode((file.mode() | sharers) & mode & allowed))?;
        opened.set_modified(written)?;
        // A network disk may report that it is full only now. A small file lost to a power cut is noticed as damage.
        if file.len() >= 1 << 20 {
            opened.sync_data().with_context(|| format!("cannot write {name}"))?;
        }
    }
    Ok(())
}
