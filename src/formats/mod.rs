//! File readers. Each describes a file as a [`Source`]; a [`Collection`] of such files is streamed into fields.
//!
//! - `container` and the formats that it lists give named arrays, to which `named` and `cf` give a meaning.
//! - The readers in `LAYOUTS` know the meaning from the content.
//! - `files`, `collection` and `convert` go from many files to fields; `blocks`, `cut` and `spill` read one.

mod archive;
mod array;
mod blastnet;
mod blocks;
mod catalog;
mod cf;
mod collection;
mod container;
mod convert;
mod cut;
mod files;
mod forecasts;
mod hdf5;
mod matlab;
mod named;
mod nbody;
mod netcdf;
mod numpy;
mod raw;
mod rearrange;
mod request;
mod setting;
pub mod sheet;
mod source;
mod spill;
mod suggest;
#[cfg(test)]
mod tests;
mod timeline;
mod torch;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::hdf5::{ForecastWriter, WellWriter};
pub use collection::Collection;
pub use convert::Earlier;
pub use cut::Pooling;
pub use files::{NamedFile, companions, with_catalog};
pub use forecasts::ForecastFile;
pub use request::{Join, Request};
pub use setting::OneOrEach;
pub use source::Dim;
use source::Source;
pub use suggest::{Suggestion, suggest};

/// Describes a file, or gives `None` for a file of another layout.
type Reader = fn(&NamedFile, &Request) -> Result<Option<Source>>;

/// The published layouts, which need neither `variables` nor `axes`.
#[rustfmt::skip]
const LAYOUTS: &[(&str, Reader)] = &[
    ("BLASTNet", blastnet::read),
    ("charged N-body", nbody::read),
    ("The Well", self::hdf5::well::read),
    (self::hdf5::sevir::NAME, self::hdf5::sevir::read),
    ("PDEBench", self::hdf5::pdebench::read),
];

/// Reads files into a folder of fields, and returns what the user should know, such as gaps in time.
pub fn ingest(files: Vec<NamedFile>, request: &Request, folder: &Path) -> Result<Vec<String>> {
    let collection = Collection::survey(files, request)?;
    collection.convert(folder, None, &|_| Ok(()))?;
    Ok(collection.notes().to_vec())
}

/// Describes a file, whose format is recognised from its content.
fn describe(file: &NamedFile, request: &Request) -> Result<Source> {
    ensure!(file.path.metadata()?.len() > 0, "the file is empty");
    for &(format, read) in LAYOUTS.iter().filter(|_| request.axes.is_none()) {
        if let Some(source) = read(file, request).with_context(|| format!("as {format}"))? {
            ensure!(request.coordinates.is_empty(), "`coordinates` goes with `axes`: {format} has its own");
            return Ok(Source { format, ..source });
        }
    }
    let container = container::open(&file.path)?.with_context(|| {
        let formats = list(container::CONTAINERS.iter().map(|(name, _)| name));
        format!("it is in none of the formats that can be read: {formats}; without `axes`, BLASTNet's info.json")
    })?;
    named::read(&*container, request)
}

/// Items with commas between them, for messages.
fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
