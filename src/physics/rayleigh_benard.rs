//! Rayleigh-Bénard convection: a layer of fluid, heated from below, started from seeded noise.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::boussinesq::{Flow, Layer};
use super::simulation::{Event, Fault, Plan, Simulation, affordable, positive, within};
use crate::fields::{Axis, Boundary, Geometry, Layout, Role, Variable};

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
    fn layer(&self) -> Layer {
        let [rows, columns] = self.grid;
        Layer { rayleigh: self.rayleigh, prandtl: self.prandtl, aspect: self.aspect, rows, columns }
    }

    fn step(&self) -> f64 {
        self.solver_step.unwrap_or_else(|| self.layer().stable_step())
    }

    /// The spin-up goes in pieces no longer than a frame's, so that it shows progress and can be interrupted.
    fn spin_up_pieces(&self) -> usize {
        (self.spin_up / self.interval).ceil() as usize
    }

    /// The solver's rows at the centres of the stored cells.
    fn stored_rows(&self) -> impl Iterator<Item = usize> {
        let stride = self.grid[0] / self.shape[0];
        (stride / 2..self.grid[0]).step_by(stride)
    }

    fn stored_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.grid[1]).step_by(self.grid[1] / self.shape[1])
    }

    fn sample(&self, flow: &Flow, variable: Stored) -> Vec<f32> {
        let points = self.stored_rows().flat_map(|row| self.stored_columns().map(move |column| (row, column)));
        match variable {
            Stored::Velocity => points.flat_map(|(row, column)| flow.velocity(row, column)).collect(),
            Stored::Buoyancy => points.map(|(row, column)| flow.buoyancy(row, column)).collect(),
        }
    }
}

impl Simulation for RayleighBenard {
    fn check(&self) -> Result<(), Fault> {
        within("runs", self.runs, 1..=100_000)?;
        within("frames", self.frames, 1..=1_000_000)?;
        within("spin_up", self.spin_up, 0.0..=1e6)?;
        positive("interval", self.interval)?;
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
        affordable(self.spin_up + self.interval * self.frames as f64, self.step(), self.interval)?;
        let repeats = self.variables.iter().enumerate().any(|(index, name)| self.variables[..index].contains(name));
        if self.variables.is_empty() || repeats {
            return Err(Fault::new("variables", "name `velocity`, `buoyancy` or both, once each"));
        }
        Ok(())
    }

    fn plan(&self) -> Plan {
        let layer = self.layer();
        let axis = |name, points: Vec<usize>, cell: f64, boundary| Axis {
            coordinates: Some(points.iter().map(|&point| point as f64 * cell).collect()),
            ..Axis::new(name, points.len(), boundary)
        };
        let geometry = Geometry::Grid(vec![
            axis("y", self.stored_rows().collect(), layer.dy(), Boundary::Wall),
            axis("x", self.stored_columns().collect(), layer.dx(), Boundary::Periodic),
        ]);
        let variable = |stored: &Stored| match stored {
            Stored::Velocity => Variable {
                components: vec!["x".into(), "y".into()],
                vector: true,
                ..Variable::scalar("velocity", Role::State)
            },
            Stored::Buoyancy => Variable::scalar("buoyancy", Role::State),
        };
        let variables = self.variables.iter().map(variable).collect();
        Plan {
            name: "rayleigh_benard",
            layout: Layout { geometry, variables, time_units: None, simulated: true },
            parameters: vec![("Rayleigh", self.rayleigh), ("Prandtl", self.prandtl)],
            runs: self.runs,
            times: (0..self.frames).map(|frame| self.spin_up + frame as f64 * self.interval).collect(),
            settling: self.spin_up_pieces(),
        }
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(run as u64);
        let mut flow = Flow::at_rest(self.layer(), |_, y| NOISE * (PI * y).sin() * rng.random_range(-1.0..1.0));
        let (step, mut time) = (self.step(), 0.0);
        let mut advance = |flow: &mut Flow, duration: f64| {
            flow.advance(duration, step);
            time += duration;
            ensure!(
                !flow.has_blown_up(),
                "run {run} blew up before time {time:.1}: set `solver_step` below {step:.3e}, or use a finer `grid`"
            );
            Ok(())
        };
        for _ in 0..self.spin_up_pieces() {
            advance(&mut flow, self.spin_up / self.spin_up_pieces() as f64)?;
            observe(Event::Settling)?;
        }
        for frame in 0..self.frames {
            if frame > 0 {
                advance(&mut flow, self.interval)?;
            }
            let values = self.variables.iter().map(|&variable| self.sample(&flow, variable)).collect();
            observe(Event::Frame(frame, values))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small() -> RayleighBenard {
        let variables = vec![Stored::Velocity, Stored::Buoyancy];
        RayleighBenard { frames: 1, rayleigh: 1e4, grid: [32, 128], shape: [16, 64], variables, ..Default::default() }
    }

    fn last_frame(task: &RayleighBenard, run: usize) -> Result<Vec<Vec<f32>>> {
        let mut last = Vec::new();
        task.run(run, &mut |event| {
            if let Event::Frame(_, values) = event {
                last = values;
            }
            Ok(())
        })?;
        Ok(last)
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
