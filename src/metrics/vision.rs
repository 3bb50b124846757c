//! A frozen ResNet-18 that describes grey images by its last layer's 512 means. It remembers its answers, since one
//! true frame meets every model and candidate, and is in several windows.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{Func, VarBuilder};
use candle_transformers::models::resnet::resnet18_no_final_layer;

/// Pixels in one pass. Each pass rearranges all the weights, which costs as much as a small image does.
const BATCH_PIXELS: usize = 1 << 18;
/// Images that are remembered, in 32 MB.
const MOST_REMEMBERED: usize = 1 << 14;

/// A file of weights on Hugging Face.
pub struct Weights {
    pub repository: &'static str,
    pub file: &'static str,
    pub sha256: &'static str,
}

impl Weights {
    /// Trained on ImageNet-1k; Apache-2.0.
    pub const DEFAULT: Self = Self {
        repository: "timm/resnet18.a1_in1k",
        file: "model.safetensors",
        sha256: "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    };
}

type Features = Arc<[f32]>;

#[derive(Clone)]
pub struct Vision {
    network: Func<'static>,
    /// By the digest of an image.
    remembered: Arc<Mutex<HashMap<blake3::Hash, Features>>>,
}

impl Vision {
    /// From a safetensors file with the names that timm and torchvision use.
    pub fn new(weights: Vec<u8>) -> Result<Self> {
        let network =
            resnet18_no_final_layer(VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)?)?;
        let vision = Self { network, remembered: Arc::default() };
        ensure!(vision.pass(vec![1.0], [1, 1])?[0].iter().all(|value| value.is_finite()), "its output is not finite");
        Ok(vision)
    }

    pub(super) fn describe(&self, images: impl Iterator<Item = Vec<f32>>, shape: [usize; 2]) -> Vec<Features> {
        let (mut digests, mut known) = (Vec::new(), HashMap::new());
        let (mut waiting, mut pixels, mut images) = (Vec::new(), Vec::new(), images.peekable());
        let remembered = || self.remembered.lock().expect("nothing panics while it is held");
        while let Some(image) = images.next() {
            let mut hasher = blake3::Hasher::new();
            let digest = hasher.update(bytemuck::cast_slice(&shape)).update(bytemuck::cast_slice(&image)).finalize();
            digests.push(digest);
            if let Some(features) = remembered().get(&digest) {
                known.insert(digest, features.clone());
            }
            if !known.contains_key(&digest) && !waiting.contains(&digest) {
                waiting.push(digest);
                pixels.extend(image);
            }
            if pixels.len() >= BATCH_PIXELS || images.peek().is_none() && !waiting.is_empty() {
                let described =
                    self.pass(std::mem::take(&mut pixels), shape).expect("a network that loaded takes any image");
                let mut remembered = remembered();
                if remembered.len() >= MOST_REMEMBERED {
                    remembered.clear();
                }
                for (digest, features) in waiting.drain(..).zip(described) {
                    remembered.insert(digest, features.clone());
                    known.insert(digest, features);
                }
            }
        }
        digests.iter().map(|digest| known[digest].clone()).collect()
    }

    fn pass(&self, pixels: Vec<f32>, [rows, columns]: [usize; 2]) -> Result<Vec<Features>> {
        let grey = Tensor::from_vec(pixels, ((), 1, rows, columns), &Device::Cpu)?;
        let features = self.network.forward(&Tensor::cat(&[&grey; 3], 1)?)?.to_vec2::<f32>()?;
        Ok(features.into_iter().map(Features::from).collect())
    }
}

/// The digest beside it says which network it is.
impl PartialEq for Vision {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Vision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("ResNet-18")
    }
}
