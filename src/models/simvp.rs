//! SimVP (Gao et al. 2022): each frame is encoded alone, a translator mixes them, and each lead is decoded alone.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::codec::Codec;
use crate::models::translator::{self, Translator};
use crate::tensor::Scope;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Simvp")]
pub struct Settings {
    /// Channels of a frame in the encoder and the decoder.
    pub width: usize,
    /// How many times the encoder halves the grid, with two units each time.
    pub depth: usize,
    /// What mixes the frames.
    pub translator: translator::Settings,
    /// The share of channels dropped in each of the translator's modules.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, depth: 2, translator: translator::Settings::default(), dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=512)?;
        within("depth", self.depth, 1..=5)?;
        within("dropout", self.dropout, 0.0..=0.9)?;
        self.translator.check()
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        layout.plane("simvp")?;
        Ok(Box::new(Simvp::new(self, layout, scope)?))
    }
}

struct Simvp {
    codec: Codec,
    translator: Translator,
}

impl Simvp {
    fn new(settings: &Settings, layout: &Layout, scope: &Scope) -> Result<Self> {
        let channels = [layout.frames.history, layout.frames.horizon].map(|frames| frames * settings.width);
        Ok(Self {
            codec: Codec::new(scope, layout, settings.width, settings.depth)?,
            translator: Translator::new(
                &scope.at("translator"),
                &settings.translator,
                &layout.periodic,
                channels,
                settings.dropout,
            )?,
        })
    }
}

impl Backbone for Simvp {
    fn encode(&self, input: &Tensor, _: Option<&[u64]>) -> Result<Latent> {
        let (value, skip) = self.codec.encode(&self.codec.frames(input)?)?;
        Ok(Latent { value, context: vec![skip] })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        self.codec.decode(&self.translator.forward(&latent.value, seeds)?, &latent.context[0])
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::models::Frames;
    use crate::models::testing::{frames, noise, randomized};
    use crate::tensor::Parameters;
    use crate::tensor::check::error;

    #[test]
    fn the_published_sizes_have_the_published_number_of_weights() -> Result<()> {
        let translator = translator::Settings { width: 512, layers: 8, kernels: vec![3, 5, 7, 11], groups: 8 };
        let frames = Frames { history: 10, horizon: 10, changes: vec![1.0] };
        let (layout, parameters) =
            (Layout { frames, ..Layout::grid(&[64; 2], &[false; 2], 10, 10) }, Parameters::new(0, &Device::Cpu));
        Settings { width: 64, depth: 2, translator, dropout: 0.0 }.build(&layout, &parameters.detached())?;
        assert!((parameters.count() as f64 - 58.0e6).abs() < 0.1e6, "{}", parameters.count());
        Ok(())
    }

    #[test]
    fn time_mixes_only_in_the_translator() -> Result<()> {
        let settings = Settings {
            width: 4,
            translator: translator::Settings { width: 8, ..Default::default() },
            ..Default::default()
        };
        let (Simvp { codec, translator }, _) =
            randomized(|scope| Simvp::new(&settings, &frames(&[7, 9], 3, 3), scope))?;
        let run = |seeds: [u64; 3], translate: bool| {
            let (latent, skip) = codec.encode(&Tensor::cat(&seeds.map(|seed| noise(seed, &[1, 7, 9, 5])), 3)?)?;
            let latent = if translate { translator.forward(&latent, None)? } else { latent };
            anyhow::Ok(codec.decode(&latent, &skip)?.chunk(3, 3)?)
        };
        // The last frame stays in its place, as every lead takes its skip.
        for translate in [false, true] {
            let (straight, swapped) = (run([0, 1, 2], translate)?, run([1, 0, 2], translate)?);
            for (one, other) in [(0, 1), (1, 0), (2, 2)] {
                assert_eq!(error(&swapped[one], &straight[other])? < 1e-12, !translate);
            }
        }
        for changed in [[3, 1, 2], [0, 3, 2], [0, 1, 3]] {
            for (lead, before) in run(changed, true)?.iter().zip(run([0, 1, 2], true)?) {
                assert!(error(lead, &before)? > 1e-3);
            }
        }
        Ok(())
    }
}
