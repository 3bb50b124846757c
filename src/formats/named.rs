//! A file of named arrays, of which the user, or NetCDF's conventions, say what the axes are.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::array::numbers;
use super::container::{Container, Entry, UNNAMED, contents, require};
use super::request::Request;
use super::source::{Dim, Field, Source};
use super::{cf, list};
use crate::fields::{Role, Variable};

const MOST_CHANNELS: usize = 4096;

pub fn read(container: &dyn Container, request: &Request) -> Result<Source> {
    let holds = |error| anyhow!("{error}; it holds {}", contents(container));
    let names = if request.variables.is_empty() { vec![only_choice(container)?] } else { request.variables.clone() };
    let mut source = Source { format: container.format(), ..Source::default() };
    for name in &names {
        let unnamed = if names.len() == 1 && matches!(container.format(), "NumPy" | "PyTorch") {
            container.entry(UNNAMED)?.filter(|_| container.listing().len() == 1)
        } else {
            None
        };
        // An array that has no name takes the user's.
        let entry = unnamed.map_or_else(|| require(container, name), Ok)?;
        let dims = stored_axes(container, &entry, name, request).map_err(holds)?;
        cf::locate(container, &entry, &dims, &mut source)?;
        let (variable, array) = cf::decode(entry, name)?;
        add(&mut source, Field { variable, dims, array }).map_err(holds)?;
    }
    let timed = source.sizes.contains_key(&Dim::Time);
    for Field { variable, dims, .. } in &mut source.fields {
        variable.role = match (dims.iter().any(|dim| dim.is_spatial()), dims.contains(&Dim::Time)) {
            (true, false) if timed => Role::Static,
            (true, _) => Role::State,
            (false, false) if timed => Role::Parameter,
            // Where each file is a moment, each has a value of its own.
            (false, _) => Role::Forcing,
        };
    }
    for (&dim, name) in &request.coordinates {
        let entry = require(container, name)?;
        let (length, size) = (numbers(&*entry.array, name)?.len(), source.sizes.get(&dim).copied().unwrap_or(1));
        ensure!(length == size, "`coordinates` gives `{name}` to {dim}, but it has {length} values, not {size}");
        cf::place(entry, name, dim, &mut source)?;
    }
    Ok(source)
}

/// The file's one array or, in NetCDF, its one field.
fn only_choice(container: &dyn Container) -> Result<String> {
    match (&container.listing()[..], &cf::fields(container)[..]) {
        ([only], _) => Ok(only.name.clone()),
        (_, [only]) => Ok(only.clone()),
        (_, []) => bail!("set `variables` and `axes` to say what to read; it holds {}", contents(container)),
        (_, fields) => bail!("set `variables` to choose among {}", list(fields)),
    }
}

fn stored_axes(container: &dyn Container, entry: &Entry, name: &String, request: &Request) -> Result<Vec<Dim>> {
    let Some(dims) = request.axes.as_ref().and_then(|axes| axes.get(name)) else {
        return cf::axes(container, entry).with_context(|| {
            format!("set `axes` for `{name}`, each one of trajectory, time, z, y, x, channel and particle")
        });
    };
    let (shape, order) = (entry.listed_shape(), &entry.about.order);
    ensure!(dims.len() == shape.len(), "`{name}` has the shape {shape:?}, but `axes` is [{}]", list(dims));
    Ok(if order.is_empty() { dims.clone() } else { order.iter().map(|&place| dims[place]).collect() })
}

fn add(source: &mut Source, mut field: Field) -> Result<()> {
    let Variable { name, components, .. } = &mut field.variable;
    for (&dim, &length) in field.dims.iter().zip(field.array.shape()) {
        if dim == Dim::Channel {
            ensure!((1..=MOST_CHANNELS).contains(&length), "`{name}` has {length} channels, not 1 to {MOST_CHANNELS}");
            components.extend((0..length).filter(|_| length > 1).map(|channel| channel.to_string()));
        }
    }
    source.add(field)
}
