//! Running statistics that can be gathered in pieces and merged.

use serde::{Deserialize, Serialize};

use super::simd::vectorised;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Moments {
    pub count: usize,
    pub missing: usize,
    #[serde(skip_serializing_if = "is_unset")]
    pub min: f64,
    #[serde(skip_serializing_if = "is_unset")]
    pub max: f64,
    pub mean: f64,
    /// The sum of squared distances from the mean, which unlike a sum of squares does not cancel in kelvin.
    scatter: f64,
}

/// JSON has no infinities.
fn is_unset(limit: &f64) -> bool {
    limit.is_infinite()
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0, missing: 0, min: f64::INFINITY, max: f64::NEG_INFINITY, mean: 0.0, scatter: 0.0 }
    }
}

impl Moments {
    /// NaN counts as missing.
    pub fn of(values: &[f32]) -> Self {
        vectorised(
            #[inline(always)]
            || Self::in_lanes(values),
        )
    }

    #[inline(always)]
    fn in_lanes(values: &[f32]) -> Self {
        const LANES: usize = 16;
        let Some(&pivot) = values.iter().find(|value| !value.is_nan()) else {
            return Self { missing: values.len(), ..Self::default() };
        };
        let (mut min, mut max) = ([pivot; LANES], [pivot; LANES]);
        let (mut sum, mut squares, mut missing) = ([0.0; LANES], [0.0; LANES], [0_u32; LANES]);
        let (whole, rest) = values.as_chunks::<LANES>();
        let mut last = [pivot; LANES];
        last[..rest.len()].copy_from_slice(rest);
        // Separate lanes let the compiler vectorise. Missing cells and padding stand at the pivot, and so add nothing.
        for chunk in whole.iter().chain([&last]) {
            for lane in 0..LANES {
                missing[lane] += u32::from(chunk[lane].is_nan());
                let value = if chunk[lane].is_nan() { pivot } else { chunk[lane] };
                min[lane] = if value < min[lane] { value } else { min[lane] };
                max[lane] = if value > max[lane] { value } else { max[lane] };
                let distance = f64::from(value) - f64::from(pivot);
                sum[lane] += distance;
                squares[lane] += distance * distance;
            }
        }
        let missing = missing.iter().sum::<u32>() as usize;
        let count = values.len() - missing;
        let (sum, squares) = (sum.iter().sum::<f64>(), squares.iter().sum::<f64>());
        Self {
            count,
            missing,
            min: min.into_iter().fold(pivot, f32::min).into(),
            max: max.into_iter().fold(pivot, f32::max).into(),
            mean: f64::from(pivot) + sum / count as f64,
            scatter: (squares - sum * sum / count as f64).max(0.0),
        }
    }

    pub fn merge(self, other: Self) -> Self {
        let count = self.count + other.count;
        let share = other.count as f64 / count.max(1) as f64;
        let step = other.mean - self.mean;
        Self {
            count,
            missing: self.missing + other.missing,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            mean: self.mean + step * share,
            scatter: self.scatter + other.scatter + step * step * share * self.count as f64,
        }
    }

    /// With divisor N.
    pub fn std(&self) -> f64 {
        (self.scatter / self.count.max(1) as f64).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_pieces_match_the_closed_form_far_from_zero() {
        let mut values: Vec<f32> = (0..1001).map(|index| 1e6 + index as f32).collect();
        values.splice(500..500, [f32::NAN; 40]);
        let moments = values.chunks(19).map(Moments::of).fold(Moments::default(), Moments::merge);
        assert_eq!((moments.count, moments.missing, moments.min, moments.max), (1001, 40, 1e6, 1e6 + 1000.0));
        assert!((moments.mean - (1e6 + 500.0)).abs() < 1e-8);
        assert!((moments.std() - ((1001.0_f64.powi(2) - 1.0) / 12.0).sqrt()).abs() < 1e-8);
    }
}
