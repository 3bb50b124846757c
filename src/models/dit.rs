//! PRISM's encoder, DiT and decoder, as one deterministic pass: SimVP's encoder and decoder around the blocks of a
//! diffusion transformer (Peebles and Xie 2023), whose output is added to the latent.
//!
//! A block is x += α₁·attention((1 + γ₁)·LN x + β₁), then the same with an MLP. The mean token sets each α, β and γ,
//! through layers that start at zero, so a new block is the identity.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, multiple_of, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::codec::Codec;
use crate::models::vit;
use crate::tensor::attention::attention;
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::gates::modulate;
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::add;
use crate::tensor::rearrange::{channels, from_patches, to_patches};
use crate::tensor::separable::{AxisMap, Separable};
use crate::tensor::{Activation, Init, Scope, stencil};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Dit")]
pub struct Settings {
    /// Channels of a token: a multiple of `heads`.
    pub width: usize,
    /// Transformer blocks.
    pub layers: usize,
    /// Attention heads.
    pub heads: usize,
    /// Cells of the latent along each side of a patch.
    pub patch: usize,
    /// Channels of a frame in the encoder and the decoder.
    pub frame_width: usize,
    /// How many times the encoder halves the grid, with two units each time.
    pub depth: usize,
    /// The share of channels dropped from what each attention and MLP adds.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 96, layers: 3, heads: 3, patch: 2, frame_width: 16, depth: 1, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 4..=4096)?;
        within("layers", self.layers, 1..=64)?;
        within("heads", self.heads, 1..=64)?;
        within("patch", self.patch, 1..=16)?;
        within("frame_width", self.frame_width, 2..=512)?;
        within("depth", self.depth, 1..=5)?;
        within("dropout", self.dropout, 0.0..=0.9)?;
        multiple_of(("width", self.width), ("heads", self.heads))
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        Ok(Box::new(Dit::new(self, layout, scope)?))
    }
}

fn zeros(scope: &Scope, inputs: usize, outputs: usize) -> Result<Linear> {
    Linear::starting_at(scope, inputs, outputs, Init::Constant(0.0), Init::Constant(0.0))
}

/// Layer norm whose shift and scale come from the condition, with any further values that it sets.
struct Adaptive {
    norm: Norm,
    modulation: Linear,
}

impl Adaptive {
    fn new(scope: &Scope, width: usize, parts: usize) -> Result<Self> {
        Ok(Self { norm: Norm::fixed(scope, width, 1.0)?, modulation: zeros(scope, width, parts * width)? })
    }

    /// (1 + γ)·LN x + β, and all of β, γ and α.
    fn forward(&self, x: &Tensor, condition: &Tensor) -> Result<(Tensor, Tensor)> {
        let (parts, width) = (self.modulation.forward(condition)?, x.dim(3)?);
        let (shift, scale) = (channels(&parts, 0..width)?, channels(&parts, width..2 * width)?);
        Ok((modulate(&self.norm.forward(x)?, 1.0, &scale, &shift)?, parts))
    }

    fn around(&self, x: &Tensor, condition: &Tensor, branch: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let ((modulated, parts), width) = (self.forward(x, condition)?, x.dim(3)?);
        modulate(&branch(&modulated)?, 0.0, &channels(&parts, 2 * width..3 * width)?, x)
    }
}

struct Block {
    heads: usize,
    norms: [Adaptive; 2],
    qkv: Linear,
    merge: Linear,
    mlp: Mlp,
    dropouts: [Dropout; 2],
}

impl Block {
    fn new(scope: &Scope, settings: &Settings) -> Result<Self> {
        let Settings { width, heads, dropout, .. } = *settings;
        let norm = |name| Adaptive::new(&scope.at(name), width, 3);
        Ok(Self {
            heads,
            norms: [norm("attention_modulation")?, norm("mlp_modulation")?],
            qkv: Linear::new(&scope.at("qkv"), width, 3 * width)?,
            merge: Linear::new(&scope.at("merge"), width, width)?,
            mlp: Mlp::new(&scope.at("mlp"), [width, 4 * width, width], Activation::Gelu)?,
            dropouts: ["merge", "mlp"].map(|name| Dropout::new(&scope.at(name), dropout)),
        })
    }

    fn forward(&self, x: &Tensor, condition: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let attend = |x: &Tensor| self.merge.forward(&attention(&self.qkv.forward(x)?, self.heads, None, None)?);
        let x = self.norms[0].around(x, condition, |x| self.dropouts[0].forward(&attend(x)?, seeds))?;
        self.norms[1].around(&x, condition, |x| self.dropouts[1].forward(&self.mlp.forward(x)?, seeds))
    }
}

