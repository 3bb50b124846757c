//! The U-shaped neural operator (Rahman et al. 2023): Fourier layers that change the grid, joined by skips.
//!
//! A layer is GELU(K v + resample(v·W + b)), where K mixes the low modes of one grid and evaluates them on another.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::modes::{Spectrum, mix};
use crate::tensor::pointwise::{add, join};
use crate::tensor::separable::Separable;
use crate::tensor::{Activation, Init, Scope};

/// After the lift and after each layer: the grid's side in quarters, and the channels in halves of `width`.
const SIZES: [[usize; 2]; 8] = [[4, 2], [3, 3], [2, 6], [1, 12], [1, 12], [2, 6], [3, 3], [4, 2]];
/// Layers before the latent. Each later one's output is joined with the skip of its size.
const ENCODER: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Uno")]
pub struct Settings {
    /// Channels on the finest grid; the coarsest has six times as many.
    pub width: usize,
    /// Wavenumbers kept by the layers whose smaller grid has 3/4, 1/2 and 1/4 of the side, as far as it holds them.
    pub modes: [usize; 3],
    /// The share of channels dropped after each layer.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, modes: [8, 4, 2], dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=512)?;
        self.modes.iter().try_for_each(|&modes| within("modes", modes, 1..=256))?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let (finest, width) = (layout.plane("uno")?, self.width);
        let layer = |index: usize| {
            let ([from, inputs], [to, outputs]) = (SIZES[index], SIZES[index + 1]);
            let channels = [inputs * width / 2 * if index > ENCODER { 2 } else { 1 }, outputs * width / 2];
            let grids = [from, to].map(|quarters| finest.map(|cells| (cells * quarters).div_ceil(4)));
            let scope = scope.at("layers").at(index);
            let layer = Layer::new(&scope, grids, &layout.periodic, self.modes[3 - from.min(to)], channels)?;
            Ok((layer, Dropout::new(&scope, self.dropout)))
        };
        Ok(Box::new(Uno {
            lift: Mlp::new(&scope.at("lift"), [layout.inputs, width, width], Activation::Gelu)?,
            layers: (0..SIZES.len() - 1).map(layer).collect::<Result<_>>()?,
            head: Mlp::new(&scope.at("project"), [2 * width, 4 * width, layout.outputs], Activation::Gelu)?,
        }))
    }
}

struct Layer {
    spectrum: Spectrum,
    mixing: Tensor,
    local: Linear,
    resample: Separable,
}

impl Layer {
    fn new(
        scope: &Scope,
        [from, to]: [[usize; 2]; 2],
        periodic: &[bool],
        modes: usize,
        [inputs, outputs]: [usize; 2],
    ) -> Result<Self> {
        let start = Init::Normal(0.5 / (inputs as f32).sqrt());
        Ok(Self {
            mixing: scope.get("mixing", &[2 * modes * modes, inputs, 2 * outputs], start)?,
            spectrum: Spectrum::new(scope, from, to, [modes; 2])?,
            local: Linear::new(&scope.at("local"), inputs, outputs)?,
            resample: Separable::bicubic(scope, from, to, periodic)?,
        })
    }

    fn global(&self, x: &Tensor) -> Result<Tensor> {
        self.spectrum.synthesis.forward(&mix(&self.spectrum.analysis.forward(x)?, &self.mixing)?)
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Activation::Gelu.forward(&add(&self.global(x)?, &self.resample.forward(&self.local.forward(x)?)?)?)
    }
}

struct Uno {
    lift: Mlp,
    layers: Vec<(Layer, Dropout)>,
    head: Mlp,
}

impl Backbone for Uno {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (mut value, mut skips) = (Activation::Gelu.forward(&self.lift.forward(input)?)?, Vec::new());
        for (layer, dropout) in &self.layers[..ENCODER] {
            let next = dropout.forward(&layer.forward(&value)?, seeds)?;
            skips.push(std::mem::replace(&mut value, next));
        }
        skips.pop();
        Ok(Latent { value, context: skips })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let mut value = latent.value.clone();
        for ((layer, dropout), skip) in self.layers[ENCODER..].iter().zip(latent.context.iter().rev()) {
            value = join(&[&dropout.forward(&layer.forward(&value)?, seeds)?, skip])?;
        }
        self.head.forward(&value)
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::models::testing::{field, fresh, randomized};
    use crate::models::unet;
    use crate::tensor::check::error;
    use crate::tensor::resample::pool;

    fn wave(side: usize) -> Result<Tensor> {
        field([side; 2], |y, x| (TAU * (2.0 * (x + 0.5) - (y + 0.5)) / side as f64 + 0.3).sin())
    }

    #[test]
    fn the_spectral_layer_carries_a_wave_to_another_grid_where_resampling_damps_it() -> Result<()> {
        for (from, to) in [(32, 16), (32, 24), (9, 12)] {
            let (mut layer, parameters) =
                fresh(|scope| Layer::new(scope, [[from; 2], [to; 2]], &[true; 2], 3, [1, 1]))?;
            layer.mixing = parameters.detached().constant([1.0, 0.0].repeat(18), &[18, 1, 2])?;
            assert!(error(&layer.global(&wave(from)?)?, &wave(to)?)? < 1e-12);
            assert!(error(&layer.resample.forward(&wave(from)?)?, &wave(to)?)? > 1e-4);
        }
        Ok(())
    }

    #[test]
    fn one_set_of_weights_gives_the_same_function_on_a_finer_grid_as_a_unet_does_not() -> Result<()> {
        let difference = |settings: &dyn Blueprint| {
            let run = |side| {
                let (network, _) =
                    randomized(|scope| settings.build(&Layout::grid(&[side; 2], &[true; 2], 1, 1), scope))?;
                let output = network.forward(&wave(side)?, None)?;
                anyhow::Ok(output.broadcast_sub(&output.mean_all()?)?)
            };
            error(&pool(&run(96)?, 2)?, &run(48)?)
        };
        let (ours, control) = (
            difference(&Settings { width: 4, modes: [4, 3, 3], dropout: 0.0 })?,
            difference(&unet::Settings { width: 4, ..Default::default() })?,
        );
        assert!(ours < 0.03 && control > 0.2, "{ours}, {control}");
        Ok(())
    }
}
