//! The layout of The Well (Ohana et al., 2024), in which a file describes itself.
//!
//! A field is (trajectory, time, x, y, z, components), less the first two where its attributes say that it does not
//! vary along them. Its group gives its rank: `t0_fields` are scalars, `t1_fields` vectors and `t2_fields` tensors.
//! The layout has no particles; `simulate` writes them along one axis named `particle`, and vectors of any length.

use anyhow::{Context, Result, bail, ensure};
use hdf5::File;

use super::array::Hdf5Array;
use super::{flag, open, strings};
use crate::fields::{Boundary, Role, Variable};
use crate::formats::array::Array;
use crate::formats::files::NamedFile;
use crate::formats::list;
use crate::formats::request::Request;
use crate::formats::source::{Dim, Field, Source};

/// The groups of fields, by rank.
pub(super) const FIELD_GROUPS: [&str; 3] = ["t0_fields", "t1_fields", "t2_fields"];
/// The root attribute that `simulate` adds, and its value.
pub(super) const SIMULATOR: (&str, &str) = ("simulator", "flowtune");
const MOST_COORDINATES: usize = 100_000_000;

pub fn read(named: &NamedFile, request: &Request) -> Result<Option<Source>> {
    let Some(file) = open(&named.path)? else { return Ok(None) };
    let Ok(dimensions) = file.group("dimensions") else { return Ok(None) };
    let names = strings(&dimensions, "spatial_dims")?;
    if names.is_empty() || !FIELD_GROUPS.iter().any(|group| file.link_exists(group)) {
        return Ok(None);
    }
    let space = spatial_dims(&names)?;
    let simulated = strings(&file, SIMULATOR.0)? == [SIMULATOR.1];
    let mut source = Source { simulated, ..Source::default() };
    for (name, &dim) in names.iter().zip(&space) {
        let (values, length) = coordinates(&file, name)?;
        let shared = values.chunks(length).all(|row| row == &values[..length]);
        ensure!(shared, "the trajectories have different coordinates along {name}");
        source.sizes.insert(dim, length);
        source.coordinates.insert(dim, values[..length].to_vec());
        source.boundaries.insert(dim, boundary(&file, name)?);
    }
    let (times, steps) = coordinates(&file, "time")?;
    let runs = file.attr("n_trajectories").and_then(|count| count.read_raw::<usize>());
    let runs = runs.ok().and_then(|count| count.first().copied()).context("it has no attribute `n_trajectories`")?;
    ensure!([1, runs].contains(&(times.len() / steps)), "`dimensions/time` does not fit {runs} trajectories");
    source.sizes.extend([(Dim::Trajectory, runs), (Dim::Time, steps)]);
    source.times = Some(times);

    let mut members = Vec::new();
    for (group, rank) in FIELD_GROUPS.into_iter().zip([Some(0), Some(1), Some(2)]).chain([("scalars", None)]) {
        if let Ok(listing) = file.group(group) {
            members.extend(strings(&listing, "field_names")?.into_iter().map(|name| (name, group, rank)));
        }
    }
    let find = |wanted: &String| {
        let found = members.iter().find(|(name, group, _)| name == wanted || format!("{group}/{name}") == *wanted);
        found.with_context(|| format!("it has no variable `{wanted}`; it holds {}", list(members.iter().map(|m| &m.0))))
    };
    let all = request.variables.is_empty();
    let chosen: Vec<_> =
        if all { members.iter().collect() } else { request.variables.iter().map(find).collect::<Result<_>>()? };
    for (name, group, rank) in chosen {
        let field = field(Hdf5Array::open(&file, &format!("{group}/{name}"))?, name, *rank, &space, &source)?;
        if all && field.variable.role == Role::Forcing {
            // It may be a measure of the flow itself, which would give the future away.
            source.notes.push(format!("`{name}` is left out: name it in `variables` if it is known ahead of time"));
        } else {
            source.fields.push(field);
        }
    }
    Ok(Some(source))
}

