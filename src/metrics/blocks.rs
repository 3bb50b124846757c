//! Intervals by the jackknife: each independent block of windows is left out in turn. Unlike a bootstrap's, its
//! intervals keep their 95% with the three or four test trajectories that small studies have.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::tables::WindowRow;

/// With fewer, the trajectories are cut into blocks of time.
const FEWEST_TRAJECTORIES: usize = 3;
/// Beyond this, neighbouring trajectories share a block: more would cost memory and barely narrow an interval.
const MOST_BLOCKS: usize = 1000;

/// Each window's block, numbered from 0. The windows are in order of trajectory and time.
pub fn blocks_of(windows: &[&WindowRow], horizon: usize) -> Vec<usize> {
    let trajectories: Vec<_> = windows.chunk_by(|a, b| (&a.data, a.trajectory) == (&b.data, b.trajectory)).collect();
    let mut blocks = Vec::with_capacity(windows.len());
    for (number, trajectory) in trajectories.iter().enumerate() {
        if trajectories.len() >= FEWEST_TRAJECTORIES {
            let block = number * trajectories.len().min(MOST_BLOCKS) / trajectories.len();
            blocks.extend(trajectory.iter().map(|_| block));
            continue;
        }
        // Neighbours in time are alike. With ∛n blocks, both their number and their length grow with the data.
        let starts = trajectory[trajectory.len() - 1].start + 1 - trajectory[0].start;
        let count = ((starts as f64).cbrt().round() as usize).min(starts / horizon).clamp(1, trajectory.len());
        let first = blocks.last().map_or(0, |last| last + 1);
        blocks.extend((0..trajectory.len()).map(|index| first + index * count / trajectory.len()));
    }
    blocks
}

/// A statistic over all blocks, and over all but each one.
#[derive(Clone)]
pub struct Estimate {
    pub value: Option<f64>,
    pub without_each: Vec<Option<f64>>,
}

impl Estimate {
    /// The paired difference.
    pub fn minus(&self, other: &Self) -> Self {
        let difference = |(own, other): (&Option<f64>, &Option<f64>)| Some((*own)? - (*other)?);
        Self {
            value: difference((&self.value, &other.value)),
            without_each: self.without_each.iter().zip(&other.without_each).map(difference).collect(),
        }
    }

    /// The 95% interval, given [`critical_value`] for this many blocks. There is none if one block holds all the evidence.
    pub fn interval(&self, critical_value: Option<f64>) -> Option<(f64, f64)> {
        let values = self.without_each.iter().copied().collect::<Option<Vec<f64>>>()?;
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() * (count - 1.0) / count;
        let reach = critical_value? * variance.sqrt();
        Some((self.value? - reach, self.value? + reach))
    }
}

/// Student's two-sided 95% point.
pub fn critical_value(blocks: usize) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, blocks as f64 - 1.0).ok()?.inverse_cdf(0.975))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    fn mean_of(values: &[f64]) -> Estimate {
        let (total, count) = (values.iter().sum::<f64>(), values.len() as f64);
        let without_each = values.iter().map(|value| Some((total - value) / (count - 1.0))).collect();
        Estimate { value: Some(total / count), without_each }
    }

    #[test]
    fn a_means_interval_is_students() {
        let (low, high) = mean_of(&[1.0, 2.0, 6.0]).interval(critical_value(3)).unwrap();
        let reach = 4.302_652_73 * (7.0_f64 / 3.0).sqrt();
        assert!((low - (3.0 - reach)).abs() < 1e-6 && (high - (3.0 + reach)).abs() < 1e-6, "{low} {high}");
        assert_eq!(critical_value(1), None);
    }

    #[test]
    fn three_blocks_give_a_false_verdict_one_time_in_twenty() {
        let (mut random, critical) = (rand_chacha::ChaCha8Rng::seed_from_u64(0), critical_value(3));
        let excludes_zero = |_: &usize| {
            let values: [f64; 3] = std::array::from_fn(|_| random.sample(rand_distr::StandardNormal));
            mean_of(&values).interval(critical).is_some_and(|(low, high)| low > 0.0 || high < 0.0)
        };
        assert!((400..600).contains(&(0..10_000).filter(excludes_zero).count()));
    }

    #[test]
    fn blocks_are_trajectories_or_else_spans_of_time() {
        let blocks = |trajectories: usize, starts: usize| {
            let window =
                |index| WindowRow { trajectory: index / starts, start: index % starts, ..WindowRow::default() };
            blocks_of(&(0..trajectories * starts).map(window).collect::<Vec<_>>().iter().collect::<Vec<_>>(), 4)
        };
        assert_eq!(blocks(3, 2), [0, 0, 1, 1, 2, 2]);
        assert_eq!(blocks(1, 7), [0; 7]);
        assert_eq!(blocks(2, 8), [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3]);
        assert_eq!(blocks(1, 1000).last(), Some(&9));
    }
}
