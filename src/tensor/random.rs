//! Seeded random numbers. Each use names its own stream, so no draw depends on the order of work or on the threads.

use anyhow::Result;
use candle_core::{Device, Shape, Tensor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// The generator for one use of a seed, such as `stream(seed, &[key("noise"), step, sample])`.
pub fn stream(seed: u64, keys: &[u64]) -> impl Rng + Clone + Send + use<> {
    let mut hasher = blake3::Hasher::new();
    for part in [seed].iter().chain(keys) {
        hasher.update(&part.to_le_bytes());
    }
    ChaCha8Rng::from_seed(hasher.finalize().into())
}

/// A name as a key of [`stream`].
pub fn key(name: &str) -> u64 {
    let digest = blake3::hash(name.as_bytes());
    u64::from_le_bytes(std::array::from_fn(|index| digest.as_bytes()[index]))
}

/// Standard normal `f32` values.
pub fn normal(rng: &mut impl Rng, shape: impl Into<Shape>, device: &Device) -> Result<Tensor> {
    let shape = shape.into();
    let values: Vec<f32> = rng.sample_iter(StandardNormal).take(shape.elem_count()).collect();
    Ok(Tensor::from_vec(values, shape, device)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_follows_its_seed_and_every_key() {
        let draw = |seed, keys: &[u64]| stream(seed, keys).random::<u64>();
        assert_eq!(draw(1, &[2, 3]), draw(1, &[2, 3]));
        for other in [draw(0, &[2, 3]), draw(1, &[3, 2]), draw(1, &[2]), draw(1, &[2, 3, 0])] {
            assert_ne!(draw(1, &[2, 3]), other);
        }
    }
}
