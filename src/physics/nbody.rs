//! Charged particles of unit mass in open space: the benchmark of Kipf et al. 2018, as Satorras et al. 2021 run it.
//!
//! Forces are not softened, so a close encounter is not resolved and does not conserve energy.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{StandardNormal, UnitSphere};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::law::{Governs, StepResidual};
use super::scene::{Coefficient, Scene};
use super::simulation::{Event, Fault, Plan, Simulation, affordable, positive, steps_in, within};
use crate::fields::{Geometry, Layout, Role, Variable};

const STARTING_SPEED: f64 = 0.5;
/// Each component of a particle's total force is clipped to this.
const GREATEST_FORCE: f64 = 100.0;

type Vector = [f64; 3];

/// Charges of ±1 that attract and repel by Coulomb's law, in three dimensions.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Nbody {
    /// Chooses the starting states. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run.
    frames: usize,
    /// The time between frames.
    interval: f64,
    /// The time that passes before the first frame.
    spin_up: f64,
    /// They start at the same density, however many they are.
    particles: usize,
    /// The longest step of the solver.
    solver_step: f64,
}

impl Default for Nbody {
    fn default() -> Self {
        Self { seed: 0, runs: 1000, frames: 49, interval: 0.1, spin_up: 0.1, particles: 5, solver_step: 1e-3 }
    }
}

impl Nbody {
    fn start(&self, run: usize) -> Charges {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(run as u64);
        let (spread, mut system) = ((self.particles as f64 / 5.0).cbrt(), Charges::default());
        for _ in 0..self.particles {
            system.charges.push(if rng.random() { 1.0 } else { -1.0 });
            system.positions.push([(); 3].map(|()| spread * rng.sample::<f64, _>(StandardNormal)));
            system.velocities.push(rng.sample::<Vector, _>(UnitSphere).map(|along| STARTING_SPEED * along));
        }
        system
    }

    /// The spin-up goes in pieces no longer than a frame's, so that it shows progress and can be interrupted.
    fn spin_up_pieces(&self) -> usize {
        steps_in(self.spin_up, self.interval)
    }
}

impl Simulation for Nbody {
    fn check(&self) -> Result<(), Fault> {
        within("runs", self.runs, 1..=1_000_000)?;
        within("frames", self.frames, 1..=1_000_000)?;
        within("particles", self.particles, 2..=1024)?;
        within("spin_up", self.spin_up, 0.0..=1e6)?;
        positive("interval", self.interval)?;
        affordable(self.spin_up + self.interval * self.frames as f64, self.solver_step, self.interval)
    }

