//! Incompressible flow on a periodic plane: ω_t + u·∇ω = νΔω + f, with −Δψ = ω and u = (ψ_y, −ψ_x).
//!
//! The terms are pseudo-spectral, with the product taken on a grid half as fine again, so that it does not alias.

use std::f64::consts::TAU;

use anyhow::Result;
use candle_core::{DType, Tensor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calculus::Grid;
use super::evolution::{Course, Evolution, smooth_field};
use super::law::{Governs, StepResidual};
use super::scene::{Coefficient, Scene};
use super::simulation::{Event, Fault, Plan, Simulation, positive, within};
use crate::fields::{Boundary, Role, Variable};
use crate::tensor::hartley::hartley;

fn evolution(grid: &Grid, viscosity: &Tensor, forcing: &Tensor) -> Result<Evolution> {
    let (fine, squares) = (grid.padded(), grid.field(|mode| grid.squared_wavenumber(mode))?);
    let inverse =
        grid.field(|mode| Some(grid.squared_wavenumber(mode)).filter(|&square| square > 0.0).map_or(0.0, f64::recip))?;
    let (along_y, along_x, back) =
        (grid.transfer(&fine, Some(0))?, grid.transfer(&fine, Some(1))?, fine.transfer(grid, None)?);
    let forcing = hartley(&forcing.broadcast_add(&squares.zeros_like()?)?)?;
    let tendency = move |vorticity: &Tensor| {
        let stream = vorticity.broadcast_mul(&inverse)?;
        let product =
            |of_y: &Tensor, of_x: &Tensor| anyhow::Ok((hartley(&along_y.of(of_y)?)? * hartley(&along_x.of(of_x)?)?)?);
        let advection = (product(&stream, vorticity)? - product(vorticity, &stream)?)?;
        Ok(forcing.broadcast_sub(&back.of(&hartley(&advection)?)?)?)
    };
    Ok(Evolution { decay: Some(viscosity.broadcast_mul(&squares)?), tendency: Box::new(tendency) })
}

/// Two-dimensional incompressible flow, in vorticity.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "NavierStokesTerms")]
pub struct Terms {
    viscosity: Coefficient,
    /// The forcing of the vorticity; 0 if there is none.
    forcing: Coefficient,
}

impl Default for Terms {
    fn default() -> Self {
        Self { viscosity: Coefficient::variable("viscosity"), forcing: Coefficient::variable("forcing") }
    }
}

impl Governs for Terms {
    fn state(&self) -> (usize, &'static str) {
        (1, "the vorticity alone")
    }

    fn varied(&self) -> Vec<&Coefficient> {
        vec![&self.viscosity]
    }

    fn residual(&self, scene: &Scene) -> Result<StepResidual> {
        let (viscosity, forcing) = (scene.coefficient(&self.viscosity)?, scene.coefficient(&self.forcing)?);
        Ok(evolution(&scene.periodic_grid(2)?, &viscosity, &forcing)?.residual(scene.step()))
    }
}

/// Forced flow on the unit torus, from the random fields and with the forcing of Li et al. 2021.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NavierStokes {
    /// Chooses the starting fields. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run, the first being the starting field.
    frames: usize,
    /// The time between frames.
    interval: f64,
    viscosity: f64,
    /// The stored rows and columns.
    shape: [usize; 2],
    /// The solver's modes along each axis; by default the stored ones. What is stored is cut off in wavenumber.
    grid: Option<[usize; 2]>,
    /// The longest step of the solver.
    solver_step: f64,
}

impl Default for NavierStokes {
    fn default() -> Self {
        Self {
            seed: 0,
            runs: 64,
            frames: 24,
            interval: 1.0,
            viscosity: 1e-3,
            shape: [32, 32],
            grid: None,
            solver_step: 0.0625,
        }
    }
}

impl NavierStokes {
    fn course(&self) -> Course {
        let &Self { seed, runs, frames, interval, solver_step, .. } = self;
        Course { seed, runs, frames, interval, solver_step, grid: torus(&self.shape, DType::F32) }
    }
}

fn torus(shape: &[usize], dtype: DType) -> Grid {
    Grid::even(shape, 1.0, Boundary::Periodic, dtype)
}

fn forcing(grid: &Grid) -> Result<Tensor> {
    grid.field(|cell| {
        let phase = TAU * (cell[0] as f64 * grid.spacings[0] + cell[1] as f64 * grid.spacings[1]);
        0.1 * (phase.sin() + phase.cos())
    })
}

