//! The three layouts of PDEBench (Takamoto et al., 2022).

use anyhow::{Context, Result, bail, ensure};
use hdf5::{File, Location};

use super::array::Hdf5Array;
use super::{field, number, open, strings};
use crate::fields::{Boundary, Role, TEST, TRAIN, Variable};
use crate::formats::array::{Array, constant, numbers, stacked};
use crate::formats::files::NamedFile;
use crate::formats::request::Request;
use crate::formats::source::Dim::{self, Channel, Time, Trajectory, X, Y, Z};
use crate::formats::source::{Field, Label, Source};

pub fn read(named: &NamedFile, request: &Request) -> Result<Option<Source>> {
    let Some(file) = open(&named.path)? else { return Ok(None) };
    let has = |names: &[&str]| names.iter().all(|name| file.link_exists(name));
    let source = if has(&["x-coordinate", "tensor"]) || has(&["x-coordinate", "density", "Vx"]) {
        arrays_at_the_root(&file, &named.name, request)?
    } else if has(&["velocity", "particles", "force", "t"]) {
        incompressible(&file)?
    } else if let Some(groups) = samples(&file) {
        group_for_each_sample(file, groups)?
    } else {
        return Ok(None);
    };
    source.choose(request).map(Some)
}

fn coordinates(file: &File, name: &str) -> Result<Vec<f64>> {
    numbers(&Hdf5Array::open(file, name)?, name)
}

/// Advection, Burgers, 1D reaction, compressible flow and Darcy flow: (sample, t, x, y, z).
fn arrays_at_the_root(file: &File, name: &str, request: &Request) -> Result<Source> {
    let mut source = Source::default();
    let names: Vec<_> =
        ["tensor", "density", "pressure", "Vx", "Vy", "Vz"].into_iter().filter(|name| file.link_exists(name)).collect();
    let shape = Hdf5Array::open(file, names[0])?.shape().to_vec();
    let has_axis = |dim: &Dim| file.dataset(&format!("{dim}-coordinate")).is_ok_and(|axis| axis.size() > 1);
    let space: Vec<_> = [X, Y, Z].into_iter().take_while(has_axis).collect();
    let leading: &[Dim] = match shape[..shape.len().saturating_sub(space.len())] {
        [_] if !space.is_empty() => &[Time],
        [_, _] if !space.is_empty() => &[Trajectory, Time],
        // Files made with PDEBench's own scripts may have one more axis, for devices.
        [1, _, _] if !space.is_empty() => &[Channel, Trajectory, Time],
        _ => bail!("`{}` has the shape {shape:?}, which does not fit its {} coordinates", names[0], space.len()),
    };
    for name in &names {
        source.add(field(file, name, Role::State, &[leading, &space].concat(), &[])?)?;
    }
    source.merge_velocity(&[("Vx", X), ("Vy", Y), ("Vz", Z)], request);
    let darcy = file.link_exists("nu");
    if darcy {
        source.add(field(file, "nu", Role::Static, &[&[Trajectory], &space[..]].concat(), &[])?)?;
        source.notes.push("Darcy flow is steady: each sample is one frame, so there is nothing to forecast".into());
    } else if file.link_exists("t-coordinate") {
        let mut times = coordinates(file, "t-coordinate")?;
        // It has one entry more than there are frames.
        times.truncate(source.size(Time));
        source.place(Time, times)?;
    }
    let periodic = if names[0] == "tensor" { !darcy } else { name.contains("periodic") };
    for dim in space {
        source.place(dim, coordinates(file, &format!("{dim}-coordinate"))?)?;
        source.boundaries.extend(periodic.then_some((dim, Boundary::Periodic)));
    }
    for name in ["beta", "Nu", "rho", "eta", "zeta", "M"] {
        number(file, name).into_iter().for_each(|value| source.add_parameter(name, value));
    }
    // PDEBench's loader tests on the first tenth.
    let tested = source.size(Trajectory) / 10;
    source.label =
        Some(Box::new(move |run| Label { split: Some(if run < tested { TEST } else { TRAIN }), ..Label::default() }));
    Ok(source)
}

