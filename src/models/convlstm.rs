//! A convolutional LSTM (Shi et al. 2015), without peepholes.
//!
//! Frames enter one at a time, cut into patches. In each layer the gates are a convolution of the layer's input and its
//! own h. The top h gives the change to the next frame, and after the history the network feeds on its own forecasts.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::frames::fixed_map;
use crate::tensor::conv::{Conv, Kernel, TransposedConv};
use crate::tensor::dense::Linear;
use crate::tensor::dropout::Dropout;
use crate::tensor::pointwise::join;
use crate::tensor::rearrange::{channels, to_patches};
use crate::tensor::{Scope, gates, stencil};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Convlstm")]
pub struct Settings {
    /// Channels of each layer's state.
    pub width: usize,
    /// Cells stacked on each other.
    pub layers: usize,
    /// The side of the gates' kernels.
    pub kernel: usize,
    /// Cells along each side of a patch.
    pub patch: usize,
    /// The share of channels dropped from each layer's output, the same at every frame.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 32, layers: 1, kernel: 3, patch: 2, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 1..=1024)?;
        within("layers", self.layers, 1..=16)?;
        within("kernel", self.kernel, 1..=11)?;
        within("patch", self.patch, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        layout.plane("convlstm")?;
        Ok(Box::new(Convlstm::new(self, layout, scope)?))
    }

    fn learning_rate(&self) -> f64 {
        1e-2
    }
}

struct Convlstm {
    width: usize,
    patch: usize,
    layout: Layout,
    sequence: Linear,
    layers: Vec<(Conv, Dropout)>,
    project: TransposedConv,
    /// From a frame and the change that is forecast to the next frame.
    feedback: Linear,
    /// From each step's change to each lead's.
    totals: Linear,
}

impl Convlstm {
    fn new(settings: &Settings, layout: &Layout, scope: &Scope) -> Result<Self> {
        let Settings { width, layers, kernel, patch, dropout } = *settings;
        let (frames, state, frame) = (&layout.frames, layout.frames.channels(), layout.frame_width());
        let layer = |index: usize| {
            let (scope, inputs) =
                (scope.at("layers").at(index), if index == 0 { patch * patch * frame } else { width });
            let gates = Conv::new(&scope, Kernel::dense(kernel), &layout.periodic, [inputs + width, 4 * width])?;
            Ok((gates, Dropout::new(&scope, dropout)))
        };
        let feedback = |input: usize, output: usize| match input.checked_sub(frame) {
            Some(channel) if output == channel => frames.unit(channel),
            Some(channel) if output == state + channel => frames.unit(channel) / frames.changes[channel],
            _ => f32::from(input == output && output / state != 1),
        };
        let total = |step: usize, lead: usize| {
            f32::from(step <= lead && step % state == lead % state) * frames.unit(lead % state) / frames.unit(lead)
        };
        Ok(Self {
            width,
            patch,
            layout: layout.clone(),
            sequence: layout.sequence(scope)?,
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            project: TransposedConv::new(
                &scope.at("project"),
                Kernel::patches(patch),
                &layout.periodic,
                [width, state],
            )?,
            feedback: fixed_map(scope, [frame + state, frame], feedback)?,
            totals: fixed_map(scope, [layout.outputs; 2], total)?,
        })
    }

    /// Takes one frame into each layer's state, `[.., (h, c)]`. There are no states before the first frame.
    fn step(&self, frame: &Tensor, states: &[Tensor], seeds: Option<&[u64]>) -> Result<Vec<Tensor>> {
        let mut next = Vec::new();
        for (index, (conv, _)) in self.layers.iter().enumerate() {
            let x = if index == 0 { to_patches(frame, self.patch)? } else { self.output(&next, seeds)? };
            let state = match states.get(index) {
                Some(state) => state.clone(),
                None => Tensor::zeros([&x.dims()[..3], &[2 * self.width]].concat(), x.dtype(), x.device())?,
            };
            next.push(gates::lstm(&conv.forward(&join(&[&x, &channels(&state, 0..self.width)?])?)?, &state)?);
        }
        Ok(next)
    }

    /// The h of the last of `states`.
    fn output(&self, states: &[Tensor], seeds: Option<&[u64]>) -> Result<Tensor> {
        self.layers[states.len() - 1].1.forward(&channels(&states[states.len() - 1], 0..self.width)?, seeds)
    }
}

