//! File operations that other processes, and a kill at any moment, cannot leave half done.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version of everything that the engine stores. A release reads every version up to its own.
pub const FORMAT: u32 = 1;

pub fn check_format(format: u32, path: &Path) -> Result<()> {
    ensure!(
        format <= FORMAT,
        "{} has format {format}, from a later flowtune; this one reads up to {FORMAT}",
        path.display()
    );
    Ok(())
}

/// A folder's entries. A folder that does not exist has none.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", folder.display())),
    }
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The way from a folder to a path, both absolute.
pub fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    from.components()
        .skip(shared)
        .map(|_| std::path::Component::ParentDir)
        .chain(to.components().skip(shared))
        .collect()
}

/// A name that no other process, on any machine, picks.
pub fn unique_name() -> String {
    format!("{:016x}", rand::random::<u64>())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces a file in one step.
pub fn write_json(path: &Path, value: &impl Serialize, mode: u32) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a folder with exactly these permissions, unless it exists.
pub fn make_folder(path: &Path, mode: u32) -> Result<()> {
    match fs::create_dir(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode))) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.with_context(|| format!("cannot create {}", path.display())),
    }
}

/// Removes a file or a whole folder, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|file| file.is_dir());
    match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// The bytes in a file, or in all below a folder. What vanishes meanwhile counts as nothing, and a file that
/// several results share counts for its share.
pub fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(file) if file.is_dir() => list(path).unwrap_or_default().iter().map(|entry| size(entry)).sum(),
        file => file.map_or(0, |file| file.len() / file.nlink().max(1)),
    }
}

/// Opens a file for locking and appending, and creates it with these permissions if need be.
pub fn open_shared(path: &Path, mode: u32) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    // Only its owner may, and has.
    file.set_permissions(Permissions::from_mode(mode)).ok();
    Ok(file)
}

/// An exclusive lock. The kernel drops it when its process dies, so nobody ever has to unlock by hand.
pub struct Lock {
    pub file: File,
    path: PathBuf,
}

impl Lock {
    /// `None` if another holds it.
    pub fn try_take(path: PathBuf, mode: u32) -> Result<Option<Lock>> {
        loop {
            let file = open_shared(&path, mode)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format!("cannot lock {}", path.display()));
                }
            }
            // The last holder removes the file, and a lock on a removed file excludes nobody.
            if path.metadata().map(|named| named.ino()).ok() == Some(file.metadata()?.ino()) {
                return Ok(Some(Lock { file, path }));
            }
        }
    }

    /// Waits for a lock that is only ever held briefly.
    pub fn take(path: PathBuf, mode: u32) -> Result<Lock> {
        loop {
            match Lock::try_take(path.clone(), mode)? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(std::time::Duration::from_millis(2)),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
