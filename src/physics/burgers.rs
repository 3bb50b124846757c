//! Burgers' equation, u_t + (u²/2)_x = ν·u_xx, on the periodic unit interval, from the random fields of Li et al. 2021.
//!
//! The solver is pseudo-spectral, with fourth-order Runge-Kutta steps and diffusion integrated exactly. Modes that are
//! too fine for its grid, which the starting field has and loses almost at once, only diffuse.

use std::f64::consts::{SQRT_2, TAU};
use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use realfft::num_complex::Complex64;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calculus::Grid;
use super::evolution::Evolution;
use super::law::{Governs, StepResidual};
use super::scene::{Coefficient, Scene};
use super::simulation::{Event, Fault, Plan, Simulation, affordable, positive, steps_in, within};
use crate::fields::{Axis, Boundary, Geometry, Layout, Role, Variable};
use crate::tensor::hartley::hartley;

/// The starting field has the modes of 8192 points, whatever is stored, so that one seed gives one field.
const MODES: usize = 4096;
/// A front is taken to be resolved while the solver's last mode is below this share of the first frame's largest.
const LARGEST_TAIL: f64 = 1e-3;

/// One-dimensional advection of a velocity by itself, which steepens into fronts, against diffusion.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Burgers {
    /// Chooses the starting fields. The pipeline's seed does not, so that all of its seeds share one data set.
    seed: u64,
    /// Independent trajectories.
    runs: usize,
    /// Stored frames in each run, the first being the starting field.
    frames: usize,
    /// The time between frames.
    interval: f64,
    viscosity: f64,
    /// The stored points. They sample the solution, with no averaging.
    points: usize,
    /// The solver's points. A lower viscosity needs more.
    grid: usize,
    /// The longest step of the solver. By default half a cell at a speed of 1.
    solver_step: Option<f64>,
}

impl Default for Burgers {
    fn default() -> Self {
        Self {
            seed: 0,
            runs: 200,
            frames: 21,
            interval: 0.05,
            viscosity: 0.1 / TAU,
            points: 256,
            grid: 256,
            solver_step: None,
        }
    }
}

impl Burgers {
    fn step(&self) -> f64 {
        self.solver_step.unwrap_or(0.5 / self.grid as f64)
    }

    /// A draw from N(0, 625(−Δ + 25)⁻²) with no mean, as the c_k of u = Σ c_k·exp(2πikx) for k from 0.
    fn start(&self, run: usize) -> Vec<Complex64> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(run as u64);
        let mode = |k: usize| {
            let size = if k == 0 { 0.0 } else { 25.0 / SQRT_2 / ((TAU * k as f64).powi(2) + 25.0) };
            size * Complex64::new(rng.sample(StandardNormal), rng.sample(StandardNormal))
        };
        (0..MODES).map(mode).collect()
    }
}

impl Simulation for Burgers {
    fn check(&self) -> Result<(), Fault> {
        within("runs", self.runs, 1..=1_000_000)?;
        within("frames", self.frames, 1..=1_000_000)?;
        within("points", self.points, 4..=1 << 20)?;
        within("grid", self.grid, 16..=2 * MODES)?;
        positive("interval", self.interval)?;
        positive("viscosity", self.viscosity)?;
        affordable(self.interval * self.frames as f64, self.step(), self.interval)
    }

    fn plan(&self) -> Plan {
        let coordinates = Some((0..self.points).map(|point| point as f64 / self.points as f64).collect());
        let geometry = Geometry::Grid(vec![Axis { coordinates, ..Axis::new("x", self.points, Boundary::Periodic) }]);
        let variables = vec![Variable::scalar("u", Role::State)];
        Plan {
            name: "burgers",
            layout: Layout { geometry, variables, time_units: None, simulated: true },
            parameters: vec![("viscosity", self.viscosity)],
            runs: self.runs,
            times: (0..self.frames).map(|frame| frame as f64 * self.interval).collect(),
            settling: 0,
        }
    }

    fn run(&self, run: usize, observe: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let (mut modes, mut solver) = (self.start(run), Solver::new(self.grid, self.viscosity));
        let largest = modes.iter().map(|mode| mode.norm()).fold(0.0, f64::max);
        for frame in 0..self.frames {
            if frame > 0 {
                let tail = solver.advance(&mut modes, self.interval, steps_in(self.interval, self.step()))?;
                ensure!(
                    tail < LARGEST_TAIL * largest,
                    "run {run} is not resolved by frame {frame}: raise `grid` above {}, or lower `solver_step`",
                    self.grid
                );
            }
            observe(Event::Frame(frame, vec![sample(&modes, self.points)?.iter().map(|&u| u as f32).collect()]))?;
        }
        Ok(())
    }
}

