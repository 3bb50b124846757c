//! HDF5 files: opening them, and their attributes. Each layout has a file of its own.

mod array;
pub mod container;
mod deflate;
mod forecast_writer;
pub mod pdebench;
pub mod sevir;
pub mod well;
mod well_writer;

use std::path::Path;

use anyhow::{Context, Result, bail};
use hdf5::types::{FixedAscii, FixedUnicode, TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5::{File, Location, MinorErrorCode};

use super::source::{Dim, Field};
use crate::fields::{Role, Variable};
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
    const LONGEST: usize = 1024;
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

/// An attribute that is one number, if it is there.
fn number(object: &Location, name: &str) -> Option<f64> {
    object.attr(name).ok()?.read_raw().ok()?.first().copied()
}

/// A field of a layout that is known. Its components are named, or there are none.
fn field(file: &File, name: &str, role: Role, dims: &[Dim], components: &[&str]) -> Result<Field> {
    let components: Vec<_> = components.iter().map(|&component| component.to_owned()).collect();
    let variable = Variable {
        vector: components.first().is_some_and(|first| first == "x"),
        components,
        ..Variable::scalar(name, role)
    };
    Ok(Field { variable, dims: dims.to_vec(), array: Box::new(array::Hdf5Array::open(file, name)?) })
}
