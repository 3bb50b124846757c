//! Any HDF5 file, of which the user names the variables and their axes.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hdf5::Dataset;

use super::array::Hdf5Array;
use super::{contents, open, strings};
use crate::fields::{Encoding, Role, Variable};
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
        let variable = describe(&array.dataset, name, request)?;
        source.add_named(variable, array, request).map_err(|error| anyhow!("{error}; it holds {}", contents(&file)))?;
    }
    Ok(Some(source))
}

/// What the attributes of the CF conventions say, as in NetCDF-4 files.
fn describe(dataset: &Dataset, name: &String, request: &Request) -> Result<Variable> {
    let numbers = |attribute| match dataset.attr(attribute) {
        Ok(values) => values.read_raw::<f64>().with_context(|| format!("`{attribute}` of `{name}` is not a number")),
        Err(_) => Ok(Vec::new()),
    };
    let mut codes = [numbers("_FillValue")?, numbers("missing_value")?].concat();
    codes.retain(|code| code.is_finite());
    // One may be the other, rounded to the array's type.
    codes.dedup_by_key(|code| *code as f32);
    let chosen = request.missing.as_ref().is_some_and(|missing| missing.get(name).is_some());
    ensure!(codes.len() < 2 || chosen, "`{name}` has several codes for missing cells, {codes:?}: set `missing` to one");
    let scale = numbers("scale_factor")?.first().copied().unwrap_or(1.0);
    let offset = numbers("add_offset")?.first().copied().unwrap_or(0.0);
    ensure!(scale.is_normal() && offset.is_finite(), "`{name}` has the scale {scale} and the offset {offset}");
    Ok(Variable {
        units: strings(dataset, "units").unwrap_or_default().pop(),
        encoding: Encoding { scale, offset, missing: codes.first().copied(), ..Encoding::PLAIN },
        ..Variable::scalar(name, Role::State)
    })
}
