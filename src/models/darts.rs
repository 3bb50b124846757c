//! DARTS (Ruzanski et al. 2011), which has no weights: it fits one smooth, steady flow to each channel's history, and
//! carries the last frame along it.
//!
//! The flow's few Fourier modes minimise the square of ∂I/∂t + w·∇I over the low modes of I. The paper sums that square
//! over wavenumbers; here it is summed over cells, which by Parseval's theorem comes to the same.

use std::f64::consts::{PI, TAU};

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use ndarray::{Array1, Array2, ArrayView2, ArrayView5, s};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::frames::fixed_map;
use crate::tensor::advect::advect;
use crate::tensor::dense::Linear;
use crate::tensor::dropout::Dropout;
use crate::tensor::least_squares::solve_truncated;
use crate::tensor::pointwise::{add, join};
use crate::tensor::rearrange::channels;
use crate::tensor::separable::{AxisMap, Separable};
use crate::tensor::{Parameters, Scope, stencil};

/// Directions of the normal matrix that are weaker than this share of the strongest are left out.
const CUTOFF: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Darts")]
pub struct Settings {
    /// The highest wavenumber of the frames that is used, as far as the grid holds it.
    pub modes: usize,
    /// The highest frequency in time. A history of no more than twice this is too short for a transform, and
    /// differences between its frames stand in.
    pub time_modes: usize,
    /// The highest wavenumber of the flow.
    pub flow_modes: usize,
    /// The share of the flow's modes that is dropped.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { modes: 50, time_modes: 4, flow_modes: 2, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("modes", self.modes, 1..=512)?;
        within("time_modes", self.time_modes, 1..=64)?;
        within("flow_modes", self.flow_modes, 0..=6)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        layout.plane("darts")?;
        ensure!(
            layout.frames.history > 1,
            "`darts` needs a `history` of 2 or more to see motion in, and the windows have 1"
        );
        Ok(Box::new(Darts {
            settings: self.clone(),
            layout: layout.clone(),
            in_time: self.in_time(layout, scope)?,
            dropout: Dropout::new(scope, self.dropout),
            outputs: layout.outputs_of_forecasts(scope)?,
        }))
    }
}

impl Settings {
    /// From the inputs to I at several moments, and then to ∂I/∂t at the same.
    fn in_time(&self, layout: &Layout, scope: &Scope) -> Result<Linear> {
        let (history, channels) = (layout.frames.history, layout.frames.channels());
        let spectral = history > 2 * self.time_modes;
        let moments = if spectral { history } else { history - 1 };
        let weight = |is_rate: bool, moment: usize, frame: usize| {
            if !spectral {
                let (before, after) = (f64::from(frame == moment), f64::from(frame == moment + 1));
                return if is_rate { after - before } else { (after + before) / 2.0 };
            }
            let term = |mode: usize| {
                let frequency = TAU * mode as f64 / history as f64;
                let (sin, cos) = (frequency * (moment as f64 - frame as f64)).sin_cos();
                f64::from(1 + u8::from(mode > 0)) * if is_rate { -frequency * sin } else { cos }
            };
            (0..=self.time_modes).map(term).sum::<f64>() / history as f64
        };
        fixed_map(scope, [layout.inputs, 2 * moments * channels], |input, output| {
            let (place, channel) = (output / channels, output % channels);
            let term = |frame| {
                weight(place >= moments, place % moments, frame)
                    * f64::from(layout.frames.weight(input, frame, channel))
            };
            (0..history).map(term).sum::<f64>()
        })
    }
}

/// One of the flow's modes along an axis: the sum of a cosine and a sine.
fn wave(modes: usize, mode: usize, cells: usize, cell: usize) -> f64 {
    let (sin, cos) = (TAU * (mode as f64 - (modes / 2) as f64) * cell as f64 / cells as f64).sin_cos();
    cos + sin
}

/// Maps are made as they are needed, so that the flow is fitted to the whole of any grid.
fn map(x: &Tensor, along: impl Fn(usize) -> AxisMap) -> Result<Tensor> {
    let constants = Parameters::from_tensors([], x.dtype(), x.device())?;
    Separable::new(&constants.detached(), [0, 1].map(along))?.forward(x)
}

/// The low modes of an axis: waves, or cosines where its ends do not meet, since a jump there would pass for an edge
/// that stands still.
struct Band {
    cells: usize,
    periodic: bool,
    count: usize,
}

