//! Where no built-in metric ranked, the scorer stands in for the judge when the tuned model is evaluated.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use candle_core::Device;

use crate::fields::Masked;
use crate::metrics::{Metric, Sequence};
use crate::tune::dpo::Score;
use crate::tune::scorer::Scorer;

pub struct StandIn {
    pub metric: Metric,
    /// What a verdict by it is worth, as a sentence.
    pub caveat: String,
}

impl StandIn {
    /// From the scorer in a tuned model's folder. `None` if there is none, or if it weighs nothing.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let Some(scorer) = Scorer::open(folder)?.filter(|scorer| scorer.total_weight() > 0.0) else { return Ok(None) };
        let worth = scorer.held_out.map_or("had too few choices to be tested".to_owned(), |found| found.to_string());
        let caveat = format!("This is the opinion of the scorer that it was tuned towards, which {worth}.");
        let digest = blake3::hash(&serde_json::to_vec(&scorer)?).to_hex()[..16].to_owned();
        let measure = move |forecast: &Sequence, truth: &Sequence, shape: &[usize]| {
            distance(&scorer, forecast, truth, shape).ok().filter(|distance| distance.is_finite())
        };
        Ok(Some(Self { metric: Metric::learnt(digest, Arc::new(measure)), caveat }))
    }
}

/// exp(Σ wᵢ·dᵢ / Σ wᵢ). Several distances are logarithms; this is positive, so that ratios of it mean something.
fn distance(scorer: &Scorer, forecast: &Sequence, truth: &Sequence, shape: &[usize]) -> Result<f64> {
    let channels = scorer.channels();
    let masked = |sequence: &Sequence| {
        let (width, mut planes) = (sequence.leads * channels.len(), sequence.planes());
        let mut values = vec![f32::NAN; sequence.cells() * width];
        for place in (0..width).filter(|place| !channels[place % channels.len()].input_only) {
            let plane = planes.next().unwrap_or_default();
            values[place..].iter_mut().step_by(width).zip(plane).for_each(|(value, &own)| *value = own);
        }
        Masked::new([values.as_slice()], shape, channels, &Device::Cpu)
    };
    let score: f32 = scorer.scores(&masked(forecast)?.values, &masked(truth)?)?.sum_all()?.to_scalar()?;
    Ok((-f64::from(score) / scorer.total_weight()).exp())
}
