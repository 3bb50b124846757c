//! A random symmetry of the domain, for a consistency reward where no equation is known: a rotation of particles, a
//! shift along a grid's periodic axes or, if it has none, a mirror image in x.

use anyhow::Result;
use candle_core::{D, Tensor};
use rand::Rng;
use rand_distr::UnitSphere;

use crate::fields::{Batch, Boundary, Channel, Geometry, Masked, Task};
use crate::tensor::dense;
use crate::tensor::picks::Picks;

pub struct Symmetry {
    /// For each cell, the one whose values it takes.
    sources: Vec<u32>,
    /// What it does to a vector, by rows, in x, y, z order.
    turn: [[f64; 3]; 3],
}

impl Symmetry {
    pub fn draw(geometry: &Geometry, task: &Task, random: &mut impl Rng) -> Self {
        let mut turn = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
        let Geometry::Grid(axes) = geometry else {
            let spatial = task.state.iter().any(|channel| channel.along.as_deref() == Some("z"));
            let axis: [f64; 3] = if spatial { random.sample(UnitSphere) } else { [0.0, 0.0, 1.0] };
            let (sine, cosine) = random.random_range(0.0..std::f64::consts::TAU).sin_cos();
            let cross = [[0.0, -axis[2], axis[1]], [axis[2], 0.0, -axis[0]], [-axis[1], axis[0], 0.0]];
            let entry =
                |i: usize, j: usize| cosine * turn[i][j] + sine * cross[i][j] + (1.0 - cosine) * axis[i] * axis[j];
            return Self {
                sources: (0..geometry.cells() as u32).collect(),
                turn: [0, 1, 2].map(|i| [0, 1, 2].map(|j| entry(i, j))),
            };
        };
        let mirrored = axes.iter().all(|axis| axis.boundary != Boundary::Periodic);
        let mut sources = vec![0];
        for axis in axes {
            let shift = if axis.boundary == Boundary::Periodic { random.random_range(0..axis.size) } else { 0 };
            let source = |cell: usize| {
                if mirrored && axis.name == "x" { axis.size - 1 - cell } else { (cell + shift) % axis.size }
            };
            sources = sources
                .iter()
                .flat_map(|row| (0..axis.size).map(move |cell| row * axis.size as u32 + source(cell) as u32))
                .collect();
        }
        turn[0][0] = if mirrored { -1.0 } else { 1.0 };
        Self { sources, turn }
    }

    pub fn batch(&self, batch: &Batch, task: &Task) -> Result<Batch> {
        let optional =
            |values: &Option<Tensor>, channels| values.as_ref().map(|values| self.frames(values, channels)).transpose();
        let mask = batch.history.mask.as_ref().map(|mask| self.moved(mask)).transpose()?;
        let history = Masked { values: self.frames(&batch.history.values, &task.state)?, mask };
        Ok(Batch {
            history: Masked { values: history.hide(&history.values)?, ..history },
            forcing: optional(&batch.forcing, &task.forcing)?,
            statics: optional(&batch.statics, &task.statics)?,
            ..batch.clone()
        })
    }

    /// Of normalised values, `[batch, *shape, frames × channels]`.
    pub fn frames(&self, values: &Tensor, channels: &[Channel]) -> Result<Tensor> {
        let axis = |channel: &Channel| ["x", "y", "z"].iter().position(|name| channel.along.as_deref() == Some(name));
        let entry = |from: &Channel, to: &Channel| match axis(from).zip(axis(to)) {
            Some((j, i)) if from.variable == to.variable => self.turn[i][j] as f32,
            _ => f32::from(from.name == to.name),
        };
        let matrix = channels.iter().flat_map(|from| channels.iter().map(move |to| entry(from, to)));
        // It is the physical vector that turns, and a shifted one's zero is elsewhere.
        let bias = channels
            .iter()
            .map(|to| (channels.iter().map(|from| entry(from, to) * from.shift).sum::<f32>() - to.shift) / to.scale);
        let matrix = Tensor::from_iter(matrix, values.device())?.reshape((channels.len(), ()))?;
        let by_frame = self.moved(values)?.reshape(((), channels.len()))?;
        Ok(dense::affine(&by_frame, &matrix, &Tensor::from_iter(bias, values.device())?)?.reshape(values.shape())?)
    }

    fn moved(&self, values: &Tensor) -> Result<Tensor> {
        let flat = values.reshape((values.dim(0)?, (), values.dim(D::Minus1)?))?;
        let sources = Picks::new(self.sources.len(), self.sources.clone(), values.device())?;
        Ok(sources.take(&flat, 1)?.reshape(values.shape())?)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::fields::testing::{channel, grid, task};
    use crate::tensor::check::{self, noise};
    use crate::tensor::plain::matmul;
    use crate::tensor::random;

    fn wind(axes: &[&str], shift: f32) -> Task {
        let component =
            |axis: &&str| Channel { name: (*axis).into(), along: Some((*axis).into()), shift, scale: 2.0, ..channel() };
        Task { state: axes.iter().map(component).collect(), ..task(&[2], 1, 1) }
    }

    #[test]
    fn a_mirror_reverses_the_cells_and_the_physical_wind_along_x() -> Result<()> {
        let task = wind(&["x", "y"], 4.0);
        let mirror = Symmetry::draw(&grid(&[2]), &task, &mut random::stream(0, &[]));
        let mirrored = mirror.frames(&Tensor::new(&[[[1.0_f32, 2.0], [3.0, 4.0]]], &Device::Cpu)?, &task.state)?;
        // A wind of 4 + 2·3 becomes one of −10, which is 4 + 2·(−7).
        assert_eq!(mirrored.to_vec3::<f32>()?, [[[-7.0, 4.0], [-5.0, 2.0]]]);
        Ok(())
    }

    #[test]
    fn a_rotation_moves_vectors_and_keeps_their_products() -> Result<()> {
        let (task, vectors) = (wind(&["x", "y", "z"], 0.0), noise(0, &[1, 5, 3]));
        let turned = Symmetry::draw(&Geometry::Particles(5), &task, &mut random::stream(0, &[]))
            .frames(&vectors, &task.state)?;
        assert!(check::error(&matmul(&turned, &turned.t()?)?, &matmul(&vectors, &vectors.t()?)?)? < 1e-5);
        assert!(check::error(&turned, &vectors)? > 0.1);
        Ok(())
    }
}
