//! AdamW (Loshchilov and Hutter 2019) with the gradient clipped to a norm, as one pass over each parameter.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor, Var};
use rayon::prelude::*;

use crate::tensor::simd::{Vectors, vectorized};
use crate::tensor::{Kernels, Parameters, values};
use crate::train::step::{CHUNK, Gradient};

/// The settings that stay fixed through a run. The defaults are Adam's, with gradients clipped to 1.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub betas: (f64, f64),
    pub epsilon: f64,
    pub weight_decay: f64,
    /// The largest norm of the gradient of the parameters that learn.
    pub clip: Option<f64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { betas: (0.9, 0.999), epsilon: 1e-8, weight_decay: 0.0, clip: Some(1.0) }
    }
}

pub struct AdamW {
    settings: Settings,
    slots: BTreeMap<String, Slot>,
    steps: i64,
}

/// A parameter that learns, with the running means of its gradient and of that gradient's square.
struct Slot {
    variable: Var,
    factor: f64,
    mean: Tensor,
    square: Tensor,
}

impl AdamW {
    /// `factor` gives each parameter's learning rate as a multiple of the step's. Zero freezes it.
    pub fn new(parameters: &Parameters, settings: Settings, factor: impl Fn(&str) -> f64) -> Result<Self> {
        let mut slots = BTreeMap::new();
        for (name, variable) in parameters.variables() {
            let factor = factor(&name);
            if factor != 0.0 {
                let (mean, square) = (variable.zeros_like()?, variable.zeros_like()?);
                slots.insert(name, Slot { variable, factor, mean, square });
            }
        }
        Ok(Self { settings, slots, steps: 0 })
    }

    /// Moves the parameters, and returns the gradient's norm before clipping. If that is not finite, nothing moves.
    pub fn step(&mut self, gradient: &Gradient, learning_rate: f64) -> Result<f64> {
        let norm = gradient.norm_of(|name| self.slots.contains_key(name))?;
        ensure!(norm.is_finite(), "the gradient is not finite: training has diverged, so lower the learning rate");
        self.steps += 1;
        let Settings { betas, epsilon, weight_decay, clip } = self.settings;
        let unbias = |beta: f64| 1.0 - beta.powf(self.steps as f64);
        let scale = clip.map_or(1.0, |clip| (clip / (norm + 1e-6)).min(1.0));
        self.slots.par_iter_mut().try_for_each(|(name, slot)| {
            let Some(gradient) = gradient.tensors.get(name) else { return Ok(()) };
            let (rate, root) = (learning_rate * slot.factor, unbias(betas.1).sqrt());
            let update = Update {
                scale,
                betas,
                epsilon: epsilon * root,
                rate: rate * root / unbias(betas.0),
                decay: 1.0 - rate * weight_decay,
            };
            if Kernels::fuses(gradient) { update.fused(slot, gradient) } else { update.plain(slot, gradient) }
        })?;
        Ok(norm)
    }

    /// Writes the state as safetensors.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = HashMap::from([("steps".to_string(), Tensor::new(self.steps, &Device::Cpu)?)]);
        for (name, slot) in &self.slots {
            tensors.insert(format!("mean.{name}"), slot.mean.clone());
            tensors.insert(format!("square.{name}"), slot.square.clone());
        }
        candle_core::safetensors::save(&tensors, path).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Takes up the state that [`Self::save`] wrote, after which steps give the bytes that they would have given.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let place = || format!("cannot restore the optimiser from {}", path.display());
        let mut tensors = candle_core::safetensors::load(path, &Device::Cpu).with_context(place)?;
        let mut take = |name: &str, shape: &[usize]| {
            let found = tensors.remove(name).filter(|tensor| tensor.dims() == shape);
            found.with_context(|| format!("{}: it has no `{name}` of shape {shape:?}", place()))
        };
        self.steps = take("steps", &[])?.to_scalar()?;
        for (name, slot) in &mut self.slots {
            let (shape, device) = (slot.variable.dims(), slot.variable.device());
            slot.mean = take(&format!("mean.{name}"), shape)?.to_device(device)?;
            slot.square = take(&format!("square.{name}"), shape)?.to_device(device)?;
        }
        Ok(())
    }
}

/// One step's coefficients for one parameter, with the corrections for bias folded in.
#[derive(Clone, Copy)]
struct Update {
    scale: f64,
    betas: (f64, f64),
    epsilon: f64,
    rate: f64,
    decay: f64,
}

impl Update {
    fn plain(&self, slot: &mut Slot, gradient: &Tensor) -> Result<()> {
        let (Self { scale, betas: (first, second), epsilon, rate, decay }, weights) = (*self, &slot.variable);
        slot.mean = ((&slot.mean * first)? + (gradient * (scale * (1.0 - first)))?)?;
        slot.square = ((&slot.square * second)? + (gradient * (scale * (1.0 - second).sqrt()))?.sqr()?)?;
        let change = ((&slot.mean * rate)? / (slot.square.sqrt()? + epsilon)?)?;
        let kept = if decay == 1.0 { weights.as_detached_tensor() } else { (weights.as_detached_tensor() * decay)? };
        Ok(weights.set(&(kept - change)?)?)
    }

