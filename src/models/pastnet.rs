//! PastNet (Wu et al. 2023): the sum of a discrete branch and a Fourier branch.
//!
//! The first encodes each frame at a quarter of the grid, replaces each vector by its nearest code, and goes through
//! SimVP's translator to a decoder. The second is one transformer block that mixes its tokens in Fourier space.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::codebook::Codebook;
use crate::models::translator::{self, Translator};
use crate::models::unit::Unit;
use crate::tensor::conv::{Conv, Kernel, TransposedConv};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::modes::{Spectrum, mix};
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::add;
use crate::tensor::rearrange::{channels, fold_frames, select, unfold_frames};
use crate::tensor::{Activation, Init, Scope};

const RELU: Activation = Activation::RELU;
const HALVING: Kernel = Kernel { size: 4, stride: 2, groups: 1 };
/// Of channels, each with a complex MLP of its own.
const GROUPS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Pastnet")]
pub struct Settings {
    /// Channels of the encoder, the decoder and the Fourier branch: a multiple of 4.
    pub width: usize,
    /// Residual blocks in the encoder, and again in the decoder.
    pub layers: usize,
    /// Entries of the codebook.
    pub codes: usize,
    /// Channels of a code.
    pub code_width: usize,
    /// What mixes the frames' codes.
    pub translator: translator::Settings,
    /// Cells along each side of the Fourier branch's patches: an even number.
    pub patch: usize,
    /// The share of channels dropped in each of the translator's modules.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        let translator = translator::Settings::default();
        Self { width: 32, layers: 1, codes: 256, code_width: 8, translator, patch: 2, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 8..=1024)?;
        within("layers", self.layers, 1..=32)?;
        within("codes", self.codes, 2..=16_384)?;
        within("code_width", self.code_width, 4..=512)?;
        within("patch", self.patch, 2..=64)?;
        within("dropout", self.dropout, 0.0..=0.9)?;
        ensure!(self.patch.is_multiple_of(2), "`patch` is {}, but must be even", self.patch);
        ensure!(self.width.is_multiple_of(GROUPS), "`width` is {}, but must be a multiple of {GROUPS}", self.width);
        self.translator.check()
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let (cells, periodic, frames) = (layout.plane("pastnet")?, &layout.periodic, &layout.frames);
        let Self { width, code_width, .. } = *self;
        let conv = |name, kernel, channels| Conv::new(&scope.at(name), kernel, periodic, channels);
        let grow = |name, channels| TransposedConv::new(&scope.at(name), HALVING, periodic, channels);
        let folded = [frames.history, frames.horizon].map(|frames| frames * code_width);
        Ok(Box::new(Pastnet {
            layout: layout.clone(),
            sequence: layout.sequence(scope)?,
            shrink: [
                conv("halve", HALVING, [layout.frame_width(), width / 2])?,
                conv("quarter", HALVING, [width / 2, width])?,
            ],
            encoder: Stack::new(&scope.at("encoder"), self, periodic, width)?,
            narrow: Linear::new(&scope.at("narrow"), width, code_width)?,
            codebook: Codebook::new(scope, self.codes, code_width)?,
            translator: Translator::new(&scope.at("translator"), &self.translator, periodic, folded, self.dropout)?,
            decoder: Stack::new(&scope.at("decoder"), self, periodic, code_width)?,
            grow: [grow("double", [width, width / 2])?, grow("project", [width / 2, frames.channels()])?],
            fourier: FourierBranch::new(&scope.at("fourier"), self, layout, cells)?,
        }))
    }
}

/// A convolution, and residual blocks that are narrow in the middle.
struct Stack {
    conv: Conv,
    blocks: Vec<[Unit; 2]>,
}

