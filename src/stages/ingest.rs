//! The `ingest` kind: raw files to fields.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Invalid, Job, Kind, Need, Pattern};
use crate::formats::{Collection, NamedFile, Request};

/// Reads raw files into fields. The files are those at `path`, or those of one need.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Ingest(Request);

impl Ingest {
    fn files_in(&self, folder: &Path) -> Result<Vec<NamedFile>> {
        let select = self.0.select.as_deref().unwrap_or("**/*");
        let root = glob::Pattern::escape(folder.to_str().context("the path of the need's result is not UTF-8")?);
        let mut files = Vec::new();
        for path in glob::glob(&format!("{root}/{select}"))? {
            let path = path?;
            if path.is_file() {
                files.push(NamedFile { name: path.strip_prefix(folder)?.to_string_lossy().into_owned(), path });
            }
        }
        ensure!(!files.is_empty(), "the need has no file that matches `{select}`");
        files.sort_by(|a, b| natord::compare(&a.name, &b.name));
        Ok(files)
    }
}

impl Kind for Ingest {
    const NAME: &str = "ingest";
    const PRODUCES: &str = "fields";
    const NEEDS: &[Need] = &[Need::optional("files")];

    fn check(&self, needs: &[&str]) -> Result<(), Invalid> {
        if self.0.path.is_some() != needs.is_empty() {
            return Err(Invalid::new("path", "`ingest` takes either a `path` or one need that makes files"));
        }
        if let Some(select) = &self.0.select {
            if self.0.path.is_some() {
                return Err(Invalid::new("select", "`select` is for a need's files: put the glob in `path`"));
            }
            glob::Pattern::new(select).map_err(|error| Invalid::new("select", error.to_string()))?;
            if select.split('/').any(|part| part == "..") {
                return Err(Invalid::new("select", "`select` cannot leave the need's folder"));
            }
        }
        self.0.check().map_err(|(key, message)| Invalid::new(key, message))
    }

    fn files(&self) -> Vec<Pattern> {
        self.0.path.iter().map(|text| Pattern::new("path", text)).collect()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let files = match job.all_inputs() {
            [need] => self.files_in(need.path())?,
            _ => {
                job.files().iter().map(|file| NamedFile { path: file.path.clone(), name: file.name.clone() }).collect()
            }
        };
        let collection = Collection::survey(files, &self.0)?;
        collection.notes().iter().for_each(|note| job.summary(note));
        job.set_total(collection.frames() as u64);
        collection.convert(job.out(), &|frames| {
            ensure!(!job.interrupted(), "interrupted");
            job.advance(frames as u64);
            Ok(())
        })
    }
}
