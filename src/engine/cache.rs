//! The results, by key. No path is stored in it, so it can be moved, copied and shared.
//!
//! ```text
//! results/KEY/  out/, manifest.json, log.txt, and `seal`: the files' stamps when they last matched the manifest
//! work/KEY/     of an unfinished stage: checkpoints, log.txt, and a private folder for each attempt
//! locks/KEY     held while a stage runs
//! pins/         the keys that each living run uses, which `gc` leaves alone
//! shown/        the keys that run folders elsewhere link to, which `gc` also leaves
//! stamps/       remembered digests of users' files
//! weights/      pretrained networks, by digest
//! aside/        damaged results, until `gc`
//! ```

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::digest::{Digest, Stamp};
use super::disk::{self, FORMAT, Lock};
use super::manifest::{self, Manifest};
use super::sources::{Hashed, Sources};

pub struct Cache {
    pub root: PathBuf,
    /// The root's permissions. All within gets the same, so a group that may write to the root shares all of it.
    pub(super) mode: u32,
}

/// A result that matched its manifest when it was looked up.
pub struct Stored {
    pub key: Digest,
    pub digest: Digest,
    pub manifest: Manifest,
    pub(super) folder: PathBuf,
    /// Changes with any write to its files.
    pub(super) written: Digest,
}

pub enum Found {
    Intact(Arc<Stored>),
    Damaged(String),
    Missing,
}

impl Stored {
    pub fn out(&self) -> PathBuf {
        self.folder.join("out")
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log.txt")
    }
}

impl Found {
    pub fn intact(self) -> Option<Arc<Stored>> {
        if let Found::Intact(stored) = self { Some(stored) } else { None }
    }

    /// For commands that read results and cannot make them.
    pub fn require(self, stage: &str) -> Result<Arc<Stored>> {
        match self {
            Found::Intact(stored) => Ok(stored),
            Found::Damaged(how) => bail!("the result of `{stage}` is damaged ({how}); `flowtune run` rebuilds it"),
            Found::Missing => bail!("the result of `{stage}` is no longer in the cache; `flowtune run` rebuilds it"),
        }
    }
}

impl Cache {
    pub fn open(root: &Path) -> Result<Cache> {
        fs::create_dir_all(root).with_context(|| format!("cannot create {}", root.display()))?;
        // Without the sticky bit, which would keep one user from repairing another's result.
        let cache = Cache { root: root.canonicalize()?, mode: root.metadata()?.mode() & 0o2777 };
        let format = cache.root.join("format");
        if format.exists() {
            disk::check_format(disk::read_json(&format)?, root)?;
        }
        for part in ["results", "work", "locks", "pins", "shown", "stamps", "weights", "aside"] {
            disk::make_folder(&cache.root.join(part), cache.mode)?;
        }
        if !format.exists() {
            disk::write_json(&format, &FORMAT, cache.file_mode())?;
        }
        Ok(cache)
    }

    pub(super) fn file_mode(&self) -> u32 {
        self.mode & 0o666
    }

    pub(super) fn path(&self, part: &str, key: Digest) -> PathBuf {
        self.root.join(format!("{part}/{key}"))
    }

    /// The keys in `results` or `work`.
    pub fn keys(&self, part: &str) -> Result<Vec<Digest>> {
        Ok(disk::list(&self.root.join(part))?.iter().filter_map(|path| disk::name(path).try_into().ok()).collect())
    }

    /// The right to make, replace or remove a key's result; `None` if another has it.
    pub fn try_lock(&self, key: Digest) -> Result<Option<Lock>> {
        Lock::try_take(self.path("locks", key), self.file_mode())
    }

    /// Looks a result up. Its files are hashed only if their stamps have changed.
    pub fn find(&self, key: Digest) -> Result<Found> {
        self.inspect(key, true)
    }

    /// Looks a result up and hashes every byte, which also finds what a failing disk changed.
    pub fn verify(&self, key: Digest) -> Result<Found> {
        self.inspect(key, false)
    }

