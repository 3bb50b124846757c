//! Shallow water on the equatorial beta plane, in units where the depth, the speed of gravity waves and β are 1:
//!
//! ```text
//! h_t + ∇·((1 + h)u) = 0
//! u_t + u·∇u − y·v   = −h_x
//! v_t + u·∇v + y·u   = −h_y
//! ```
//!
//! The terms are pseudo-spectral. The waves are trapped near the equator, so y can be taken as periodic too, with a drag
//! near its ends on the little that gets there. A hyperviscosity takes what reaches the scale of the grid.

use anyhow::Result;
use candle_core::{DType, Tensor};
use rand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calculus::Grid;
use super::evolution::{Course, Evolution};
use super::simulation::{Event, Fault, Plan, Simulation, stream, velocity, within};
use crate::fields::{Boundary, Role, Variable};
use crate::tensor::hartley::hartley;

/// From south to north, and around the equator, in radii of deformation.
const LENGTHS: [f64; 2] = [10.0, 20.0];
/// How far from the equator the drag starts, and its rate at the ends.
const DRAG: [f64; 2] = [4.0, 2.0];
/// Humps and hollows in the starting surface.
const HUMPS: usize = 6;

/// Humps and hollows near the equator, which fall apart into Kelvin, Rossby and gravity waves. Lengths are in radii of
/// deformation, and times in those that a gravity wave takes to cross one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ShallowWater {
    /// Chooses the starting surfaces. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run, the first being the starting surface.
    frames: usize,
    /// The time between frames.
    interval: f64,
    /// The greatest starting height or dip, as a share of the depth. The larger, the sooner waves steepen.
    amplitude: f64,
    /// A wave of wavenumber k decays at this times k⁴.
    hyperviscosity: f64,
    /// Rows and columns, of the solver and as stored.
    shape: [usize; 2],
    /// The longest step of the solver; by default 0.4 of a cell.
    solver_step: Option<f64>,
}

impl Default for ShallowWater {
    fn default() -> Self {
        Self {
            seed: 0,
            runs: 64,
            frames: 60,
            interval: 0.25,
            amplitude: 0.5,
            hyperviscosity: 2e-4,
            shape: [32, 64],
            solver_step: None,
        }
    }
}

fn plane(shape: [usize; 2], dtype: DType) -> Grid {
    Grid {
        spacings: vec![LENGTHS[0] / shape[0] as f64, LENGTHS[1] / shape[1] as f64],
        boundaries: vec![Boundary::Open, Boundary::Periodic],
        ..Grid::even(&shape, 1.0, Boundary::Open, dtype)
    }
}

/// From x and the distance north of the equator, at each cell's centre.
fn field(grid: &Grid, value: impl Fn(f64, f64) -> f64) -> Result<Tensor> {
    let centre = |cell: &[usize], axis: usize| (cell[axis] as f64 + 0.5) * grid.spacings[axis];
    grid.field(|cell| value(centre(cell, 1), centre(cell, 0) - LENGTHS[0] / 2.0))
}

/// A state is h, u and v along the first axis, where each is contiguous.
fn parts(state: &Tensor) -> Result<[Tensor; 3]> {
    Ok([state.narrow(0, 0, 1)?, state.narrow(0, 1, 1)?, state.narrow(0, 2, 1)?])
}

fn evolution(grid: &Grid, hyperviscosity: f64) -> Result<Evolution> {
    let (along_y, along_x) = (grid.transfer(grid, Some(0))?, grid.transfer(grid, Some(1))?);
    let coriolis = field(grid, |_, y| y)?;
    let drag = field(grid, |_, y| DRAG[1] * ((y.abs() - DRAG[0]).max(0.0) / (LENGTHS[0] / 2.0 - DRAG[0])).powi(2))?;
    let tendency = move |modes: &Tensor| {
        let [h, u, v] = &parts(&hartley(modes)?)?;
        let [h_x, u_x, v_x] = &parts(&hartley(&along_x.of(modes)?)?)?;
        let [h_y, u_y, v_y] = &parts(&hartley(&along_y.of(modes)?)?)?;
        let advection = |of_x: &Tensor, of_y: &Tensor| (u * of_x)? + (v * of_y)?;
        let losses = [
            (advection(h_x, h_y)? + ((h + 1.0)? * (u_x + v_y)?)?)?,
            (((advection(u_x, u_y)? + h_x)? + (&drag * u)?)? - (&coriolis * v)?)?,
            (((advection(v_x, v_y)? + h_y)? + (&drag * v)?)? + (&coriolis * u)?)?,
        ];
        hartley(&Tensor::cat(&losses, 0)?.neg()?)
    };
    let decay = grid.field(|mode| hyperviscosity * grid.squared_wavenumber(mode).powi(2))?;
    Ok(Evolution { decay: Some(decay), tendency: Box::new(tendency) })
}

impl ShallowWater {
    fn course(&self) -> Course {
        let (&Self { seed, runs, frames, interval, .. }, grid) = (self, plane(self.shape, DType::F32));
        let solver_step = self.solver_step.unwrap_or(0.4 * grid.spacings[0].min(grid.spacings[1]));
        Course { seed, runs, frames, interval, solver_step, grid }
    }

