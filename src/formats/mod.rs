//! File readers. Each describes a file as a [`Source`]; a [`Collection`] of such files is streamed into fields.

mod blocks;
mod collection;
mod cut;
mod hdf5;
mod rearrange;
mod request;
mod source;
#[cfg(test)]
mod tests;
mod timeline;

use std::path::Path;

use anyhow::{Result, bail, ensure};

pub use self::hdf5::{ForecastWriter, WellWriter};
pub use collection::{Collection, NamedFile};
pub use cut::Pooling;
pub use request::{OneOrEach, Request};
pub use source::{Dim, Source};

/// Describes a file, or gives `None` for a file of another format.
type Reader = fn(&Path, &Request) -> Result<Option<Source>>;

/// Every format, by name. Those that know a file's layout come before those that are told it.
#[rustfmt::skip]
const FORMATS: &[(&str, Reader)] = &[
    ("The Well", self::hdf5::well::read),
    ("HDF5", self::hdf5::named::read),
];

/// Reads files into a folder of fields, and returns what the user should know, such as gaps in time.
pub fn ingest(files: Vec<NamedFile>, request: &Request, folder: &Path) -> Result<Vec<String>> {
    let collection = Collection::survey(files, request)?;
    collection.convert(folder, &|_| Ok(()))?;
    Ok(collection.notes().to_vec())
}

/// Describes a file, whose format is recognised from its content.
pub fn open(path: &Path, request: &Request) -> Result<Source> {
    ensure!(path.metadata()?.len() > 0, "the file is empty");
    for (_, read) in FORMATS {
        if let Some(source) = read(path, request)? {
            return request.apply(source);
        }
    }
    bail!("it is in none of the formats that can be read: {}", list(FORMATS.iter().map(|(name, _)| name)))
}

/// Items with commas between them, for messages.
fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
