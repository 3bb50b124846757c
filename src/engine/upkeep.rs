//! Looking after the cache: `verify` and `gc`. Both are safe while runs go on.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::cache::Found;
use super::digest::Digest;
use super::disk::{self, Lock};
use super::manifest::{self, Manifest};
use super::store::Store;

pub struct Damage {
    pub key: Digest,
    pub how: String,
    /// The pipelines and stages that show it, as `stem/stage`.
    pub shown_as: Vec<String>,
    pub aside: PathBuf,
}

/// What `gc` removes: all that was last used before `older_than`, and then the least recently used until `max_size` holds.
pub struct Limits {
    pub older_than: Option<Duration>,
    pub max_size: Option<u64>,
}

/// Something in the cache that `gc` could remove.
pub struct Garbage {
    pub what: String,
    pub bytes: u64,
    pub used: SystemTime,
    path: PathBuf,
    key: Option<Digest>,
}

pub struct Collected {
    pub removed: Vec<Garbage>,
    pub remaining_bytes: u64,
}

impl Store {
    /// Hashes every result and sets the damaged ones aside, for the next run to rebuild. Also says how many it checked.
    pub fn verify(&self) -> Result<(usize, Vec<Damage>)> {
        let (keys, shown, mut damages) = (self.cache.keys("results")?, self.all_shown()?, Vec::new());
        for &key in &keys {
            if let Found::Damaged(_) = self.cache.verify(key)?
                && let Some(_lock) = self.cache.try_lock(key)?
                && let Found::Damaged(how) = self.cache.verify(key)?
            {
                let shown_as = shown.iter().filter(|shown| shown.1 == key).map(|shown| shown.0.clone()).collect();
                damages.push(Damage { key, how, shown_as, aside: self.cache.set_aside(key)? });
            }
        }
        // Remembered digests of users' files are taken on trust too, so the next run earns them again.
        disk::list(&self.cache.root.join("stamps"))?.iter().try_for_each(|memory| disk::remove(memory))?;
        Ok((keys.len(), damages))
    }

    /// Frees space. It touches only the cache, and there nothing that a run folder shows or a living run uses.
    pub fn collect(&self, limits: &Limits, dry_run: bool) -> Result<Collected> {
        let mut all = self.inventory()?;
        all.sort_by_key(|garbage| (garbage.key.is_some(), garbage.used));
        let (mut removed, mut remaining_bytes) = (Vec::new(), all.iter().map(|garbage| garbage.bytes).sum::<u64>());

        // No run can take up a key while the gate is held, so it is held for renames only.
        let gate = self.cache.gate()?;
        gate.lock()?;
        let protected = self.protected(dry_run)?;
        for mut garbage in all {
            let old = limits.older_than.is_some_and(|age| garbage.used.elapsed().unwrap_or_default() >= age);
            let over = limits.max_size.is_some_and(|size| remaining_bytes > size);
            if let Some(key) = garbage.key {
                if !(old || over) || protected.contains(&key) || !garbage.path.exists() {
                    continue;
                }
                let Some(_lock) = self.cache.try_lock(key)? else { continue };
                if !dry_run {
                    let aside = self.cache.root.join("aside").join(disk::unique_name());
                    fs::rename(&garbage.path, &aside)
                        .with_context(|| format!("cannot remove {}", garbage.path.display()))?;
                    garbage.path = aside;
                }
            }
            remaining_bytes -= garbage.bytes;
            removed.push(garbage);
        }
        drop(gate);
        if !dry_run {
            // One that cannot be removed does not keep the others.
            let removals: Vec<_> = removed.iter().map(|garbage| disk::remove(&garbage.path)).collect();
            removals.into_iter().collect::<Result<()>>()?;
        }
        Ok(Collected { removed, remaining_bytes })
    }

    fn inventory(&self) -> Result<Vec<Garbage>> {
        let garbage =
            |what, key, path: PathBuf| Garbage { what, bytes: disk::size(&path), used: last_use(&path), path, key };
        let aside = disk::list(&self.cache.root.join("aside"))?;
        let mut all: Vec<_> = aside.into_iter().map(|path| garbage("set aside".into(), None, path)).collect();
        for key in self.cache.keys("results")? {
            let path = self.cache.path("results", key);
            let kind = disk::read_json(&path.join("manifest.json"))
                .map_or("damaged".into(), |manifest: Manifest| manifest.recipe.kind);
            all.push(garbage(format!("{kind} {}", key.short()), Some(key), path));
        }
        for key in self.cache.keys("work")? {
            all.push(garbage(format!("unfinished {}", key.short()), Some(key), self.cache.path("work", key)));
        }
        Ok(all)
    }

    fn protected(&self, dry_run: bool) -> Result<HashSet<Digest>> {
        let mut keys = HashSet::new();
        // Pins first: a run shows its results before it lets its pins go.
        for path in disk::list(&self.cache.root.join("pins"))? {
            // Taking the lock of a dead run's list, and letting it go, removes the list.
            if Lock::try_take(path.clone(), self.cache.file_mode())?.is_none() {
                let listed = fs::read_to_string(path).unwrap_or_default();
                keys.extend(listed.lines().filter_map(|key| Digest::try_from(key.to_string()).ok()));
            }
        }
        keys.extend(self.all_shown()?.into_iter().map(|shown| shown.1));
        for key in self.cache.keys("shown")? {
            let note = self.cache.path("shown", key);
            let (host, folder, shown): (String, PathBuf, Vec<Digest>) = disk::read_json(&note)?;
            // Another user's folder may be closed to us, or on a disk that this machine lacks.
            let visible = host == manifest::host() || folder.ancestors().nth(2).is_some_and(Path::exists);
            let deleted = visible && matches!(folder.try_exists(), Ok(false));
            match deleted {
                true if dry_run => {}
                true => disk::remove(&note)?,
                false => keys.extend(shown),
            }
        }
        Ok(keys)
    }

    /// Every result that this data folder links to, as `stem/stage` and key. The links count, whatever the index says.
    fn all_shown(&self) -> Result<Vec<(String, Digest)>> {
        let mut shown = Vec::new();
        for folder in disk::list(&self.data.join("runs"))?.into_iter().filter(|folder| folder.is_dir()) {
            for link in disk::list(&folder)? {
                let key = link.read_link().ok().and_then(|out| disk::name(out.parent()?).try_into().ok());
                shown.extend(key.map(|key| (format!("{}/{}", disk::name(&folder), disk::name(&link)), key)));
            }
        }
        Ok(shown)
    }
}

/// The latest change to a folder or to an entry of it, such as the folder of a checkpoint.
fn last_use(folder: &Path) -> SystemTime {
    let entries = disk::list(folder).unwrap_or_default().into_iter().chain([folder.into()]);
    entries.filter_map(|path| path.metadata().ok()?.modified().ok()).max().unwrap_or_else(SystemTime::now)
}
