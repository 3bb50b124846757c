//! What the `simulate` stage asks of an equation.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::fields::{Layout, Role, Variable};

/// Implemented on an equation's parameters.
pub trait Simulation: Sync {
    fn check(&self) -> Result<(), Fault>;

    /// What the runs will give. The parameters have passed [`check`](Self::check).
    fn plan(&self) -> Plan;

    /// Computes one trajectory, which depends on nothing but the parameters and `run`.
    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()>;
}

pub struct Plan {
    pub name: &'static str,
    pub layout: Layout,
    /// The physical constants that all runs share.
    pub parameters: Vec<(&'static str, f64)>,
    pub runs: usize,
    /// The time of each frame.
    pub times: Vec<f64>,
    /// How many [`Event::Settling`] each run reports.
    pub settling: usize,
}

pub enum Event {
    /// About a frame's worth of work is done, with nothing to store.
    Settling,
    /// A frame's number, and each variable's values in z, y, x, component order. A static variable's are kept
    /// from the first frame.
    Frame(usize, Vec<Vec<f32>>),
}

/// Random numbers that depend on nothing but the seed and the run.
pub fn stream(seed: u64, run: usize) -> ChaCha8Rng {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(run as u64);
    random
}

/// That of a flow in a plane.
pub fn velocity() -> Variable {
    Variable { components: vec!["x".into(), "y".into()], vector: true, ..Variable::scalar("velocity", Role::State) }
}

/// Each frame of one run, by variable.
#[cfg(test)]
pub fn frames_of(simulation: &dyn Simulation, run: usize) -> Result<Vec<Vec<Vec<f32>>>> {
    let mut frames = Vec::new();
    simulation.run(run, &mut |event| {
        if let Event::Frame(_, values) = event {
            frames.push(values);
        }
        Ok(())
    })?;
    Ok(frames)
}

/// A wrong parameter.
#[derive(Debug)]
pub struct Fault {
    pub key: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(key: &'static str, message: impl Into<String>) -> Self {
        Self { key, message: message.into() }
    }
}

pub fn positive(key: &'static str, value: f64) -> Result<(), Fault> {
    if value > 0.0 && value.is_finite() {
        return Ok(());
    }
    Err(Fault::new(key, format!("`{key}` must be a finite number above 0, not {value}")))
}

/// The fewest steps no longer than `step` that fill a duration, where rounding in their ratio adds none.
pub fn steps_in(duration: f64, step: f64) -> usize {
    (duration / step * (1.0 - 1e-12)).ceil() as usize
}

/// Refuses a `solver_step` that is too short for a run of this duration ever to end.
pub fn affordable(duration: f64, step: f64, interval: f64) -> Result<(), Fault> {
    positive("solver_step", step)?;
    let steps = duration / step.min(interval);
    if steps > 1e9 {
        let message = format!("a run would take {steps:.1e} steps of the solver, and the limit is 1e9");
        return Err(Fault::new("solver_step", message));
    }
    Ok(())
}

pub fn within<T: PartialOrd + Display>(key: &'static str, value: T, range: RangeInclusive<T>) -> Result<(), Fault> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Fault::new(key, format!("`{key}` must be from {} to {}, not {value}", range.start(), range.end())))
}