    fn inspect(&self, key: Digest, trust_seal: bool) -> Result<Found> {
        let folder = self.path("results", key);
        if !folder.try_exists()? {
            return Ok(Found::Missing);
        }
        self.read(key, &folder, trust_seal).or_else(|error| {
            match error.downcast_ref::<std::io::Error>().map(|error| error.kind()) {
                _ if !folder.exists() => Ok(Found::Missing),
                // Too many open files, or no permission, says nothing about the result.
                Some(kind) if !matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory) => Err(error),
                _ => Ok(Found::Damaged(format!("{error:#}"))),
            }
        })
    }

    fn read(&self, key: Digest, folder: &Path, trust_seal: bool) -> Result<Found> {
        let manifest: Manifest = disk::read_json(&folder.join("manifest.json"))?;
        let files = manifest::survey(&folder.join("out"))?;
        let (seal, written) = seal(folder, &files)?;
        if !trust_seal || disk::read_json(&folder.join("seal")).ok() != Some(seal) {
            if manifest.recipe.key() != key || !manifest.refers.iter().all(|need| manifest.recipe.needs.contains(need))
            {
                return Ok(Found::Damaged("its manifest was changed".into()));
            }
            let (was, is) = (&manifest.outputs, manifest::hash(&folder.join("out"), &files)?);
            if let Some(name) = was.keys().chain(is.keys()).find(|name| was.get(*name) != is.get(*name)) {
                let verb = if !is.contains_key(name) {
                    "removed"
                } else if was.contains_key(name) {
                    "changed"
                } else {
                    "added"
                };
                // Whoever looks next must not trust the stamps either.
                fs::remove_file(folder.join("seal")).ok();
                return Ok(Found::Damaged(format!("{name} was {verb}")));
            }
            // The seal only saves time.
            disk::write_json(&folder.join("seal"), &seal, self.file_mode()).ok();
        }
        Ok(Found::Intact(Arc::new(Stored { key, digest: manifest.digest(), manifest, folder: folder.into(), written })))
    }

    /// Moves a result out of the way. The caller holds the key's lock.
    pub fn set_aside(&self, key: Digest) -> Result<PathBuf> {
        let aside = self.root.join(format!("aside/{}-{}", key.short(), disk::unique_name()));
        fs::rename(self.path("results", key), &aside).with_context(|| format!("cannot set the result {key} aside"))?;
        Ok(aside)
    }

    /// A new private folder that holds an empty `out`. The caller holds the key's lock.
    pub(super) fn begin(&self, key: Digest) -> Result<PathBuf> {
        let work = self.path("work", key);
        disk::make_folder(&work, self.mode)?;
        // Each attempt has a name of its own, so a survivor of an earlier one cannot write into it.
        let attempt = work.join(format!("attempt-{}", disk::unique_name()));
        disk::make_folder(&attempt, self.mode)?;
        disk::make_folder(&attempt.join("out"), self.mode)?;
        Ok(attempt)
    }

    /// Turns a private folder into the key's result, by one rename.
    pub(super) fn publish(&self, attempt: &Path, manifest: Manifest) -> Result<Arc<Stored>> {
        let key = manifest.recipe.key();
        disk::write_json(&attempt.join("manifest.json"), &manifest, self.mode & 0o444)?;
        let (seal, written) = seal(attempt, &manifest::survey(&attempt.join("out"))?)?;
        disk::write_json(&attempt.join("seal"), &seal, self.file_mode())?;
        let folder = self.path("results", key);
        fs::rename(attempt, &folder).with_context(|| format!("cannot publish {}", folder.display()))?;
        // `gc` removes whatever this leaves.
        disk::remove(&self.path("work", key)).ok();
        Ok(Arc::new(Stored { key, digest: manifest.digest(), manifest, folder, written }))
    }

    /// When an unfinished stage last wrote to its checkpoint, if it has one.
    pub(super) fn checkpointed(&self, key: Digest) -> Option<SystemTime> {
        let folders = disk::list(&self.path("work", key))
            .ok()?
            .into_iter()
            .filter(|path| disk::name(path).starts_with("checkpoint"));
        let files = folders.flat_map(|folder| manifest::survey(&folder).unwrap_or_default());
        files.filter_map(|(_, file)| file.modified().ok()).max()
    }

    /// Notes that a result was in use now, for `gc`.
    pub(super) fn touch(&self, key: Digest) {
        let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
        let times = rustix::fs::Timestamps { last_access: now, last_modification: now };
        rustix::fs::utimensat(rustix::fs::CWD, self.path("results", key), &times, rustix::fs::AtFlags::empty()).ok();
    }

    /// The digests of a stage's files, remembered from run to run.
    pub(super) fn hash(&self, sources: &Sources) -> Result<Vec<Hashed>> {
        if sources.all().is_empty() {
            return Ok(Vec::new());
        }
        let memory = self.path("stamps", sources.identity());
        let known: Vec<Hashed> = disk::read_json(&memory).unwrap_or_default();
        let hashed = sources.hash(&known)?;
        if hashed != known {
            // The memory only saves time.
            disk::write_json(&memory, &hashed, self.file_mode()).ok();
        }
        Ok(hashed)
    }

    /// Runs hold this shared while they pin a key, and `gc` holds it alone while it chooses.
    pub(super) fn gate(&self) -> Result<File> {
        disk::open_shared(&self.root.join("gate"), self.file_mode())
    }

    pub(super) fn pins(&self) -> Result<Pins> {
        let list = Lock::take(self.root.join("pins").join(disk::unique_name()), self.file_mode())?;
        Ok(Pins { list, gate: self.gate()? })
    }
}

/// The digest of the stamps of a result's files, and the digest of just their writes.
fn seal(folder: &Path, files: &[(String, Metadata)]) -> Result<(Digest, Digest)> {
    let stamps: Vec<_> = files.iter().map(|(name, file)| (name, Stamp::of(file))).collect();
    let written: Vec<_> = stamps.iter().map(|(_, stamp)| stamp.written).collect();
    Ok((Digest::of(&(Stamp::read(&folder.join("manifest.json"))?, stamps)), Digest::of(&written)))
}

/// The keys that this process uses. `gc` leaves them while it lives.
pub(super) struct Pins {
    list: Lock,
    gate: File,
}

impl Pins {
    /// A full disk may refuse the pin. The run goes on: were the result then removed, a stage that reads it would fail.
    pub fn add(&self, key: Digest) -> Result<()> {
        self.gate.lock_shared()?;
        (&self.list.file).write_all(format!("\n{key}").as_bytes()).ok();
        Ok(self.gate.unlock()?)
    }
}
