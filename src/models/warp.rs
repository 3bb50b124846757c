//! The advection-diffusion network of de Bézenac et al. 2018: a CNN gives a flow, and the forecast is the last frame
//! moved along it and blurred, one lead after another.
//!
//! Each channel is a scalar field with a flow of its own. The CNN halves the grid by strided convolutions, and comes back
//! by bilinear upsampling with skips.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::unit::Unit;
use crate::tensor::advect::advect;
use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::dense::Linear;
use crate::tensor::dropout::Dropout;
use crate::tensor::pointwise::{add, join, squared_error};
use crate::tensor::rearrange::{channels, select};
use crate::tensor::separable::{AxisMap, Separable};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Warp")]
pub struct Settings {
    /// Channels after the first halving. Each further one doubles them.
    pub width: usize,
    /// How many times the grid is halved.
    pub depth: usize,
    /// The diffusivity, in cells² a frame. Each frame's blur has twice this variance.
    pub diffusion: f64,
    /// The weight in the loss of the flow's mean squared divergence, in cells and frames.
    pub divergence: f64,
    /// The weight of its mean squared differences between neighbours.
    pub smoothness: f64,
    /// The share of channels dropped on each grid of the encoder.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, depth: 3, diffusion: 0.0, divergence: 1e-3, smoothness: 4e-4, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=512)?;
        within("depth", self.depth, 1..=6)?;
        within("diffusion", self.diffusion, 0.0..=100.0)?;
        within("divergence", self.divergence, 0.0..=1e6)?;
        within("smoothness", self.smoothness, 0.0..=1e6)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        Ok(Box::new(Warp::new(self, layout, scope)?))
    }
}

/// From one grid to the next coarser, and back.
struct Level {
    down: Vec<Unit>,
    dropout: Dropout,
    grow: Separable,
    up: Conv,
}

struct Warp {
    settings: Settings,
    layout: Layout,
    levels: Vec<Level>,
    flow: Conv,
    blur: Option<Separable>,
    /// Down and across.
    differences: [Separable; 2],
    outputs: Linear,
}

impl Warp {
    fn new(settings: &Settings, layout: &Layout, scope: &Scope) -> Result<Self> {
        let (finest, periodic, Settings { depth, diffusion, .. }) =
            (layout.plane("warp")?, &layout.periodic, settings.clone());
        let cells = |level: usize| finest.map(|cells| cells.div_ceil(1 << level));
        let encoded = |level: usize| if level == 0 { layout.inputs } else { settings.width << (level - 1) };
        let decoded = |level: usize| if level == depth { 0 } else { (encoded(level + 1) / 4).max(16) };
        let level = |level: usize| {
            let (scope, width, (from, to)) =
                (scope.at("levels").at(level), encoded(level + 1), (cells(level + 1), cells(level)));
            let unit = |name, stride, inputs| {
                Unit::new(
                    &scope.at(name),
                    Kernel { stride, ..Kernel::dense(3) },
                    periodic,
                    [inputs, width],
                    Activation::RELU,
                )
            };
            let units = [Some(unit("halve", 2, encoded(level))), (level + 3 >= depth).then(|| unit("same", 1, width))];
            let bilinear =
                |axis: usize| AxisMap::filter(to[axis], from[axis], periodic[axis], 1.0, |distance| 1.0 - distance);
            Ok(Level {
                down: units.into_iter().flatten().collect::<Result<_>>()?,
                dropout: Dropout::new(&scope, settings.dropout),
                grow: Separable::new(&scope, [0, 1].map(bilinear))?,
                up: Conv::new(
                    &scope.at("up"),
                    Kernel::dense(3),
                    periodic,
                    [width + decoded(level + 1), decoded(level)],
                )?,
            })
        };
        let gaussian = |axis: usize| {
            let reach = (4.0 * (2.0 * diffusion).sqrt()).ceil();
            AxisMap::filter(finest[axis], finest[axis], periodic[axis], reach, |distance| {
                (-distance * distance / (4.0 * diffusion)).exp()
            })
        };
        let difference = |along: usize| {
            let weight = |axis: usize, cell: usize, from: usize| match axis == along {
                true => f64::from(from == (cell + 1).min(finest[axis] - 1)) - f64::from(from == cell),
                false => f64::from(from == cell),
            };
            Separable::new(
                scope,
                [0, 1].map(|axis| AxisMap::new(finest[axis], finest[axis], |cell, from| weight(axis, cell, from))),
            )
        };
        Ok(Self {
            settings: settings.clone(),
            layout: layout.clone(),
            levels: (0..depth).map(level).collect::<Result<_>>()?,
            flow: Conv::new(
                &scope.at("flow"),
                Kernel::dense(3),
                periodic,
                [decoded(0) + layout.inputs, 2 * layout.outputs],
            )?,
            blur: (diffusion > 0.0).then(|| Separable::new(scope, [0, 1].map(gaussian))).transpose()?,
            differences: [difference(0)?, difference(1)?],
            outputs: layout.outputs_of_forecasts(scope)?,
        })
    }

