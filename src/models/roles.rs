//! Which of a backbone's channels are positions, vectors and scalars, for the networks that respect those.
//!
//! The inputs are in the order that [`Features`](super::features::Features) gives them. Normalising keeps every symmetry
//! of particles, because the components of each of their vectors share one scale and are not shifted.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use candle_core::Tensor;

use crate::fields::{Axis, Channel, Geometry, Role, Task};
use crate::models::backbone::{GridVectors, Layout, Particles};
use crate::models::bands;

const POSITION_NAMES: [&str; 6] = ["position", "positions", "pos", "loc", "x", "coordinates"];
/// Cells that are longer than this for their width have axes in different units, such as pressure and latitude.
const MOST_ASPECT: f64 = 8.0;

/// Completes a layout in which every channel is a plain number.
pub(super) fn assign(task: &Task, geometry: &Geometry, layout: Layout) -> Result<Layout> {
    match geometry {
        Geometry::Grid(axes) => Ok(Layout { vectors: on_grid(task, axes), ..layout }),
        Geometry::Particles(_) => {
            let outputs = task.horizon * targets(task).len();
            Ok(Layout { particles: Some(on_particles(task, layout.inputs)?), outputs, ..layout })
        }
    }
}

/// What a channel of the last frame is multiplied by. Forces vary over the space between particles, not over the size of
/// the system, so that space is the unit of position.
pub(super) fn zoom(task: &Task, channel: usize) -> f64 {
    match (&task.geometry, position(vectors(&task.state, 1, 0))) {
        (&Geometry::Particles(count), Ok(position)) if numbers(&position).contains(&channel) => {
            (count as f64).powf(1.0 / position.0.len() as f64)
        }
        _ => 1.0,
    }
}

/// A particle network has no outputs for the state that it only reads: this puts zeros in their places.
pub(super) fn with_every_channel(task: &Task, change: &Tensor) -> Result<Tensor> {
    let all = task.horizon * task.state.len();
    if change.dims().ends_with(&[all]) {
        return Ok(change.clone());
    }
    let places: Vec<_> = (0..all).filter(|place| !task.state[place % task.state.len()].input_only).collect();
    bands::mix(change, all, |output, place| f64::from(places[output] == place))
}

fn targets(task: &Task) -> Vec<Channel> {
    task.state.iter().filter(|channel| !channel.input_only).cloned().collect()
}

/// A vector's components, and the first one's number among a backbone's channels.
type Vector<'a> = (&'a [Channel], usize);

fn numbers((components, first): &Vector) -> Range<usize> {
    *first..first + components.len()
}

/// The vectors in some frames of these channels, which start at the number `first`.
fn vectors(channels: &[Channel], frames: usize, mut first: usize) -> Vec<Vector<'_>> {
    let variables = (0..frames).flat_map(|_| channels.chunk_by(|one, next| one.variable == next.variable));
    let place = |variable: &[Channel]| {
        first += variable.len();
        first - variable.len()
    };
    variables.clone().zip(variables.map(place)).filter(|(variable, _)| variable[0].along.is_some()).collect()
}

fn input_vectors(task: &Task) -> Vec<Vector<'_>> {
    let (mut all, mut first) = (vectors(&task.state, task.history, 0), task.history * task.state.len());
    if task.state.iter().any(|channel| channel.has_missing) {
        first += task.state.len();
    }
    for (channels, frames) in [(&task.forcing, task.history + task.horizon), (&task.statics, 1), (&task.parameters, 1)]
    {
        all.extend(vectors(channels, frames, first));
        first += frames * channels.len();
    }
    all
}

fn on_particles(task: &Task, inputs: usize) -> Result<Particles> {
    let (mut given, targets) = (input_vectors(task), targets(task));
    let last_frame = (task.history - 1) * task.state.len();
    let position = position(vectors(&task.state, 1, last_frame))?;
    let (name, dimensions) = (&position.0[0].variable, position.0.len());
    ensure!(!position.0[0].input_only, "particle models forecast positions, so `targets` must list `{name}`");
    for (vector, _) in &given {
        let Channel { variable, log1p, .. } = &vector[0];
        ensure!(
            vector.len() == dimensions,
            "`{variable}` has {} components, but `{name}` has {dimensions}",
            vector.len()
        );
        ensure!(!log1p, "`log1p` would bend the particles' `{variable}`, which is a vector");
    }
    if let Some(holed) = Role::ALL.iter().flat_map(|&role| task.channels(role)).find(|channel| channel.has_missing) {
        bail!(
            "`{}` has missing values, and a particle that is not known would still pull on the others",
            holed.variable
        );
    }
    let scalars = (0..inputs).filter(|input| !given.iter().any(|vector| numbers(vector).contains(input))).collect();
    given.retain(|vector| vector.1 != position.1);
    let mut outputs = vectors(&targets, task.horizon, 0);
    outputs.sort_by_key(|(vector, _)| vector[0].variable != *name);
    Ok(Particles {
        position: numbers(&position).collect(),
        velocities: given.iter().map(|vector| numbers(vector).collect()).collect(),
        scalars,
        output_vectors: outputs.iter().map(|vector| numbers(vector).collect()).collect(),
        step: position.0[0].change.min(1.0) * zoom(task, position.1 - last_frame) as f32,
    })
}

/// The state's only vector, or the one with a position's name.
fn position(state: Vec<Vector>) -> Result<Vector> {
    let is_named = |(vector, _): &&Vector| {
        let name = vector[0].variable.rsplit('/').next().unwrap_or_default();
        POSITION_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
    };
    state.iter().find(is_named).or(state.first().filter(|_| state.len() == 1)).copied().with_context(|| {
        let found: Vec<_> = state.iter().map(|(vector, _)| vector[0].variable.as_str()).collect();
        let (known, found) = (POSITION_NAMES.join(", "), found.join(", "));
        format!(
            "the particles' position must be their only vector, or be named one of {known}; their vectors are [{found}]"
        )
    })
}

/// Tensors, and vectors that do not point along the axes, count as so many scalars.
fn on_grid(task: &Task, axes: &[Axis]) -> GridVectors {
    let by_axis = |(vector, first): Vector| {
        let along = |axis: &Axis| Some(first + vector.iter().position(|one| one.along.as_ref() == Some(&axis.name))?);
        axes.iter().map(along).collect::<Option<Vec<_>>>().filter(|_| !vector[0].log1p)
    };
    let sizes: Vec<_> = axes.iter().map(Axis::mean_spacing).collect();
    let least = sizes.iter().copied().fold(f64::INFINITY, f64::min);
    let comparable = sizes.iter().all(|size| size / least <= MOST_ASPECT);
    let signed = |(axis, size): (&Axis, f64)| {
        let falls = axis.coordinates.as_ref().is_some_and(|along| along.first() > along.last());
        (if comparable { size / least } else { 1.0 }) * if falls { -1.0 } else { 1.0 }
    };
    GridVectors {
        spacing: axes.iter().zip(sizes).map(signed).collect(),
        inputs: input_vectors(task).into_iter().filter_map(by_axis).collect(),
        outputs: vectors(&task.state, task.horizon, 0).into_iter().filter_map(by_axis).collect(),
    }
}
