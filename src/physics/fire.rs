//! A fire's plume: a burner on the floor gives off heat and smoke, in the open or in a ventilated tunnel.
//!
//! The solver's layer is periodic and has a ceiling. An open edge is a band beyond what is stored, in which heat, smoke
//! and vorticity decay, so that the air which comes back from it is clear and calm.

use std::f64::consts::{PI, TAU};

use anyhow::Result;
use rand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::boussinesq::{Flow, Hearth, Layer};
use super::recording::Recording;
use super::simulation::{Event, Fault, Plan, Simulation, positive, stream, within};
use crate::fields::{Boundary, Role, Variable};

/// The solver's cells along each side of a stored one.
const REFINEMENT: usize = 2;
/// The greatest rate of decay in a band.
const DRAIN: f64 = 40.0;
/// The speed that the default step allows for, besides the wind's.
const FASTEST: f64 = 4.0;
/// The height of a burner's centre, and its standard deviation in height.
const FLAME: [f64; 2] = [0.08, 0.03];
/// The size of the noise in the starting temperature.
const NOISE: f64 = 0.05;
/// Fainter heat or smoke is stored as none. It is what diffusion spreads everywhere, or the scheme's undershoot.
const TRACE: f32 = 1e-3;

/// A two-dimensional buoyant plume, with no chemistry. Lengths are in heights of the scene, and a typical fire's flux
/// of buoyancy is 1.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Fire {
    /// Chooses each run's burner. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    scene: Place,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run.
    frames: usize,
    /// The time between frames.
    interval: f64,
    /// How long the fire burns before the first frame.
    spin_up: f64,
    reynolds: f64,
    /// For heat and for smoke.
    prandtl: f64,
    /// The rate at which heat is radiated away.
    cooling: f64,
    /// The air's mean speed along x; by default 0.07 for a pool and 0.3 for a tunnel. In still air a pool's plume is
    /// nearly steady.
    wind: Option<f64>,
    /// The stored rows and columns, of square cells; by default [32, 64] for a pool and [32, 480] for a tunnel.
    shape: Option<[usize; 2]>,
    /// The longest step of the solver. By default one that is stable at four times the plume's typical speed.
    solver_step: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Place {
    /// In the open: the plume leaves at the top and the sides.
    Pool,
    /// Under a ceiling: smoke spreads along it, and leaves at the ends.
    Tunnel,
}

impl Default for Fire {
    fn default() -> Self {
        Self {
            seed: 0,
            scene: Place::Pool,
            runs: 48,
            frames: 80,
            interval: 0.05,
            spin_up: 3.0,
            reynolds: 2000.0,
            prandtl: 0.7,
            cooling: 1.0,
            wind: None,
            shape: None,
            solver_step: None,
        }
    }
}

impl Fire {
    fn is_open(&self) -> bool {
        self.scene == Place::Pool
    }

    fn shape(&self) -> [usize; 2] {
        self.shape.unwrap_or(if self.is_open() { [32, 64] } else { [32, 480] })
    }

    fn wind(&self) -> f64 {
        self.wind.unwrap_or(if self.is_open() { 0.07 } else { 0.3 })
    }

    fn recording(&self) -> Recording {
        let (&Self { runs, frames, interval, spin_up, prandtl, .. }, shape) = (self, self.shape());
        let [seen_rows, seen_columns] = shape.map(|cells| cells * REFINEMENT);
        let rows = seen_rows + if self.is_open() { seen_rows / 4 } else { 0 };
        let columns = seen_columns + seen_rows / 2;
        let [height, width] = [rows, columns].map(|cells| cells as f64 / seen_rows as f64);
        let layer = Layer { rayleigh: self.reynolds.powi(2) * prandtl, prandtl, width, height, rows, columns };
        let stable = layer.stable_step(FASTEST + self.wind().abs()).min(1.0 / (DRAIN + self.cooling));
        let step = self.solver_step.unwrap_or(stable);
        Recording { layer, runs, frames, interval, spin_up, step, shape, strides: [REFINEMENT; 2] }
    }

    fn hearth(&self, layer: &Layer, random: &mut impl Rng) -> Hearth {
        let length = self.shape()[1] as f64 / self.shape()[0] as f64;
        let centre = length * random.random_range(if self.is_open() { 0.35..0.65 } else { 0.2..0.4 });
        let (spread, power) = (random.random_range(0.05..0.12), random.random_range(0.6..1.4));
        let burner = |x: f64, y: f64| {
            let distance = ((x - centre) / spread).hypot((y - FLAME[0]) / FLAME[1]);
            power * (-distance * distance / 2.0).exp() / (TAU * spread * FLAME[1])
        };
        let drain = |x: f64, y: f64| {
            let beside = if x > length { (PI * (x - length) / (layer.width - length)).sin() } else { 0.0 };
            let above = if y > 1.0 { (y - 1.0) / (layer.height - 1.0) } else { 0.0 };
            DRAIN * beside.max(above).powi(2)
        };
        Hearth::new(layer, burner, drain, self.cooling, self.wind())
    }
}

