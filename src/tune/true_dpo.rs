//! True DPO, with no scorer. The model is the mean of a Gaussian whose covariance is that of the differences within
//! pairs, and a choice's margin is then 4·⟨D, f(x) − f_ref(x)⟩.
//!
//! D is winner − loser, divided in each mode by the mean power of those differences there, the mean over leads and the
//! rest apart, and scaled so that ⟨D, winner − loser⟩ averages 1.

use anyhow::{Result, ensure};
use candle_core::{D, Device, Tensor};
use rayon::prelude::*;

use crate::fields::spread;
use crate::models::{Network, bands};
use crate::tensor::hartley::hartley;
use crate::train::lessons::number;
use crate::tune::choices::Choices;
use crate::tune::dpo::Margins;

const BETA: f64 = 4.0;
/// A mode's power counts as at least this share of the mean, so that rounding is not scaled up.
const FLOOR: f64 = 1e-3;
/// Choices that the power is measured on.
const MEASURED: usize = 512;

pub struct TrueDpo<'a> {
    choices: &'a Choices<'a>,
    /// What the modes of the mean over leads, and of the rest, are multiplied by: `[1, *shape, 1]`.
    whitening: [Tensor; 2],
    /// ⟨D, f_ref(x)⟩ for each choice.
    references: Vec<f64>,
}

impl<'a> TrueDpo<'a> {
    /// `reference` is the model as it is before tuning.
    pub fn new(choices: &'a Choices<'a>, reference: &Network) -> Result<Self> {
        let mut dpo = Self { choices, whitening: whitening(choices, reference.device())?, references: Vec::new() };
        let along = (0..choices.len()).into_par_iter().map(|choice| number(&dpo.along(reference, choice)?));
        dpo.references = along.collect::<Result<_>>()?;
        Ok(dpo)
    }

    /// ⟨D, f(x)⟩.
    fn along(&self, network: &Network, choice: usize) -> Result<Tensor> {
        let [mean, rest] = modes(self.choices, choice, network.device())?;
        let whitened = (mean.broadcast_mul(&self.whitening[0])? + rest.broadcast_mul(&self.whitening[1])?)?;
        let sample = self.choices.windows.sample(self.choices.window(choice)?)?;
        let forecast = network.predict(&network.batch(&[sample])?, None)?;
        Ok((forecast * hartley(&whitened)?)?.sum_all()?)
    }
}

impl Margins for TrueDpo<'_> {
    fn choices(&self) -> usize {
        self.choices.len()
    }

    fn margin(&self, network: &Network, choice: usize) -> Result<Tensor> {
        Ok(self.along(network, choice)?.affine(BETA, -BETA * self.references[choice])?)
    }
}

/// The modes of winner − loser: of its mean over leads, and of the rest.
fn modes(choices: &Choices, choice: usize, device: &Device) -> Result<[Tensor; 2]> {
    let channels = &choices.windows.task.state;
    let (pair, _) = choices.get(choice)?.tensors(channels, device)?;
    bands::mean_and_rest(&hartley(&(pair.narrow(0, 0, 1)? - pair.narrow(0, 1, 1)?)?)?, channels.len())
}

fn whitening(choices: &Choices, device: &Device) -> Result<[Tensor; 2]> {
    let measured: Vec<_> = spread(choices.len(), MEASURED).collect();
    let mut total: Option<Tensor> = None;
    for &choice in &measured {
        let power = Tensor::cat(&modes(choices, choice, device)?, 0)?.sqr()?.sum_keepdim(D::Minus1)?;
        total = Some(match total {
            Some(total) => {
                ensure!(total.dims() == power.dims(), "`objective = \"pairs\"` needs choices of one shape");
                (total + power)?
            }
            None => power,
        });
    }
    let Some(total) = total else { anyhow::bail!("there are no preferences") };
    let power = (total / measured.len() as f64)?;
    let floored = power.maximum((FLOOR * number(&power.mean_all()?)?).max(f32::MIN_POSITIVE.into()))?;
    let weights = (floored.recip()? / number(&(power / &floored)?.sum_all()?)?.max(1.0))?;
    Ok([weights.narrow(0, 0, 1)?, weights.narrow(0, 1, 1)?])
}
