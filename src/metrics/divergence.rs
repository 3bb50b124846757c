//! The divergence of the velocity, ∂u/∂x + ∂v/∂y + ∂w/∂z, as its mean size and its root mean square. The truth's stand
//! beside them, since no scheme but the solver's own finds none there.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::derivative::{AlongAxis, Ends, Spectral, Stencil};
use super::metric::{Definition, Measure};
use super::sequence::Sequence;
use super::sums::sums;
use super::tally::{Formula, Reading, Slice, Tally, whole_then_each};
use crate::fields::{Axis, Boundary, Channel, Geometry};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Divergence {
    scheme: Scheme,
    /// The distance between cells along x, in place of that of the coordinates.
    dx: Option<f64>,
    dy: Option<f64>,
    dz: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Scheme {
    /// Central differences, which wrap around on periodic axes and are one-sided at the ends of the others.
    #[default]
    Central,
    /// Central differences that wrap around on every axis.
    CentralPeriodic,
    /// Central differences, one-sided and of second order at the ends of every axis.
    CentralOneSidedOrder2,
    /// Central differences, smoothed by (1, 2, 1)/4 across the other axes, with edge values repeated.
    SobelReplicate,
    /// By Fourier transform, for a periodic grid.
    Spectral,
}

impl Definition for Divergence {
    fn check(&self) -> Result<()> {
        for (key, spacing) in [("dx", self.dx), ("dy", self.dy), ("dz", self.dz)] {
            ensure!(spacing.is_none_or(f64::is_normal), "`{key}` must be a number other than 0");
        }
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![
            Reading::error(label, Formula::Mean),
            Reading { parts: 1..2, ..Reading::error(&format!("{label}_rms"), Formula::RootMean) },
            Reading::companion(&format!("{label}_truth"), Formula::Mean, 2),
            Reading::companion(&format!("{label}_truth_rms"), Formula::RootMean, 3),
        ]
    }

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let operator = self.on(geometry, channels)?;
        let sizes = move |sequence: &Sequence| {
            let (mut sizes, mut squares) = (Vec::new(), Vec::new());
            operator.each_frame(sequence, |map| {
                let ([size, square], count) = sums(map, map, |value, _| [value.abs(), value * value]);
                sizes.push(Tally::sum(size, count));
                squares.push(Tally::sum(square, count));
            });
            [whole_then_each(sizes), whole_then_each(squares)]
        };
        Ok(Box::new(move |forecast, truth| [forecast, truth].into_iter().flat_map(&sizes).collect()))
    }

    fn has(&self, (_, channel): Slice) -> bool {
        channel.is_none()
    }

    fn of_velocity(&self) -> bool {
        true
    }
}

/// For each axis, the channel that points along it and the maps that it goes through in turn.
pub(super) struct Operator(Vec<(usize, Vec<Box<dyn AlongAxis>>)>);

impl Divergence {
    pub(super) fn on(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Operator> {
        let all = geometry.axes()?;
        let stride = |index: usize| all[index + 1..].iter().map(|axis| axis.size).product::<usize>();
        let axes: Vec<_> =
            (0..all.len()).map(|index| (&all[index], stride(index))).filter(|one| one.0.size > 1).collect();
        let term = |&(axis, stride): &(&Axis, usize)| {
            let Axis { name, size: length, .. } = axis;
            ensure!(*length >= 3, "axis {name} has {length} cells, and a derivative needs 3");
            let channel = channels.iter().position(|channel| channel.along.as_ref() == Some(name));
            let channel = channel.with_context(|| format!("the velocity has no component along {name}"))?;
            let (length, spacing) = (*length, self.spacing(axis)?);
            let difference = |ends| Stencil { weights: [-0.5 / spacing, 0.0, 0.5 / spacing], ends, length, stride };
            let mut maps: Vec<Box<dyn AlongAxis>> = vec![match self.scheme {
                Scheme::Central if axis.boundary == Boundary::Periodic => Box::new(difference(Ends::Wrap)),
                Scheme::CentralPeriodic => Box::new(difference(Ends::Wrap)),
                Scheme::Central | Scheme::CentralOneSidedOrder2 => Box::new(difference(Ends::Extrapolate)),
                Scheme::SobelReplicate => Box::new(difference(Ends::Repeat)),
                Scheme::Spectral => Box::new(Spectral::new(length, stride, spacing)),
            }];
            for &(other, stride) in axes.iter().filter(|one| self.scheme == Scheme::SobelReplicate && one.0 != axis) {
                let (weights, length) = ([0.25, 0.5, 0.25], other.size);
                maps.push(Box::new(Stencil { weights, ends: Ends::Repeat, length, stride }));
            }
            Ok((channel, maps))
        };
        Ok(Operator(axes.iter().map(term).collect::<Result<_>>()?))
    }

    /// Negative where the coordinates fall, as latitudes often do.
    fn spacing(&self, axis: &Axis) -> Result<f64> {
        let given = match axis.name.as_str() {
            "x" => self.dx,
            "y" => self.dy,
            _ => self.dz,
        };
        let falls = axis.coordinates.as_ref().is_some_and(|along| along.first() > along.last());
        given.map_or_else(|| Ok(axis.even_spacing()? * if falls { -1.0 } else { 1.0 }), Ok)
    }
}

impl Operator {
    /// Shows each frame's divergence, which is missing wherever a missing cell enters it.
    pub(super) fn each_frame(&self, sequence: &Sequence, mut visit: impl FnMut(&[f64])) {
        let cells = sequence.cells();
        let [mut total, mut plane, mut next] = [(); 3].map(|()| vec![0.0; cells]);
        for frame in sequence.values.chunks_exact(sequence.channels * cells) {
            total.fill(0.0);
            for (channel, maps) in &self.0 {
                plane.iter_mut().zip(&frame[channel * cells..]).for_each(|(wide, &value)| *wide = value.into());
                for map in &maps[1..] {
                    next.fill(0.0);
                    map.add_to(&mut next, &plane);
                    std::mem::swap(&mut plane, &mut next);
                }
                maps[0].add_to(&mut total, &plane);
            }
            visit(&total);
        }
    }
}
