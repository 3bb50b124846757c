//! Forecasts of any length, by feeding a model its own forecasts. It works in physical units, so what is fed back
//! respects the bounds.

use anyhow::{Result, bail};

use crate::fields::{Sample, Task};

/// Forecasts each sample's whole horizon by calls to `once`, which forecasts that of `task`.
pub fn roll_out(
    task: &Task,
    samples: &[Sample],
    once: impl Fn(&[Sample]) -> Result<Vec<Vec<f32>>>,
) -> Result<Vec<Vec<f32>>> {
    if samples[0].horizon == task.horizon {
        return once(samples);
    }
    if let Some(read) = task.state.iter().find(|channel| channel.input_only && samples[0].horizon > task.horizon) {
        bail!("it cannot go past its own horizon, as it starts from `{}` and `targets` leaves that out", read.variable);
    }
    let mut rollouts: Vec<_> = samples.iter().map(|sample| Rollout::new(task, sample)).collect();
    for _ in 0..rollouts[0].steps() {
        let pieces = once(&rollouts.iter().map(|rollout| rollout.input().clone()).collect::<Vec<_>>())?;
        rollouts.iter_mut().zip(pieces).for_each(|(rollout, piece)| rollout.push(&piece));
    }
    Ok(rollouts.into_iter().map(|rollout| rollout.forecast).collect())
}

/// One sample's forecast, as far as it has been made.
#[derive(Clone)]
pub struct Rollout<'a> {
    task: &'a Task,
    whole: &'a Sample,
    input: Sample,
    done: usize,
    /// `[cells, horizon, channels]`, for the whole sample's horizon.
    pub forecast: Vec<f32>,
}

impl<'a> Rollout<'a> {
    pub fn new(task: &'a Task, whole: &'a Sample) -> Self {
        let forecast = vec![0.0; whole.geometry.cells() * whole.horizon * task.state.len()];
        let mut rollout =
            Self { task, whole, input: Sample { horizon: task.horizon, ..whole.clone() }, done: 0, forecast };
        rollout.take_forcing();
        rollout
    }

    /// How many of the task's forecasts it takes.
    pub fn steps(&self) -> usize {
        self.whole.horizon.div_ceil(self.task.horizon)
    }

    /// What the next of them starts from.
    pub fn input(&self) -> &Sample {
        &self.input
    }

    pub fn push(&mut self, piece: &[f32]) {
        let (Task { history, horizon, .. }, channels) = (self.task, self.task.state.len());
        let cells = self
            .input
            .history
            .chunks_exact_mut(history * channels)
            .zip(self.forecast.chunks_exact_mut(self.whole.horizon * channels));
        for (new, (past, whole)) in piece.chunks_exact(horizon * channels).zip(cells) {
            whole[self.done * channels..].iter_mut().zip(new).for_each(|(place, value)| *place = *value);
            let fresh = new.len().min(past.len());
            past[..fresh].copy_from_slice(&new[new.len() - fresh..]);
            past.rotate_left(fresh);
        }
        self.done += horizon;
        self.take_forcing();
    }

    fn take_forcing(&mut self) {
        let (Task { history, horizon, .. }, channels) = (self.task, self.task.forcing.len());
        // The last step may reach past the forcing that is known; there it is held at its last value.
        let known = history + self.whole.horizon;
        let frames = (self.done..self.done + history + horizon).map(|frame| frame.min(known - 1));
        let cells = self.whole.forcing.chunks_exact((known * channels).max(1));
        self.input.forcing = cells
            .flat_map(|cell| frames.clone().flat_map(|frame| &cell[frame * channels..][..channels]))
            .copied()
            .collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::testing::{channel, grid, task};

    #[test]
    fn each_call_sees_the_latest_frames_and_their_forcing() -> Result<()> {
        for (history, horizon, wanted) in [(1, 1, 5), (2, 3, 7), (4, 1, 3), (3, 2, 6), (2, 4, 1)] {
            // In two cells, frame t holds t and 100 + t, and so does its forcing.
            let frames = |steps: std::ops::Range<usize>| -> Vec<f32> {
                [0, 100].into_iter().flat_map(|base| steps.clone().map(move |step| (base + step) as f32)).collect()
            };
            let (statics, parameters) = Default::default();
            let (past, forcing) = (frames(0..history), frames(0..history + wanted));
            let sample = Sample {
                window: 0,
                horizon: wanted,
                geometry: grid(&[2]),
                history: past,
                forcing,
                statics,
                parameters,
            };
            let count_on = |samples: &[Sample]| {
                let first = samples[0].history[0] as usize;
                assert_eq!(samples[0].history, frames(first..first + history));
                assert_eq!(
                    samples[0].forcing[history + horizon..][..=history],
                    frames(first..first + history + 1)[history + 1..]
                );
                Ok(vec![frames(first + history..first + history + horizon)])
            };
            let task = Task { forcing: vec![channel()], ..task(&[2], history, horizon) };
            assert_eq!(roll_out(&task, &[sample], count_on)?, [frames(history..history + wanted)]);
        }
        Ok(())
    }
}
