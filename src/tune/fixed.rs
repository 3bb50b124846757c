//! A yardstick: the one output transform that does best by the metric itself, within the MSE budget. The backbone is
//! untouched and no preference is used, so it shows what a mere rescaling would do.
//!
//! A metric has no gradient. Each round probes every setting on either side, fits parabolas to the error and the score,
//! and steps to where they promise the best score that the budget allows.

use std::cell::Cell;
use std::collections::HashMap;

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

use crate::fields::{Sample, VALIDATION, Windows};
use crate::metrics::Metric;
use crate::models::{Model, head};
use crate::tune::budget;

/// How far each round probes, and may step.
const RADII: [f64; 7] = [0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05];
/// The settings interact, which the parabolas ignore, so shorter steps are tried too.
const SHARES: [f64; 3] = [1.0, 0.5, 0.25];
/// Steps along one setting, on either side, among which the best is taken.
const NOTCHES: i32 = 8;

/// The search takes as many validation windows as hold this many values, but within these bounds.
const VALUES: usize = 1 << 19;
const WINDOWS: (usize, usize) = (12, 64);
/// Or, where the grid is so large that training took tiles, this many of those.
const TILES: usize = 128;

/// A mean squared error and a score, of which more is better.
type Outcome = [f64; 2];

/// Sets the model's head. `progress` is told how many trials are done, of how many.
pub fn fit(
    model: &Model,
    windows: &Windows,
    metric: &Metric,
    mse_budget: f64,
    progress: impl Fn(usize, usize) -> Result<()>,
) -> Result<()> {
    let (network, own, task) = (model.forecaster()?, &model.parameters.variables()[head::PARAMETER], &windows.task);
    let enough = VALUES / (task.geometry.cells() * task.horizon * task.state.len());
    // Another program's forecasts are of whole windows.
    let tile = task.tile.as_ref().filter(|_| model.card.imported.is_none());
    let tiles = tile.map(|tile| windows.tiles_of(VALIDATION, tile, TILES)).transpose()?;
    let rows = match &tiles {
        Some(tiles) => tiles.iter().collect(),
        None => windows.of_split(VALIDATION, Some(enough.clamp(WINDOWS.0, WINDOWS.1)))?,
    };
    own.set(&own.zeros_like()?)?;
    let plain = rows.par_iter().map(|row| {
        let batch = network.batch(&[windows.sample(row)?])?;
        Ok((row.window, (network.predict(&batch, None)?, batch)))
    });
    let plain: HashMap<_, _> = plain.collect::<Result<_>>()?;

    let settings = |point: &[f64]| Tensor::from_iter(point.iter().map(|&value| value as f32), network.device());
    let done = Cell::new(0);
    let best = search(head::SETTINGS, mse_budget, |point| {
        progress(done.replace(done.get() + 1), trials(head::SETTINGS))?;
        let settings = settings(point)?;
        let transformed = |sample: &Sample| {
            let (forecast, batch) = &plain[&sample.window];
            let forecast = network.transform(batch, forecast, &settings)?;
            Ok(network.physical(std::slice::from_ref(sample), &forecast)?.remove(0))
        };
        budget::examine(windows, &rows, metric, |samples| samples.iter().map(transformed).collect())
    })?;
    Ok(own.set(&settings(&best)?)?)
}

/// How many times [`search`] examines settings.
fn trials(settings: usize) -> usize {
    1 + RADII.len() * (2 * settings + SHARES.len())
}

/// The best settings, from zero. `budget` is a multiple of the error at zero; the result may pass it slightly.
fn search(settings: usize, budget: f64, examine: impl Fn(&[f64]) -> Result<(f64, f64)>) -> Result<Vec<f64>> {
    let examine = |point: &[f64]| examine(point).map(Outcome::from);
    let mut point = vec![0.0; settings];
    let mut here = examine(&point)?;
    let limit = budget * here[0];
    for radius in RADII {
        let probe = |setting: usize, side: f64| {
            let mut probed = point.clone();
            probed[setting] += side * radius;
            examine(&probed)
        };
        let sides = (0..settings).map(|setting| Ok([probe(setting, -1.0)?, probe(setting, 1.0)?]));
        let parabolas = Parabolas { here, sides: sides.collect::<Result<_>>()? };
        let price = parabolas.price(limit);
        let (from, steps) = (point.clone(), parabolas.steps(price).0);
        for share in SHARES {
            let tried: Vec<_> = from.iter().zip(&steps).map(|(from, step)| from + share * radius * step).collect();
            let outcome = examine(&tried)?;
            if merit(outcome, price) > merit(here, price) {
                (point, here) = (tried, outcome);
            }
        }
    }
    Ok(point)
}

/// `price` is what a unit of error costs in score.
fn merit([error, score]: Outcome, price: f64) -> f64 {
    Some(score - price * error).filter(|merit| merit.is_finite()).unwrap_or(f64::NEG_INFINITY)
}

struct Parabolas {
    here: Outcome,
    /// For each setting, the outcomes a radius below and a radius above.
    sides: Vec<[Outcome; 2]>,
}

impl Parabolas {
    /// The best step along each setting, in radii, and the error that they promise together.
    fn steps(&self, price: f64) -> (Vec<f64>, f64) {
        let mut error = self.here[0];
        let best = |[below, above]: &[Outcome; 2]| {
            let (mut best, mut gain) = (0.0, [0.0; 2]);
            for step in (-NOTCHES..=NOTCHES).map(|notch| f64::from(notch) / f64::from(NOTCHES)) {
                let change = [0, 1].map(|of| {
                    0.5 * step * (above[of] - below[of] + step * (above[of] + below[of] - 2.0 * self.here[of]))
                });
                if merit(change, price) > merit(gain, price) {
                    (best, gain) = (step, change);
                }
            }
            error += gain[0];
            best
        };
        (self.sides.iter().map(best).collect(), error)
    }

    /// The least price at which the steps keep the error within `limit`. Scores and errors come in any units.
    fn price(&self, limit: f64) -> f64 {
        let (mut low, mut high) = (-80.0_f64, 80.0);
        for _ in 0..40 {
            let middle = 0.5 * (low + high);
            *(if self.steps(middle.exp()).1 <= limit { &mut high } else { &mut low }) = middle;
        }
        high.exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_best_score_on_the_edge_of_the_budget() -> Result<()> {
        // With an error of 1 + |z|²/20 the budget is the unit ball, where g·z is greatest along g.
        let (slopes, examined) = ([3.0, -4.0, 0.0, 12.0], Cell::new(0));
        let found = search(4, 1.05, |point| {
            examined.set(examined.get() + 1);
            let score: f64 = point.iter().zip(slopes).map(|(value, slope)| value * slope).sum();
            Ok((1e-6 * (1.0 + point.iter().map(|value| value * value).sum::<f64>() / 20.0), score))
        })?;
        assert!(found.iter().zip(slopes).all(|(value, slope)| (value - slope / 13.0).abs() < 0.02), "{found:?}");
        assert_eq!(examined.get(), trials(4));
        Ok(())
    }

    #[test]
    fn it_stops_at_a_peak_within_the_budget_though_settings_interact() -> Result<()> {
        let score = |z: &[f64]| -((z[0] + z[1] - 0.9).powi(2) + (z[0] - 0.6).powi(2));
        let found = search(2, 1.05, |point| Ok((1.0, score(point))))?;
        assert!(score(&found) > -1e-3, "{found:?}");
        Ok(())
    }
}
