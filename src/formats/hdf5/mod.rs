//! HDF5 files: opening them, their attributes, and a list of what they hold. Each layout has a file of its own.

mod array;
mod deflate;
mod forecast_writer;
pub mod named;
pub mod well;
mod well_writer;

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context, Result, bail};
use hdf5::types::{FixedAscii, FixedUnicode, TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5::{File, Group, Location, MinorErrorCode};

pub use forecast_writer::ForecastWriter;
pub use well_writer::WellWriter;

/// Opens a file for reading, or gives `None` if it is not HDF5.
fn open(path: &Path) -> Result<Option<File>> {
    // Many cluster file systems refuse locks.
    match File::with_options().with_fapl(|access| access.file_locking(false)).open(path) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.contains_minor(MinorErrorCode::Truncated) => bail!("the file is cut short ({error})"),
        Err(error) if error.contains_minor(MinorErrorCode::NotHdf5) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// An attribute that is one string or a list of them. An absent one is an empty list.
fn strings(object: &Location, name: &str) -> Result<Vec<String>> {
    const LONGEST: usize = 256;
    fn read<T: hdf5::H5Type + AsRef<[u8]>>(attribute: &hdf5::Attribute) -> Result<Vec<String>> {
        Ok(attribute.read_raw::<T>()?.iter().map(|text| String::from_utf8_lossy(text.as_ref()).into_owned()).collect())
    }
    // h5py gives an empty list the type f64.
    let Some(attribute) = object.attr(name).ok().filter(|attribute| attribute.size() > 0) else {
        return Ok(Vec::new());
    };
    match attribute.dtype()?.to_descriptor()? {
        TypeDescriptor::VarLenUnicode => read::<VarLenUnicode>(&attribute),
        TypeDescriptor::VarLenAscii => read::<VarLenAscii>(&attribute),
        TypeDescriptor::FixedUnicode(_) => read::<FixedUnicode<LONGEST>>(&attribute),
        TypeDescriptor::FixedAscii(_) => read::<FixedAscii<LONGEST>>(&attribute),
        other => bail!("the attribute `{name}` of {} holds {other}, not text", object.name()),
    }
}

/// An attribute that is true or false, if it is there.
fn flag(object: &Location, name: &str) -> Result<Option<bool>> {
    let Ok(attribute) = object.attr(name) else { return Ok(None) };
    let values = attribute.read_raw::<i8>();
    let values = values.with_context(|| format!("the attribute `{name}` of {} is not true or false", object.name()))?;
    Ok(values.first().map(|&value| value != 0))
}

/// The first arrays in a file with their shapes and types, for messages.
fn contents(file: &File) -> String {
    const SHOWN: usize = 20;
    // Links can make the groups a cycle.
    const MOST_VISITED: usize = 1000;
    let mut arrays = Vec::new();
    let mut pending = VecDeque::from([Group::clone(file)]);
    let mut visited = 0;
    while let Some(group) = pending.pop_front().filter(|_| arrays.len() <= SHOWN && visited < MOST_VISITED) {
        for name in group.member_names().unwrap_or_default().into_iter().take(MOST_VISITED / 10) {
            visited += 1;
            if let Ok(array) = group.dataset(&name) {
                let number = array.dtype().and_then(|number| number.to_descriptor());
                let number = number.map_or_else(|_| "of an unknown type".to_owned(), |number| number.to_string());
                arrays.push(format!("`{}` {:?} {number}", array.name().trim_start_matches('/'), array.shape()));
            } else {
                pending.extend(group.group(&name));
            }
        }
    }
    let more = if arrays.len() > SHOWN || visited >= MOST_VISITED { " and more" } else { "" };
    arrays.truncate(SHOWN);
    if arrays.is_empty() { "no arrays".to_owned() } else { arrays.join(", ") + more }
}