impl Simulation for Fire {
    fn check(&self) -> Result<(), Fault> {
        self.shape().iter().try_for_each(|&cells| within("shape", cells, 12..=4096))?;
        positive("reynolds", self.reynolds)?;
        positive("prandtl", self.prandtl)?;
        within("cooling", self.cooling, 0.0..=1e3)?;
        within("wind", self.wind(), -10.0..=10.0)?;
        self.recording().check()
    }

    fn plan(&self) -> Plan {
        let boundaries = [if self.is_open() { Boundary::Open } else { Boundary::Wall }, Boundary::Open];
        let variables = ["temperature", "smoke"].map(|name| Variable::scalar(name, Role::State)).into();
        let parameters = vec![("Reynolds", self.reynolds), ("Prandtl", self.prandtl)];
        self.recording().plan("fire", boundaries, variables, parameters)
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let (recording, mut random) = (self.recording(), stream(self.seed, run));
        let hearth = self.hearth(&recording.layer, &mut random);
        let flow = Flow::burning(recording.layer, hearth, |_, _| NOISE * random.random_range(-1.0..1.0));
        let stored = |flow: &Flow| {
            let sample = |field: fn(&Flow, usize, usize) -> f32| {
                let values = recording.points().map(|(row, column)| field(flow, row, column));
                values.map(|value| if value < TRACE { 0.0 } else { value }).collect()
            };
            vec![sample(Flow::buoyancy), sample(Flow::smoke)]
        };
        recording.follow(run, flow, stored, observe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::physics::simulation::frames_of;

    fn small(scene: Place) -> Fire {
        Fire { scene, frames: 1, reynolds: 200.0, shape: Some([12, 36]), ..Default::default() }
    }

    /// The sum of a variable over some rows and columns.
    fn total(values: &[f32], rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> f32 {
        rows.flat_map(|row| &values[row * 36..][columns.clone()]).sum()
    }

    #[test]
    fn smoke_leaves_a_pool_and_gathers_under_a_tunnels_ceiling_downwind() -> Result<()> {
        let frame = |fire: Fire| anyhow::Ok(frames_of(&fire, 0)?.remove(0));
        let (pool, tunnel) = (frame(small(Place::Pool))?, frame(small(Place::Tunnel))?);
        assert!(total(&pool[1], 0..12, 0..36) < 0.6 * total(&tunnel[1], 0..12, 0..36));
        assert!(total(&tunnel[1], 6..12, 20..36) > 2.0 * total(&tunnel[1], 0..6, 20..36));
        assert!(total(&tunnel[0], 6..12, 20..36) < 0.5 * total(&tunnel[1], 6..12, 20..36), "smoke outlasts heat");

        let blown = frame(Fire { wind: Some(2.0), ..small(Place::Tunnel) })?;
        assert!(total(&blown[1], 0..12, 0..2) < 0.02 * total(&blown[1], 0..12, 34..36), "what leaves does not return");
        Ok(())
    }

    #[test]
    fn a_pool_fire_sways_in_its_breeze() -> Result<()> {
        let frames = frames_of(&Fire { frames: 2, interval: 0.5, ..Default::default() }, 0)?;
        let (before, after) = (&frames[0][0], &frames[1][0]);
        let moved: f32 = before.iter().zip(after).map(|(before, after)| (after - before).abs()).sum();
        assert!(moved > 0.3 * before.iter().sum::<f32>(), "persistence would be a good forecast");
        Ok(())
    }

    #[test]
    fn the_seed_and_the_run_choose_the_burner() {
        let frame = |seed, run| frames_of(&Fire { seed, spin_up: 0.1, ..small(Place::Pool) }, run).unwrap();
        assert_eq!(frame(0, 1), frame(0, 1));
        assert!(frame(0, 1) != frame(0, 0) && frame(0, 1) != frame(1, 1));
    }

    #[test]
    fn a_blow_up_names_the_cure() {
        let fire = Fire { solver_step: Some(0.2), interval: 0.2, ..small(Place::Pool) };
        assert!(frames_of(&fire, 0).unwrap_err().to_string().contains("set `solver_step` below"));
    }
}
