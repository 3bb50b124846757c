//! The CF conventions, by which NetCDF files describe themselves: packed values, missing cells, axes and times.

use anyhow::{Result, ensure};
use arrow_buffer::Buffer;

use super::array::{Array, Number, mapped, numbers};
use super::container::{Container, Entry};
use super::source::{Dim, Source};
use crate::fields::{Boundary, Calendar, Encoding, Role, Storage, Variable};

/// Those that are looked at.
#[rustfmt::skip]
pub const ATTRIBUTES: &[&str] = &[
    "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "units", "calendar", "axis", "positive",
    "coordinates",
];
/// What NetCDF leaves in floats that were never written.
const DEFAULT_FILL: f64 = 9.969_209_968_386_869e36;

#[rustfmt::skip]
const AXIS_NAMES: &[(Dim, &[&str])] = &[
    (Dim::Trajectory, &["trajectory", "sample", "run", "member", "number", "realization", "ensemble"]),
    (Dim::Time, &["time", "t", "valid_time", "time_counter"]),
    (Dim::Z, &["z", "lev", "level", "zlev", "plev", "pressure_level", "depth", "height", "bottom_top"]),
    (Dim::Y, &["y", "lat", "latitude", "rlat", "nj", "south_north"]),
    (Dim::X, &["x", "lon", "longitude", "rlon", "ni", "west_east"]),
    (Dim::Particle, &["particle"]),
    (Dim::Channel, &["channel", "component"]),
];

/// The axis that usually goes by this name.
pub fn axis_named(name: &str) -> Option<Dim> {
    let name = name.rsplit('/').next()?.to_lowercase();
    AXIS_NAMES.iter().find(|(_, names)| names.contains(&name.as_str())).map(|&(dim, _)| dim)
}

/// A variable with the encoding that its attributes give, and its array.
pub fn decode(Entry { mut array, about }: Entry, name: &str) -> Result<(Variable, Box<dyn Array>)> {
    let number = array.number();
    let attribute = |key: &str| match (about.numbers.get(key), about.texts.get(key)) {
        (Some(numbers), _) => Ok(numbers.clone()),
        (None, Some(text)) => {
            text.trim().parse().map(|one| vec![one]).map_err(|_| anyhow::anyhow!("`{key}` of `{name}` is not a number"))
        }
        (None, None) => Ok(Vec::new()),
    };
    let mut codes = [attribute("_FillValue")?, attribute("missing_value")?].concat();
    if codes.is_empty()
        && !about.dimensions.is_empty()
        && [Number::Narrow(Storage::F32), Number::Wide].contains(&number)
    {
        codes.push(DEFAULT_FILL);
    }
    codes.retain(|code| code.is_finite());
    if number != Number::Wide {
        // The attribute may be wider than the array.
        codes.iter_mut().for_each(|code| *code = f64::from(*code as f32));
    }
    codes.dedup();
    let unsigned = about.texts.get("_Unsigned").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let wraps_at = match number {
        Number::Narrow(Storage::I8) if unsigned => 256.0,
        Number::Narrow(Storage::I16) if unsigned => 65536.0,
        _ => 0.0,
    };
    // An encoding has room for one code only.
    if codes.len() > 1 || wraps_at > 0.0 {
        let codes = std::mem::take(&mut codes);
        array = mapped(array, Number::Wide, move |values| {
            let decode = |value: f64| match value {
                _ if codes.contains(&value) => f64::NAN,
                ..0.0 => value + wraps_at,
                _ => value,
            };
            Buffer::from_vec(number.widen(&values).into_iter().map(decode).collect())
        });
    }
    let scale = attribute("scale_factor")?.first().copied().unwrap_or(1.0);
    let offset = attribute("add_offset")?.first().copied().unwrap_or(0.0);
    ensure!(scale.is_normal() && offset.is_finite(), "`{name}` has the scale {scale} and the offset {offset}");
    let encoding = Encoding { scale, offset, missing: codes.first().copied(), ..Encoding::PLAIN };
    let units = about.texts.get("units").filter(|units| !units.is_empty()).cloned();
    Ok((Variable { units, encoding, ..Variable::scalar(name, Role::State) }, array))
}

/// What an array's axes are, if the file tells of each.
pub fn axes(container: &dyn Container, entry: &Entry) -> Option<Vec<Dim>> {
    let axis = |name: &String| {
        let texts = container.entry(name).ok().flatten().map(|entry| entry.about.texts).unwrap_or_default();
        let units = texts.get("units").map(|units| units.to_lowercase()).unwrap_or_default();
        match texts.get("axis").and_then(|axis| axis_named(axis)) {
            Some(dim) => Some(dim),
            None if units.contains(" since ") => Some(Dim::Time),
            None if is_degrees(&units, 'n') => Some(Dim::Y),
            None if is_degrees(&units, 'e') => Some(Dim::X),
            None if texts.contains_key("positive") => Some(Dim::Z),
            None => axis_named(name),
        }
    };
    let dims: Vec<_> = entry.about.dimensions.iter().map(axis).collect::<Option<_>>()?;
    (dims.len() == entry.array.shape().len() && !super::request::repeats(&dims)).then_some(dims)
}

