//! Ways to vary a forecast. A candidate follows from its perturbation, a seed and a signed strength.

use anyhow::{Result, bail, ensure};
use candle_core::{D, Tensor};
use rand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fields::{Batch, Masked};
use crate::models::{Latent, Network, head};
use crate::tables::CandidateRow;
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
    /// White noise on the backbone's latent.
    Latent {
        /// The noise's standard deviation, as a share of the latent's root mean square.
        #[serde(default = "latent_strength")]
        strength: f64,
    },
    /// Each code swapped for the next nearest, and the next. Only `pastnet` has a codebook.
    Codebook {},
}

fn latent_strength() -> f64 {
    0.1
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

    /// The one that made a candidate.
    pub fn of(row: &CandidateRow) -> Result<Self> {
        let strength = row.strength.abs();
        Ok(match (row.perturbation.as_str(), row.scale) {
            ("gaussian", _) => Self::Gaussian { strength },
            ("perlin", Some(scale)) => Self::Perlin { strength, scale },
            ("output", _) => Self::Output { strength },
            ("latent", _) => Self::Latent { strength },
            ("codebook", _) => Self::Codebook {},
            (other, _) => bail!("candidate {} does not say how to repeat `{other}`", row.candidate),
        })
    }

    fn strength(&self) -> f64 {
        match *self {
            Self::Gaussian { strength }
            | Self::Perlin { strength, .. }
            | Self::Output { strength }
            | Self::Latent { strength } => strength,
            Self::Codebook {} => 1.0,
        }
    }

    /// Candidates to compare: random directions, each followed by its opposite, or ever further codes. Their numbers and
    /// their window are left for the caller.
    pub fn group(&self, size: usize, random: &mut impl Rng) -> Vec<CandidateRow> {
        let (mut seed, name) = (0, serde_json::json!(self)["name"].as_str().unwrap_or_default().to_owned());
        let scale = if let Self::Perlin { scale, .. } = self { Some(*scale) } else { None };
        let member = |index: usize| {
            if index.is_multiple_of(2) {
                seed = random.random::<u32>().into();
            }
            let strength = match self {
                Self::Codebook {} => index as f64,
                _ => [1.0, -1.0][index % 2] * self.strength(),
            };
            CandidateRow { perturbation: name.clone(), strength, scale, seed, ..CandidateRow::default() }
        };
        (0..size).map(member).collect()
    }
}

/// Perturbed forecasts of one window, normalised. They are differentiable where the network is.
pub struct Variations<'a> {
    network: &'a Network<'a>,
    batch: &'a Batch,
    /// The forecast that output transforms start from, once one has needed it.
    plain: Option<Tensor>,
}

impl<'a> Variations<'a> {
    pub fn new(network: &'a Network<'a>, batch: &'a Batch) -> Self {
        Self { network, batch, plain: None }
    }

    pub fn forecast(&mut self, perturbation: &Perturbation, seed: u64, strength: f64) -> Result<Tensor> {
        let Self { network, batch, .. } = *self;
        let (history, device) = (&batch.history, network.device());
        let white =
            |dims: &[usize]| anyhow::Ok((random::normal(&mut random::stream(seed, &[]), dims, device)? * strength)?);
        let from_input = |noise: Tensor| {
            let history = Masked { values: (&history.values + history.hide(&noise)?)?, ..history.clone() };
            network.predict(&Batch { history, given: None, ..batch.clone() }, None)
        };
        match perturbation {
            Perturbation::Gaussian { .. } => from_input(white(history.values.dims())?),
            Perturbation::Perlin { scale, .. } => {
                let (shape, width) = (batch.geometry.shape(), history.values.dim(D::Minus1)?);
                let noise = perlin(&mut random::stream(seed, &[]), &shape, *scale, width);
                from_input((Tensor::from_vec(noise, history.values.shape(), device)? * strength)?)
            }
            Perturbation::Output { .. } => {
                let plain = self.plain.take().map_or_else(|| network.predict(batch, None), Ok)?;
                network.transform(batch, self.plain.insert(plain), &white(&[head::SETTINGS])?)
            }
            Perturbation::Latent { .. } => network.predict_altered(batch, &|_, latent| {
                let size = latent.value.detach().sqr()?.mean_all()?.sqrt()?;
                Ok(Latent { value: (&latent.value + white(latent.value.dims())?.broadcast_mul(&size)?)?, ..latent })
            }),
            Perturbation::Codebook {} => {
                network.predict_altered(batch, &|backbone, latent| backbone.with_codes(&latent, strength as usize))
            }
        }
    }
}
