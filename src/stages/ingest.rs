//! The `ingest` kind: raw files to fields.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Invalid, Job, Kind, Need, Pattern};
use crate::fields::Bounds;
use crate::formats::{Collection, Cut, Dim, NamedFile, OneOrEach, Pooling, Request};

/// Reads raw files into fields. The files are those at `path`, or those of one need.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Ingest {
    /// A file, folder or glob, relative to the pipeline file.
    path: Option<String>,
    /// A glob that chooses among a need's files. By default all are read.
    select: Option<String>,
    /// What to read, such as `image1/image_data`. Optional where the format names its fields.
    variables: Vec<String>,
    /// The arrays' axes in stored order, where the file does not say. With no `time`, files follow each other in time.
    axes: Option<OneOrEach<Vec<Dim>>>,
    /// A physical value is the stored one times `scale`, plus `offset`.
    scale: Option<OneOrEach<f64>>,
    offset: Option<OneOrEach<f64>>,
    /// The stored value that marks a missing cell. NaN and infinities always do.
    missing: Option<OneOrEach<f64>>,
    units: Option<OneOrEach<String>>,
    /// The physically possible values, such as `{ min = 0 }`. Forecasts stay within them.
    bounds: Option<OneOrEach<Limits>>,
    /// The axes along which the grid wraps around. By default the file says, or none does.
    periodic: Option<Vec<Dim>>,
    /// The time between frames, in place of the file's own times. Dates in the files' names come before it.
    time_step: Option<f64>,
    /// The indices to keep along each axis, as `[first, one past the last]`.
    crop: BTreeMap<Dim, [usize; 2]>,
    /// How many cells merge into one, after cropping: along every axis of the grid, or as `{ y = 2, x = 4 }`.
    coarsen: Option<OneOrEach<usize, Dim>>,
    /// How the cells that are not missing merge.
    coarsen_by: Pooling,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `min`, `max` or both")]
struct Limits {
    min: Option<f64>,
    max: Option<f64>,
}

impl Ingest {
    fn request(&self) -> Request {
        Request {
            variables: self.variables.clone(),
            axes: self.axes.clone(),
            scale: self.scale.clone(),
            offset: self.offset.clone(),
            missing: self.missing.clone(),
            units: self.units.clone(),
            bounds: self.bounds.as_ref().map(|bounds| {
                let finite = |limit: Option<f64>| limit.filter(|limit| !limit.is_infinite());
                bounds.map(|limits| Bounds { min: finite(limits.min), max: finite(limits.max) })
            }),
            periodic: self.periodic.clone(),
            time_step: self.time_step,
            cut: Cut { crop: self.crop.clone(), coarsen: self.coarsen.clone(), pooling: self.coarsen_by },
        }
    }

    fn files_in(&self, folder: &Path) -> Result<Vec<NamedFile>> {
        let select = self.select.as_deref().unwrap_or("**/*");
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
        if self.path.is_some() != needs.is_empty() {
            return Err(Invalid::new("path", "`ingest` takes either a `path` or one need that makes files"));
        }
        if let Some(select) = &self.select {
            if self.path.is_some() {
                return Err(Invalid::new("select", "`select` is for a need's files: put the glob in `path`"));
            }
            glob::Pattern::new(select).map_err(|error| Invalid::new("select", error.to_string()))?;
            if select.split('/').any(|part| part == "..") {
                return Err(Invalid::new("select", "`select` cannot leave the need's folder"));
            }
        }
        self.request().check().map_err(|(key, message)| Invalid::new(key, message))
    }

    fn files(&self) -> Vec<Pattern> {
        self.path.iter().map(|text| Pattern::new("path", text)).collect()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let files = match job.all_inputs() {
            [need] => self.files_in(need.path())?,
            _ => {
                job.files().iter().map(|file| NamedFile { path: file.path.clone(), name: file.name.clone() }).collect()
            }
        };
        let request = self.request();
        let collection = Collection::survey(files, &request)?;
        collection.notes().iter().for_each(|note| job.summary(note));
        job.set_total(collection.frames() as u64);
        collection.convert(job.out(), &|frames| {
            ensure!(!job.interrupted(), "interrupted");
            job.advance(frames as u64);
            Ok(())
        })
    }
}