struct Dit {
    patch: usize,
    codec: Codec,
    /// From the history's frames to the horizon's, where they differ in number.
    resize: Option<Linear>,
    embed: Linear,
    positions: Tensor,
    mean: Separable,
    condition: Linear,
    blocks: Vec<Block>,
    last: (Adaptive, Linear),
}

impl Dit {
    fn new(settings: &Settings, layout: &Layout, scope: &Scope) -> Result<Self> {
        let Settings { width, patch, frame_width, depth, .. } = *settings;
        let [rows, columns] = layout.plane("dit")?.map(|cells| cells.div_ceil(patch << depth));
        vit::check_tokens("dit", rows.saturating_mul(columns))?;
        let [past, future] = [layout.frames.history, layout.frames.horizon].map(|frames| frames * frame_width);
        let position = |place: usize| {
            let (token, quarter) = (place / width, width.div_ceil(4));
            let (part, frequency) =
                (place % width / quarter, 1e4_f64.powf(-((place % width % quarter) as f64) / quarter as f64));
            let angle = [token % columns, token / columns][part / 2] as f64 * frequency;
            if part % 2 == 0 { angle.sin() } else { angle.cos() }
        };
        Ok(Self {
            patch,
            codec: Codec::new(scope, layout, frame_width, depth)?,
            resize: (past != future).then(|| Linear::new(&scope.at("resize"), past, future)).transpose()?,
            embed: Linear::new(&scope.at("embed"), patch * patch * past, width)?,
            positions: scope.constant((0..rows * columns * width).map(position).collect(), &[rows, columns, width])?,
            mean: Separable::new(
                scope,
                [rows, columns].map(|tokens| AxisMap::new(1, tokens, |_, _| 1.0 / tokens as f64)),
            )?,
            condition: Linear::new(&scope.at("condition"), width, width)?,
            blocks: (0..settings.layers)
                .map(|index| Block::new(&scope.at("blocks").at(index), settings))
                .collect::<Result<_>>()?,
            last: (
                Adaptive::new(&scope.at("last_modulation"), width, 2)?,
                zeros(&scope.at("last"), width, patch * patch * future)?,
            ),
        })
    }
}

impl Backbone for Dit {
    fn encode(&self, input: &Tensor, _: Option<&[u64]>) -> Result<Latent> {
        let (value, skip) = self.codec.encode(&self.codec.frames(input)?)?;
        Ok(Latent { value, context: vec![skip] })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let z = &latent.value;
        let tokens = add(&self.embed.forward(&to_patches(z, self.patch)?)?, &self.positions)?;
        let condition = Activation::Silu.forward(&self.condition.forward(&self.mean.forward(&tokens)?)?)?;
        let tokens = self.blocks.iter().try_fold(tokens, |x, block| block.forward(&x, &condition, seeds))?;
        let patches = self.last.1.forward(&self.last.0.forward(&tokens, &condition)?.0)?;
        let start = self.resize.as_ref().map_or_else(|| Ok(z.clone()), |resize| resize.forward(z))?;
        self.codec.decode(&add(&start, &from_patches(&patches, self.patch, stencil::grid(z)?.1)?)?, &latent.context[0])
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::testing::{frames, fresh, noise};
    use crate::tensor::check::{error, randomize};

    #[test]
    fn a_new_block_is_the_identity_and_a_new_model_is_its_encoder_and_decoder() -> Result<()> {
        let settings = Settings { width: 6, layers: 2, frame_width: 4, ..Default::default() };
        let (network, parameters) = fresh(|scope| Dit::new(&settings, &frames(&[7, 9], 2, 2), scope))?;
        let (x, tokens, condition) = (noise(0, &[2, 7, 9, 5]), noise(1, &[2, 2, 3, 6]), noise(2, &[2, 1, 1, 6]));
        let departures = || {
            let Latent { value, context } = network.encode(&x, None)?;
            let whole = error(&network.forward(&x, None)?, &network.codec.decode(&value, &context[0])?)?;
            anyhow::Ok([whole, error(&network.blocks[1].forward(&tokens, &condition, None)?, &tokens)?])
        };
        assert_eq!(departures()?, [0.0; 2]);
        randomize(&parameters)?;
        assert!(departures()?.iter().all(|&departure| departure > 1e-2));
        Ok(())
    }
}