    fn fused(&self, slot: &Slot, gradient: &Tensor) -> Result<()> {
        values::modify(&slot.variable, |weights| {
            values::modify(&slot.mean, |mean| {
                values::modify(&slot.square, |square| {
                    values::read(std::slice::from_ref(gradient), |gradient| {
                        let state = mean.par_chunks_mut(CHUNK).zip(square.par_chunks_mut(CHUNK));
                        let chunks = weights.par_chunks_mut(CHUNK).zip(state).zip(gradient[0].par_chunks(CHUNK));
                        chunks.for_each(|((weights, state), gradient)| self.chunk(weights, state, gradient));
                    })
                })
            })
        })
    }

    fn chunk(&self, weights: &mut [f32], (means, squares): (&mut [f32], &mut [f32]), gradient: &[f32]) {
        let (first, second) = self.betas;
        let [scale, epsilon, rate, decay] = [self.scale, self.epsilon, self.rate, self.decay].map(|x| x as f32);
        let [first, new_first, second, new_second] = [first, 1.0 - first, second, 1.0 - second].map(|x| x as f32);
        vectorized!(simd => for at in simd.spans(weights.len()) {
            let slope = simd.load(gradient, at) * scale;
            let mean = simd.load(means, at).mul_add(first, slope * new_first);
            let square = simd.load(squares, at).mul_add(second, slope * slope * new_second);
            (simd.load(weights, at) * decay - mean * rate / (square.sqrt() + epsilon)).store(weights, at);
            mean.store(means, at);
            square.store(squares, at);
        });
    }
}

#[cfg(test)]
mod tests {
    use candle_core::DType;

    use super::*;
    use crate::tensor::check::{self, error, noise};

    fn store(tensors: &[(&str, &Tensor)]) -> Result<Parameters> {
        Parameters::from_tensors(gradient(tensors).tensors, DType::F32, &Device::Cpu)
    }

    fn gradient(tensors: &[(&str, &Tensor)]) -> Gradient {
        let tensors = tensors.iter().map(|&(name, tensor)| (name.to_string(), tensor.clone())).collect();
        Gradient { loss: 0.0, logged: Vec::new(), tensors }
    }

    #[test]
    fn steps_are_those_of_pytorch() -> Result<()> {
        let case = check::pytorch("adamw")?;
        for kernels in [Kernels::Fused, Kernels::Avx2, Kernels::Plain] {
            let parameters = store(&[("a", &case["start"])])?;
            let mut optimizer =
                AdamW::new(&parameters, Settings { weight_decay: 0.05, ..Settings::default() }, |_| 1.0)?;
            for step in 0..3 {
                kernels.install(|| optimizer.step(&gradient(&[("a", &case["gradients"].get(step)?)]), 0.1))?;
            }
            assert!(error(&parameters.variables()["a"], &case["end"])? < 1e-6, "{kernels:?}");
        }
        Ok(())
    }

    /// Adam's first step moves every weight by its learning rate.
    #[test]
    fn each_parameter_learns_at_its_own_rate_and_a_frozen_one_is_left_out_of_the_norm() -> Result<()> {
        let ones = Tensor::ones(2 * CHUNK + 1, DType::F32, &Device::Cpu)?;
        let all = [("fast", &ones), ("frozen", &ones), ("slow", &ones)];
        let (parameters, factors) = (store(&all)?, HashMap::from([("fast", 30.0), ("frozen", 0.0), ("slow", 1.0)]));
        let norm = AdamW::new(&parameters, Settings::default(), |name| factors[name])?.step(&gradient(&all), 0.01)?;
        assert_eq!(norm, (2.0 * ones.elem_count() as f64).sqrt());
        for (name, variable) in parameters.variables() {
            assert!(error(&variable, &(&ones - 0.01 * factors[&*name])?)? < 1e-5, "{name}");
        }
        Ok(())
    }

    #[test]
    fn a_restored_optimiser_goes_on_exactly_and_a_nan_moves_nothing() -> Result<()> {
        let (folder, parameters) = (tempfile::tempdir()?, store(&[("a", &noise(0, &[50]))])?);
        let new = |parameters| AdamW::new(parameters, Settings::default(), |_| 1.0);
        let slope = |seed| gradient(&[("a", &noise(seed, &[50]))]);
        let mut first = new(&parameters)?;
        first.step(&slope(1), 0.1)?;
        first.save(&folder.path().join("state"))?;
        let copy = parameters.deep_copy()?;
        let mut second = new(&copy)?;
        second.restore(&folder.path().join("state"))?;
        assert!(second.step(&gradient(&[("a", &(noise(0, &[50]) * f64::NAN)?)]), 0.1).is_err());
        first.step(&slope(2), 0.1)?;
        second.step(&slope(2), 0.1)?;
        assert_eq!(error(&copy.variables()["a"], &parameters.variables()["a"])?, 0.0);
        Ok(())
    }
}
