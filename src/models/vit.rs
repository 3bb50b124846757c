//! A vision transformer (Dosovitskiy et al. 2021) with a dense head.
//!
//! Patches become tokens, with learned positions. A block is x += attention(LN x), then x += MLP(LN x). After a last
//! layer norm, each token is unfolded into its patch. Patches at a far edge may overhang the grid.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, multiple_of, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::tensor::attention::{Windows, attention};
use crate::tensor::conv::{Conv, Kernel, TransposedConv};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::add;
use crate::tensor::{Activation, Init, Scope, stencil};

/// Time grows as the square of the tokens: past this many, a step takes minutes.
const MOST_TOKENS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Vit")]
pub struct Settings {
    /// Channels of a token: a multiple of `heads`.
    pub width: usize,
    /// Transformer blocks.
    pub layers: usize,
    /// Attention heads.
    pub heads: usize,
    /// Cells along each side of a patch.
    pub patch: usize,
    /// The share of channels dropped from what each attention and MLP adds.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 128, layers: 4, heads: 4, patch: 4, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=4096)?;
        within("layers", self.layers, 1..=64)?;
        within("heads", self.heads, 1..=64)?;
        within("patch", self.patch, 1..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)?;
        multiple_of(("width", self.width), ("heads", self.heads))
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        ensure!(layout.particles.is_none(), "`vit` needs a grid, and these are particles");
        let (width, kernel) = (self.width, Kernel::patches(self.patch));
        let tokens: Vec<_> = layout.shape.iter().map(|cells| cells.div_ceil(self.patch)).collect();
        check_tokens("vit", tokens.iter().product())?;
        Ok(Box::new(Vit {
            shape: layout.shape.clone(),
            embed: Conv::new(&scope.at("embed"), kernel, &layout.periodic, [layout.inputs, width])?,
            positions: scope.get("positions", &[&tokens[..], &[width]].concat(), Init::Normal(0.02))?,
            blocks: (0..self.layers)
                .map(|index| Block::new(&scope.at("blocks").at(index), width, self.heads, self.dropout))
                .collect::<Result<_>>()?,
            norm: Norm::layer(&scope.at("norm"), width, Activation::Identity)?,
            project: TransposedConv::new(&scope.at("project"), kernel, &layout.periodic, [width, layout.outputs])?,
        }))
    }
}

pub(super) fn check_tokens(name: &str, count: usize) -> Result<()> {
    ensure!(
        count <= MOST_TOKENS,
        "`{name}` takes {MOST_TOKENS} patches at most, not {count}: raise `patch`, or use tiles"
    );
    Ok(())
}

pub(super) struct Block {
    heads: usize,
    norms: [Norm; 2],
    qkv: Linear,
    merge: Linear,
    mlp: Mlp,
    dropouts: [Dropout; 2],
}

impl Block {
    pub fn new(scope: &Scope, width: usize, heads: usize, dropout: f64) -> Result<Self> {
        let norm = |name| Norm::layer(&scope.at(name), width, Activation::Identity);
        Ok(Self {
            heads,
            norms: [norm("attention_norm")?, norm("mlp_norm")?],
            qkv: Linear::new(&scope.at("qkv"), width, 3 * width)?,
            merge: Linear::new(&scope.at("merge"), width, width)?,
            mlp: Mlp::new(&scope.at("mlp"), [width, 4 * width, width], Activation::Gelu)?,
            dropouts: ["merge", "mlp"].map(|name| Dropout::new(&scope.at(name), dropout)),
        })
    }

    /// `within` keeps attention inside windows, and has the bias of each pair in one.
    pub fn forward(&self, x: &Tensor, within: Option<(&Windows, &Tensor)>, seeds: Option<&[u64]>) -> Result<Tensor> {
        let (windows, bias) = within.unzip();
        let attended = attention(&self.qkv.forward(&self.norms[0].forward(x)?)?, self.heads, windows, bias)?;
        let x = add(x, &self.dropouts[0].forward(&self.merge.forward(&attended)?, seeds)?)?;
        add(&x, &self.dropouts[1].forward(&self.mlp.forward(&self.norms[1].forward(&x)?)?, seeds)?)
    }
}

struct Vit {
    shape: Vec<usize>,
    embed: Conv,
    positions: Tensor,
    blocks: Vec<Block>,
    norm: Norm,
    project: TransposedConv,
}

impl Backbone for Vit {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let cells = stencil::grid(input)?.1;
        ensure!(cells == self.shape, "a `vit` for a grid of {:?} was given one of {cells:?}", self.shape);
        let tokens = add(&self.embed.forward(input)?, &self.positions)?;
        let value = self.blocks.iter().try_fold(tokens, |tokens, block| block.forward(&tokens, None, seeds))?;
        Ok(Latent { value, context: Vec::new() })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        self.project.forward(&self.norm.forward(&latent.value)?, &self.shape)
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::resnet;
    use crate::models::testing::{noise, randomized, reach};

    #[test]
    fn after_one_block_a_corner_feels_the_opposite_one_as_a_resnet_does_not() -> Result<()> {
        let (layout, x) = (Layout::grid(&[12, 12], &[false; 2], 2, 1), noise(0, &[1, 12, 12, 2]));
        let feels = |settings: &dyn Blueprint| {
            let (network, _) = randomized(|scope| settings.build(&layout, scope))?;
            anyhow::Ok(reach(&x, [0, 0], |x| network.forward(x, None))?.contains(&[11, 11]))
        };
        assert!(feels(&Settings { width: 8, layers: 1, ..Default::default() })?);
        assert!(!feels(&resnet::Settings { width: 4, ..Default::default() })?);
        Ok(())
    }
}
