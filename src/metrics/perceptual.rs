//! `perceptual` = 1 − cos(f(p), f(y)) for each plane, averaged over planes. f is a frozen pretrained ResNet-18's
//! description of the plane's normalised values, shown as a grey image.

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::{Definition, Measure};
use super::sums::sums;
use super::tally::{Formula, Reading, Tally, breakdown};
use super::vision::{Vision, Weights};
use crate::fields::{Channel, Geometry};

/// The network shrinks an image 32 times, so a smaller one would be little but padding at its last layer.
const LEAST_SIDE: usize = 64;
/// The network takes about 300 bytes for each.
const MOST_PIXELS: usize = 1 << 22;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Perceptual {
    /// The digest of the network's weights. A stage's `weights` sets it.
    pub(super) sha256: String,
    #[serde(skip)]
    pub(super) vision: Option<Vision>,
}

impl Default for Perceptual {
    fn default() -> Self {
        Self { sha256: Weights::DEFAULT.sha256.to_owned(), vision: None }
    }
}

impl Definition for Perceptual {
    fn check(&self) -> Result<()> {
        let is_digest =
            self.sha256.len() == 64 && self.sha256.chars().all(|digit| matches!(digit, '0'..='9' | 'a'..='f'));
        ensure!(is_digest, "`sha256` must be 64 hexadecimal digits, in lower case");
        Ok(())
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        vec![Reading { limits: 0.0..=1.0, ..Reading::error(label, Formula::Mean) }]
    }

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let vision = self.vision.clone().context("this kind of stage does not load its network")?;
        let [.., rows, columns] = geometry.axes()? else { bail!("it needs a grid of two or three axes") };
        let (rows, columns, channels) = (rows.size, columns.size, channels.to_vec());
        let zoom = LEAST_SIDE.div_ceil(rows.min(columns));
        let shape = [rows * zoom, columns * zoom];
        ensure!(
            shape[0] * shape[1] <= MOST_PIXELS,
            "its images would be {shape:?}, past the limit of {MOST_PIXELS} pixels"
        );
        Ok(Box::new(move |forecast, truth| {
            // In three dimensions each level is an image. A missing cell is the same grey on both sides.
            let planes = forecast.planes().chain(truth.planes()).zip(channels.iter().cycle());
            let levels =
                planes.flat_map(|(plane, channel)| plane.chunks_exact(rows * columns).map(move |one| (one, channel)));
            let images = levels.map(|(level, channel)| {
                let grey = |value: f32| if value.is_nan() { 0.0 } else { channel.normalise(value) };
                let line =
                    |row: usize| (0..shape[1]).map(move |column| grey(level[row / zoom * columns + column / zoom]));
                (0..shape[0]).flat_map(line).collect()
            });
            let features = vision.describe(images, shape);
            let (of_forecast, of_truth) = features.split_at(features.len() / 2);
            let mut pairs = of_forecast.iter().zip(of_truth);
            let of_plane = |plane: &[f32]| {
                let mut tally = Tally::default();
                for (level, (forecast, truth)) in plane.chunks_exact(rows * columns).zip(pairs.by_ref()) {
                    if level.iter().any(|value| !value.is_nan()) {
                        tally += Tally::of(Some(distance(forecast, truth)));
                    }
                }
                tally
            };
            vec![breakdown(&truth.planes().map(of_plane).collect::<Vec<_>>(), truth.channels)]
        }))
    }
}

/// No feature is negative, so it is at most 1. An image that leaves the network silent is that far from any other.
fn distance(first: &[f32], second: &[f32]) -> f64 {
    let ([product, own, other], _) = sums(first, second, |a, b| [a * b, a * a, b * b]);
    let cosine = product / (own * other).sqrt();
    if cosine.is_finite() { (1.0 - cosine).max(0.0) } else { f64::from(first != second) }
}
