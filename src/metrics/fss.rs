//! The fractions skill score, 1 − Σ(P − O)²/(ΣP² + ΣO²), where P and O are the shares of events in a window around each
//! cell of the forecast and the truth. The sums run over all forecasts. A missing cell is an event on neither side.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::events::{Comparison, Events};
use super::metric::{Definition, Measure};
use super::sums::sums;
use super::tally::{Better, Formula, Reading, Tally, breakdown};
use crate::fields::{Channel, Geometry};

/// Its cube must fit the counts.
const WIDEST: usize = 1023;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Fss {
    /// In physical units. Without any, an event is a normalised value of 1: one training standard deviation.
    thresholds: Vec<f64>,
    /// Short for `thresholds` with one value.
    #[serde(skip_serializing_if = "Option::is_none")]
    threshold: Option<f64>,
    op: Comparison,
    /// Cells along each side of the window; odd.
    window: usize,
    border: Outside,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Outside {
    /// A window at every cell, with no events beyond the grid.
    Zero,
    /// Only windows wholly inside the grid.
    Valid,
}

impl Default for Fss {
    fn default() -> Self {
        Self { thresholds: Vec::new(), threshold: None, op: Comparison::Ge, window: 9, border: Outside::Zero }
    }
}

impl Fss {
    fn events(&self) -> Events {
        Events { thresholds: self.thresholds.iter().copied().chain(self.threshold).collect(), op: self.op }
    }
}

impl Definition for Fss {
    fn check(&self) -> Result<()> {
        let window = self.window;
        ensure!(window % 2 == 1 && window <= WIDEST, "`window` is {window}, but must be odd and at most {WIDEST}");
        self.events().check()
    }

    fn readings(&self, label: &str) -> Vec<Reading> {
        let skill =
            Reading { better: Some(Better::Higher), limits: 0.0..=1.0, ..Reading::error(label, Formula::Skill) };
        self.events().readings(vec![skill])
    }

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure> {
        let shape: Vec<usize> = geometry.axes()?.iter().map(|axis| axis.size).collect();
        let (window, levels) = (self.window, self.events().levels(channels));
        let margin = if self.border == Outside::Zero { window / 2 } else { 0 };
        let fits = shape.iter().all(|&cells| cells + 2 * margin >= window);
        ensure!(fits, "the grid, {shape:?}, is smaller than the window: lower `window` from {window}");
        let area = (window as f64).powi(shape.len() as i32);
        let counts = move |plane: &[f32], level: f32| {
            let events = plane.iter().map(|&value| i32::from(value >= level)).collect();
            (0..shape.len()).fold(events, |counts: Vec<i32>, axis| {
                running_sums(&counts, shape[axis], shape[axis + 1..].iter().product(), window, margin)
            })
        };
        Ok(Box::new(move |forecast, truth| {
            let of_plane = |((forecast, truth), &level): ((&[f32], &[f32]), &f32)| {
                let (forecast, truth) = (counts(forecast, level), counts(truth, level));
                let (totals, count) = sums(&forecast, &truth, |p, o| [(p - o) * (p - o), p * p + o * o]);
                let [squared_error, sum] = totals.map(|total| total / (area * area));
                Tally { squared_error, ..Tally::sum(sum, count) }
            };
            let at_level = |level: &Vec<f32>| {
                let planes = forecast.planes().zip(truth.planes()).zip(level.iter().cycle()).map(of_plane);
                breakdown(&planes.collect::<Vec<_>>(), truth.channels)
            };
            levels.iter().map(at_level).collect()
        }))
    }
}

/// Sums of `window` neighbours along the middle axis of `[_, length, stride]`, with `margin` zeros beyond each end. Each
/// is the difference of two cumulative sums, so the cost does not grow with the window.
fn running_sums(counts: &[i32], length: usize, stride: usize, window: usize, margin: usize) -> Vec<i32> {
    let mut sums = Vec::with_capacity(counts.len());
    let mut before = vec![0_i32; (length + 1) * stride];
    for block in counts.chunks_exact(length * stride) {
        if stride == 1 {
            let mut total = 0_i32;
            for (before, &count) in before[1..].iter_mut().zip(block) {
                total = total.wrapping_add(count);
                *before = total;
            }
        } else {
            for (index, line) in block.chunks_exact(stride).enumerate() {
                let (last, next) = before[index * stride..].split_at_mut(stride);
                next.iter_mut()
                    .zip(&*last)
                    .zip(line)
                    .for_each(|((next, last), &count)| *next = last.wrapping_add(count));
            }
        }
        let (mut position, positions) = (0, length + 2 * margin + 1 - window);
        while position < positions {
            let (start, end) = (position.saturating_sub(margin), (position + window - margin).min(length));
            // The windows that are wholly inside go at once.
            let run = if end - start == window { length + 1 - window } else { 1 };
            let ends = before[end * stride..][..run * stride].iter();
            sums.extend(ends.zip(&before[start * stride..]).map(|(end, &start)| end.wrapping_sub(start)));
            position += run;
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn running_sums_equal_direct_ones(length in 1..9_usize, stride in 1..4_usize, half in 0..7_usize, padded: bool) {
            let (window, margin) = (2 * half + 1, if padded || 2 * half >= length { half } else { 0 });
            let counts: Vec<i32> = (0..2 * length * stride).map(|cell| (cell * cell % 7) as i32).collect();
            let direct = ndarray::indices([2, length + 2 * margin + 1 - window, stride]).into_iter().map(|(block, at, across)| {
                let inside = (0..length).filter(|cell| (at..at + window).contains(&(cell + margin)));
                inside.map(|cell| counts[(block * length + cell) * stride + across]).sum::<i32>()
            });
            prop_assert_eq!(running_sums(&counts, length, stride, window, margin), direct.collect::<Vec<_>>());
        }
    }
}
