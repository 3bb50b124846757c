//! A model's named weights: seeded creation, copies, and safetensors files.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use rand::Rng;
use rand_distr::StandardNormal;

use crate::tensor::random;

/// The most weights in one model: 4 GB, and four times that with a gradient and the optimiser's state.
const MOST_WEIGHTS: usize = 1 << 30;

/// How a new parameter starts.
#[derive(Clone, Copy, Debug)]
pub enum Init {
    Constant(f32),
    /// Between two bounds.
    Uniform(f32, f32),
    /// About zero, with this standard deviation.
    Normal(f32),
}

impl Init {
    /// PyTorch's default for a layer in which each output sums `inputs` values.
    pub fn fan_in(inputs: usize) -> Self {
        let bound = (inputs.max(1) as f32).sqrt().recip();
        Self::Uniform(-bound, bound)
    }

    fn draw(self, rng: &mut impl Rng) -> f32 {
        match self {
            Self::Constant(value) => value,
            Self::Uniform(low, high) => low + (high - low) * rng.random::<f32>(),
            Self::Normal(deviation) => deviation * rng.sample::<f32, _>(StandardNormal),
        }
    }
}

/// Weights by name. A network built over them shares their storage, and so sees every update.
pub struct Parameters {
    variables: Mutex<BTreeMap<String, Var>>,
    /// Without a seed, asking for an absent parameter is an error.
    seed: Option<u64>,
    dtype: DType,
    device: Device,
}

impl Parameters {
    /// An empty store. A parameter's first values follow from the seed and its name alone.
    pub fn new(seed: u64, device: &Device) -> Self {
        Self { variables: Mutex::default(), seed: Some(seed), dtype: DType::F32, device: device.clone() }
    }

    /// Reads a file that [`Self::save`] wrote. A network that asks for a parameter which it lacks is refused.
    pub fn load(path: &Path, device: &Device) -> Result<Self> {
        let tensors = candle_core::safetensors::load(path, device)
            .with_context(|| format!("cannot read the weights in {}", path.display()))?;
        Self::from_tensors(tensors, DType::F32, device)
    }

    /// A store of copies of these tensors, which creates no others.
    pub fn from_tensors(
        tensors: impl IntoIterator<Item = (String, Tensor)>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let copy = |(name, tensor): (String, Tensor)| {
            Ok((name, Var::from_tensor(&tensor.detach().to_dtype(dtype)?.to_device(device)?)?))
        };
        let variables = tensors.into_iter().map(copy).collect::<Result<_>>()?;
        Ok(Self { variables: Mutex::new(variables), seed: None, dtype, device: device.clone() })
    }

    /// A store of these very tensors, where they are variables.
    #[cfg(test)]
    pub fn sharing(tensors: impl Iterator<Item = (String, Tensor)>) -> Result<Self> {
        let variables: BTreeMap<_, _> =
            tensors.map(|(name, tensor)| Ok((name, Var::from_tensor(&tensor)?))).collect::<Result<_>>()?;
        let dtype = variables.values().next().map_or(DType::F32, |variable| variable.dtype());
        Ok(Self { variables: Mutex::new(variables), seed: None, dtype, device: Device::Cpu })
    }

    /// Lets a loaded store create the parameters that it lacks.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The same weights always give the same bytes.
    pub fn save(&self, path: &Path) -> Result<()> {
        let tensors: HashMap<_, _> = self.tensors().collect();
        candle_core::safetensors::save(&tensors, path).with_context(|| format!("cannot write {}", path.display()))
    }

    /// A copy that shares no storage with this one.
    pub fn deep_copy(&self) -> Result<Self> {
        Ok(Self { seed: self.seed, ..Self::from_tensors(self.tensors(), self.dtype, &self.device)? })
    }

    /// Takes the values of `other`, which has the same parameters.
    pub fn assign(&self, other: &Self) -> Result<()> {
        let values = other.variables();
        self.variables().iter().try_for_each(|(name, variable)| {
            Ok(variable.set(values.get(name).with_context(|| format!("the weights have no `{name}`"))?)?)
        })
    }

