//! The Fourier neural operator (Li et al. 2021), in its later form with GELU and no normalisation.
//!
//! A linear lift; layers v ← GELU(K v + v·W + b), the last without GELU; then a two-layer head on each cell.

use anyhow::{Result, bail, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::spectral::{Axis, Basis, FourierLayer};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Fno")]
pub struct Settings {
    /// Channels in each Fourier layer.
    pub width: usize,
    /// Fourier layers.
    pub layers: usize,
    /// Wavenumbers kept, as far as the grid holds them: one number, or one for each axis. By default 16 in 1D,
    /// [12, 16] in 2D and 6 in 3D.
    pub modes: Option<Modes>,
    /// Hidden channels of the head.
    pub head_width: usize,
    /// Zeros that keep the ends of an axis apart unless it is periodic, as a share of its length.
    pub padding: f64,
    /// The share of channels dropped after each layer.
    pub dropout: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number of modes, or a list with one for each axis")]
pub enum Modes {
    All(usize),
    Each(Vec<usize>),
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, layers: 3, modes: None, head_width: 64, padding: 0.125, dropout: 0.0 }
    }
}

impl Settings {
    fn axes(&self, layout: &Layout) -> Result<Vec<Axis>> {
        let modes = match (&self.modes, layout.shape.len()) {
            (None, 1) => vec![16],
            (None, 2) => vec![12, 16],
            (None, rank) => vec![6; rank],
            (Some(Modes::All(modes)), rank) => vec![*modes; rank],
            (Some(Modes::Each(modes)), rank) if modes.len() == rank => modes.clone(),
            (Some(Modes::Each(modes)), rank) => bail!("`modes` is {modes:?}, but the grid has {rank} axes"),
        };
        let axis = |((&cells, &periodic), modes)| {
            let padding = if periodic { 0 } else { (cells as f64 * self.padding).ceil() as usize };
            Axis { cells, padding, modes }
        };
        Ok(layout.shape.iter().zip(&layout.periodic).zip(modes).map(axis).collect())
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 1..=1024)?;
        within("layers", self.layers, 1..=64)?;
        within("head_width", self.head_width, 1..=4096)?;
        within("padding", self.padding, 0.0..=1.0)?;
        within("dropout", self.dropout, 0.0..=0.9)?;
        let modes = match &self.modes {
            None => return Ok(()),
            Some(Modes::All(modes)) => std::slice::from_ref(modes),
            Some(Modes::Each(modes)) => modes,
        };
        ensure!((1..=3).contains(&modes.len()), "`modes` is {modes:?}, but a grid has 1 to 3 axes");
        modes.iter().try_for_each(|&modes| within("modes", modes, 1..=1024))
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        ensure!(layout.particles.is_none(), "`fno` needs a grid, and these are particles");
        let basis = Basis::new(scope, &self.axes(layout)?)?;
        let layer = |index: usize| {
            let scope = scope.at("layers").at(index);
            let activation = if index + 1 < self.layers { Activation::Gelu } else { Activation::Identity };
            Ok((FourierLayer::new(&scope, &basis, self.width, activation)?, Dropout::new(&scope, self.dropout)))
        };
        Ok(Box::new(Fno {
            lift: Linear::new(&scope.at("lift"), layout.inputs, self.width)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            head: Mlp::new(&scope.at("project"), [self.width, self.head_width, layout.outputs], Activation::Gelu)?,
        }))
    }
}

struct Fno {
    lift: Linear,
    layers: Vec<(FourierLayer, Dropout)>,
    head: Mlp,
}

impl Backbone for Fno {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let mut value = self.lift.forward(input)?;
        for (layer, dropout) in &self.layers {
            value = dropout.forward(&layer.forward(&value)?, seeds)?;
        }
        Ok(Latent { value, context: Vec::new() })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        self.head.forward(&latent.value)
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::models::testing::{field, randomized};
    use crate::models::unet;
    use crate::tensor::check::error;

    /// To rounding before any activation on the grid, and after that but for what it aliases.
    #[test]
    fn the_same_weights_on_a_grid_twice_as_fine_agree_at_the_points_that_both_have() -> Result<()> {
        let difference = |settings: &dyn Blueprint| {
            let run = |side: usize| {
                let (network, _) =
                    randomized(|scope| settings.build(&Layout::grid(&[side; 2], &[true; 2], 1, 1), scope))?;
                let output =
                    network.forward(&field([side; 2], |y, x| (TAU * (2.0 * x - y) / side as f64).sin())?, None)?;
                anyhow::Ok(output.broadcast_sub(&output.mean_all()?)?)
            };
            let shared = run(32)?.reshape((16, 2, 16, 2))?.narrow(1, 0, 1)?.narrow(3, 0, 1)?;
            error(&shared.reshape((1, 16, 16, 1))?, &run(16)?)
        };
        let fno = |layers| Settings { width: 4, layers, modes: Some(Modes::All(3)), ..Default::default() };
        assert!(difference(&fno(1))? < 1e-12 && difference(&fno(3))? < 1e-2);
        assert!(difference(&unet::Settings { width: 4, ..Default::default() })? > 0.2);
        Ok(())
    }
}
