//! What an equation is told of a batch: its grid, its time step, and the coefficients that come from the data.

use anyhow::{Context, Result, ensure};
use candle_core::{D, Tensor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calculus::Grid;
use crate::fields::{Batch, Boundary, Channel, Task};
use crate::tensor::resident;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a number, a variable's name, or { variable = \"Nu\", scale = 0.3183 }"
)]
pub enum Coefficient {
    Number(f64),
    /// A parameter or a static field of the data.
    Variable(String),
    /// A multiple of one.
    Scaled {
        variable: String,
        scale: f64,
    },
}

impl Coefficient {
    pub fn variable(name: &str) -> Self {
        Self::Variable(name.to_owned())
    }

    pub(super) fn names(&self, channel: &Channel) -> bool {
        matches!(self, Self::Variable(variable) | Self::Scaled { variable, .. } if *variable == channel.name)
    }
}

pub struct Scene<'a> {
    pub task: &'a Task,
    pub batch: &'a Batch,
    /// The governed channels of each frame of history, in physical units.
    pub frames: Vec<Tensor>,
    /// `[batch, *shape, 1]`, if any cell is missing.
    pub present: Option<Tensor>,
    pub lengths: Option<&'a [f64]>,
}

impl Scene<'_> {
    /// The time between frames.
    pub fn step(&self) -> f64 {
        self.task.source.time_step
    }

    /// In physical units, with the rank of a frame, to whose shape it broadcasts.
    pub fn coefficient(&self, coefficient: &Coefficient) -> Result<Tensor> {
        let like = &self.frames[0];
        let (name, scale) = match coefficient {
            Coefficient::Number(value) => {
                return Ok(resident::like(&[*value], like)?.reshape(vec![1; like.rank()])?);
            }
            Coefficient::Variable(name) => (name, 1.0),
            Coefficient::Scaled { variable, scale } => (variable, *scale),
        };
        let sources = [(&self.task.parameters, &self.batch.parameters), (&self.task.statics, &self.batch.statics)];
        let found = sources.iter().find_map(|(channels, values)| {
            let place = channels.iter().position(|channel| coefficient.names(channel))?;
            Some((&channels[place], values.as_ref()?, place))
        });
        let (channel, values, place) = found.with_context(|| {
            let known: Vec<_> =
                sources.iter().flat_map(|(channels, _)| *channels).map(|one| one.name.as_str()).collect();
            format!(
                "the data has no `{name}`: give a number, or one of its parameters and static fields, [{}]",
                known.join(", ")
            )
        })?;
        Ok(values
            .narrow(D::Minus1, place, 1)?
            .affine(scale * f64::from(channel.scale), scale * f64::from(channel.shift))?)
    }

    /// The grid, which must have one of these numbers of axes.
    pub fn grid(&self, ranks: std::ops::RangeInclusive<usize>) -> Result<Grid> {
        let axes = self.batch.geometry.axes()?;
        ensure!(ranks.contains(&axes.len()), "it is not for {}", self.batch.geometry.outline());
        let mut spacings = axes.iter().map(|axis| axis.even_spacing()).collect::<Result<Vec<_>>>()?;
        if let Some(lengths) = self.lengths {
            ensure!(lengths.len() == axes.len(), "`lengths` has {} numbers for {} axes", lengths.len(), axes.len());
            // Those are the whole domain's, of which a tile has a part.
            let whole = if self.task.tile.is_some() { &self.task.geometry } else { &self.batch.geometry }.shape();
            spacings = lengths.iter().zip(whole).map(|(length, cells)| length / cells as f64).collect();
        }
        // Coordinates that fall turn a derivative's sign.
        let falls =
            |axis: &crate::fields::Axis| axis.coordinates.as_ref().is_some_and(|along| along.first() > along.last());
        spacings.iter_mut().zip(axes).filter(|(_, axis)| falls(axis)).for_each(|(spacing, _)| *spacing = -*spacing);
        Ok(Grid {
            shape: self.batch.geometry.shape(),
            spacings,
            boundaries: axes.iter().map(|axis| axis.boundary).collect(),
            dtype: self.frames[0].dtype(),
            device: self.frames[0].device().clone(),
        })
    }

    /// The grid of a spectral equation.
    pub fn periodic_grid(&self, rank: usize) -> Result<Grid> {
        let grid = self.grid(rank..=rank)?;
        let periodic = grid.boundaries.iter().all(|&boundary| boundary == Boundary::Periodic);
        ensure!(periodic, "it needs a whole periodic grid: set `periodic` in `ingest`, and no `tile` in `split`");
        ensure!(self.present.is_none(), "it cannot take missing cells");
        let placed =
            self.lengths.is_some() || self.batch.geometry.axes()?.iter().all(|axis| axis.coordinates.is_some());
        ensure!(placed, "the data has no coordinates: give the domain's `lengths`");
        Ok(grid)
    }
}
