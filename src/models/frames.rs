//! The frames within a backbone's channels, for those that work frame by frame or move the last one.

use anyhow::Result;
use candle_core::Tensor;

use crate::fields::Task;
use crate::models::Layout;
use crate::tensor::dense::Linear;
use crate::tensor::{Scope, rearrange};

/// The inputs start with each change from one frame to the next, over `changes`, and then the last frame. The outputs
/// are each lead's change from that frame, over [`Self::unit`].
#[derive(Clone, Debug, PartialEq)]
pub struct Frames {
    pub history: usize,
    pub horizon: usize,
    /// Each channel's typical change from one frame to the next.
    pub changes: Vec<f32>,
}

impl Frames {
    pub fn of(task: &Task) -> Self {
        let changes = task.state.iter().map(|channel| channel.change).collect();
        Self { history: task.history, horizon: task.horizon, changes }
    }

    pub fn channels(&self) -> usize {
        self.changes.len()
    }

    /// The change that is typical of an output.
    pub fn unit(&self, output: usize) -> f32 {
        (self.changes[output % self.channels()] * (output / self.channels() + 1) as f32).min(1.0)
    }

    /// What a mean squared error of one in the outputs comes to in the forecasts.
    pub(super) fn mean_square_unit(&self) -> f64 {
        let outputs = self.horizon * self.channels();
        (0..outputs).map(|output| f64::from(self.unit(output)).powi(2)).sum::<f64>() / outputs as f64
    }

    /// The weight of an input in one channel of one frame of the history.
    pub(super) fn weight(&self, input: usize, frame: usize, channel: usize) -> f32 {
        let step = input / self.channels();
        match input % self.channels() == channel {
            true if step + 1 == self.history => 1.0,
            true if (frame..self.history).contains(&step) => -self.changes[channel],
            _ => 0.0,
        }
    }
}

impl Layout {
    /// The inputs after the frames: masks, forcing, static fields, parameters and positions.
    pub(super) fn context(&self) -> usize {
        self.inputs - self.frames.history * self.frames.channels()
    }

    /// Channels of one frame in [`Self::sequence`].
    pub(super) fn frame_width(&self) -> usize {
        2 * self.frames.channels() + self.context()
    }

    /// From the inputs to each frame in turn: its values, its change from the frame before (zero for the first), and
    /// the context. No frame's channels tell of a later frame.
    pub(super) fn sequence(&self, scope: &Scope) -> Result<Linear> {
        let (frames, channels, width) = (&self.frames, self.frames.channels(), self.frame_width());
        fixed_map(scope, [self.inputs, frames.history * width], |input, output| {
            match (output / width, output % width) {
                (frame, place) if place < channels => frames.weight(input, frame, place),
                (frame, place) if place < 2 * channels => f32::from(input + 2 * channels == frame * channels + place),
                (_, place) => f32::from(input + 2 * channels == frames.history * channels + place),
            }
        })
    }

    /// From the last frame and then each lead's forecast to the outputs.
    pub(super) fn outputs_of_forecasts(&self, scope: &Scope) -> Result<Linear> {
        let channels = self.frames.channels();
        fixed_map(scope, [channels + self.outputs, self.outputs], |input, output| {
            (f32::from(input == channels + output) - f32::from(input == output % channels)) / self.frames.unit(output)
        })
    }

    /// The last frame among the inputs.
    pub(super) fn last_frame(&self, input: &Tensor) -> Result<Tensor> {
        let (history, channels) = (self.frames.history, self.frames.channels());
        rearrange::channels(input, (history - 1) * channels..history * channels)
    }
}

/// A linear layer that does not learn, from the weight of each input in each output.
pub(super) fn fixed_map<T: Into<f64>>(
    scope: &Scope,
    [inputs, outputs]: [usize; 2],
    weight: impl Fn(usize, usize) -> T,
) -> Result<Linear> {
    let weights = (0..inputs * outputs).map(|place| weight(place / outputs, place % outputs).into());
    Ok(Linear {
        weight: scope.constant(weights.collect(), &[inputs, outputs])?,
        bias: scope.constant(vec![0.0; outputs], &[outputs])?,
    })
}