impl Band {
    fn new(cells: usize, periodic: bool, modes: usize) -> Self {
        Self { cells, periodic, count: (2 * modes + 1).min(if periodic { cells - 1 + cells % 2 } else { cells }) }
    }

    /// From orthonormal modes to the values in the cells, or to their slopes.
    fn synthesis(&self, slopes: bool) -> AxisMap {
        let cells = self.cells as f64;
        AxisMap::new(self.cells, self.count, |cell, mode| {
            let (frequency, phase, square) = match self.periodic {
                true => (TAU * (mode as f64 - (self.count / 2) as f64) / cells, -PI / 4.0, 2.0),
                false => (PI * mode as f64 / cells, 0.0, if mode == 0 { 1.0 } else { 2.0 }),
            };
            let (sin, cos) = (frequency * (cell as f64 + 0.5) + phase).sin_cos();
            (square / cells).sqrt() * if slopes { -frequency * sin } else { cos }
        })
    }
}

struct Darts {
    settings: Settings,
    layout: Layout,
    in_time: Linear,
    dropout: Dropout,
    outputs: Linear,
}

impl Darts {
    /// `[2, modes, modes]`, flattened, from the sum over time in each cell of the product of two of ∂I/∂y, ∂I/∂x, ∂I/∂t.
    fn fit(&self, product: impl Fn(usize, usize) -> Array2<f64>) -> Array1<f64> {
        let side = 2 * self.settings.flow_modes + 1;
        let pairs = |weights: ArrayView2<f64>| {
            let waves =
                Array2::from_shape_fn((weights.ncols(), side), |(cell, mode)| wave(side, mode, weights.ncols(), cell));
            let pairs = Array2::from_shape_fn((side * side, waves.nrows()), |(pair, cell)| {
                waves[[cell, pair / side]] * waves[[cell, pair % side]]
            });
            Array2::from_shape_fn((weights.nrows(), side * side), |(line, pair)| {
                weights.row(line).dot(&pairs.row(pair))
            })
        };
        // The sum over cells of the product times two modes, as `[pair across, pair down]`.
        let sums = |one, other| pairs(pairs(product(one, other).view()).t());
        let (modes, sums) = (side * side, [0, 1].map(|one| [0, 1, 2].map(|other| sums(one, other))));
        let entry = |one: usize, term: usize, mode: usize| {
            sums[one / modes][term][[one % side * side + mode % side, one % modes / side * side + mode / side]]
        };
        let normal =
            Array2::from_shape_fn((2 * modes, 2 * modes), |(one, other)| entry(one, other / modes, other % modes));
        // The middle mode is the constant.
        solve_truncated(normal, Array1::from_shape_fn(2 * modes, |one| -entry(one, 2, modes / 2)), CUTOFF)
    }
}

