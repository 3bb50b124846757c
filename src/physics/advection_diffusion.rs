//! A scalar carried by a flow: c_t + u·∇c = κΔc, by central differences, on a grid of one to three axes.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calculus::{Grid, Stencil};
use super::evolution::{Course, Evolution, smooth_field};
use super::law::{Governs, StepResidual};
use super::scene::{Coefficient, Scene};
use super::simulation::{Event, Fault, Plan, Simulation, within};
use crate::fields::{Boundary, Role, Variable};

/// Passes of smoothing that make the window over which a flow is estimated: about five cells across.
const WINDOW_PASSES: usize = 6;
/// Where the field is flat its motion cannot be seen. This share of the mean squared slope pulls the estimate to rest.
const DAMPING: f64 = 0.05;

/// `velocity` is along each axis in z, y, x order.
fn evolution(stencil: Stencil, velocity: Vec<Tensor>, diffusivity: Tensor) -> Evolution {
    let tendency = move |scalar: &Tensor| {
        let (slopes, laplacian) = stencil.derivatives(scalar)?;
        let diffusion = laplacian.broadcast_mul(&diffusivity)?;
        Ok(slopes
            .iter()
            .zip(&velocity)
            .try_fold(diffusion, |sum, (slope, speed)| sum - slope.broadcast_mul(speed)?)?)
    };
    Evolution { decay: None, tendency: Box::new(tendency) }
}

/// The flow that best explains a change, by least squares over a window about each cell (Lucas and Kanade).
fn estimate(stencil: &Stencil, [before, after]: [&Tensor; 2], step: f64, diffusivity: &Tensor) -> Result<Vec<Tensor>> {
    let (slopes, laplacian) = stencil.derivatives(&((before + after)? * 0.5)?)?;
    let carried = (laplacian.broadcast_mul(diffusivity)? - ((after - before)? / step)?)?;
    let local = |a: &Tensor, b: &Tensor| (0..WINDOW_PASSES).try_fold((a * b)?, |field, _| stencil.smooth(&field));
    let steepness = slopes.iter().try_fold(before.zeros_like()?, |sum, slope| sum + slope.sqr()?)?;
    let mean =
        steepness.flatten_from(1)?.mean(1)?.reshape([&[before.dim(0)?][..], &vec![1; before.rank() - 1]].concat())?;
    let damping = mean.affine(DAMPING, 1e-30)?;
    let mut rows = Vec::new();
    for (axis, slope) in slopes.iter().enumerate() {
        let mut row = slopes.iter().chain([&carried]).map(|other| local(slope, other)).collect::<Result<Vec<_>>>()?;
        row[axis] = row[axis].broadcast_add(&damping)?;
        rows.push(row);
    }
    // Gauss-Jordan elimination in every cell at once. The matrix is positive definite, so it needs no pivoting.
    for pivot in 0..rows.len() {
        let scaled = rows[pivot].iter().map(|entry| entry / &rows[pivot][pivot]).collect::<Result<Vec<_>, _>>()?;
        for row in &mut rows {
            *row = row
                .iter()
                .zip(&scaled)
                .map(|(entry, above)| entry - (above * &row[pivot])?)
                .collect::<Result<_, _>>()?;
        }
        rows[pivot] = scaled;
    }
    Ok(rows.into_iter().filter_map(|mut row| row.pop()).collect())
}

/// A scalar that a flow carries and that diffuses.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "AdvectionDiffusionTerms")]
pub struct Terms {
    diffusivity: Coefficient,
    /// Along x, y and z in turn. Without it, the flow is estimated from the last two frames of history.
    velocity: Option<Vec<Coefficient>>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { diffusivity: Coefficient::variable("diffusivity"), velocity: None }
    }
}

impl Governs for Terms {
    fn state(&self) -> (usize, &'static str) {
        (1, "one scalar")
    }

    fn varied(&self) -> Vec<&Coefficient> {
        vec![&self.diffusivity]
    }

    fn residual(&self, scene: &Scene) -> Result<StepResidual> {
        let (grid, diffusivity) = (scene.grid(1..=3)?, scene.coefficient(&self.diffusivity)?);
        let (stencil, axes) = (Stencil::new(&grid, scene.present.as_ref())?, grid.shape.len());
        let velocity = match (&self.velocity, &scene.frames[..]) {
            (Some(given), _) => given.iter().rev().map(|along| scene.coefficient(along)).collect::<Result<_>>()?,
            (None, [.., before, after]) => estimate(&stencil, [before, after], scene.step(), &diffusivity)?,
            (None, _) => anyhow::bail!("estimating the flow takes two frames: raise `history`, or give `velocity`"),
        };
        ensure!(velocity.len() == axes, "`velocity` has {} components for {axes} axes", velocity.len());
        // What flows in through an open edge is not known.
        let at_open_edge = |cell: &[usize], axis: usize| {
            grid.boundaries[axis] == Boundary::Open && [0, grid.shape[axis] - 1].contains(&cell[axis])
        };
        let inside = grid.field(|cell| f64::from(!(0..axes).any(|axis| at_open_edge(cell, axis))))?;
        let residual = evolution(stencil, velocity, diffusivity).residual(scene.step());
        Ok(Box::new(move |before, after| Ok(residual(before, after)?.broadcast_mul(&inside)?)))
    }
}