    /// For building a network to train.
    pub fn tracked(&self) -> Scope<'_> {
        Scope { store: self, prefix: String::new(), tracked: true }
    }

    /// For building a network that forecasts: it sees the same weights, records no graph and keeps no activations.
    pub fn detached(&self) -> Scope<'_> {
        Scope { store: self, prefix: String::new(), tracked: false }
    }

    /// Every parameter, in the order of the names.
    pub fn variables(&self) -> BTreeMap<String, Var> {
        self.lock().clone()
    }

    /// The number of weights.
    pub fn count(&self) -> usize {
        self.lock().values().map(|variable| variable.elem_count()).sum()
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    fn tensors(&self) -> impl Iterator<Item = (String, Tensor)> {
        self.variables().into_iter().map(|(name, variable)| (name, variable.as_detached_tensor()))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Var>> {
        self.variables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn variable(&self, name: String, shape: &[usize], init: Init) -> Result<Var> {
        let mut variables = self.lock();
        if let Some(found) = variables.get(&name) {
            ensure!(found.dims() == shape, "`{name}` has shape {:?}, but the model needs {shape:?}", found.dims());
            return Ok(found.clone());
        }
        let seed = self.seed.with_context(|| format!("the saved weights have no `{name}`"))?;
        let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        let held: usize = variables.values().map(|variable| variable.elem_count()).sum();
        ensure!(
            count <= MOST_WEIGHTS - held,
            "`{name}`, of shape {shape:?}, takes the model past {MOST_WEIGHTS} weights"
        );
        let mut rng = random::stream(seed, &[random::key(&name)]);
        let values = Tensor::from_vec((0..count).map(|_| init.draw(&mut rng)).collect(), shape, &self.device)?;
        let variable = Var::from_tensor(&values.to_dtype(self.dtype)?)?;
        variables.insert(name, variable.clone());
        Ok(variable)
    }
}

/// The parameters under one prefix, from which a layer takes its own.
#[derive(Clone)]
pub struct Scope<'a> {
    store: &'a Parameters,
    prefix: String,
    tracked: bool,
}

impl Scope<'_> {
    /// The scope `<this one>.<name>`.
    pub fn at(&self, name: impl Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    /// The parameter of this name, created if the store lacks it.
    pub fn get(&self, name: &str, shape: &[usize], init: Init) -> Result<Tensor> {
        let variable = self.store.variable(format!("{}{name}", self.prefix), shape, init)?;
        Ok(if self.tracked { variable.into_inner() } else { variable.as_detached_tensor() })
    }

    /// Fixed values, of the parameters' type and on their device.
    pub fn constant(&self, values: Vec<f64>, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::from_vec(values, shape, &Device::Cpu)?.to_dtype(self.store.dtype)?.to_device(&self.store.device)?)
    }

    pub fn device(&self) -> &Device {
        &self.store.device
    }

    /// A key for [`random::stream`] that no other scope has.
    pub fn key(&self) -> u64 {
        random::key(&self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(seed: u64, names: &[&str]) -> Result<Parameters> {
        let parameters = Parameters::new(seed, &Device::Cpu);
        for name in names {
            parameters.tracked().at("layer").get(name, &[3, 2], Init::Normal(1.0))?;
        }
        Ok(parameters)
    }

    fn bytes(parameters: &Parameters) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        parameters.save(&folder.path().join("weights"))?;
        Ok(std::fs::read(folder.path().join("weights"))?)
    }

    #[test]
    fn bytes_follow_the_seed_and_not_the_order_of_creation() -> Result<()> {
        let first = bytes(&filled(1, &["a", "b", "c", "d"])?)?;
        assert_eq!(first, bytes(&filled(1, &["d", "b", "a", "c"])?)?);
        assert_ne!(first, bytes(&filled(2, &["a", "b", "c", "d"])?)?);
        Ok(())
    }

    #[test]
    fn a_detached_view_sees_updates_and_a_copy_does_not() -> Result<()> {
        let parameters = filled(1, &["a"])?;
        let (copy, before) = (parameters.deep_copy()?, bytes(&parameters)?);
        let view = parameters.detached().at("layer").get("a", &[3, 2], Init::Constant(0.0))?;
        parameters.variables()["layer.a"].set(&view.ones_like()?)?;
        assert!(!view.track_op());
        assert_eq!(view.sum_all()?.to_scalar::<f32>()?, 6.0);
        assert_eq!(bytes(&copy)?, before);
        Ok(())
    }

    #[test]
    fn loaded_weights_refuse_another_model() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("weights");
        filled(1, &["a"])?.save(&path)?;
        let loaded = Parameters::load(&path, &Device::Cpu)?;
        assert_eq!(bytes(&loaded)?, std::fs::read(&path)?);
        let refusal = |name, shape| loaded.tracked().get(name, shape, Init::Constant(0.0)).unwrap_err().to_string();
        assert_eq!(refusal("b", &[1]), "the saved weights have no `b`");
        assert_eq!(refusal("layer.a", &[2, 3]), "`layer.a` has shape [3, 2], but the model needs [2, 3]");
        Ok(())
    }

    #[test]
    fn an_absurd_size_is_refused_before_it_is_allocated() {
        let parameters = Parameters::new(0, &Device::Cpu);
        assert!(parameters.tracked().get("a", &[1 << 40, 1 << 40], Init::Constant(0.0)).is_err());
    }
}
