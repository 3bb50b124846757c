//! How well the scorer predicts choices that it was not fitted on, by cross-validation over windows.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};

use crate::tables::HistoryRow;
use crate::train::fit::{Schedule, Supervisor};
use crate::tune::scorer::Weighing;

const FOLDS: usize = 5;
/// Shorter than that of `fit`, as a person waits for it after each choice.
const SCHEDULE: Schedule = Schedule { steps: 150, learning_rate: 0.2 };

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct HeldOut {
    /// A choice that the scorer cannot call counts as half.
    pub accuracy: f64,
    pub choices: usize,
}

impl HeldOut {
    /// With fewer windows the figure would be noise.
    pub const LEAST_WINDOWS: usize = 10;

    /// `gaps` is `[choices, distances]`, and `windows` has each choice's. Only the `tested` ones are predicted.
    pub fn measure(gaps: &Tensor, windows: &[i64], tested: &[usize]) -> Result<Option<Self>> {
        let distinct: Vec<_> = BTreeSet::from_iter(tested.iter().map(|&choice| windows[choice])).into_iter().collect();
        if distinct.len() < Self::LEAST_WINDOWS {
            return Ok(None);
        }
        let fold_of = |choice: usize| distinct.binary_search(&windows[choice]).ok().map(|place| place % FOLDS);
        let rows = gaps.to_vec2::<f32>()?;
        let of = |choices: &mut dyn Iterator<Item = usize>| {
            Tensor::new(Vec::from_iter(choices.map(|choice| rows[choice].clone())), &Device::Cpu)
        };
        let mut right = 0.0;
        for fold in (0..FOLDS).map(Some) {
            let seen = of(&mut (0..windows.len()).filter(|&choice| fold_of(choice) != fold))?;
            let unseen = of(&mut tested.iter().copied().filter(|&choice| fold_of(choice) == fold))?;
            let margins = Weighing::fit(&seen, SCHEDULE, &Unwatched(tempfile::tempdir()?))?.margins(&unseen)?;
            right += margins.iter().map(|&one| if one == 0.0 { 0.5 } else { f64::from(one > 0.0) }).sum::<f64>();
        }
        Ok(Some(Self { accuracy: right / tested.len() as f64, choices: tested.len() }))
    }
}

impl fmt::Display for HeldOut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "predicts {:.0}% of {} held-out choices (chance: 50%)", 100.0 * self.accuracy, self.choices)
    }
}

struct Unwatched(tempfile::TempDir);

impl Supervisor for Unwatched {
    fn progress(&self, _: &HistoryRow, _: usize) {}

    fn interrupted(&self) -> bool {
        false
    }

    fn checkpoint_folder(&self) -> &Path {
        self.0.path()
    }

    fn log(&self, _: &str) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::noise;

    #[test]
    fn a_consistent_judge_is_predicted_and_a_coin_is_not_even_if_each_choice_is_repeated() -> Result<()> {
        let (coin, all) = (noise(0, &[60, 46]), Vec::from_iter(0..180));
        let windows: Vec<_> = (0..180).map(|choice| choice % 60).collect();
        let accuracy =
            |gaps: &Tensor| anyhow::Ok(HeldOut::measure(&gaps.repeat((3, 1))?, &windows, &all)?.unwrap().accuracy);
        let (consistent, random) = (accuracy(&coin.broadcast_mul(&coin.narrow(1, 0, 1)?.sign()?)?)?, accuracy(&coin)?);
        assert!(consistent > 0.8 && (0.3..0.65).contains(&random), "{consistent}, {random}");
        assert!(HeldOut::measure(&coin, &windows[..60], &all[..9])?.is_none());
        Ok(())
    }
}