/// A random smooth scalar in a uniform flow, on the unit torus.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AdvectionDiffusion {
    /// Chooses the starting fields. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run, the first being the starting field.
    frames: usize,
    /// The time between frames.
    interval: f64,
    diffusivity: f64,
    /// Along x and y.
    velocity: [f64; 2],
    /// Rows and columns.
    shape: [usize; 2],
}

impl Default for AdvectionDiffusion {
    fn default() -> Self {
        Self { seed: 0, runs: 64, frames: 24, interval: 0.1, diffusivity: 2e-3, velocity: [0.2, 0.1], shape: [32, 32] }
    }
}

impl AdvectionDiffusion {
    fn course(&self) -> Course {
        let (&Self { seed, runs, frames, interval, .. }, cells) = (self, self.shape[0].max(self.shape[1]) as f64);
        let fastest =
            cells * (self.velocity[0].abs() + self.velocity[1].abs()) + 8.0 * self.diffusivity * cells * cells;
        let grid = Grid::even(&self.shape, 1.0, Boundary::Periodic, DType::F32);
        Course { seed, runs, frames, interval, solver_step: (0.5 / fastest).min(interval), grid }
    }

    fn evolution(&self, grid: &Grid) -> Result<Evolution> {
        let velocity = self.velocity.iter().rev().map(|&speed| grid.field(|_| speed)).collect::<Result<_>>()?;
        Ok(evolution(Stencil::new(grid, None)?, velocity, grid.field(|_| self.diffusivity)?))
    }
}

impl Simulation for AdvectionDiffusion {
    fn check(&self) -> Result<(), Fault> {
        within("diffusivity", self.diffusivity, 0.0..=1e3)?;
        self.velocity.iter().try_for_each(|&speed| within("velocity", speed, -1e3..=1e3))?;
        self.course().check()
    }

    fn plan(&self) -> Plan {
        let parameters =
            vec![("diffusivity", self.diffusivity), ("velocity_x", self.velocity[0]), ("velocity_y", self.velocity[1])];
        self.course().plan("advection_diffusion", vec![Variable::scalar("scalar", Role::State)], parameters, 0.0)
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let course = self.course();
        let start = smooth_field(&course.grid, course.noise(run))?;
        course.follow(&self.evolution(&course.grid)?, start, |scalar| Ok(vec![scalar.clone()]), observe)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::tensor::check;

    /// The exact solution under the default flow.
    fn waves(cells: usize, time: f64) -> Result<(Grid, Tensor)> {
        let grid = Grid::even(&[cells, cells], 1.0, Boundary::Periodic, DType::F64);
        let wave = |cell: usize, speed: f64| (TAU * (cell as f64 / cells as f64 - speed * time)).sin();
        let field =
            grid.field(|cell| (wave(cell[1], 0.2) * wave(cell[0], 0.1)) * (-2e-3 * 2.0 * TAU * TAU * time).exp())?;
        Ok((grid, field))
    }

    #[test]
    fn a_drifting_wave_converges_at_second_order_and_has_a_small_residual() -> Result<()> {
        let task = AdvectionDiffusion::default();
        let error = |cells| {
            let (grid, start) = waves(cells, 0.0)?;
            check::error(&task.evolution(&grid)?.advance(&start, 1.0, 40)?, &waves(cells, 1.0)?.1)
        };
        assert!((3.8..4.2).contains(&(error(16)? / error(32)?)) && error(32)? < 0.01);
        let (grid, start) = waves(16, 0.0)?;
        let (after, residual) = (task.evolution(&grid)?.advance(&start, 0.1, 4)?, task.evolution(&grid)?.residual(0.1));
        assert!(check::error(&(residual(&start, &after)? + &start)?, &start)? < 1e-3);
        check::finite_differences(&[start, after], |x| residual(&x[0], &x[1]))
    }

    #[test]
    fn the_estimated_flow_is_the_true_one() -> Result<()> {
        let ((grid, before), (_, after)) = (waves(12, 0.0)?, waves(12, 0.1)?);
        let flow = estimate(&Stencil::new(&grid, None)?, [&before, &after], 0.1, &grid.field(|_| 2e-3)?)?;
        for (found, speed) in flow.iter().zip([0.1, 0.2]) {
            assert!(check::error(found, &grid.field(|_| speed)?)? < 0.2, "{found}");
        }
        Ok(())
    }
}