/// The field's values at evenly spaced points, where each mode looks like one that the points can hold.
fn sample(modes: &[Complex64], points: usize) -> Result<Vec<f64>> {
    let (mut folded, mut values) = (vec![Complex64::ZERO; points / 2 + 1], vec![0.0; points]);
    folded[0] = modes[0];
    for (k, &mode) in modes.iter().enumerate().skip(1) {
        for (alias, mode) in [(k % points, mode), ((points - k % points) % points, mode.conj())] {
            folded.get_mut(alias).into_iter().for_each(|sum| *sum += mode);
        }
    }
    for real in [0, points / 2].into_iter().filter(|k| 2 * k % points == 0) {
        folded[real].im = 0.0;
    }
    RealFftPlanner::new().plan_fft_inverse(points).process(&mut folded, &mut values)?;
    Ok(values)
}

struct Solver {
    viscosity: f64,
    to_points: Arc<dyn ComplexToReal<f64>>,
    to_modes: Arc<dyn RealToComplex<f64>>,
    values: Vec<f64>,
    spectrum: Vec<Complex64>,
    scratch: Vec<Complex64>,
}

impl Solver {
    fn new(grid: usize, viscosity: f64) -> Self {
        let mut planner = RealFftPlanner::new();
        let (to_points, to_modes) = (planner.plan_fft_inverse(grid), planner.plan_fft_forward(grid));
        let scratch = vec![Complex64::ZERO; to_points.get_scratch_len().max(to_modes.get_scratch_len())];
        Self { viscosity, values: vec![0.0; grid], spectrum: to_modes.make_output_vec(), scratch, to_points, to_modes }
    }

    /// What diffusion leaves of mode k after this long.
    fn decay(&self, k: usize, duration: f64) -> f64 {
        (-self.viscosity * (TAU * k as f64).powi(2) * duration).exp()
    }

    /// −(u²/2)_x in each of the modes given, which are too few for the square to alias into them.
    fn advection(&mut self, modes: impl ExactSizeIterator<Item = Complex64>) -> Result<Vec<Complex64>> {
        let (count, factor) = (modes.len(), -0.5 * TAU / self.values.len() as f64);
        self.spectrum.iter_mut().zip(modes).for_each(|(place, mode)| *place = mode);
        self.spectrum[count..].fill(Complex64::ZERO);
        // A solution that has blown up must not be taken for one that is not real.
        self.spectrum[0].im = 0.0;
        self.to_points.process_with_scratch(&mut self.spectrum, &mut self.values, &mut self.scratch)?;
        self.values.iter_mut().for_each(|u| *u *= *u);
        self.to_modes.process_with_scratch(&mut self.values, &mut self.spectrum, &mut self.scratch)?;
        let derivative = |(k, square): (usize, &Complex64)| Complex64::new(-square.im, square.re) * (factor * k as f64);
        Ok(self.spectrum[..count].iter().enumerate().map(derivative).collect())
    }

    /// Returns the greatest size that the last mode on the grid has had after a step: NaN if it has blown up.
    fn advance(&mut self, modes: &mut [Complex64], duration: f64, steps: usize) -> Result<f64> {
        let (count, step, mut tail) = (self.values.len().div_ceil(3), duration / steps as f64, 0.0);
        let (u, fine) = modes.split_at_mut(count);
        fine.iter_mut().zip(count..).for_each(|(mode, k)| *mode *= self.decay(k, duration));
        let half: Vec<_> = (0..count).map(|k| self.decay(k, step / 2.0)).collect();
        for _ in 0..steps {
            let a = self.advection(u.iter().copied())?;
            let b = self.advection((0..count).map(|k| (u[k] + a[k] * (step / 2.0)) * half[k]))?;
            let c = self.advection((0..count).map(|k| u[k] * half[k] + b[k] * (step / 2.0)))?;
            let d = self.advection((0..count).map(|k| (u[k] * half[k] + c[k] * step) * half[k]))?;
            for (k, mode) in u.iter_mut().enumerate() {
                let midway = (*mode + a[k] * (step / 6.0)) * half[k] + (b[k] + c[k]) * (step / 3.0);
                *mode = midway * half[k] + d[k] * (step / 6.0);
            }
            let last = u[count - 1].norm_sqr();
            tail = if last <= tail { tail } else { last };
        }
        Ok(tail.sqrt())
    }
}

/// Burgers' equation on a periodic line. For PDEBench's files, `viscosity = { variable = "Nu", scale = 0.31831 }`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "BurgersTerms")]
pub struct Terms {
    viscosity: Coefficient,
}

impl Default for Terms {
    fn default() -> Self {
        Self { viscosity: Coefficient::variable("viscosity") }
    }
}

impl Governs for Terms {
    fn state(&self) -> (usize, &'static str) {
        (1, "the velocity alone")
    }

    fn varied(&self) -> Vec<&Coefficient> {
        vec![&self.viscosity]
    }

    fn residual(&self, scene: &Scene) -> Result<StepResidual> {
        Ok(evolution(&scene.periodic_grid(1)?, &scene.coefficient(&self.viscosity)?)?.residual(scene.step()))
    }
}

