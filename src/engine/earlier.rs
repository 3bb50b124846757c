//! Lets a stage that reads many files take over outputs from its last result, so that an added file costs only itself.
//!
//! An output is taken over as a hard link, with its digest. Each result stays whole when the other is removed, and
//! damage to the shared file shows in both.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::cache::{Cache, Stored};
use super::digest::{Digest, Stamp};
use super::disk;
use super::manifest::{self, Output, Outputs};
use super::recipe::Recipe;
use super::sources::Sources;

/// An intact result whose recipe differs from the running stage's in its files alone.
pub struct Earlier {
    stored: Arc<Stored>,
    /// The files whose names and content are as they were.
    unchanged: HashSet<PathBuf>,
    /// Its outputs' stamps from before it was found intact.
    stamps: HashMap<String, Stamp>,
    adopted: Mutex<Vec<(PathBuf, String)>>,
}

impl Earlier {
    pub(super) fn find(cache: &Cache, sources: &Sources, recipe: &Recipe) -> Option<Self> {
        let key = disk::read_json(&note(cache, sources, recipe)).ok()?;
        let files = manifest::survey(&cache.path("results", key).join("out")).ok()?;
        let stamps = files.into_iter().map(|(name, file)| (name, Stamp::of(&file))).collect();
        let stored = cache.find(key).ok()?.intact()?;
        let then = &stored.manifest.recipe;
        // What `keep` accepted was made by other code, and a new result must be as if made from scratch.
        if stored.manifest.kept.is_some() || without_files(then) != without_files(recipe) {
            return None;
        }
        let [then, now] = [then, recipe].map(|recipe| recipe.files.iter().cloned().collect::<HashMap<_, _>>());
        let same = sources
            .all()
            .iter()
            .filter(|file| then.get(&file.name).is_some_and(|was| now.get(&file.name) == Some(was)));
        let unchanged = same.map(|file| file.path.clone()).collect();
        Some(Self { stored, unchanged, stamps, adopted: Mutex::default() })
    }

    /// Notes a result for the next run to find. The note only saves time.
    pub(super) fn remember(cache: &Cache, sources: &Sources, recipe: &Recipe) {
        disk::write_json(&note(cache, sources, recipe), &recipe.key(), cache.file_mode()).ok();
    }

    pub fn folder(&self) -> PathBuf {
        self.stored.out()
    }

    /// Whether one of the stage's files is as it was.
    pub fn has(&self, source: &Path) -> bool {
        self.unchanged.contains(source)
    }

    /// Makes one of its outputs the new result's `target`, and says whether it could.
    pub fn adopt(&self, output: &Path, target: &Path) -> bool {
        let Some(name) = output.strip_prefix(self.folder()).ok().and_then(Path::to_str) else { return false };
        let linked = self.stamps.contains_key(name) && std::fs::hard_link(output, target).is_ok();
        if linked {
            self.adopted.lock().unwrap_or_else(PoisonError::into_inner).push((target.into(), name.into()));
        }
        linked
    }

    /// What was taken over, by its name in the new result at `out`.
    pub(super) fn adopted(self, out: &Path) -> Result<Outputs> {
        let output = |(target, name): (PathBuf, String)| -> Result<(String, Output)> {
            let output = self.stored.manifest.outputs.get(&name).cloned();
            let output =
                output.filter(|_| Stamp::read(&target).is_ok_and(|now| now.written == self.stamps[&name].written));
            let output = output.with_context(|| format!("an earlier result's {name} was written to"))?;
            Ok((target.strip_prefix(out)?.to_string_lossy().into(), output))
        };
        let adopted = self.adopted.lock().unwrap_or_else(PoisonError::into_inner).clone();
        adopted.into_iter().map(output).collect()
    }
}

fn without_files(recipe: &Recipe) -> Digest {
    Recipe { files: Vec::new(), ..recipe.clone() }.key()
}

fn note(cache: &Cache, sources: &Sources, recipe: &Recipe) -> PathBuf {
    cache.path("stamps", Digest::of(&(sources.identity(), without_files(recipe))))
}