    /// Water at rest.
    fn start(&self, grid: &Grid, run: usize) -> Result<Tensor> {
        let mut random = stream(self.seed, run);
        let humps: [[f64; 4]; HUMPS] = std::array::from_fn(|_| {
            [0.0..LENGTHS[1], -1.0..1.0, 0.6..1.2, -1.0..1.0].map(|range| random.random_range(range))
        });
        let surface = field(grid, |x, y| {
            let hump = |[east, north, radius, height]: [f64; 4]| {
                let around = (x - east).abs().min(LENGTHS[1] - (x - east).abs());
                height * (-(around.hypot(y - north) / radius).powi(2) / 2.0).exp()
            };
            humps.map(hump).iter().sum()
        })?;
        let surface = (surface.broadcast_div(&surface.abs()?.max_all()?)? * self.amplitude)?;
        Ok(Tensor::cat(&[&surface, &surface.zeros_like()?, &surface.zeros_like()?], 0)?)
    }
}

impl Simulation for ShallowWater {
    fn check(&self) -> Result<(), Fault> {
        self.course().check()?;
        within("amplitude", self.amplitude, 1e-6..=0.9)?;
        within("hyperviscosity", self.hyperviscosity, 0.0..=1.0)
    }

    fn plan(&self) -> Plan {
        let variables = vec![Variable::scalar("height", Role::State), velocity()];
        self.course().plan("shallow_water", variables, vec![("hyperviscosity", self.hyperviscosity)], 0.5)
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let course = self.course();
        let stored = |state: &Tensor| {
            let [h, u, v] = parts(state)?;
            Ok(vec![h, Tensor::cat(&[u, v], 3)?])
        };
        course.follow(&evolution(&course.grid, self.hyperviscosity)?, self.start(&course.grid, run)?, stored, observe)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::physics::simulation::frames_of;
    use crate::tensor::check;

    /// How far a small wave is from its closed form after time 4. `wave` gives h, u and v from the phase and y.
    fn wave_error(k: f64, frequency: f64, wave: impl Fn(f64, f64) -> [f64; 3]) -> Result<f64> {
        let grid = plane([32, 12], DType::F32);
        let at = |time: f64| {
            let part =
                |part: usize| field(&grid, |x, y| (-y * y / 2.0).exp() * wave(k * x - frequency * time, y)[part]);
            anyhow::Ok(Tensor::cat(&[part(0)?, part(1)?, part(2)?], 0)?)
        };
        let found = evolution(&grid, 0.0)?.advance(&(at(0.0)? * 1e-5)?, 4.0, 32)?;
        check::error(&(found * 1e5)?, &at(4.0)?)
    }

    #[test]
    fn small_waves_travel_at_matsunos_speeds() -> Result<()> {
        let k = 3.0 * TAU / LENGTHS[1];
        let kelvin = |phase: f64, _| [phase.cos(), phase.cos(), 0.0];
        assert!(wave_error(k, -k, kelvin)? > 0.5, "a Kelvin wave cannot go west");
        let mut errors = vec![wave_error(k, k, kelvin)?];
        // The mixed Rossby-gravity waves, east and west: ω² − kω = 1.
        for omega in [1.0, -1.0].map(|sign| k / 2.0 + sign * (k / 2.0).hypot(1.0)) {
            let mixed = |phase: f64, y: f64| [-omega * y * phase.sin(), -omega * y * phase.sin(), phase.cos()];
            errors.push(wave_error(k, omega, mixed)?);
        }
        println!("errors of the Kelvin wave and the two mixed ones: {errors:.5?}");
        assert!(errors.iter().all(|&error| error < 2e-3), "{errors:?}");
        Ok(())
    }

    #[test]
    fn large_waves_keep_their_mass_and_energy() -> Result<()> {
        let water = ShallowWater { frames: 2, interval: 1.5, hyperviscosity: 0.0, ..Default::default() };
        for run in 0..3 {
            let totals = |frame: &Vec<Vec<f32>>| {
                let cells = frame[0].iter().zip(frame[1].chunks(2));
                cells.fold([0.0; 3], |[mass, kinetic, potential], (&h, u)| {
                    let moving = (1.0 + h) * (u[0] * u[0] + u[1] * u[1]);
                    [mass + f64::from(1.0 + h), kinetic + f64::from(moving), potential + f64::from(h * h)]
                })
            };
            let frames = frames_of(&water, run)?;
            let ([mass, _, energy], [later_mass, kinetic, potential]) = (totals(&frames[0]), totals(&frames[1]));
            let changes = [later_mass / mass - 1.0, (kinetic + potential) / energy - 1.0];
            println!("mass and energy change by {:.1e} and {:.1e}", changes[0], changes[1]);
            assert!(changes[0].abs() < 1e-6 && changes[1].abs() < 1e-3 && kinetic > 0.2 * energy, "{changes:?}");
        }
        Ok(())
    }
}