/// Axes with other names, such as r and theta, stand for x, y and z in turn.
fn spatial_dims(names: &[String]) -> Result<Vec<Dim>> {
    const XYZ: [Dim; 3] = [Dim::X, Dim::Y, Dim::Z];
    if names == [Dim::Particle.to_string()] {
        return Ok(vec![Dim::Particle]);
    }
    ensure!(names.len() <= XYZ.len(), "it has {} spatial axes, and the limit is 3", names.len());
    let named = XYZ.iter().filter(|dim| names.contains(&dim.to_string())).count() == names.len();
    let by_name = names.iter().filter_map(|name| XYZ.into_iter().find(|dim| dim.to_string() == *name));
    Ok(if named { by_name.collect() } else { XYZ[..names.len()].to_vec() })
}

/// The values along an axis, perhaps in a row for each trajectory, and the axis's length.
fn coordinates(file: &File, name: &str) -> Result<(Vec<f64>, usize)> {
    let array = Hdf5Array::open(file, &format!("dimensions/{name}"))?;
    let shape = array.shape();
    let count = shape.iter().fold(1, |count: usize, &length| count.saturating_mul(length));
    ensure!((1..=MOST_COORDINATES).contains(&count), "`dimensions/{name}` has the shape {shape:?}");
    let values: Vec<f64> = array.dataset.read_raw()?;
    ensure!(values.iter().all(|value| value.is_finite()), "`dimensions/{name}` has a value that is not finite");
    Ok((values, shape.last().copied().unwrap_or(1)))
}

/// The condition on which all of an axis's entries agree. A wall along several axes is an obstacle, not an edge.
fn boundary(file: &File, axis: &String) -> Result<Boundary> {
    let mut found = Vec::new();
    for condition in file.group("boundary_conditions").and_then(|all| all.groups()).unwrap_or_default() {
        let axes = strings(&condition, "associated_dims")?;
        match strings(&condition, "bc_type")?.concat().to_lowercase().as_str() {
            "periodic" if axes.contains(axis) => found.push(Boundary::Periodic),
            _ if axes != std::slice::from_ref(axis) => {}
            "wall" => found.push(Boundary::Wall),
            _ => found.push(Boundary::Open),
        }
    }
    found.dedup();
    Ok(if let [only] = found[..] { only } else { Boundary::Open })
}

/// A member of `scalars` has no rank.
fn field(array: Hdf5Array, name: &str, rank: Option<usize>, space: &[Dim], source: &Source) -> Result<Field> {
    let varies = |attribute| Ok::<_, anyhow::Error>(flag(&array.dataset, attribute)?.unwrap_or(rank.is_some()));
    let (by_run, by_step) = (varies("sample_varying")?, varies("time_varying")?);
    let mut dims: Vec<_> = by_run.then_some(Dim::Trajectory).into_iter().chain(by_step.then_some(Dim::Time)).collect();
    let mut components = Vec::new();
    let directions = match space {
        [Dim::Particle] => &[Dim::X, Dim::Y, Dim::Z][..array.shape().last().map_or(3, |&length| length.clamp(1, 3))],
        _ => space,
    };
    if let Some(rank) = rank {
        dims.extend(space.iter().copied().chain(std::iter::repeat_n(Dim::Channel, rank)));
        components = match rank {
            0 => Vec::new(),
            1 => directions.iter().map(Dim::to_string).collect(),
            _ => directions
                .iter()
                .flat_map(|row| directions.iter().map(move |column| format!("{row}{column}")))
                .collect(),
        };
    } else if array.shape().len() == dims.len() + 1 && array.shape().last() == Some(&1) {
        dims.push(Dim::Channel);
    }
    let components_each = if rank.is_some() { directions.len() } else { 1 };
    let expected: Vec<_> = dims.iter().map(|dim| source.sizes.get(dim).copied().unwrap_or(components_each)).collect();
    let fits = |((dim, length), size): ((&Dim, &usize), &usize)| length == size || dim.is_grid() && *length == 1;
    if array.shape().len() != dims.len() || !dims.iter().zip(array.shape()).zip(&expected).all(fits) {
        bail!("`{name}` has the shape {:?}, where its axes ({}) call for {expected:?}", array.shape(), list(&dims));
    }
    let role = match (rank.is_some(), by_step) {
        (true, true) => Role::State,
        (true, false) => Role::Static,
        (false, true) => Role::Forcing,
        (false, false) => Role::Parameter,
    };
    let units = strings(&array.dataset, "units")?.pop();
    let variable = Variable { vector: !components.is_empty(), components, units, ..Variable::scalar(name, role) };
    Ok(Field { variable, dims, array: Box::new(array) })
}
