//! What the stages that train share: the checks on their schedule, and their job as the loop's supervisor.

use std::path::Path;

use super::checks::{require, within};
use crate::engine::{Invalid, Job};
use crate::tables::{self, BlendRow, HistoryRow};
use crate::train::fit::Supervisor;

/// The defaults of tuning, and so of a control, which must train as long.
pub const TUNING_STEPS: usize = 300;
pub const TUNING_RATE: f64 = 1e-3;
pub const BATCH: usize = 8;

pub fn check_steps(steps: usize) -> Result<(), Invalid> {
    within("steps", steps, 1..=100_000_000)
}

pub fn check_batch(batch: usize) -> Result<(), Invalid> {
    within("batch", batch, 1..=65_536)
}

pub fn check_positive(key: &str, value: f64) -> Result<(), Invalid> {
    require(key, value > 0.0 && value.is_finite(), format_args!("is {value}, but must be above 0"))
}

/// Writes the blends that were tried against the MSE budget, and says so if the base was kept.
pub fn keep_blends(job: &Job, blends: Vec<BlendRow>) -> anyhow::Result<()> {
    if blends[0].kept {
        job.summary("No blend scored better than the base within the MSE budget (α = 0), so the model is unchanged.");
    }
    tables::write(job.out(), blends)
}

impl Supervisor for Job<'_> {
    fn progress(&self, latest: &HistoryRow, steps: usize) {
        self.set_total(steps as u64);
        self.set_position(latest.step as u64);
        self.set_message(format!("loss {:.4}", latest.loss));
    }

    fn interrupted(&self) -> bool {
        Job::interrupted(self)
    }

    fn checkpoint_folder(&self) -> &Path {
        self.checkpoint_dir()
    }

    fn log(&self, line: &str) {
        Job::log(self, line);
    }
}