fn evolution(grid: &Grid, viscosity: &Tensor) -> Result<Evolution> {
    let fine = grid.padded();
    let (refine, slope) = (grid.transfer(&fine, None)?, fine.transfer(grid, Some(0))?);
    let tendency = move |modes: &Tensor| slope.of(&hartley(&(hartley(&refine.of(modes)?)?.sqr()? * -0.5)?)?);
    let decay = viscosity.broadcast_mul(&grid.field(|mode| grid.squared_wavenumber(mode))?)?;
    Ok(Evolution { decay: Some(decay), tendency: Box::new(tendency) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exact solution by the Cole-Hopf transform: the mean of (x − y)/t over y, weighed by
    /// exp(−(∫u₀ up to y + (x − y)²/2t)/2ν).
    fn cole_hopf(start: &[Complex64], viscosity: f64, time: f64, points: usize) -> Vec<f64> {
        const FINE: usize = 8192;
        let integral = |(k, mode): (usize, &Complex64)| mode / Complex64::new(0.0, TAU * k.max(1) as f64);
        let potential = sample(&start.iter().enumerate().map(integral).collect::<Vec<_>>(), FINE).unwrap();
        let at = |point: usize| {
            let (mut total, mut moment) = (0.0, 0.0);
            for y in 0..7 * FINE {
                let gap = point as f64 / points as f64 + 3.0 - y as f64 / FINE as f64;
                let weight = (-(potential[y % FINE] + gap * gap / (2.0 * time)) / (2.0 * viscosity)).exp();
                (total, moment) = (total + weight, moment + weight * gap / time);
            }
            moment / total
        };
        (0..points).map(at).collect()
    }

    fn error(start: &[Complex64], time: f64, steps: usize) -> f64 {
        let (Burgers { grid, viscosity, .. }, mut modes) = (Burgers::default(), start.to_vec());
        Solver::new(grid, viscosity).advance(&mut modes, time, steps).unwrap();
        let (found, exact) = (sample(&modes, 21).unwrap(), cole_hopf(start, viscosity, time, 21));
        let squares: f64 = found.iter().zip(&exact).map(|(found, exact)| (found - exact).powi(2)).sum();
        (squares / exact.iter().map(|exact| exact * exact).sum::<f64>()).sqrt()
    }

    #[test]
    fn a_steepening_sine_converges_to_the_exact_solution_at_fourth_order() {
        let mut sine = vec![Complex64::ZERO; MODES];
        sine[1].im = -0.5;
        let (coarse, fine) = (error(&sine, 0.3, 200), error(&sine, 0.3, 400));
        assert!(fine < 1e-8 && (13.0..19.0).contains(&(coarse / fine)), "{coarse:e} {fine:e}");
    }

    #[test]
    fn the_exact_solution_has_a_residual_of_third_order_in_the_step() -> Result<()> {
        let (grid, mut sine) =
            (Grid::even(&[64], 1.0, Boundary::Periodic, candle_core::DType::F64), vec![Complex64::ZERO; 2]);
        sine[1].im = -0.5;
        let at = |time| Tensor::from_vec(cole_hopf(&sine, 0.05, time, 64), (1, 64, 1), &grid.device);
        let (before, viscosity) = (at(0.1)?, grid.field(|_| 0.05)?);
        let size = |step| {
            let residual = evolution(&grid, &viscosity)?.residual(step)(&before, &at(0.1 + step)?)?;
            crate::tensor::check::error(&(residual + &before)?, &before)
        };
        assert!((7.0..9.0).contains(&(size(0.01)? / size(0.005)?)) && size(0.01)? < 1e-3);
        Ok(())
    }

    #[test]
    fn the_default_steps_follow_the_exact_solution_from_random_fields() {
        for run in 0..4 {
            let error = error(&Burgers::default().start(run), 1.0, 512);
            println!("run {run}: relative error {error:.1e}");
            assert!(error < 1e-7);
        }
    }

    #[test]
    fn starting_fields_have_the_published_spread_and_are_sampled_exactly() {
        let field = |run, points| sample(&Burgers::default().start(run), points).unwrap();
        let variance = (0..500).flat_map(|run| field(run, 8)).map(|u| u * u).sum::<f64>() / 4000.0;
        assert!((variance.sqrt() - 0.594).abs() < 0.03, "{variance}");
        assert!(
            field(0, 8192).iter().step_by(1024).zip(field(0, 8)).all(|(fine, coarse)| (fine - coarse).abs() < 1e-12)
        );
    }

    #[test]
    fn a_front_too_sharp_for_the_grid_names_the_cure() {
        for task in [
            Burgers { viscosity: 1e-4, ..Burgers::default() },
            Burgers { viscosity: 1e-3, solver_step: Some(0.05), ..Burgers::default() },
        ] {
            let error = task.run(0, &mut |_| Ok(())).unwrap_err().to_string();
            assert!(error.contains("not resolved") && error.contains("`grid`"), "{error}");
        }
    }
}
