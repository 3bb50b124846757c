//! The latent spectral model (Wu et al. 2023): a U-Net whose every encoder map passes through a spectral block.
//!
//! In each patch, a few learned tokens attend to the cells, go through a Fourier series in their own values, and are
//! attended to by the cells in turn.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, multiple_of, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::unet;
use crate::tensor::dense::Linear;
use crate::tensor::pointwise::add;
use crate::tensor::rearrange::{from_patches, reshape, select, to_patches};
use crate::tensor::tokens::{cross_attention, series};
use crate::tensor::{Activation, Init, Scope, stencil};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Lsm")]
pub struct Settings {
    /// Channels on the finest grid: a multiple of `heads`.
    pub width: usize,
    /// How many times the grid is halved.
    pub depth: usize,
    /// Attention heads.
    pub heads: usize,
    /// Cells along each side of a patch.
    pub patch: usize,
    /// Latent tokens in each patch.
    pub tokens: usize,
    /// Terms of the series.
    pub modes: usize,
    /// Hidden channels of the head.
    pub head_width: usize,
    /// The share of channels dropped in the middle of each of the U-Net's blocks.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, depth: 2, heads: 8, patch: 4, tokens: 4, modes: 12, head_width: 64, dropout: 0.0 }
    }
}

impl Settings {
    fn unet(&self) -> unet::Settings {
        unet::Settings { width: self.width, depth: self.depth, dropout: self.dropout }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        self.unet().check()?;
        within("heads", self.heads, 1..=64)?;
        within("patch", self.patch, 2..=32)?;
        within("tokens", self.tokens, 2..=64)?;
        within("modes", self.modes, 1..=128)?;
        within("head_width", self.head_width, 1..=4096)?;
        multiple_of(("width", self.width), ("heads", self.heads))
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let inner = Layout::grid(&layout.plane("lsm")?, &layout.periodic, self.width, self.head_width);
        let block = |level: usize| Block::new(&scope.at("spectral").at(level), self, self.width << level);
        Ok(Box::new(Lsm {
            lift: Linear::new(&scope.at("lift"), layout.inputs, self.width)?,
            unet: self.unet().build(&inner, &scope.at("unet"))?,
            blocks: (0..=self.depth).map(block).collect::<Result<_>>()?,
            project: Linear::new(&scope.at("project"), self.head_width, layout.outputs)?,
        }))
    }
}

struct Block {
    heads: usize,
    patch: usize,
    tokens: Tensor,
    keys: Linear,
    values: Linear,
    series: Tensor,
    queries: Linear,
}

impl Block {
    fn new(scope: &Scope, settings: &Settings, width: usize) -> Result<Self> {
        let (start, linear) =
            (Init::Uniform(0.0, (width as f32).recip()), |name| Linear::new(&scope.at(name), width, width));
        // A bias of the keys would add the same to all of a token's scores, and so have no gradient.
        let weight = scope.at("keys").get("weight", &[width, width], Init::fan_in(width))?;
        Ok(Self {
            heads: settings.heads,
            patch: settings.patch,
            tokens: scope.get("tokens", &[settings.tokens, width], start)?,
            keys: Linear { weight, bias: scope.constant(vec![0.0; width], &[width])? },
            values: linear("values")?,
            series: scope.get("series", &[2 * settings.modes - 1, width], start)?,
            queries: linear("queries")?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (patches, (count, width), area) = (to_patches(x, self.patch)?, self.tokens.dims2()?, self.patch.pow(2));
        let sets = patches.elem_count() / (area * width);
        let cells = reshape(&patches, &[sets, area, width])?;
        let tokens = select(&self.tokens, count * width, vec![0; sets], &[sets, count, width])?;
        let seen = cross_attention(&tokens, &self.keys.forward(&cells)?, &self.values.forward(&cells)?, self.heads)?;
        let tokens = series(&add(&tokens, &seen)?, &self.series)?;
        let told = cross_attention(&self.queries.forward(&cells)?, &tokens, &tokens, self.heads)?;
        add(x, &from_patches(&reshape(&told, patches.dims())?, self.patch, stencil::grid(x)?.1)?)
    }
}

struct Lsm {
    lift: Linear,
    unet: Box<dyn Backbone>,
    /// From the finest grid to the coarsest.
    blocks: Vec<Block>,
    project: Linear,
}

impl Backbone for Lsm {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let Latent { value, context: skips } = self.unet.encode(&self.lift.forward(input)?, seeds)?;
        let context = self.blocks.iter().zip(&skips).map(|(block, skip)| block.forward(skip)).collect::<Result<_>>()?;
        Ok(Latent { value: self.blocks[skips.len()].forward(&value)?, context })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        self.project.forward(&Activation::Gelu.forward(&self.unet.decode(latent, seeds)?)?)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use candle_core::IndexOp;

    use super::*;
    use crate::models::testing::{noise, randomized, reach, rectangle};
    use crate::tensor::check::error;

    #[test]
    fn a_block_sees_each_patch_alone_and_as_a_set() -> Result<()> {
        let build =
            |patch| randomized(|scope| Block::new(scope, &Settings { heads: 2, patch, ..Default::default() }, 6));
        let ((block, parameters), x) = (build(4)?, noise(0, &[1, 8, 10, 6]));
        assert_eq!(reach(&x, [5, 2], |x| block.forward(x))?, rectangle(4..8, 0..4));
        for (order, within_patches) in [([2u32, 0, 3, 1, 4, 7, 6, 5], true), ([0, 1, 2, 4, 3, 5, 6, 7], false)] {
            let order = Tensor::new(&order, x.device())?;
            let mismatch = error(&block.forward(&x.i((.., &order))?)?, &block.forward(&x)?.i((.., &order))?)?;
            assert!(if within_patches { mismatch < 1e-12 } else { mismatch > 1e-3 }, "{mismatch}");
        }
        assert_eq!(parameters.count(), build(7)?.1.count());
        Ok(())
    }
}
