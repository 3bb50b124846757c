//! The `ingest` kind: raw files to fields.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::produced;
use crate::engine::{Earlier, Invalid, Job, Kind, Need, Pattern};
use crate::formats::{self, Collection, NamedFile, Request};

/// Reads raw files into fields. The files are those at `path`, or those of its needs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Ingest(Request);

/// The last result, and how many of its shards were taken over.
struct Reuse<'a>(&'a Earlier, AtomicUsize);

impl formats::Earlier for Reuse<'_> {
    fn folder(&self) -> PathBuf {
        self.0.folder()
    }

    fn adopt(&self, shard: &Path, sources: &[PathBuf], target: &Path) -> bool {
        let adopted = sources.iter().all(|source| self.0.has(source)) && self.0.adopt(shard, target);
        self.1.fetch_add(adopted.into(), Ordering::Relaxed);
        adopted
    }
}

impl Kind for Ingest {
    const NAME: &str = "ingest";
    const PRODUCES: &str = "fields";
    const NEEDS: &[Need] = &[Need { required: false, ..Need::many("files") }];
    const INCREMENTAL: bool = true;

    fn check(&self, needs: &[&str]) -> Result<(), Invalid> {
        produced::check(self.0.path.as_deref(), self.0.select.as_deref(), needs)?;
        self.0.check().map_err(|(key, message)| Invalid::new(key, message))
    }

    fn files(&self) -> Vec<Pattern> {
        self.0.path.iter().map(|text| Pattern::new("path", text)).collect()
    }

    fn companions(&self, file: &Path) -> Result<Vec<PathBuf>> {
        Ok(formats::companions(file, &self.0).into_iter().filter(|path| path.is_file()).collect())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let own = job.files().iter().map(|file| NamedFile { path: file.path.clone(), name: file.name.clone() });
        let files = match job.all_inputs() {
            [] if self.0.axes.is_none() => formats::with_catalog(own.collect()),
            [] => own.collect(),
            _ => produced::files(&job.inputs("files"), self.0.select.as_deref().unwrap_or("**/*"))?,
        };
        let collection = Collection::survey(files, &self.0)?;
        collection.notes().iter().for_each(|note| job.summary(note));
        job.set_total(collection.frames() as u64);
        let reuse = job.earlier().map(|earlier| Reuse(earlier, AtomicUsize::new(0)));
        collection.convert(job.out(), reuse.as_ref().map(|reuse| reuse as _), &|frames| {
            ensure!(!job.interrupted(), "interrupted");
            job.advance(frames as u64);
            Ok(())
        })?;
        if let Some(Reuse(_, count)) = reuse {
            job.log(format!("shards taken over from the last result: {}", count.into_inner()));
        }
        Ok(())
    }
}
