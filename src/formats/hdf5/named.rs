//! Any HDF5 file, of which the user names the variables and their axes.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use super::array::Hdf5Array;
use super::{contents, open};
use crate::formats::request::Request;
use crate::formats::source::Source;

pub fn read(path: &Path, request: &Request) -> Result<Option<Source>> {
    let Some(file) = open(path)? else { return Ok(None) };
    ensure!(
        !request.variables.is_empty(),
        "set `variables` and `axes` to say what to read; it holds {}",
        contents(&file)
    );
    let mut source = Source::default();
    for name in &request.variables {
        let array = Box::new(Hdf5Array::open(&file, name)?);
        source.add_named(name, array, request).map_err(|error| anyhow!("{error}; it holds {}", contents(&file)))?;
    }
    Ok(Some(source))
}