    fn plan(&self) -> Plan {
        let components = vec!["x".to_owned(), "y".to_owned(), "z".to_owned()];
        let vector =
            |name| Variable { components: components.clone(), vector: true, ..Variable::scalar(name, Role::State) };
        let variables = vec![vector("position"), vector("velocity"), Variable::scalar("charge", Role::Static)];
        Plan {
            name: "nbody",
            layout: Layout {
                geometry: Geometry::Particles(self.particles),
                variables,
                time_units: None,
                simulated: true,
            },
            parameters: Vec::new(),
            runs: self.runs,
            times: (0..self.frames).map(|frame| self.spin_up + frame as f64 * self.interval).collect(),
            settling: self.spin_up_pieces(),
        }
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let mut system = self.start(run);
        // The steps are shared out among the pieces, so that their length does not depend on `interval`.
        let (steps, pieces) = (steps_in(self.spin_up, self.solver_step), self.spin_up_pieces());
        for piece in 0..pieces {
            system.advance((piece + 1) * steps / pieces - piece * steps / pieces, self.spin_up / steps as f64);
            observe(Event::Settling)?;
        }
        let steps = steps_in(self.interval, self.solver_step);
        for frame in 0..self.frames {
            if frame > 0 {
                system.advance(steps, self.interval / steps as f64);
            }
            let variables = [system.positions.as_flattened(), system.velocities.as_flattened(), &system.charges];
            observe(Event::Frame(
                frame,
                variables.map(|values| values.iter().map(|&value| value as f32).collect()).into(),
            ))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Charges {
    charges: Vec<f64>,
    positions: Vec<Vector>,
    velocities: Vec<Vector>,
}

impl Charges {
    /// Σ_j q_i·q_j·r/|r|³ with r = x_i − x_j, not yet clipped.
    fn forces(&self, forces: &mut [Vector]) {
        forces.fill([0.0; 3]);
        for i in 0..self.charges.len() {
            for j in 0..i {
                let offset: Vector = std::array::from_fn(|axis| self.positions[i][axis] - self.positions[j][axis]);
                let square: f64 = offset.iter().map(|along| along * along).sum();
                let strength = self.charges[i] * self.charges[j] / (square * square.sqrt());
                for (axis, along) in offset.into_iter().enumerate() {
                    forces[i][axis] += strength * along;
                    forces[j][axis] -= strength * along;
                }
            }
        }
    }

    /// By the symplectic Euler method: the velocity first, and then the position.
    fn advance(&mut self, steps: usize, step: f64) {
        let mut forces = vec![[0.0; 3]; self.charges.len()];
        for _ in 0..steps {
            self.forces(&mut forces);
            let motion = self.positions.as_flattened_mut().iter_mut().zip(self.velocities.as_flattened_mut());
            for ((position, velocity), force) in motion.zip(forces.as_flattened()) {
                *velocity += step * force.clamp(-GREATEST_FORCE, GREATEST_FORCE);
                *position += step * *velocity;
            }
        }
    }
}

/// Newton's law for charges of unit mass, in three dimensions.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "NbodyTerms")]
pub struct Terms {
    charge: Coefficient,
    /// Added in quadrature to each distance. A close encounter has no gradient to learn from without it.
    softening: f64,
}

impl Default for Terms {
    fn default() -> Self {
        Self { charge: Coefficient::variable("charge"), softening: 0.1 }
    }
}

impl Governs for Terms {
    fn state(&self) -> (usize, &'static str) {
        (6, "three components of position and then three of velocity")
    }

    fn varied(&self) -> Vec<&Coefficient> {
        Vec::new()
    }

    fn residual(&self, scene: &Scene) -> Result<StepResidual> {
        ensure!(
            scene.batch.geometry.axes().is_err() && scene.present.is_none(),
            "it needs particles, none of them missing"
        );
        ensure!(self.softening > 0.0, "`softening` must be above 0");
        let (batch, particles, _) = scene.frames[0].dims3()?;
        residual(&scene.coefficient(&self.charge)?.broadcast_as((batch, particles, 1))?, self.softening, scene.step())
    }
}

/// Simpson's rule over a step h, with the midpoint x_m = (x₀ + x₁)/2 + h(v₀ − v₁)/8:
/// r_x = x₁ − x₀ − h·v₀ − h²(a₀ + 2a_m)/6, and r_v = v₁ − v₀ − h(a₀ + 4a_m + a₁)/6.
fn residual(charges: &Tensor, softening: f64, h: f64) -> Result<StepResidual> {
    let products = charges.unsqueeze(2)?.broadcast_mul(&charges.unsqueeze(1)?)?;
    let force = move |x: &Tensor| {
        let offsets = x.unsqueeze(2)?.broadcast_sub(&x.unsqueeze(1)?)?;
        let squares = (offsets.sqr()?.sum_keepdim(3)? + softening * softening)?;
        offsets
            .broadcast_mul(&(&products / (squares.sqrt()? * squares)?)?)?
            .sum(2)?
            .clamp(-GREATEST_FORCE, GREATEST_FORCE)
    };
    Ok(Box::new(move |before, after| {
        let [x0, v0, x1, v1] =
            [before.narrow(2, 0, 3)?, before.narrow(2, 3, 3)?, after.narrow(2, 0, 3)?, after.narrow(2, 3, 3)?];
        let (moved, gained) = ((&x1 - &x0)?, (v1 - &v0)?);
        let middle = ((&x0 + (&moved * 0.5)?)? - (&gained * (h / 8.0))?)?;
        let (a0, a_m, a1) = (force(&x0)?, force(&middle)?, force(&x1)?);
        let position = ((moved - (v0 * h)?)? - ((&a0 + (&a_m * 2.0)?)? * (h * h / 6.0))?)?;
        let velocity = (gained - (((a0 + (a_m * 4.0)?)? + a1)? * (h / 6.0))?)?;
        Ok(Tensor::cat(&[position, velocity], 2)?.contiguous()?)
    }))
}

#[cfg(test)]
mod tests {
    use std::f64::consts::SQRT_2;

    use super::*;

    /// Two particles on either side of the origin.
    fn pair(charges: [f64; 2], position: Vector, velocity: Vector) -> Charges {
        let both = |vector: Vector| vec![vector, vector.map(|along| -along)];
        Charges { charges: charges.into(), positions: both(position), velocities: both(velocity) }
    }

    #[test]
    fn opposite_charges_converge_to_their_circular_orbit_at_first_order() {
        // One apart, each is pulled by a force of 1 on a circle of radius ½, so ω² = 2.
        let error = |steps: usize| {
            let mut system = pair([1.0, -1.0], [0.5, 0.0, 0.0], [0.0, 0.3 * SQRT_2, 0.4 * SQRT_2]);
            system.advance(steps, 2.0 / steps as f64);
            let (sine, cosine) = (2.0 * SQRT_2).sin_cos();
            let exact = [0.5 * cosine, 0.3 * sine, 0.4 * sine];
            system.positions[0].iter().zip(exact).map(|(found, exact)| (found - exact).powi(2)).sum::<f64>().sqrt()
        };
        assert!(
            error(2000) < 2e-3 && (error(2000) / error(4000) - 2.0).abs() < 0.02,
            "{} {}",
            error(2000),
            error(4000)
        );
    }

    #[test]
    fn the_solvers_own_steps_have_a_small_residual() -> Result<()> {
        let mut system = pair([1.0, -1.0], [0.5, 0.1, 0.0], [0.1, 0.4, 0.5]);
        let state = |system: &Charges| {
            let values = system.positions.iter().zip(&system.velocities).flat_map(|(x, v)| x.iter().chain(v).copied());
            Tensor::from_iter(values, &candle_core::Device::Cpu)?.reshape((1, 2, 6))
        };
        let before = state(&system)?;
        system.advance(20_000, 1e-5);
        let residual = residual(&Tensor::new(&[[[1.0], [-1.0]]], before.device())?, 1e-4, 0.2)?;
        let size = |after: &Tensor| crate::tensor::check::error(&(residual(&before, after)? + &before)?, &before);
        assert!(size(&state(&system)?)? < 1e-4 && size(&before)? > 0.1);
        crate::tensor::check::finite_differences(&[before.clone(), state(&system)?], |x| residual(&x[0], &x[1]))
    }

    #[test]
    fn like_charges_fly_apart_on_time_and_a_great_force_is_clipped() {
        // From rest one apart, they are d apart after (√(d(d − 1)) + acosh √d)/2.
        let mut system = pair([-1.0, -1.0], [0.5, 0.0, 0.0], [0.0; 3]);
        system.advance(10_000, (6.0_f64.sqrt() + 3.0_f64.sqrt().acosh()) / 2.0 / 10_000.0);
        assert!((system.positions[0][0] - 1.5).abs() < 2e-4, "{:?}", system.positions);
        let mut close = pair([1.0, 1.0], [1e-3, -1e-3, 0.0], [0.0; 3]);
        close.advance(1, 1e-3);
        assert_eq!(close.velocities[0], [0.1, -0.1, 0.0]);
    }

    #[test]
    fn coasting_has_the_error_of_the_published_table() {
        let task = Nbody { frames: 2, spin_up: 3.1, interval: 1.0, ..Nbody::default() };
        let (mut moves, mut speeds, mut both) = (0.0, 0.0, 0.0);
        for run in 0..2000 {
            let mut frames = Vec::new();
            let mut keep = |event| {
                if let Event::Frame(_, values) = event {
                    frames.push(values);
                }
                Ok(())
            };
            task.run(run, &mut keep).unwrap();
            for ((after, before), velocity) in frames[1][0].iter().zip(&frames[0][0]).zip(&frames[0][1]) {
                let (moved, velocity) = (f64::from(after - before), f64::from(*velocity));
                (moves, speeds, both) = (moves + moved * moved, speeds + velocity * velocity, both + moved * velocity);
            }
        }
        // Satorras et al. give 0.0819; 2000 runs have a standard error of 0.003.
        let error = (moves - both * both / speeds) / (2000.0 * 15.0);
        assert!((0.077..0.093).contains(&error), "{error}");
    }
}
