//! Constants that stay on their device, so that a step uploads nothing but its batch.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use candle_core::{DType, Device, Tensor, WithDType};

use crate::tensor::kernels::Kernels;

/// At this many all are dropped. A network needs a few dozen.
const MOST_KEPT: usize = 1024;

type Kept = HashMap<u64, Box<dyn Any + Send>>;

/// What `make` gives, made once for each `key` and device. Where ops are fused nothing is uploaded, or kept.
pub fn keep<T: Clone + Send + 'static>(key: impl Hash, device: &Device, make: impl FnOnce() -> Result<T>) -> Result<T> {
    if Kernels::fuses_on(device) {
        return make();
    }
    let key = digest((TypeId::of::<T>(), device.location(), key));
    if let Some(found) = kept().get(&key).and_then(|found| found.downcast_ref::<T>()) {
        return Ok(found.clone());
    }
    let (made, mut kept) = (make()?, kept());
    if kept.len() >= MOST_KEPT {
        kept.clear();
    }
    kept.insert(key, Box::new(made.clone()));
    Ok(made)
}

/// These values as a vector of a given type.
pub fn vector<T: WithDType + bytemuck::Pod>(values: &[T], dtype: DType, device: &Device) -> Result<Tensor> {
    let key = ("vector", T::DTYPE, dtype, bytemuck::cast_slice::<T, u8>(values));
    keep(key, device, || Ok(Tensor::new(values, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)?))
}

/// These values as a vector of the type of `other`, on its device.
pub fn like<T: WithDType + bytemuck::Pod>(values: &[T], other: &Tensor) -> Result<Tensor> {
    vector(values, other.dtype(), other.device())
}

/// A short key for something long.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn kept() -> MutexGuard<'static, Kept> {
    static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_made_once_for_its_values_and_type() -> Result<()> {
        Kernels::Plain.install(|| {
            let made = |values: &[f32], dtype| vector(values, dtype, &Device::Cpu);
            let first = made(&[1.5, 2.0], DType::F32)?;
            // Other tests may fill the store in between, but not every time.
            assert!((0..3).any(|_| {
                let [one, other] = [(); 2].map(|()| made(&[1.5, 2.0], DType::F32).unwrap().id());
                one == other
            }));
            assert_eq!(first.to_vec1::<f32>()?, [1.5, 2.0]);
            assert_eq!(made(&[1.5, 3.0], DType::F32)?.to_vec1::<f32>()?, [1.5, 3.0]);
            assert_eq!(made(&[1.5, 2.0], DType::F64)?.to_vec1::<f64>()?, [1.5, 2.0]);
            Ok(())
        })
    }
}
