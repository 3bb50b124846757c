//! What a reader says of a file: its arrays, what their axes mean, and how to read a box of each.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_buffer::Buffer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::array::{Array, Number, constant, mapped, stacked};
use super::list;
use super::request::Request;
use crate::fields::{Boundary, Encoding, Role, Storage, Variable};

/// The meaning of an array's axis. Fields are stored in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dim {
    Trajectory,
    Time,
    Z,
    Y,
    X,
    Particle,
    Channel,
}

impl Dim {
    pub fn is_grid(self) -> bool {
        matches!(self, Self::Z | Self::Y | Self::X)
    }

    pub fn is_spatial(self) -> bool {
        self.is_grid() || self == Self::Particle
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Field {
    /// Its encoding applies to the array's values; `storage` is filled in from the array.
    pub variable: Variable,
    /// One for each axis of the array. Only `Channel` may come twice.
    pub dims: Vec<Dim>,
    pub array: Box<dyn Array>,
}

#[derive(Default)]
pub struct Source {
    pub format: &'static str,
    pub fields: Vec<Field>,
    /// The length of every axis but `Channel`. A field that lacks one, or has length 1 there, is the same all along it.
    pub sizes: BTreeMap<Dim, usize>,
    pub coordinates: BTreeMap<Dim, Vec<f64>>,
    pub boundaries: BTreeMap<Dim, Boundary>,
    /// A time for each step, or for each step of each trajectory in turn.
    pub times: Option<Vec<f64>>,
    pub time_units: Option<String>,
    /// For a trajectory's index.
    pub label: Option<Box<dyn Fn(usize) -> Label + Send + Sync>>,
    /// Whether flowtune's `simulate` wrote it.
    pub simulated: bool,
    /// What the user should know, such as what was left out.
    pub notes: Vec<String>,
}

/// What a file says of one of its trajectories.
#[derive(Default)]
pub struct Label {
    /// Its place in the file, if that is not its index.
    pub name: Option<String>,
    /// The split that the data's authors put it in.
    pub split: Option<&'static str>,
    /// Those of one group share frames.
    pub group: Option<usize>,
}

impl Source {
    /// Adds a field, whose axes must be as long as the others'.
    pub(super) fn add(&mut self, field: Field) -> Result<()> {
        let (name, shape) = (&field.variable.name, field.array.shape());
        let axes = list(&field.dims);
        ensure!(shape.len() == field.dims.len(), "`{name}` has the shape {shape:?}, where its axes should be {axes}");
        let mut channels = 1_usize;
        for (&dim, &length) in field.dims.iter().zip(shape) {
            if dim == Dim::Channel {
                channels = channels.saturating_mul(length);
                continue;
            }
            let size = *self.sizes.entry(dim).or_insert(length);
            ensure!(length == size, "the {dim} axis has length {length} in `{name}`, and {size} in those before it");
        }
        let expected = field.variable.channels();
        ensure!(channels == expected, "`{name}` has the shape {shape:?}, and so {channels} channels, not {expected}");
        self.fields.push(field);
        Ok(())
    }

    pub(super) fn add_parameter(&mut self, name: &str, value: f64) {
        self.fields.push(Field {
            variable: Variable::scalar(name, Role::Parameter),
            dims: Vec::new(),
            array: constant(value),
        });
    }

    /// Gives an axis its coordinates, or its times.
    pub(super) fn place(&mut self, dim: Dim, values: Vec<f64>) -> Result<()> {
        let (count, size) = (values.len(), self.size(dim));
        let for_each_run = dim == Dim::Time && count == size.saturating_mul(self.size(Dim::Trajectory));
        ensure!(count == size || for_each_run, "the {dim} axis has length {size}, but {count} coordinates");
        match dim {
            Dim::Time => self.times = Some(values),
            _ => self.coordinates.extend([(dim, values)]),
        }
        Ok(())
    }

    /// 1 for an axis that it lacks.
    pub fn size(&self, dim: Dim) -> usize {
        self.sizes.get(&dim).copied().unwrap_or(1)
    }

    /// Makes scalars that have the same axes the components of `velocity`, unless the user names them one by one.
    pub(super) fn merge_velocity(&mut self, components: &[(&str, Dim)], request: &Request) {
        let along =
            |field: &Field| components.iter().find(|(name, _)| field.variable.name == *name).map(|found| found.1);
        let Some(place) = self.fields.iter().position(|field| along(field).is_some()) else { return };
        let first = &self.fields[place];
        let alike = |field: &Field| field.dims == first.dims && field.array.number() == first.array.number();
        if components.iter().any(|(name, _)| request.variables.iter().any(|chosen| chosen == name))
            || !self.fields.iter().filter(|field| along(field).is_some()).all(alike)
        {
            return;
        }
        let mut parts: Vec<_> = self.fields.extract_if(.., |field| along(field).is_some()).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(along(part)));
        let components = parts.iter().filter_map(along).map(|dim| dim.to_string()).collect();
        let variable = Variable { name: "velocity".into(), vector: true, components, ..parts[0].variable.clone() };
        let (dims, parts) = ([&[Dim::Channel], &parts[0].dims[..]].concat(), Arc::new(parts));
        let model = parts.clone();
        let array = stacked(parts.len(), &*model[0].array, move |part, ranges| parts[part].array.read(ranges));
        self.fields.insert(place, Field { variable, dims, array });
    }

    /// Keeps the fields that the user names, if any, in that order.
    pub(super) fn choose(mut self, request: &Request) -> Result<Self> {
        let all = list(self.fields.iter().map(|field| &field.variable.name));
        for (place, name) in request.variables.iter().enumerate() {
            let found = self.fields.iter().position(|field| field.variable.name == *name);
            self.fields.swap(place, found.with_context(|| format!("it has no variable `{name}`; it holds {all}"))?);
        }
        if !request.variables.is_empty() {
            self.fields.truncate(request.variables.len());
        }
        Ok(self)
    }

    /// Turns packed values into physical ones as they are read.
    pub(super) fn unpacked(mut self) -> Self {
        let unpack = |mut field: Field| {
            if field.array.number() != Number::Wide {
                let encoding = std::mem::replace(&mut field.variable.encoding, Encoding::PLAIN);
                field.array = mapped(field.array, Number::Narrow(Storage::F32), move |stored| {
                    let mut values = Vec::new();
                    encoding.decode(&stored, &mut values);
                    Buffer::from_vec(values)
                });
            }
            field
        };
        self.fields = self.fields.into_iter().map(unpack).collect();
        self
    }
}