impl Simulation for NavierStokes {
    fn check(&self) -> Result<(), Fault> {
        self.course().check()?;
        self.grid
            .iter()
            .flatten()
            .zip(self.shape)
            .try_for_each(|(&modes, stored)| within("grid", modes, stored..=4096))?;
        positive("viscosity", self.viscosity)
    }

    fn plan(&self) -> Plan {
        let variables = vec![Variable::scalar("vorticity", Role::State), Variable::scalar("forcing", Role::Static)];
        self.course().plan("navier_stokes", variables, vec![("viscosity", self.viscosity)], 0.0)
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let (course, grid) = (self.course(), torus(&self.grid.unwrap_or(self.shape), DType::F32));
        let evolution = evolution(&grid, &grid.field(|_| self.viscosity)?, &forcing(&grid)?)?;
        let stored = |vorticity: &Tensor| Ok(vec![grid.resample(vorticity, &course.grid)?, forcing(&course.grid)?]);
        course.follow(&evolution, smooth_field(&grid, course.noise(run))?, stored, observe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check;

    #[test]
    fn a_steady_flow_of_two_crossing_waves_stays() -> Result<()> {
        // With ψ = sin x + sin 2y, in units of 2π, u·∇ω = −6(2π)⁴·cos x·cos 2y; the forcing balances it and the viscosity.
        let grid = torus(&[12, 10], DType::F64);
        let field = |value: fn(f64, f64) -> f64| {
            grid.field(|cell| value(TAU * cell[1] as f64 / 10.0, TAU * cell[0] as f64 / 12.0))
        };
        let vorticity = (field(|x, y| x.sin() + 4.0 * (2.0 * y).sin())? * TAU.powi(2))?;
        let forcing = field(|x, y| -6.0 * x.cos() * (2.0 * y).cos() + 0.1 * (x.sin() + 16.0 * (2.0 * y).sin()))?;
        let residual = evolution(&grid, &grid.field(|_| 0.1)?, &(forcing * TAU.powi(4))?)?.residual(0.5);
        assert!(check::error(&(residual(&vorticity, &vorticity)? + &vorticity)?, &vorticity)? < 1e-10);
        check::finite_differences(&[vorticity.clone(), vorticity], |x| residual(&x[0], &x[1]))
    }

    #[test]
    fn a_forced_wave_converges_to_the_exact_solution_at_fourth_order() -> Result<()> {
        // The forcing is one wave, which does not advect itself: ω = f·(1 − exp(−λt))/λ.
        let (grid, rate) = (torus(&[8, 8], DType::F64), 0.05 * 2.0 * TAU * TAU);
        let evolution = evolution(&grid, &grid.field(|_| 0.05)?, &forcing(&grid)?)?;
        let exact = (forcing(&grid)? * ((1.0 - (-rate).exp()) / rate))?;
        let error = |steps| check::error(&evolution.advance(&exact.zeros_like()?, 1.0, steps)?, &exact);
        assert!((15.0..17.0).contains(&(error(8)? / error(16)?)) && error(16)? < 1e-5);
        Ok(())
    }

    #[test]
    fn with_advection_the_solver_is_of_fourth_order_and_its_residual_of_third() -> Result<()> {
        let grid = torus(&[12, 12], DType::F64);
        let build = || evolution(&grid, &grid.field(|_| 1e-3)?, &forcing(&grid)?);
        let start = (smooth_field(&grid, NavierStokes::default().course().noise(0))? * 4.0)?;
        let after = |duration, steps| build()?.advance(&start, duration, steps);
        let fine = after(1.0, 64)?;
        assert!(
            (13.0..19.0).contains(&(check::error(&after(1.0, 4)?, &fine)? / check::error(&after(1.0, 8)?, &fine)?))
        );
        let residual = |step| check::error(&(build()?.residual(step)(&start, &after(step, 4)?)? + &start)?, &start);
        assert!((7.0..9.0).contains(&(residual(0.1)? / residual(0.05)?)) && residual(0.1)? < 1e-3);
        Ok(())
    }

    #[test]
    fn starting_fields_have_the_published_spread() -> Result<()> {
        let course = NavierStokes::default().course();
        let square =
            |run| anyhow::Ok(smooth_field(&course.grid, course.noise(run))?.sqr()?.mean_all()?.to_scalar::<f32>()?);
        let spread = ((0..200).map(square).sum::<Result<f32>>()? / 200.0).sqrt();
        assert!((spread - 0.262).abs() < 0.012, "{spread}");
        Ok(())
    }
}
