//! What the user says about files: which variables to read, and what the files leave unsaid.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::array::Number;
use super::cut::Pooling;
use super::list;
use super::setting::{OneOrEach, keys, values};
use super::source::{Dim, Field, Source};
use crate::fields::{Boundary, Bounds, Encoding, Role, Storage};

/// Reads raw files into fields. The files are those at `path`, or those of its needs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(inline)]
pub struct Request {
    /// A file, folder or glob, relative to the pipeline file.
    pub path: Option<String>,
    /// A glob that chooses among the needs' files. By default all are read.
    pub select: Option<String>,
    /// What to read, such as `image1/image_data`. Optional where the format names its fields.
    pub variables: Vec<String>,
    /// The arrays' axes, where the file does not say. MATLAB and PyTorch: in the order that they show.
    pub axes: Option<OneOrEach<Vec<Dim>>>,
    /// The arrays that hold the axes' coordinates, such as `{ time = "t", x = "x" }`. NetCDF files say so themselves.
    pub coordinates: BTreeMap<Dim, String>,
    /// Roles other than those that the axes imply, such as `{ wind = "forcing" }`.
    pub roles: BTreeMap<String, Role>,
    /// The variables whose channels are the x, y and z components of a vector.
    pub vectors: Vec<String>,
    /// Whether files follow each other in `time`, or each is a further `trajectory`. By default they follow in time if
    /// they hold dates or have no time axis.
    pub join: Option<Join>,
    /// A physical value is the stored one times `scale`, plus `offset`.
    pub scale: Option<OneOrEach<f64>>,
    pub offset: Option<OneOrEach<f64>>,
    /// The stored value that marks a missing cell. NaN and infinities always do.
    pub missing: Option<OneOrEach<f64>>,
    pub units: Option<OneOrEach<String>>,
    /// The physically possible values, such as `{ min = 0 }`. Forecasts stay within them.
    pub bounds: Option<OneOrEach<Limits>>,
    /// The axes along which the grid wraps around. By default the file says, or none does.
    pub periodic: Option<Vec<Dim>>,
    /// The time between frames, in place of the file's own times. Dates in the files' names come before it.
    pub time_step: Option<f64>,
    /// The indices to keep along each axis, as `[first, one past the last]`.
    pub crop: BTreeMap<Dim, [usize; 2]>,
    /// Keeps every nth index, after cropping: along every axis of the grid, or as `{ time = 5, x = 4 }`.
    pub stride: Option<OneOrEach<usize, Dim>>,
    /// How many cells merge into one, after those: along every axis of the grid, or as `{ y = 2, x = 4 }`.
    pub coarsen: Option<OneOrEach<usize, Dim>>,
    /// How the cells that are not missing merge.
    pub coarsen_by: Pooling,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Join {
    Time,
    Trajectory,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `min`, `max` or both")]
pub struct Limits {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl Limits {
    fn bounds(self) -> Bounds {
        let finite = |limit: Option<f64>| limit.filter(|limit| !limit.is_infinite());
        Bounds { min: finite(self.min), max: finite(self.max) }
    }
}

impl Request {
    /// The settings as they are kept with fields: what was set, less where the files were.
    pub(super) fn stored(&self) -> Result<serde_json::Value> {
        fn drop_nulls(value: &mut serde_json::Value) {
            if let Some(table) = value.as_object_mut() {
                table.retain(|_, entry| !entry.is_null());
                table.values_mut().for_each(drop_nulls);
            }
        }
        let mut stored = serde_json::to_value(Self { path: None, select: None, ..self.clone() })?;
        drop_nulls(&mut stored);
        Ok(stored)
    }

    /// From the settings kept with fields, those that read other files alike: all but the choice of runs and times.
    pub fn like(stored: &serde_json::Value) -> Result<Self> {
        let mut request = Self::deserialize(stored)?;
        request.crop.retain(|dim, _| dim.is_spatial());
        if let Some(OneOrEach::Each(strides)) = &mut request.stride {
            strides.remove(&Dim::Trajectory);
        }
        Ok(request)
    }

    /// Finds what is wrong whatever the files hold, as a parameter's name and a message.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let require = |holds: bool, key, rule: &str| if holds { Ok(()) } else { Err((key, format!("`{key}` {rule}"))) };
        require(!repeats(&self.variables), "variables", "names a variable twice")?;
        for axes in values(&self.axes) {
            require(!repeats(axes), "axes", "names an axis twice")?;
        }
        let axes = || values(&self.axes).into_iter().flatten();
        let (grid, particles) = (axes().any(|dim| dim.is_grid()), axes().any(|&dim| dim == Dim::Particle));
        require(self.axes.is_none() || grid != particles, "axes", "needs some of z, y and x, or else particle")?;
        let usable = |scale: &&f64| scale.is_finite() && **scale != 0.0;
        require(values(&self.scale).iter().all(usable), "scale", "must be finite, and not 0")?;
        require(values(&self.offset).iter().all(|offset| offset.is_finite()), "offset", "must be finite")?;
        let ordered = |bounds: &&Limits| bounds.min.unwrap_or(f64::MIN) < bounds.max.unwrap_or(f64::MAX);
        require(values(&self.bounds).iter().all(ordered), "bounds", "needs `min` below `max`")?;
        require(self.periodic.iter().flatten().all(|dim| dim.is_grid()), "periodic", "takes only z, y and x")?;
        require(self.time_step.is_none_or(|step| step > 0.0 && step.is_finite()), "time_step", "must be above 0")?;
        require(!self.crop.contains_key(&Dim::Channel), "crop", "cannot cut the channels")?;
        let rising = self.crop.values().all(|[start, end]| start < end);
        require(rising, "crop", "takes [first, one past the last], so the second number must be the greater")?;
        require(!keys(&self.stride).contains(&&Dim::Channel), "stride", "cannot skip channels")?;
        require(values(&self.stride).iter().all(|&&stride| stride > 0), "stride", "must be at least 1")?;
        let placed = |dim: &Dim| dim.is_grid() || *dim == Dim::Time;
        require(self.coordinates.keys().all(placed), "coordinates", "takes only time, z, y and x")?;
        require(keys(&self.coarsen).iter().all(|dim| dim.is_grid()), "coarsen", "takes only z, y and x")?;
        require(values(&self.coarsen).iter().all(|&&factor| factor > 0), "coarsen", "must be at least 1")
    }

    /// Lays the user's settings over what the file says.
    pub(super) fn apply(&self, mut source: Source) -> Result<Source> {
        let names: Vec<_> = source.fields.iter().map(|field| &field.variable.name).collect();
        for (key, named) in [
            ("axes", keys(&self.axes)),
            ("scale", keys(&self.scale)),
            ("offset", keys(&self.offset)),
            ("missing", keys(&self.missing)),
            ("units", keys(&self.units)),
            ("bounds", keys(&self.bounds)),
            ("roles", self.roles.keys().collect()),
            ("vectors", self.vectors.iter().collect()),
        ] {
            for name in named {
                ensure!(names.contains(&name), "`{key}` names `{name}`, but the variables are {}", list(&names));
            }
        }
        for field in &mut source.fields {
            self.recast(field)?;
            let variable = &mut field.variable;
            // A single value is meant for what is forecast, not for the terrain or the viscosity beside it.
            let (name, state) = (&variable.name, variable.role == Role::State);
            let said = variable.encoding;
            variable.units = setting(&self.units, name, state).or(variable.units.take());
            variable.bounds = setting(&self.bounds, name, state).map_or(variable.bounds, Limits::bounds);
            let number = field.array.number();
            let missing =
                setting(&self.missing, name, variable.role != Role::Parameter).filter(|code| code.is_finite());
            variable.encoding = Encoding {
                storage: if let Number::Narrow(storage) = number { storage } else { Storage::F32 },
                scale: setting(&self.scale, name, state).unwrap_or(said.scale),
                offset: setting(&self.offset, name, state).unwrap_or(said.offset),
                missing: missing.map(|code| as_stored(code, number, name)).transpose()?.or(said.missing),
            };
        }
        if let Some(periodic) = &self.periodic {
            source.boundaries.retain(|_, boundary| *boundary != Boundary::Periodic);
            for dim in periodic {
                ensure!(source.sizes.contains_key(dim), "`periodic` names {dim}, but there is no such axis");
                source.boundaries.insert(*dim, Boundary::Periodic);
            }
        }
        if self.time_step.is_some() {
            (source.times, source.time_units) = (None, None);
        }
        Ok(source)
    }

    fn recast(&self, Field { variable, dims, .. }: &mut Field) -> Result<()> {
        let name = &variable.name;
        if let Some(&role) = self.roles.get(name) {
            let in_space = dims.iter().any(|dim| dim.is_spatial());
            ensure!(role != Role::State || in_space, "`{name}` has no axis in space, so it cannot be forecast");
            ensure!(
                role != Role::Parameter || !in_space,
                "`{name}` varies in space, so it is `static`, not a parameter"
            );
            variable.role = role;
        }
        if self.vectors.contains(name) && !variable.vector {
            let axes = ["x", "y", "z"].get(..variable.channels());
            let axes =
                axes.with_context(|| format!("`{name}` has {} channels: too many for a vector", variable.channels()))?;
            (variable.components, variable.vector) = (axes.iter().map(|&axis| axis.into()).collect(), true);
        }
        Ok(())
    }
}

/// A variable's own entry in a table or, if `shares`, the one value that is given for all.
fn setting<T: Clone>(given: &Option<OneOrEach<T>>, name: &String, shares: bool) -> Option<T> {
    given.as_ref().filter(|given| shares || matches!(given, OneOrEach::Each(_)))?.get(name).cloned()
}

/// The code for missing cells, as an array of this type holds it.
fn as_stored(code: f64, number: Number, name: &str) -> Result<f64> {
    let (min, max) = match number {
        Number::Wide => return Ok(code),
        Number::Narrow(Storage::F32) => return Ok(f64::from(code as f32)),
        Number::Narrow(Storage::F16) => return Ok(half::f16::from_f64(code).into()),
        Number::Narrow(Storage::U8) => (0.0, u8::MAX.into()),
        Number::Narrow(Storage::I8) => (i8::MIN.into(), i8::MAX.into()),
        Number::Narrow(Storage::U16) => (0.0, u16::MAX.into()),
        Number::Narrow(Storage::I16) => (i16::MIN.into(), i16::MAX.into()),
    };
    ensure!(
        code.fract() == 0.0 && (min..=max).contains(&code),
        "`missing` is {code}, but `{name}` holds whole numbers from {min} to {max}: give the stored value, before `scale`"
    );
    Ok(code)
}

pub(super) fn repeats<T: PartialEq>(items: &[T]) -> bool {
    items.iter().enumerate().any(|(index, item)| items[..index].contains(item))
}