    /// The last frame, and then each lead.
    fn frames(&self, Latent { value: flows, context }: &Latent) -> Result<Vec<Tensor>> {
        let (width, mut frames) = (2 * self.layout.frames.channels(), context.clone());
        for lead in 0..self.layout.frames.horizon {
            let blurred = self.blur.iter().try_fold(frames[lead].clone(), |frame, blur| blur.forward(&frame))?;
            frames.push(advect(&blurred, &channels(flows, lead * width..(lead + 1) * width)?, &self.layout.periodic)?);
        }
        Ok(frames)
    }
}

impl Backbone for Warp {
    /// Each lead's flow, in cells: that of each channel down, and then across. The context is the last frame.
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (mut x, mut skips) = (input.clone(), Vec::new());
        for level in &self.levels {
            let coarser = level.down.iter().try_fold(x.clone(), |x, unit| unit.forward(&x))?;
            skips.push(std::mem::replace(&mut x, level.dropout.forward(&coarser, seeds)?));
        }
        for (level, skip) in self.levels.iter().zip(&skips).rev() {
            x = join(&[&Activation::RELU.forward(&level.up.forward(&level.grow.forward(&x)?)?)?, skip])?;
        }
        Ok(Latent { value: self.flow.forward(&x)?, context: vec![self.layout.last_frame(input)?] })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        self.outputs.forward(&join(&self.frames(latent)?.iter().collect::<Vec<_>>())?)
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }

    fn penalty(&self, Latent { value: flows, .. }: &Latent) -> Result<Option<Tensor>> {
        let (down, across) = (self.differences[0].forward(flows)?, self.differences[1].forward(flows)?);
        let (width, squares) = (self.layout.frames.channels(), |x: &Tensor| squared_error(x, &x.zeros_like()?, None));
        let count = flows.elem_count() / (2 * width);
        let component =
            |x: &Tensor, part: usize| select(x, width, (0..count).map(|row| 2 * row + part).collect(), &[count, width]);
        let divergence = (squares(&add(&component(&down, 0)?, &component(&across, 1)?)?)? * self.settings.divergence)?;
        let roughness = ((squares(&down)? + squares(&across)?)? * self.settings.smoothness)?;
        Ok(Some(((divergence + roughness)? / (self.layout.cells() * self.layout.outputs) as f64)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::resnet;
    use crate::models::testing::{field, noise, randomized};
    use crate::tensor::check::error;

    fn network(diffusion: f64) -> Result<Warp> {
        let settings = Settings { width: 4, depth: 2, diffusion, divergence: 1.0, smoothness: 0.5, dropout: 0.0 };
        Ok(randomized(|scope| Warp::new(&settings, &Layout::grid(&[31, 31], &[true; 2], 1, 1), scope))?.0)
    }

    fn moved(diffusion: f64, frame: &Tensor, flow: [f64; 2]) -> Result<Tensor> {
        let value = Tensor::new(&flow, frame.device())?.broadcast_as((1, 31, 31, 2))?.contiguous()?;
        Ok((network(diffusion)?.decode(&Latent { value, context: vec![frame.clone()] }, None)? + frame)?)
    }

    #[test]
    fn a_whole_flow_shifts_and_diffusion_widens_a_blob_by_twice_itself() -> Result<()> {
        let x = noise(0, &[1, 31, 31, 1]);
        assert!(error(&moved(0.0, &x, [2.0, -3.0])?, &x.roll(2, 1)?.roll(-3, 2)?)? < 1e-12);
        let blob = |[row, column]: [f64; 2], variance: f64| {
            field([31; 2], |y, x| (-((y - row).powi(2) + (x - column).powi(2)) / (2.0 * variance)).exp() / variance)
        };
        assert!(error(&moved(0.5, &blob([14.0, 16.0], 4.0)?, [2.0, -3.0])?, &blob([16.0, 13.0], 5.0)?)? < 1e-4);
        Ok(())
    }

    #[test]
    fn it_makes_no_value_that_the_last_frame_does_not_span_as_a_resnet_does() -> Result<()> {
        let (x, warp) = (noise(0, &[1, 31, 31, 1]).tanh()?, network(0.1)?);
        let (free, _) =
            randomized(|scope| resnet::Settings { width: 4, ..Default::default() }.build(&warp.layout, scope))?;
        let largest = |network: &dyn Backbone| {
            anyhow::Ok((network.forward(&x, None)? + &x)?.abs()?.max_all()?.to_scalar::<f64>()?)
        };
        assert!(largest(&warp)? <= 1.0 && largest(&*free)? > 1.0);
        Ok(())
    }

    #[test]
    fn a_shear_is_rough_and_a_stretch_also_diverges() -> Result<()> {
        let (ramp, still) = (field([31; 2], |y, _| y)?, field([31; 2], |_, _| 0.0)?);
        for (flow, expected) in [([&still, &ramp], 0.5), ([&ramp, &still], 1.5)] {
            let penalty = network(0.0)?.penalty(&Latent { value: join(&flow)?, context: Vec::new() })?;
            assert!((penalty.expect("it has one").to_scalar::<f64>()? - expected * 30.0 / 31.0).abs() < 1e-12);
        }
        Ok(())
    }
}