/// The groups `0000`, `0001` and so on, if that is what the file holds.
fn samples(file: &File) -> Option<Vec<String>> {
    let mut groups = file.member_names().ok()?;
    groups.retain(|name| name.bytes().all(|byte| byte.is_ascii_digit()));
    groups.sort_by(|a, b| natord::compare(a, b));
    let first = file.group(groups.first()?).ok()?;
    ["data", "grid"].iter().all(|name| first.link_exists(name)).then_some(groups)
}

/// Sorption, 2D diffusion-reaction and shallow water.
fn group_for_each_sample(file: File, groups: Vec<String>) -> Result<Source> {
    let (mut source, first) = (Source::default(), groups[0].clone());
    let model = Hdf5Array::open(&file, &format!("{first}/data"))?;
    let (space, components): (&[Dim], &[&str]) = match model.shape() {
        [_, _, 1] => (&[X], &[]),
        [_, _, _, 1] => (&[X, Y], &[]),
        // Its documentation says x and then y, but its solver stores rows of y.
        [_, _, _, 2] => (&[Y, X], &["u", "v"]),
        shape => bail!("`{first}/data` has the shape {shape:?}, which is none of PDEBench's"),
    };
    let (own, names, expected) = (file.clone(), groups.clone(), (model.shape().to_vec(), model.number()));
    let array = stacked(groups.len(), &model, move |run, ranges| {
        let name = format!("{}/data", names[run]);
        let array = Hdf5Array::open(&own, &name)?;
        let alike = array.shape() == expected.0 && array.number() == expected.1;
        ensure!(alike, "`{name}` has the shape {:?}, or a type, unlike the first sample's", array.shape());
        array.read(ranges)
    });
    let variable = Variable {
        components: components.iter().map(|&name| name.into()).collect(),
        ..Variable::scalar("data", Role::State)
    };
    source.add(Field { variable, dims: [&[Trajectory, Time], space, &[Channel]].concat(), array })?;
    source.place(Time, coordinates(&file, &format!("{first}/grid/t"))?)?;
    for &dim in space {
        source.place(dim, coordinates(&file, &format!("{first}/grid/{dim}"))?)?;
        source.boundaries.extend((!components.is_empty()).then_some((dim, Boundary::Wall)));
    }
    let config = file.group(&first)?;
    for key in ["D", "Du", "Dv", "k"].into_iter().filter(|key| setting(&config, key).is_some()) {
        let (own, names) = (file.clone(), groups.clone());
        let array = stacked(groups.len(), &*constant(0.0), move |run, _| {
            let value =
                setting(&*own.group(&names[run])?, key).with_context(|| format!("`{}` has no {key}", names[run]))?;
            Ok([value].into_iter().collect())
        });
        source.add(Field { variable: Variable::scalar(key, Role::Parameter), dims: vec![Trajectory], array })?;
    }
    // Here the loader tests on the last tenth.
    let trained = groups.len() * 9 / 10;
    source.label = Some(Box::new(move |run| Label {
        name: Some(groups[run].clone()),
        split: Some(if run < trained { TRAIN } else { TEST }),
        group: None,
    }));
    Ok(source)
}

/// Forced flow in the unit square, with walls all round.
fn incompressible(file: &File) -> Result<Source> {
    let mut source = Source::default();
    source.add(field(file, "velocity", Role::State, &[Trajectory, Time, X, Y, Channel], &["x", "y"])?)?;
    source.add(field(file, "particles", Role::State, &[Trajectory, Time, X, Y, Channel], &[])?)?;
    source.add(field(file, "force", Role::Static, &[Trajectory, X, Y, Channel], &["x", "y"])?)?;
    source.place(Time, coordinates(file, "t")?)?;
    for dim in [X, Y] {
        let size = source.size(dim);
        ensure!(size <= 1 << 24, "its {dim} axis has length {size}");
        source.place(dim, (0..size).map(|cell| (cell as f64 + 0.5) / size as f64).collect())?;
        source.boundaries.insert(dim, Boundary::Wall);
    }
    setting(file, "NU").into_iter().for_each(|viscosity| source.add_parameter("NU", viscosity));
    Ok(source)
}

/// A number in the attribute `config`, which is YAML with a key to a line.
fn setting(object: &Location, key: &str) -> Option<f64> {
    let config = strings(object, "config").ok()?.pop()?;
    config.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok())
}
