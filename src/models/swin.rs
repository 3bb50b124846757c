//! A Swin transformer (Liu et al. 2021) with a decoder that mirrors it.
//!
//! Blocks are the ViT's, but attend inside windows, with a learned bias for each offset; every second one shifts its
//! windows by half. Each stage down joins 2 by 2 tokens and doubles the width. Each stage up undoes that, joins the
//! skip of its size and has blocks of its own.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, multiple_of, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::vit;
use crate::tensor::attention::Windows;
use crate::tensor::conv::{Conv, Kernel, TransposedConv};
use crate::tensor::dense::Linear;
use crate::tensor::norm::Norm;
use crate::tensor::{Activation, Init, Scope, pointwise, rearrange, stencil};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Swin")]
pub struct Settings {
    /// Channels of a token in the first stage: a multiple of `heads`.
    pub width: usize,
    /// Blocks in each stage.
    pub blocks: Vec<usize>,
    /// Attention heads in the first stage. Like the width, they double with each stage.
    pub heads: usize,
    /// Tokens along each side of a window.
    pub window: usize,
    /// Cells along each side of a patch.
    pub patch: usize,
    /// The share of channels dropped from what each attention and MLP adds.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 32, blocks: vec![2, 2], heads: 2, window: 4, patch: 2, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 4..=1024)?;
        ensure!((1..=5).contains(&self.blocks.len()), "`blocks` is {:?}, but must list 1 to 5 stages", self.blocks);
        self.blocks.iter().try_for_each(|&blocks| within("blocks", blocks, 1..=64))?;
        within("heads", self.heads, 1..=64)?;
        within("window", self.window, 2..=16)?;
        within("patch", self.patch, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)?;
        multiple_of(("width", self.width), ("heads", self.heads))
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        layout.plane("swin")?;
        let (kernel, periodic) = (Kernel::patches(self.patch), &layout.periodic);
        let norm = |scope: Scope, width| Norm::layer(&scope, width, Activation::Identity);
        let blocks = |side: &str, stage: usize| {
            let block = |index| Block::new(&scope.at(side).at(stage).at(index), self, periodic, [stage, index]);
            (0..self.blocks[stage]).map(block).collect::<Result<Vec<_>>>()
        };
        let level = |stage: usize| {
            let (scope, width) = (scope.at("levels").at(stage), self.width << stage);
            Ok(Level {
                down: blocks("down", stage)?,
                merge: (norm(scope.at("norm"), 4 * width)?, Linear::new(&scope.at("merge"), 4 * width, 2 * width)?),
                expand: TransposedConv::new(&scope.at("expand"), Kernel::patches(2), periodic, [2 * width, width])?,
                join: Linear::new(&scope.at("join"), 2 * width, width)?,
                up: blocks("up", stage)?,
            })
        };
        Ok(Box::new(Swin {
            embed: Conv::new(&scope.at("embed"), kernel, periodic, [layout.inputs, self.width])?,
            norms: [norm(scope.at("embed_norm"), self.width)?, norm(scope.at("project_norm"), self.width)?],
            levels: (0..self.blocks.len() - 1).map(level).collect::<Result<_>>()?,
            bottom: blocks("down", self.blocks.len() - 1)?,
            project: TransposedConv::new(&scope.at("project"), kernel, periodic, [self.width, layout.outputs])?,
        }))
    }
}

struct Block {
    block: vit::Block,
    windows: Windows,
    /// `[heads, offsets]`.
    biases: Tensor,
    /// For each head, key and query, its place among the biases.
    places: Vec<usize>,
}

