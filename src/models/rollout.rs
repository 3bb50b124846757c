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
    let (wanted, channels, forcings) = (samples[0].horizon, task.state.len(), task.forcing.len());
    if let Some(read) = task.state.iter().find(|channel| channel.input_only && wanted > task.horizon) {
        bail!("it cannot go past its own horizon, as it starts from `{}` and `targets` leaves that out", read.variable);
    }
    let mut current: Vec<_> = samples.iter().map(|sample| Sample { horizon: task.horizon, ..sample.clone() }).collect();
    let mut forecasts: Vec<_> =
        samples.iter().map(|sample| vec![0.0; sample.geometry.cells() * wanted * channels]).collect();
    for done in (0..wanted).step_by(task.horizon) {
        for (now, sample) in current.iter_mut().zip(samples).filter(|_| forcings > 0) {
            // The last call may reach past the forcing that is known; there it is held at its last value.
            let frames = (done..done + task.history + task.horizon).map(|frame| frame.min(task.history + wanted - 1));
            let cells = sample.forcing.chunks_exact((task.history + wanted) * forcings);
            now.forcing = cells
                .flat_map(|cell| frames.clone().flat_map(|frame| &cell[frame * forcings..][..forcings]))
                .copied()
                .collect();
        }
        for (piece, (now, whole)) in once(&current)?.iter().zip(current.iter_mut().zip(&mut forecasts)) {
            let cells =
                now.history.chunks_exact_mut(task.history * channels).zip(whole.chunks_exact_mut(wanted * channels));
            for (new, (past, whole)) in piece.chunks_exact(task.horizon * channels).zip(cells) {
                whole[done * channels..].iter_mut().zip(new).for_each(|(place, value)| *place = *value);
                let fresh = new.len().min(past.len());
                past[..fresh].copy_from_slice(&new[new.len() - fresh..]);
                past.rotate_left(fresh);
            }
        }
    }
    Ok(forecasts)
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