impl Stack {
    fn new(scope: &Scope, settings: &Settings, periodic: &[bool], inputs: usize) -> Result<Self> {
        let width = settings.width;
        let block = |index| {
            let unit = |name, size, channels, activation| {
                Unit::new(&scope.at(index).at(name), Kernel::dense(size), periodic, channels, activation)
            };
            Ok([
                unit("first", 3, [width, width / 4], RELU)?,
                unit("second", 1, [width / 4, width], Activation::Identity)?,
            ])
        };
        let conv = Conv::new(&scope.at("conv"), Kernel::dense(3), periodic, [inputs, width])?;
        Ok(Self { conv, blocks: (0..settings.layers).map(block).collect::<Result<_>>()? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let block =
            |x: Tensor, [first, second]: &[Unit; 2]| add(&x, &second.forward(&first.forward(&RELU.forward(&x)?)?)?);
        RELU.forward(&self.blocks.iter().try_fold(self.conv.forward(x)?, block)?)
    }
}

struct FourierBranch {
    cells: [usize; 2],
    embed: Conv,
    positions: Tensor,
    norms: [Norm; 3],
    spectrum: Spectrum,
    /// The matrices and the bias of the complex MLP's two layers, which all frequencies share.
    filter: [(Tensor, Tensor); 2],
    mlp: Mlp,
    grow: [TransposedConv; 2],
}

impl FourierBranch {
    fn new(scope: &Scope, settings: &Settings, layout: &Layout, cells: [usize; 2]) -> Result<Self> {
        let (Settings { width, patch, .. }, start) = (settings.clone(), Init::Normal(0.02));
        let (tokens, periodic) = (cells.map(|cells| cells.div_ceil(patch)), &layout.periodic);
        let norm = |name| Norm::layer(&scope.at(name), width, Activation::Identity);
        let complex = |scope: Scope| {
            let matrices = scope.get("weight", &[GROUPS, width / GROUPS, 2 * width / GROUPS], start)?;
            anyhow::Ok((matrices, scope.get("bias", &[2, width], start)?))
        };
        let grow =
            |name, size, channels| TransposedConv::new(&scope.at(name), Kernel::patches(size), periodic, channels);
        Ok(Self {
            cells,
            embed: Conv::new(&scope.at("embed"), Kernel::patches(patch), periodic, [layout.frame_width(), width])?,
            positions: scope.get("positions", &[tokens[0], tokens[1], width], start)?,
            norms: [norm("filter_norm")?, norm("mlp_norm")?, norm("norm")?],
            spectrum: Spectrum::new(scope, tokens, tokens, [tokens[0].div_ceil(2), tokens[1] / 2 + 1])?,
            filter: [complex(scope.at("filter").at("first"))?, complex(scope.at("filter").at("second"))?],
            mlp: Mlp::new(&scope.at("mlp"), [width, 2 * width, width], Activation::Gelu)?,
            grow: [grow("grow", patch / 2, [width, width])?, grow("project", 2, [width, layout.outputs])?],
        })
    }

    fn forward(&self, frame: &Tensor) -> Result<Tensor> {
        let complex = |modes: &Tensor, (matrices, bias): &(Tensor, Tensor)| {
            let (_, _, count, width) = modes.dims4()?;
            let parts = (0..2 * count).map(|place| place / count).collect();
            add(&mix(modes, matrices)?, &select(bias, width, parts, &[2, count, width])?)
        };
        let x = add(&self.embed.forward(frame)?, &self.positions)?;
        let modes = self.spectrum.analysis.forward(&self.norms[0].forward(&x)?)?;
        let modes = complex(&RELU.forward(&complex(&modes, &self.filter[0])?)?, &self.filter[1])?;
        let x = add(&x, &self.spectrum.synthesis.forward(&modes)?)?;
        let x = self.norms[2].forward(&add(&x, &self.mlp.forward(&self.norms[1].forward(&x)?)?)?)?;
        let half = self.grow[0].forward(&x, &self.cells.map(|cells| cells.div_ceil(2)))?;
        self.grow[1].forward(&Activation::Tanh.forward(&half)?, &self.cells)
    }
}

struct Pastnet {
    layout: Layout,
    sequence: Linear,
    shrink: [Conv; 2],
    encoder: Stack,
    narrow: Linear,
    codebook: Codebook,
    translator: Translator,
    decoder: Stack,
    grow: [TransposedConv; 2],
    fourier: FourierBranch,
}

impl Backbone for Pastnet {
    /// Each frame's codes. The context is the vectors before they were quantised, their codes as the codebook holds
    /// them, and the Fourier branch's output.
    fn encode(&self, input: &Tensor, _: Option<&[u64]>) -> Result<Latent> {
        let (frames, history, width) =
            (self.sequence.forward(input)?, self.layout.frames.history, self.layout.frame_width());
        let small = self
            .shrink
            .iter()
            .try_fold(unfold_frames(&frames, history)?, |x, conv| RELU.forward(&conv.forward(&x)?))?;
        let vectors = self.codebook.standardise(&self.narrow.forward(&self.encoder.forward(&small)?)?)?;
        let vectors = fold_frames(&vectors, history)?;
        let (value, codes) = self.codebook.quantise(&vectors, 0)?;
        let fourier = self.fourier.forward(&channels(&frames, (history - 1) * width..history * width)?)?;
        Ok(Latent { value, context: vec![vectors, codes, fourier] })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let (horizon, cells) = (self.layout.frames.horizon, self.fourier.cells);
        let small = self.decoder.forward(&unfold_frames(&self.translator.forward(&latent.value, seeds)?, horizon)?)?;
        let half = RELU.forward(&self.grow[0].forward(&small, &cells.map(|cells| cells.div_ceil(2)))?)?;
        add(&fold_frames(&self.grow[1].forward(&half, &cells)?, horizon)?, &latent.context[2])
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }

    fn penalty(&self, latent: &Latent) -> Result<Option<Tensor>> {
        Codebook::loss(&latent.context[0], &latent.context[1]).map(Some)
    }

    fn with_codes(&self, latent: &Latent, rank: usize) -> Result<Latent> {
        Ok(Latent { value: self.codebook.quantise(&latent.context[0], rank)?.0, ..latent.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::simvp;
    use crate::models::testing::{frames, noise, randomized};
    use crate::tensor::check::error;

    #[test]
    fn the_latent_ignores_a_small_change_and_further_codes_give_other_forecasts() -> Result<()> {
        let (layout, x) = (frames(&[7, 9], 2, 3), noise(0, &[1, 7, 9, 5]));
        let nudged = (&x + (noise(1, x.dims()) * 1e-6)?)?;
        let moves =
            |network: &dyn Backbone| error(&network.encode(&nudged, None)?.value, &network.encode(&x, None)?.value);
        let (network, _) = randomized(|scope| Settings::default().build(&layout, scope))?;
        let (continuous, _) = randomized(|scope| simvp::Settings::default().build(&layout, scope))?;
        assert!(moves(&*network)? == 0.0 && moves(&*continuous)? > 0.0);

        let latent = network.encode(&x, None)?;
        let forecast = |rank| network.decode(&network.with_codes(&latent, rank)?, None);
        assert_eq!(error(&forecast(0)?, &network.forward(&x, None)?)?, 0.0);
        assert!(error(&forecast(1)?, &forecast(0)?)? > 1e-2 && error(&forecast(2)?, &forecast(1)?)? > 1e-2);
        assert!(forecast(256).is_err() && continuous.with_codes(&latent, 1).is_err());
        Ok(())
    }
}