impl Block {
    fn new(scope: &Scope, settings: &Settings, periodic: &[bool], [stage, index]: [usize; 2]) -> Result<Self> {
        let (size, heads) = (settings.window, settings.heads << stage);
        let (tokens, span) = (size * size, 2 * size - 1);
        let place = |pair: usize| {
            let (head, key, query) = (pair / tokens / tokens, pair / tokens % tokens, pair % tokens);
            (head * span + query / size + size - 1 - key / size) * span + query % size + size - 1 - key % size
        };
        Ok(Self {
            block: vit::Block::new(scope, settings.width << stage, heads, settings.dropout)?,
            windows: Windows { size, shift: index % 2 * (size / 2), periodic: periodic.to_vec() },
            biases: scope.get("offsets", &[heads, span * span], Init::Normal(0.02))?,
            places: (0..heads * tokens * tokens).map(place).collect(),
        })
    }

    fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let tokens = self.windows.size.pow(2);
        let bias = rearrange::select(&self.biases, 1, self.places.clone(), &[self.biases.dim(0)?, tokens, tokens])?;
        self.block.forward(x, Some((&self.windows, &bias)), seeds)
    }
}

fn through(blocks: &[Block], x: Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
    blocks.iter().try_fold(x, |x, block| block.forward(&x, seeds))
}

/// A stage that has a coarser one below it.
struct Level {
    down: Vec<Block>,
    merge: (Norm, Linear),
    expand: TransposedConv,
    join: Linear,
    up: Vec<Block>,
}

struct Swin {
    embed: Conv,
    norms: [Norm; 2],
    levels: Vec<Level>,
    bottom: Vec<Block>,
    project: TransposedConv,
}

impl Backbone for Swin {
    /// The context is the input, for its shape, and then the skips.
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (mut x, mut context) = (self.norms[0].forward(&self.embed.forward(input)?)?, vec![input.clone()]);
        for Level { down, merge: (norm, merge), .. } in &self.levels {
            let skip = through(down, x, seeds)?;
            x = merge.forward(&norm.forward(&rearrange::to_patches(&skip, 2)?)?)?;
            context.push(skip);
        }
        Ok(Latent { value: through(&self.bottom, x, seeds)?, context })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let mut x = latent.value.clone();
        for (level, skip) in self.levels.iter().zip(&latent.context[1..]).rev() {
            let joined = pointwise::join(&[&level.expand.forward(&x, stencil::grid(skip)?.1)?, skip])?;
            x = through(&level.up, level.join.forward(&joined)?, seeds)?;
        }
        self.project.forward(&self.norms[1].forward(&x)?, stencil::grid(&latent.context[0])?.1)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::testing::{noise, randomized, reach, rectangle};

    #[test]
    fn windows_keep_apart_until_a_shift_joins_them_and_edges_meet_only_if_periodic() -> Result<()> {
        let (settings, x) = (Settings { width: 4, ..Default::default() }, noise(0, &[1, 12, 12, 4]));
        let reached = |indices: &[usize], periodic| {
            let block = |scope: &Scope, index| Block::new(&scope.at(index), &settings, &[periodic, false], [0, index]);
            let (blocks, _) =
                randomized(|scope| indices.iter().map(|&index| block(scope, index)).collect::<Result<Vec<_>>>())?;
            reach(&x, [0, 5], |x| through(&blocks, x.clone(), None))
        };
        assert_eq!(reached(&[0, 2], false)?, rectangle(0..4, 4..8));
        assert_eq!(reached(&[0, 1], false)?, rectangle(0..6, 2..10));
        assert_eq!(reached(&[0, 1], true)?, [rectangle(0..6, 2..10), rectangle(10..12, 2..10)].concat());
        let (global, _) = randomized(|scope| vit::Block::new(scope, 4, 2, 0.0))?;
        assert_eq!(reach(&x, [0, 5], |x| global.forward(x, None, None))?, rectangle(0..12, 0..12));
        Ok(())
    }

    #[test]
    fn pairs_share_a_bias_where_they_share_an_offset() -> Result<()> {
        let settings = Settings { width: 4, heads: 1, window: 2, ..Default::default() };
        let (block, _) = randomized(|scope| Block::new(scope, &settings, &[false; 2], [0, 0]))?;
        assert_eq!(block.places, [4, 5, 7, 8, 3, 4, 6, 7, 1, 2, 4, 5, 0, 1, 3, 4]);
        Ok(())
    }
}