impl Backbone for Convlstm {
    /// The top layer's state after the history. The context is the last frame, and then the other layers' states.
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (sequence, width) = (self.sequence.forward(input)?, self.layout.frame_width());
        let (mut frame, mut states) = (input.clone(), Vec::new());
        for index in 0..self.layout.frames.history {
            frame = channels(&sequence, index * width..(index + 1) * width)?;
            states = self.step(&frame, &states, seeds)?;
        }
        let value = states.remove(self.layers.len() - 1);
        Ok(Latent { value, context: [frame].into_iter().chain(states).collect() })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let (mut frame, mut changes) = (latent.context[0].clone(), Vec::new());
        let mut states: Vec<_> = latent.context[1..].iter().chain([&latent.value]).cloned().collect();
        for _ in 0..self.layout.frames.horizon {
            if let Some(change) = changes.last() {
                frame = self.feedback.forward(&join(&[&frame, change])?)?;
                states = self.step(&frame, &states, seeds)?;
            }
            changes.push(self.project.forward(&self.output(&states, seeds)?, stencil::grid(&frame)?.1)?);
        }
        self.totals.forward(&join(&changes.iter().collect::<Vec<_>>())?)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::resnet;
    use crate::models::testing::{frames, noise, randomized};
    use crate::tensor::check::error;

    /// Given its own first forecast as one more frame of history, it forecasts the second lead as it did before: the
    /// same weights take any history, and no forecast knows of a later frame.
    #[test]
    fn a_forecast_fed_back_as_history_gives_the_next_lead() -> Result<()> {
        let (short, long, x) = (frames(&[5, 6], 2, 2), frames(&[5, 6], 3, 1), noise(0, &[1, 5, 6, 5]));
        let settings = Settings { width: 3, layers: 2, ..Default::default() };
        let ((first, second), _) =
            randomized(|scope| Ok((settings.build(&short, scope)?, settings.build(&long, scope)?)))?;
        let scaled = |x: &Tensor, first, lead: usize| {
            let units = Tensor::from_iter(
                (2 * lead..2 * lead + 2).map(|output| f64::from(short.frames.unit(output))),
                x.device(),
            )?;
            x.narrow(3, first, 2)?.broadcast_mul(&units)
        };
        let both = first.forward(&x, None)?;
        let next = (x.narrow(3, 2, 2)? + scaled(&both, 0, 0)?)?;
        let longer = Tensor::cat(&[x.narrow(3, 0, 2)?, both.narrow(3, 0, 2)?, next, x.narrow(3, 4, 1)?], 3)?;
        let found = (scaled(&both, 0, 0)? + scaled(&second.forward(&longer, None)?, 0, 0)?)?;
        assert!(error(&found, &scaled(&both, 2, 1)?)? < 1e-6);

        let folded = resnet::Settings::default();
        assert!(randomized(|scope| Ok((folded.build(&short, scope)?, folded.build(&long, scope)?))).is_err());
        Ok(())
    }

    #[test]
    fn with_kernels_of_one_cell_it_is_an_ordinary_lstm_in_each() -> Result<()> {
        let (layout, frame, state) = (frames(&[1, 2], 1, 1), noise(0, &[1, 1, 2, 5]), noise(1, &[1, 1, 2, 2]));
        for (kernel, ordinary) in [(1, true), (3, false)] {
            let settings = Settings { width: 1, layers: 1, kernel, patch: 1, dropout: 0.0 };
            let (network, parameters) = randomized(|scope| Convlstm::new(&settings, &layout, scope))?;
            let numbers = |x: &Tensor| x.flatten_all()?.to_vec1::<f64>();
            let found = numbers(&network.step(&frame, std::slice::from_ref(&state), None)?[0])?;
            let (weight, bias) = (
                numbers(&parameters.variables()["layers.0.weight"])?,
                numbers(&parameters.variables()["layers.0.bias"])?,
            );
            let (x, state, centre) = (numbers(&frame)?, numbers(&state)?, &weight[kernel * kernel / 2 * 24..]);
            let sum = |gate: usize| {
                x[..5].iter().chain(&state[..1]).enumerate().map(|(input, x)| x * centre[4 * input + gate]).sum::<f64>()
                    + bias[gate]
            };
            let sigmoid = |gate| 1.0 / (1.0 + (-sum(gate)).exp());
            let c = sigmoid(1) * state[1] + sigmoid(0) * sum(2).tanh();
            assert_eq!((found[0] - sigmoid(3) * c.tanh()).abs() + (found[1] - c).abs() < 1e-12, ordinary);
        }
        Ok(())
    }
}
