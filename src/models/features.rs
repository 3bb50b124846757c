//! What a backbone sees of a batch. In channel order: the earlier frames' changes, the last frame, where it is
//! missing, forcing, static fields, parameters, and the position along axes that have ends.

use anyhow::Result;
use candle_core::{D, Tensor};

use crate::fields::{Batch, Boundary, Geometry, Task};
use crate::models::frames::fixed_map;
use crate::models::{Frames, Layout, roles};
use crate::tensor::dense::Linear;
use crate::tensor::{Scope, pointwise};

pub struct Features {
    /// From frames to changes of about unit size, and the last frame.
    differencing: Linear,
    masked_channels: Option<usize>,
    /// `[1, *shape, axes]`.
    positions: Option<Tensor>,
}

impl Features {
    pub fn new(task: &Task, shape: &[usize], scope: &Scope) -> Result<Self> {
        let (channels, width) = (task.state.len(), task.history * task.state.len());
        let mut matrix = vec![0.0; width * width];
        for feature in 0..width {
            if feature + channels < width {
                let gain = 1.0 / f64::from(task.state[feature % channels].change);
                (matrix[feature * width + feature], matrix[(feature + channels) * width + feature]) = (-gain, gain);
            } else {
                matrix[feature * width + feature] = roles::zoom(task, feature % channels);
            }
        }
        let (axes, meaningful) = (position_inputs(task), positioned_axes(task));
        let mut positions = Vec::new();
        for cell in ndarray::indices(shape) {
            let position = |axis: usize| (2 * cell[axis] + 1) as f64 / shape[axis] as f64 - 1.0;
            positions.extend(axes.iter().map(|axis| if meaningful.contains(axis) { position(*axis) } else { 0.0 }));
        }
        let dims = [&[1], shape, &[axes.len()]].concat();
        Ok(Self {
            differencing: fixed_map(scope, [width, width], |input, output| matrix[input * width + output])?,
            masked_channels: has_missing(task).then_some(channels),
            positions: (!axes.is_empty()).then(|| scope.constant(positions, &dims)).transpose()?,
        })
    }

    /// What a backbone for windows of this geometry is built from.
    pub fn layout(task: &Task, geometry: &Geometry) -> Result<Layout> {
        let frames = task.history + usize::from(has_missing(task));
        let known = (task.history + task.horizon) * task.forcing.len() + task.statics.len() + task.parameters.len();
        let inputs = frames * task.state.len() + known + position_inputs(task).len();
        let periodic: Vec<_> = geometry
            .axes()
            .map_or(vec![false], |axes| axes.iter().map(|axis| axis.boundary == Boundary::Periodic).collect());
        roles::assign(
            task,
            geometry,
            Layout {
                frames: Frames::of(task),
                ..Layout::grid(&geometry.shape(), &periodic, inputs, task.horizon * task.state.len())
            },
        )
    }

    pub fn of(&self, batch: &Batch) -> Result<Tensor> {
        let history = &batch.history.values;
        let cells = &history.dims()[..history.rank() - 1];
        let mut parts = vec![self.differencing.forward(history)?];
        if let Some(channels) = self.masked_channels {
            parts.push(match &batch.history.mask {
                Some(mask) => mask.narrow(D::Minus1, 0, channels)?.affine(-1.0, 1.0)?,
                None => history.narrow(D::Minus1, 0, channels)?.zeros_like()?,
            });
        }
        for known in [&batch.forcing, &batch.statics, &batch.parameters, &self.positions].into_iter().flatten() {
            parts.push(known.broadcast_as([cells, &[known.dim(D::Minus1)?]].concat())?);
        }
        pointwise::join(&parts.iter().collect::<Vec<_>>())
    }
}

fn has_missing(task: &Task) -> bool {
    task.state.iter().any(|channel| channel.has_missing)
}

/// The axes that a backbone has an input for. They stay when it goes on to data with other boundaries.
pub(super) fn position_inputs(task: &Task) -> Vec<usize> {
    task.position_inputs.clone().unwrap_or_else(|| positioned_axes(task))
}

/// A position along a periodic axis means nothing, and along one that tiles cut it would be learnt by heart.
fn positioned_axes(task: &Task) -> Vec<usize> {
    let Geometry::Grid(axes) = &task.geometry else { return Vec::new() };
    let trained = task.training_geometry().shape();
    (0..axes.len())
        .filter(|&axis| axes[axis].boundary != Boundary::Periodic && trained[axis] == axes[axis].size)
        .collect()
}
