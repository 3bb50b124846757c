//! Ways to vary a forecast. Each draws one direction and gives a pair of candidates, one on either side.

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fields::{Batch, Masked, Sample};
use crate::models::{Network, head};
use crate::tensor::random;
use crate::tune::perlin::perlin;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "snake_case", deny_unknown_fields)]
pub enum Perturbation {
    /// White noise on the input.
    Gaussian {
        /// The noise's standard deviation, in normalised units.
        #[serde(default = "noise_strength")]
        strength: f64,
    },
    /// Smooth noise on the input.
    Perlin {
        /// The noise's standard deviation, in normalised units.
        #[serde(default = "noise_strength")]
        strength: f64,
        /// The size of its features, in cells.
        #[serde(default = "noise_scale")]
        scale: f64,
    },
    /// The output transform: gains by wavelength and by amplitude.
    Output {
        /// The standard deviation of each of its settings.
        #[serde(default = "output_strength")]
        strength: f64,
    },
}

fn noise_strength() -> f64 {
    0.05
}

fn noise_scale() -> f64 {
    8.0
}

fn output_strength() -> f64 {
    0.3
}

impl Default for Perturbation {
    fn default() -> Self {
        Self::Output { strength: output_strength() }
    }
}

impl Perturbation {
    pub fn check(&self) -> Result<()> {
        let strength = self.strength();
        ensure!(strength > 0.0 && strength <= 4.0, "`strength` is {strength}, but must be above 0 and at most 4");
        if let Self::Perlin { scale, .. } = self {
            ensure!(*scale >= 1.0, "`scale` is {scale}, but must be at least 1 cell");
        }
        Ok(())
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Gaussian { .. } => "gaussian",
            Self::Perlin { .. } => "perlin",
            Self::Output { .. } => "output",
        }
    }

    pub fn strength(&self) -> f64 {
        let (Self::Gaussian { strength } | Self::Perlin { strength, .. } | Self::Output { strength }) = self;
        *strength
    }

    /// Two forecasts of a window in physical units, perturbed by the strength and by its negative.
    pub fn pair(&self, network: &Network, sample: Sample, seed: u64) -> Result<[Vec<f32>; 2]> {
        let (samples, device) = ([sample], network.device());
        let batch = Batch::new(&samples, network.task(), device)?;
        let (history, random) = (&batch.history, &mut random::stream(seed, &[]));
        let direction = match self {
            Self::Gaussian { .. } => random::normal(random, history.values.shape(), device)?,
            Self::Perlin { scale, .. } => {
                let noise = perlin(random, &batch.geometry.shape(), *scale, history.values.dim(D::Minus1)?);
                Tensor::from_vec(noise, history.values.shape(), device)?
            }
            Self::Output { .. } => random::normal(random, head::SETTINGS, device)?,
        };
        let plain = matches!(self, Self::Output { .. }).then(|| network.predict(&batch, None)).transpose()?;
        let candidate = |strength: f64| {
            let step = (&direction * strength)?;
            let forecast = match &plain {
                Some(plain) => network.transform(&batch, plain, &step)?,
                None => {
                    let history = Masked { values: (&history.values + history.hide(&step)?)?, ..history.clone() };
                    network.predict(&Batch { history, ..batch.clone() }, None)?
                }
            };
            anyhow::Ok(network.physical(&samples, &forecast)?.remove(0))
        };
        Ok([candidate(self.strength())?, candidate(-self.strength())?])
    }
}