impl Backbone for Darts {
    /// The modes of each channel's flow down, and then across. The context is the last frame.
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let ((batch, rows, columns, _), width) = (input.dims4()?, self.layout.frames.channels());
        let band = |axis: usize| Band::new([rows, columns][axis], self.layout.periodic[axis], self.settings.modes);
        let modes = map(&self.in_time.forward(&input.detach())?, |axis| band(axis).synthesis(false).transposed())?;
        let (half, side) = (modes.dim(3)? / 2, 2 * self.settings.flow_modes + 1);
        let term = |index: usize| {
            let cells = map(&channels(&modes, index / 2 * half..(index / 2 + 1) * half)?, |axis| {
                band(axis).synthesis(axis == index)
            })?;
            anyhow::Ok(cells.to_dtype(DType::F64)?.flatten_all()?.to_vec1::<f64>()?)
        };
        let values = [term(0)?, term(1)?, term(2)?];
        let view = |term: usize| ArrayView5::from_shape((batch, rows, columns, half / width, width), &values[term]);
        let (terms, mut flows) = ([view(0)?, view(1)?, view(2)?], Vec::new());
        for (sample, channel) in ndarray::indices((batch, width)) {
            let of = |term: usize| terms[term].slice(s![sample, .., .., .., channel]);
            flows.extend(self.fit(|one, other| (&of(one) * &of(other)).sum_axis(ndarray::Axis(2))));
        }
        let flows = Tensor::from_vec(flows, (batch, width, 2, side * side), input.device())?.to_dtype(input.dtype())?;
        let value = self.dropout.forward(&flows.permute((0, 3, 2, 1))?.reshape((batch, ()))?, seeds)?;
        Ok(Latent {
            value: value.reshape((batch, side, side, 2 * width))?,
            context: vec![self.layout.last_frame(input)?],
        })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        let (cells, side) = (stencil::grid(&latent.context[0])?.1, latent.value.dim(1)?);
        let flow = map(&latent.value, |axis| {
            AxisMap::new(cells[axis], side, |cell, mode| wave(side, mode, cells[axis], cell))
        })?;
        let (width, periodic) = (self.layout.frames.channels(), &self.layout.periodic);
        let (down, across) = (channels(&flow, 0..width)?, channels(&flow, width..2 * width)?);
        let upstream = |by: &Tensor| join(&[&advect(&down, by, periodic)?, &advect(&across, by, periodic)?]);
        let (mut travelled, mut frames) = (flow.zeros_like()?, latent.context.clone());
        for _ in 0..self.layout.frames.horizon {
            // The midpoint rule. Every lead samples the last frame itself, so that blur does not build up.
            travelled = add(&travelled, &upstream(&add(&travelled, &(upstream(&travelled)? * 0.5)?)?)?)?;
            frames.push(advect(&latent.context[0], &travelled, periodic)?);
        }
        self.outputs.forward(&join(&frames.iter().collect::<Vec<_>>())?)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::Frames;
    use crate::models::testing::{field, fresh};
    use crate::tensor::check::error;

    /// The mean flow found in a pattern that moves by `speed`, and the forecast's error relative to persistence's.
    fn track(settings: &Settings, history: usize, periodic: bool, speed: [f64; 2]) -> Result<(Vec<f64>, f64)> {
        let frame = |time: usize| {
            field([32; 2], |y, x| {
                let [y, x] = [y - speed[0] * time as f64, x - speed[1] * time as f64].map(|place| TAU * place / 32.0);
                (x + y).sin() + (2.0 * x - y + 1.0).cos() + 0.5 * (x + 3.0 * y).sin()
            })
        };
        let frames = Frames { history, horizon: 2, changes: vec![1.0] };
        let layout = Layout { frames, ..Layout::grid(&[32; 2], &[periodic; 2], history, 2) };
        let (network, parameters) = fresh(|scope| settings.build(&layout, scope))?;
        assert_eq!(parameters.count(), 0);
        let since = |time, earlier| anyhow::Ok((frame(time)? - frame(earlier)?)?);
        let inputs = (1..history).map(|time| since(time, time - 1)).chain([frame(history - 1)]);
        let latent = network.encode(&Tensor::cat(&inputs.collect::<Result<Vec<_>>>()?, 3)?, None)?;
        let truth = Tensor::cat(&[since(history, history - 1)?, since(history + 1, history - 1)?], 3)?;
        let mean = latent.value.get(0)?.get(settings.flow_modes)?.get(settings.flow_modes)?.to_vec1()?;
        Ok((mean, error(&network.decode(&latent, None)?, &truth)?))
    }

    #[test]
    fn it_recovers_a_translation_unless_its_modes_in_time_miss_the_motion() -> Result<()> {
        for flow_modes in [0, 2] {
            let (flow, error) = track(&Settings { modes: 4, flow_modes, ..Default::default() }, 16, true, [0.0, 2.0])?;
            assert!(flow[0].abs() + (flow[1] - 2.0).abs() < 1e-6 && error < 1e-6, "{flow:?}, {error}");
        }
        let (flow, _) = track(&Settings { time_modes: 1, ..Default::default() }, 4, true, [0.0, 0.5])?;
        assert!((flow[1] - 0.5).abs() > 0.1, "{flow:?}");
        Ok(())
    }

    #[test]
    fn a_short_history_and_open_edges_still_show_the_motion_and_a_still_field_has_none() -> Result<()> {
        for (history, periodic) in [(2, true), (4, false)] {
            let (flow, _) = track(&Settings::default(), history, periodic, [-0.7, 0.5])?;
            assert!((flow[0] + 0.7).abs() + (flow[1] - 0.5).abs() < 0.05, "{flow:?}");
        }
        assert_eq!(track(&Settings::default(), 3, false, [0.0; 2])?.0, [0.0; 2]);
        Ok(())
    }
}
