//! PDEBench's activator and inhibitor, between walls through which nothing flows:
//! u_t = Du·Δu + u − u³ − k − v, and v_t = Dv·Δv + u − v.

use anyhow::Result;
use candle_core::{D, DType, Tensor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calculus::{Grid, Stencil};
use super::evolution::{Course, Evolution};
use super::law::{Governs, StepResidual};
use super::scene::{Coefficient, Scene};
use super::simulation::{Event, Fault, Plan, Simulation, within};
use crate::fields::{Boundary, Role, Variable};

/// Du, Dv and k, as PDEBench has them.
const PUBLISHED: [f64; 3] = [1e-3, 5e-3, 5e-3];

fn evolution(stencil: Stencil, [du, dv, k]: [Tensor; 3]) -> Evolution {
    let tendency = move |state: &Tensor| {
        let ([u, v], [u_spread, v_spread]) = (halves(state)?, halves(&stencil.derivatives(state)?.1)?);
        let exchange = (&u - v)?;
        let activator = ((u_spread.broadcast_mul(&du)? + &exchange)? - (u.sqr()? * u)?.broadcast_add(&k)?)?;
        Ok(Tensor::cat(&[activator, (v_spread.broadcast_mul(&dv)? + exchange)?], D::Minus1)?.contiguous()?)
    };
    Evolution { decay: None, tendency: Box::new(tendency) }
}

fn halves(state: &Tensor) -> Result<[Tensor; 2]> {
    Ok([state.narrow(D::Minus1, 0, 1)?, state.narrow(D::Minus1, 1, 1)?])
}

/// PDEBench's FitzHugh-Nagumo system. The defaults are its coefficients.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "DiffusionReactionTerms")]
pub struct Terms {
    du: Coefficient,
    dv: Coefficient,
    k: Coefficient,
}

impl Default for Terms {
    fn default() -> Self {
        let [du, dv, k] = PUBLISHED.map(Coefficient::Number);
        Self { du, dv, k }
    }
}

impl Governs for Terms {
    fn state(&self) -> (usize, &'static str) {
        (2, "u and then v")
    }

    fn varied(&self) -> Vec<&Coefficient> {
        vec![&self.du, &self.dv, &self.k]
    }

    fn residual(&self, scene: &Scene) -> Result<StepResidual> {
        let coefficients = [scene.coefficient(&self.du)?, scene.coefficient(&self.dv)?, scene.coefficient(&self.k)?];
        Ok(evolution(Stencil::new(&scene.grid(1..=3)?, scene.present.as_ref())?, coefficients).residual(scene.step()))
    }
}

/// An activator and an inhibitor on a square of side 2, from white noise, as in PDEBench.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DiffusionReaction {
    /// Chooses the starting noise. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run, the first being the noise.
    frames: usize,
    /// The time between frames.
    interval: f64,
    /// The activator's diffusivity.
    du: f64,
    /// The inhibitor's.
    dv: f64,
    k: f64,
    /// Rows and columns.
    shape: [usize; 2],
}

impl Default for DiffusionReaction {
    fn default() -> Self {
        let [du, dv, k] = PUBLISHED;
        Self { seed: 0, runs: 32, frames: 101, interval: 0.05, du, dv, k, shape: [32, 32] }
    }
}

impl DiffusionReaction {
    fn course(&self) -> Course {
        let (&Self { seed, runs, frames, interval, .. }, cells) = (self, self.shape[0].max(self.shape[1]) as f64);
        // The cubic term's rate is 3u², and the noise reaches a u of 4 or 5.
        let fastest = 2.0 * self.du.max(self.dv) * cells * cells + 75.0;
        Course {
            seed,
            runs,
            frames,
            interval,
            solver_step: 1.0 / fastest,
            grid: Grid::even(&self.shape, 2.0, Boundary::Wall, DType::F32),
        }
    }

    fn evolution(&self, grid: &Grid) -> Result<Evolution> {
        let coefficients = [grid.field(|_| self.du)?, grid.field(|_| self.dv)?, grid.field(|_| self.k)?];
        Ok(evolution(Stencil::new(grid, None)?, coefficients))
    }
}

impl Simulation for DiffusionReaction {
    fn check(&self) -> Result<(), Fault> {
        [("du", self.du), ("dv", self.dv), ("k", self.k)]
            .into_iter()
            .try_for_each(|(key, value)| within(key, value, 0.0..=10.0))?;
        self.course().check()
    }

    fn plan(&self) -> Plan {
        let variables = ["u", "v"].map(|name| Variable::scalar(name, Role::State)).into();
        self.course().plan("diffusion_reaction", variables, vec![("du", self.du), ("dv", self.dv), ("k", self.k)], 0.5)
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let course = self.course();
        let mut noise = course.noise(run);
        let start = Tensor::cat(&[course.grid.field(|_| noise())?, course.grid.field(|_| noise())?], D::Minus1)?;
        course.follow(&self.evolution(&course.grid)?, start.contiguous()?, |state| Ok(halves(state)?.into()), observe)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;
    use crate::tensor::check;

    /// With equal diffusivities and no k, a faint wave from v = 0 has u = (1 + t)·a and v = t·a, where a only diffuses.
    fn faint_wave(cells: usize, time: f64) -> Result<(Grid, Tensor)> {
        let grid = Grid::even(&[cells, cells], 2.0, Boundary::Wall, DType::F64);
        let wave = |cell: usize| (PI * (2 * cell + 1) as f64 / cells as f64).cos();
        let faint = grid.field(|cell| 1e-5 * wave(cell[0]) * wave(cell[1]) * (-0.05 * 2.0 * PI * PI * time).exp())?;
        Ok((grid, Tensor::cat(&[(&faint * (1.0 + time))?, (&faint * time)?], D::Minus1)?.contiguous()?))
    }

    #[test]
    fn a_faint_wave_converges_at_second_order_and_the_solver_leaves_a_small_residual() -> Result<()> {
        let linear = DiffusionReaction { du: 0.05, dv: 0.05, k: 0.0, ..DiffusionReaction::default() };
        let error = |cells| {
            let (grid, start) = faint_wave(cells, 0.0)?;
            check::error(&linear.evolution(&grid)?.advance(&start, 1.0, 100)?, &faint_wave(cells, 1.0)?.1)
        };
        assert!((3.8..4.2).contains(&(error(12)? / error(24)?)) && error(24)? < 0.01);

        let (task, (grid, faint)) = (DiffusionReaction::default(), faint_wave(12, 0.5)?);
        let start = (faint * 1e5)?;
        let (after, residual) =
            (task.evolution(&grid)?.advance(&start, 0.05, 4)?, task.evolution(&grid)?.residual(0.05));
        assert!(check::error(&(residual(&start, &after)? + &start)?, &start)? < 1e-3);
        check::finite_differences(&[start, after], |x| residual(&x[0], &x[1]))
    }
}