/// The arrays that lie in space and have the most axes, other than coordinates.
pub fn fields(container: &dyn Container) -> Vec<String> {
    let (mut found, mut coordinates) = (Vec::new(), Vec::new());
    for listed in container.listing() {
        let Ok(Some(entry)) = container.entry(&listed.name) else { continue };
        coordinates.extend(entry.about.dimensions.iter().cloned().chain(auxiliaries(&entry)));
        if axes(container, &entry).is_some_and(|dims| dims.iter().any(|dim| dim.is_spatial())) {
            found.push(listed);
        }
    }
    found.retain(|listed| !coordinates.contains(&listed.name));
    let rank = found.iter().map(|listed| listed.shape.len()).max();
    found.into_iter().filter(|listed| Some(listed.shape.len()) == rank).map(|listed| listed.name).collect()
}

/// Gives the source the coordinates and times of an array's axes, where the file has them.
pub fn locate(container: &dyn Container, entry: &Entry, dims: &[Dim], source: &mut Source) -> Result<()> {
    let along = |name: &str, length: usize| {
        let coordinate = container.entry(name).ok().flatten()?;
        matches!(coordinate.array.shape(), [own] if *own == length).then_some(coordinate)
    };
    let axes = || entry.about.dimensions.iter().zip(dims).zip(entry.array.shape());
    for ((name, &dim), &length) in axes().filter(|((_, dim), _)| dim.is_grid()) {
        if let Some(coordinate) = along(name, length).filter(|_| length > 0) {
            place(coordinate, name, dim, source)?;
        }
    }
    // Dates may be in the axis's own array or in another that the variable names, even if it has no time axis.
    let axis = axes().find(|((_, dim), _)| **dim == Dim::Time).map(|((name, _), &length)| (name.clone(), length));
    let length = dims.iter().position(|&dim| dim == Dim::Time).map_or(1, |axis| entry.array.shape()[axis]);
    let is_dated = |name: &String| {
        let coordinate = container.entry(name).ok().flatten();
        coordinate.is_some_and(|Entry { array, about }| {
            about.texts.get("units").is_some_and(|units| units.contains(" since "))
                && (array.shape() == [length] || array.shape().is_empty() && length == 1)
        })
    };
    // A forecast's start is the same for all of its frames.
    let others =
        auxiliaries(entry).filter(|name| !name.contains("reference") && (axis.is_some() || name.contains("time")));
    let own = axis.as_ref().map(|(name, _)| name.clone());
    let name =
        own.clone().into_iter().chain(others).find(is_dated).or(own.filter(|name| along(name, length).is_some()));
    if let Some(name) = name.filter(|_| source.times.is_none() && length > 0)
        && let Some(coordinate) = container.entry(&name)?
    {
        place(coordinate, &name, Dim::Time, source)?;
    }
    Ok(())
}

/// Takes an array as the coordinates of an axis.
pub fn place(entry: Entry, name: &str, dim: Dim, source: &mut Source) -> Result<()> {
    let calendar = entry.about.texts.get("calendar").cloned();
    let (Variable { units, encoding, .. }, array) = decode(entry, name)?;
    let mut values = numbers(&*array, name)?;
    ensure!(encoding.missing.is_none_or(|code| code == 0.0 || !values.contains(&code)), "`{name}` has a missing value");
    values.iter_mut().for_each(|value| *value = *value * encoding.scale + encoding.offset);
    if dim == Dim::Time {
        let calendar = Calendar::named(calendar.as_deref().unwrap_or("standard"));
        source.time_units = units;
        if let Some(calendar) = calendar
            && let Some((start, unit)) = source.time_units.as_ref().and_then(|units| calendar.clock(units))
        {
            // To the millisecond, so that files that count from different days agree.
            values.iter_mut().for_each(|value| *value = ((start + *value * unit) * 1e3).round() / 1e3);
            source.time_units = Some(calendar.units());
        }
        source.times = Some(values);
        return Ok(());
    }
    if let [first, .., last] = values[..]
        && units.is_some_and(|units| is_degrees(&units.to_lowercase(), 'e'))
    {
        let spacing = (last - first).abs() / (values.len() - 1) as f64;
        if (spacing * values.len() as f64 - 360.0).abs() < 0.1 * spacing {
            source.boundaries.insert(dim, Boundary::Periodic);
        }
    }
    source.coordinates.insert(dim, values);
    Ok(())
}

fn auxiliaries(entry: &Entry) -> impl Iterator<Item = String> {
    entry.about.texts.get("coordinates").into_iter().flat_map(|names| names.split_whitespace()).map(str::to_owned)
}

/// `degrees_north`, `degree_N` and the like.
fn is_degrees(units: &str, towards: char) -> bool {
    units.strip_prefix("degree").is_some_and(|rest| rest.trim_start_matches(['s', '_']).starts_with(towards))
}
