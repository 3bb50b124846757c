//! What a reader says of a file: its arrays, what their axes mean, and how to read a box of each.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arrow_buffer::Buffer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::list;
use super::request::Request;
use crate::fields::{Boundary, Role, Storage, Variable};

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

/// The type in which an array's values arrive.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    /// Kept as it is.
    Narrow(Storage),
    /// f64, which stands for the wide integers too. It is decoded at once, and kept as f32.
    Wide,
}

impl Number {
    pub fn bytes(self) -> usize {
        match self {
            Self::Narrow(storage) => storage.bytes(),
            Self::Wide => size_of::<f64>(),
        }
    }
}

/// An array in a file.
pub trait Array: Send + Sync {
    fn shape(&self) -> &[usize];

    fn number(&self) -> Number;

    /// The shape of the pieces that can only be read whole, if there are such.
    fn chunk(&self) -> Option<&[usize]>;

    /// The values in a box, last axis fastest, in native byte order and aligned for their type.
    fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer>;
}

pub struct Field {
    /// Its encoding applies to the array's values; `storage` is filled in from the array.
    pub variable: Variable,
    /// One for each axis of the array. Only `Channel` may come twice, for a tensor.
    pub dims: Vec<Dim>,
    pub array: Box<dyn Array>,
}

#[derive(Default)]
pub struct Source {
    pub fields: Vec<Field>,
    /// The length of every axis but `Channel`. A field that lacks one, or has length 1 there, is the same all along it.
    pub sizes: BTreeMap<Dim, usize>,
    pub coordinates: BTreeMap<Dim, Vec<f64>>,
    pub boundaries: BTreeMap<Dim, Boundary>,
    /// A time for each step, or for each step of each trajectory in turn.
    pub times: Option<Vec<f64>>,
    pub time_units: Option<String>,
    /// Whether flowtune's `simulate` wrote it.
    pub simulated: bool,
    /// What the user should know, such as what was left out.
    pub notes: Vec<String>,
}

impl Source {
    /// Adds an array of which only the user knows the axes. They also give its role.
    pub(super) fn add_named(&mut self, variable: Variable, array: Box<dyn Array>, request: &Request) -> Result<()> {
        const MOST_CHANNELS: usize = 4096;
        let (name, shape) = (&variable.name, array.shape());
        let axes_of = |name: &String| request.axes.as_ref()?.get(name);
        let dims = axes_of(name).with_context(|| {
            format!("set `axes` for `{name}`, each one of trajectory, time, z, y, x, channel and particle")
        })?;
        ensure!(dims.len() == shape.len(), "`{name}` has the shape {shape:?}, but `axes` is [{}]", list(dims));
        let mut channels = 1;
        for (&dim, &length) in dims.iter().zip(shape) {
            if dim == Dim::Channel {
                ensure!(
                    (1..=MOST_CHANNELS).contains(&length),
                    "`{name}` has {length} channels, not 1 to {MOST_CHANNELS}"
                );
                channels = length;
            } else {
                let size = *self.sizes.entry(dim).or_insert(length);
                ensure!(
                    length == size,
                    "the {dim} axis has length {length} in `{name}`, and {size} in those before it"
                );
            }
        }
        let timed = request.variables.iter().filter_map(axes_of).any(|dims| dims.contains(&Dim::Time));
        let role = match (dims.iter().any(|dim| dim.is_spatial()), dims.contains(&Dim::Time)) {
            (true, false) if timed => Role::Static,
            (true, _) => Role::State,
            (false, false) if timed => Role::Parameter,
            // Where each file is a moment, each has a value of its own.
            (false, _) => Role::Forcing,
        };
        let components = (0..channels).filter(|_| channels > 1).map(|channel| channel.to_string()).collect();
        self.fields.push(Field { variable: Variable { components, role, ..variable }, dims: dims.clone(), array });
        Ok(())
    }
}
