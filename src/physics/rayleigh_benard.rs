//! Rayleigh-Bénard convection: a layer of fluid, heated from below, started from seeded noise.

use std::f64::consts::PI;

use anyhow::Result;
use rand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::boussinesq::{Flow, Layer};
use super::recording::Recording;
use super::simulation::{Event, Fault, Plan, Simulation, positive, stream, velocity, within};
use crate::fields::{Boundary, Role, Variable};

/// The size of the noise in the starting buoyancy.
const NOISE: f64 = 0.02;

/// Two-dimensional convection between no-slip walls, periodic in x. Lengths are in heights of the layer, and times in
/// free-fall times.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RayleighBenard {
    /// Chooses the starting noise. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run.
    frames: usize,
    /// The time between frames.
    interval: f64,
    /// The time that passes before the first frame.
    spin_up: f64,
    rayleigh: f64,
    prandtl: f64,
    /// The layer's width over its height.
    aspect: f64,
    /// The solver's cells, as rows and columns.
    grid: [usize; 2],
    /// The stored points, as rows and columns. They are a subsample of `grid`, with no averaging.
    shape: [usize; 2],
    /// The longest step of the solver. By default one that is stable at speeds up to the free-fall speed.
    solver_step: Option<f64>,
    /// What is stored.
    variables: Vec<Stored>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stored {
    Velocity,
    Buoyancy,
}

impl Default for RayleighBenard {
    fn default() -> Self {
        Self {
            seed: 0,
            runs: 16,
            frames: 200,
            interval: 0.5,
            spin_up: 40.0,
            rayleigh: 1e7,
            prandtl: 0.7,
            aspect: 4.0,
            grid: [64, 256],
            shape: [32, 64],
            solver_step: None,
            variables: vec![Stored::Velocity],
        }
    }
}

impl RayleighBenard {
    fn recording(&self) -> Recording {
        let &Self { runs, frames, interval, spin_up, rayleigh, prandtl, grid: [rows, columns], shape, .. } = self;
        let layer = Layer { rayleigh, prandtl, width: self.aspect, height: 1.0, rows, columns };
        let step = self.solver_step.unwrap_or_else(|| layer.stable_step(1.0));
        Recording {
            layer,
            runs,
            frames,
            interval,
            spin_up,
            step,
            shape,
            strides: [rows / shape[0], columns / shape[1]],
        }
    }
}

impl Simulation for RayleighBenard {
    fn check(&self) -> Result<(), Fault> {
        positive("rayleigh", self.rayleigh)?;
        positive("prandtl", self.prandtl)?;
        positive("aspect", self.aspect)?;
        self.grid.iter().try_for_each(|&cells| within("grid", cells, 8..=8192))?;
        let ([rows, columns], [stored_rows, stored_columns]) = (self.grid, self.shape);
        if !rows.is_multiple_of(stored_rows.saturating_mul(2)) || !columns.is_multiple_of(stored_columns) {
            let (shape, grid) = (self.shape, self.grid);
            let rule = format!("its rows must divide half of {rows}, and its columns must divide {columns}");
            return Err(Fault::new("shape", format!("{shape:?} is no subsample of the grid {grid:?}: {rule}")));
        }
        self.recording().check()?;
        let repeats = self.variables.iter().enumerate().any(|(index, name)| self.variables[..index].contains(name));
        if self.variables.is_empty() || repeats {
            return Err(Fault::new("variables", "name `velocity`, `buoyancy` or both, once each"));
        }
        Ok(())
    }

    fn plan(&self) -> Plan {
        let variable = |stored: &Stored| match stored {
            Stored::Velocity => velocity(),
            Stored::Buoyancy => Variable::scalar("buoyancy", Role::State),
        };
        let variables = self.variables.iter().map(variable).collect();
        let parameters = vec![("Rayleigh", self.rayleigh), ("Prandtl", self.prandtl)];
        self.recording().plan("rayleigh_benard", [Boundary::Wall, Boundary::Periodic], variables, parameters)
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let (recording, mut rng) = (self.recording(), stream(self.seed, run));
        let flow = Flow::at_rest(recording.layer, |_, y| NOISE * (PI * y).sin() * rng.random_range(-1.0..1.0));
        let sample = |flow: &Flow, variable: &Stored| match variable {
            Stored::Velocity => recording.points().flat_map(|(row, column)| flow.velocity(row, column)).collect(),
            Stored::Buoyancy => recording.points().map(|(row, column)| flow.buoyancy(row, column)).collect(),
        };
        recording.follow(run, flow, |flow| self.variables.iter().map(|one| sample(flow, one)).collect(), observe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::physics::simulation::frames_of;

    fn small() -> RayleighBenard {
        let variables = vec![Stored::Velocity, Stored::Buoyancy];
        RayleighBenard { frames: 1, rayleigh: 1e4, grid: [32, 128], shape: [16, 64], variables, ..Default::default() }
    }

    fn last_frame(task: &RayleighBenard, run: usize) -> Result<Vec<Vec<f32>>> {
        Ok(frames_of(task, run)?.pop().unwrap())
    }

    #[test]
    fn warm_fluid_rises_and_the_stored_velocity_conserves_mass() {
        let frame = last_frame(&small(), 0).unwrap();
        let velocity = |row: usize, column: usize, component: usize| frame[0][(row * 64 + column % 64) * 2 + component];
        let (mut divergence, mut stretch) = (0.0, 0.0);
        for (row, column) in (1..15).flat_map(|row| (64..128).map(move |column| (row, column))) {
            // The stored cells are square, so their size cancels.
            let along_x = velocity(row, column + 1, 0) - velocity(row, column - 1, 0);
            let along_y = velocity(row + 1, column, 1) - velocity(row - 1, column, 1);
            divergence += (along_x + along_y).powi(2);
            stretch += along_x.powi(2);
        }
        assert!(divergence < 0.01 * stretch, "{divergence} against {stretch}");

        let buoyancy = |row: usize| frame[1][row * 64..][..64].iter();
        assert!(buoyancy(0).all(|&warm| warm > 0.7) && buoyancy(15).all(|&cold| cold < 0.3));
        let heat_flux: f32 = buoyancy(8).enumerate().map(|(column, warmth)| velocity(8, column, 1) * warmth).sum();
        assert!(heat_flux / 64.0 > 0.01, "{heat_flux}");
    }

    #[test]
    fn the_seed_and_the_run_choose_the_noise() {
        let frame = |seed, run| last_frame(&RayleighBenard { seed, spin_up: 1.0, ..small() }, run).unwrap();
        assert_eq!(frame(0, 1), frame(0, 1));
        assert!(frame(0, 1) != frame(0, 0) && frame(0, 1) != frame(1, 0) && frame(0, 1) != frame(1, 1));
    }

    #[test]
    fn a_blow_up_names_the_cure() {
        let error = last_frame(&RayleighBenard { solver_step: Some(0.25), ..small() }, 3).unwrap_err().to_string();
        assert!(error.contains("run 3 blew up") && error.contains("solver_step"), "{error}");
    }
}
