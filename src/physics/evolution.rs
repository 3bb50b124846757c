//! An equation ∂w/∂t = −decay·w + tendency(w). Its solver and its residual are both made from these two terms.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use rand::Rng;
use rand_distr::StandardNormal;

use super::calculus::Grid;
use super::law::{FieldMap, StepResidual};
use super::simulation::{Event, Fault, Plan, affordable, positive, steps_in, stream, within};
use crate::fields::{Axis, Geometry, Layout, Variable};
use crate::tensor::hartley::hartley;

pub struct Evolution {
    /// Each mode's rate of decay. Where there is one, w is the field's Hartley modes; else it is the field.
    pub decay: Option<Tensor>,
    pub tendency: FieldMap,
}

impl Evolution {
    /// The midpoint rule's, over the time `step`: with z = decay·step/2,
    /// r = [w₁ − w₀ + z(w₀ + w₁) − step·tendency((w₀ + w₁)/2)] / (1 + z).
    pub fn residual(self, step: f64) -> StepResidual {
        Box::new(move |before, after| {
            let (before, after) = (self.transform(before)?, self.transform(after)?);
            let middle = ((&before + &after)? * 0.5)?;
            let mut residual = ((after - before)? - ((self.tendency)(&middle)? * step)?)?;
            if let Some(decay) = &self.decay {
                let damped = (residual + middle.broadcast_mul(&(decay * step)?)?)?;
                residual = damped.broadcast_div(&decay.affine(step / 2.0, 1.0)?)?;
            }
            self.transform(&residual)
        })
    }

    /// By fourth-order Runge-Kutta steps, with the decay integrated exactly.
    pub fn advance(&self, field: &Tensor, duration: f64, steps: usize) -> Result<Tensor> {
        let step = duration / steps as f64;
        let half = self.decay.as_ref().map(|decay| (decay * (-step / 2.0))?.exp()).transpose()?;
        let wait = |w: Tensor| half.as_ref().map_or_else(|| Ok(w.clone()), |half| w.broadcast_mul(half));
        let moved = |w: &Tensor, rate: &Tensor, share: f64| w + (rate * (share * step))?;
        let mut w = self.transform(field)?;
        for _ in 0..steps {
            let (a, waited) = ((self.tendency)(&w)?, wait(w.clone())?);
            let b = (self.tendency)(&wait(moved(&w, &a, 0.5)?)?)?;
            let c = (self.tendency)(&moved(&waited, &b, 0.5)?)?;
            let d = (self.tendency)(&wait(moved(&waited, &c, 1.0)?)?)?;
            let midway = moved(&wait(moved(&w, &a, 1.0 / 6.0)?)?, &(b + c)?, 1.0 / 3.0)?;
            w = moved(&wait(midway)?, &d, 1.0 / 6.0)?;
        }
        self.transform(&w)
    }

    /// Between the field and w, either way.
    fn transform(&self, values: &Tensor) -> Result<Tensor> {
        if self.decay.is_some() { hartley(values) } else { Ok(values.clone()) }
    }
}

/// What the simulations of such equations, all on a plane, have in common.
pub struct Course {
    pub seed: u64,
    pub runs: usize,
    pub frames: usize,
    pub interval: f64,
    pub solver_step: f64,
    /// The grid that is stored.
    pub grid: Grid,
}

impl Course {
    pub fn check(&self) -> Result<(), Fault> {
        within("runs", self.runs, 1..=1_000_000)?;
        within("frames", self.frames, 1..=1_000_000)?;
        self.grid.shape.iter().try_for_each(|&cells| within("shape", cells, 4..=4096))?;
        positive("interval", self.interval)?;
        affordable(self.interval * self.frames as f64, self.solver_step, self.interval)
    }

    /// `first` is the first cell's coordinate, in cells.
    pub fn plan(
        &self,
        name: &'static str,
        variables: Vec<Variable>,
        parameters: Vec<(&'static str, f64)>,
        first: f64,
    ) -> Plan {
        let Grid { shape, spacings, boundaries, .. } = &self.grid;
        let axis = |(axis, name): (usize, &str)| Axis {
            coordinates: Some((0..shape[axis]).map(|cell| (cell as f64 + first) * spacings[axis]).collect()),
            ..Axis::new(name, shape[axis], boundaries[axis])
        };
        let geometry = Geometry::Grid(["y", "x"].into_iter().enumerate().map(axis).collect());
        let times = (0..self.frames).map(|frame| frame as f64 * self.interval).collect();
        let layout = Layout { geometry, variables, time_units: None, simulated: true };
        Plan { name, layout, parameters, runs: self.runs, times, settling: 0 }
    }

    /// Standard normal values, which depend on nothing but the seed and the run.
    pub fn noise(&self, run: usize) -> impl FnMut() -> f64 + use<> {
        let mut random = stream(self.seed, run);
        move || random.sample(StandardNormal)
    }

    /// Advances `field`, and reports each variable's field as `stored` gives them for every frame.
    pub fn follow(
        &self,
        evolution: &Evolution,
        mut field: Tensor,
        stored: impl Fn(&Tensor) -> Result<Vec<Tensor>>,
        observe: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        for frame in 0..self.frames {
            if frame > 0 {
                field = evolution.advance(&field, self.interval, steps_in(self.interval, self.solver_step))?;
            }
            let values =
                stored(&field)?.into_iter().map(|field| field.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>());
            let values = values.collect::<Result<Vec<_>, _>>()?;
            let bounded = values.iter().flatten().all(|value| value.abs() < 1e6);
            ensure!(
                bounded,
                "the solution has blown up by frame {frame}: lower `solver_step` from {}",
                self.solver_step
            );
            observe(Event::Frame(frame, values))?;
        }
        Ok(())
    }
}

/// A random periodic field with the spectrum of Li et al. 2021, whose standard deviation on the unit square is 0.262.
pub fn smooth_field(grid: &Grid, mut noise: impl FnMut() -> f64) -> Result<Tensor> {
    let size = (2.0 * 343.0 * grid.shape.iter().product::<usize>() as f64).sqrt();
    let mode = |mode: &[usize]| match grid.squared_wavenumber(mode) {
        0.0 => 0.0,
        square => size * (square + 49.0).powf(-1.25) * noise(),
    };
    hartley(&grid.field(mode)?)
}
