//! When and where a Boussinesq flow is stored: what convection and fire have in common.

use anyhow::{Result, ensure};

use super::boussinesq::{Flow, Layer};
use super::simulation::{Event, Fault, Plan, affordable, positive, within};
use crate::fields::{Axis, Boundary, Geometry, Layout, Variable};

pub struct Recording {
    pub layer: Layer,
    pub runs: usize,
    pub frames: usize,
    pub interval: f64,
    pub spin_up: f64,
    /// The solver's longest.
    pub step: f64,
    /// The stored rows and columns, which start at the layer's lower left corner.
    pub shape: [usize; 2],
    /// The solver's rows and columns in a stored cell. The first is even, so that one row is at the cell's centre.
    pub strides: [usize; 2],
}

impl Recording {
    pub fn check(&self) -> Result<(), Fault> {
        within("runs", self.runs, 1..=100_000)?;
        within("frames", self.frames, 1..=1_000_000)?;
        within("spin_up", self.spin_up, 0.0..=1e6)?;
        positive("interval", self.interval)?;
        affordable(self.spin_up + self.interval * self.frames as f64, self.step, self.interval)
    }

    /// `boundaries` are those of what is stored, along y and x.
    pub fn plan(
        &self,
        name: &'static str,
        boundaries: [Boundary; 2],
        variables: Vec<Variable>,
        parameters: Vec<(&'static str, f64)>,
    ) -> Plan {
        let axis = |axis: usize, name, cell: f64| Axis {
            coordinates: Some(self.along(axis).map(|point| point as f64 * cell).collect()),
            ..Axis::new(name, self.shape[axis], boundaries[axis])
        };
        let geometry = Geometry::Grid(vec![axis(0, "y", self.layer.dy()), axis(1, "x", self.layer.dx())]);
        Plan {
            name,
            layout: Layout { geometry, variables, time_units: None, simulated: true },
            parameters,
            runs: self.runs,
            times: (0..self.frames).map(|frame| self.spin_up + frame as f64 * self.interval).collect(),
            settling: self.spin_up_pieces(),
        }
    }

    /// The solver's row and column at each stored point.
    pub fn points(&self) -> impl Iterator<Item = (usize, usize)> {
        self.along(0).flat_map(|row| self.along(1).map(move |column| (row, column)))
    }

    /// Advances `flow`, and reports each variable's values as `stored` gives them for every frame.
    pub fn follow(
        &self,
        run: usize,
        mut flow: Flow,
        stored: impl Fn(&Flow) -> Vec<Vec<f32>>,
        observe: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (step, mut time) = (self.step, 0.0);
        let mut advance = |flow: &mut Flow, duration: f64| {
            flow.advance(duration, step);
            time += duration;
            ensure!(
                !flow.has_blown_up(),
                "run {run} blew up before time {time:.1}: set `solver_step` below {step:.3e}, or use a finer grid"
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
            observe(Event::Frame(frame, stored(&flow)))?;
        }
        Ok(())
    }

    fn along(&self, axis: usize) -> impl Iterator<Item = usize> {
        let first = if axis == 0 { self.strides[0] / 2 } else { 0 };
        (first..).step_by(self.strides[axis]).take(self.shape[axis])
    }

    /// The spin-up goes in pieces no longer than a frame's, so that it shows progress and can be interrupted.
    fn spin_up_pieces(&self) -> usize {
        (self.spin_up / self.interval).ceil() as usize
    }
}
