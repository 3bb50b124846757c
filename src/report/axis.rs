//! A chart's axis: the range that holds its values, and round ticks.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::RangedCoordf64;

use super::number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear,
    /// Linear, with ticks at whole numbers only.
    Whole,
    Log,
}

impl Scale {
    /// Where a value lies along an axis, if it can be drawn. The bound keeps differences of positions finite.
    pub fn position(self, value: f64) -> Option<f64> {
        Some(if self == Scale::Log { value.log10() } else { value }).filter(|position| position.abs() < 1e300)
    }
}

/// Its coordinates are positions, as [`Scale::position`] gives them.
#[derive(Clone, Debug)]
pub struct Axis {
    scale: Scale,
    pub low: f64,
    pub high: f64,
}

impl Axis {
    pub fn around(scale: Scale, positions: impl IntoIterator<Item = f64>) -> Option<Axis> {
        let (low, high) = positions.into_iter().map(|at| (at, at)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let margin = match scale {
            Scale::Whole => (0.03 * (high - low)).max(0.4),
            _ if high - low > (1e-6 * high.abs()).max(1e-300) => 0.05 * (high - low),
            Scale::Linear if high.abs() > 1e-300 => 0.1 * high.abs(),
            _ => 0.5,
        };
        Some(Axis { scale, low: low - margin, high: high + margin })
    }

    pub fn label(&self, position: f64) -> String {
        number::short(if self.scale == Scale::Log { 10f64.powf(position) } else { position })
    }

    /// How many characters the longest tick's label has.
    pub fn widest_label(&self) -> usize {
        self.ticks().into_iter().map(|tick| self.label(tick).chars().count()).max().unwrap_or(0)
    }

    fn ticks(&self) -> Vec<f64> {
        let span = self.high - self.low;
        match self.scale {
            Scale::Linear => multiples(self.low, self.high, 0.0),
            Scale::Log if span < 1.0 => {
                multiples(10f64.powf(self.low), 10f64.powf(self.high), 0.0).into_iter().map(f64::log10).collect()
            }
            Scale::Log if span < 2.5 => (self.low.floor() as i32..=self.high.floor() as i32)
                .flat_map(|decade| [1.0, 2.0, 5.0].map(|digit| f64::from(decade) + f64::log10(digit)))
                .filter(|position| (self.low..=self.high).contains(position))
                .collect(),
            Scale::Log | Scale::Whole => multiples(self.low, self.high, 1.0),
        }
    }
}

/// Up to seven multiples of a step that is 1, 2 or 5 times a power of ten.
fn multiples(low: f64, high: f64, least_step: f64) -> Vec<f64> {
    let rough = ((high - low) / 6.5).max(least_step);
    let decade = 10f64.powf(rough.log10().floor());
    let step = decade * [1.0, 2.0, 5.0].into_iter().find(|digit| digit * decade >= rough).unwrap_or(10.0);
    let first = (low / step).ceil();
    (0..7).map(|index| (first + f64::from(index)) * step).filter(|&tick| tick <= high).collect()
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, position: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(position, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks() }
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::report::contents::distinct;

    fn labels(scale: Scale, values: [f64; 2]) -> Vec<String> {
        let axis = Axis::around(scale, values.map(|value| scale.position(value).unwrap())).unwrap();
        axis.ticks().into_iter().map(|tick| axis.label(tick)).collect()
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(labels(Scale::Whole, [1.0, 4.0]), ["1", "2", "3", "4"]);
        assert_eq!(labels(Scale::Log, [1.0, 32.0]), ["1", "2", "5", "10", "20"]);
        assert_eq!(labels(Scale::Log, [1e-9, 0.1]), ["1e−8", "1e−6", "0.0001", "0.01"]);
        assert_eq!(labels(Scale::Linear, [-0.21, 0.2]), ["−0.2", "−0.1", "0", "0.1", "0.2"]);
    }

    #[test]
    fn any_range_gets_a_few_different_labels() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..2000 {
            let low = 10f64.powf(random.random_range(-30.0..30.0));
            let high = low * (1.0 + 10f64.powf(random.random_range(-18.0..12.0)));
            for scale in [Scale::Linear, Scale::Log] {
                let labels = labels(scale, [low, high]);
                assert!((2..=8).contains(&labels.len()), "{scale:?} {low} {high} {labels:?}");
                assert_eq!(distinct(&labels).len(), labels.len(), "{scale:?} {low} {high} {labels:?}");
            }
        }
    }
}
