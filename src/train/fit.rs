//! The training loop, which every stage that learns goes through.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::tables::HistoryRow;
use crate::tensor::Parameters;
use crate::train::checkpoint::{Checkpoints, State};
use crate::train::optimizer::{AdamW, Settings};
use crate::train::step::Gradient;

/// What is minimised. Its answers follow from the step and the weights alone, so a resumed run needs nothing of it.
pub trait Objective {
    /// The loss on the batch of a step, counted from 0. The numbers logged are the history's `mse`, `score`,
    /// `consistency`, `robustness` and `uncertainty`, as far as it has them; NaN is none.
    fn gradient(&mut self, step: usize) -> Result<Gradient>;

    /// A parameter's learning rate as a multiple of the schedule's. Zero freezes it.
    fn rate_factor(&self, _parameter: &str) -> f64 {
        1.0
    }

    /// Brings the weights back to where they are allowed, after a step.
    fn constrain(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a run can be resumed at this step: not if it needs something that the step before it made.
    fn resumes_at(&self, _step: usize) -> bool {
        true
    }

    /// The error on validation data. Where there is one, training ends with the weights that had the least.
    fn validate(&self) -> Result<Option<f64>> {
        Ok(None)
    }
}

/// Whoever started the training.
pub trait Supervisor {
    fn progress(&self, latest: &HistoryRow, steps: usize);

    fn interrupted(&self) -> bool;

    /// A folder that outlasts a kill.
    fn checkpoint_folder(&self) -> &Path;

    fn log(&self, line: &str);
}

/// A linear warm-up, then a cosine decay.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub steps: usize,
    pub learning_rate: f64,
}

impl Schedule {
    fn rate(self, step: usize) -> f64 {
        let warm_up = (self.steps / 15).clamp(1, 500);
        let rise = ((step + 1) as f64 / warm_up as f64).min(1.0);
        self.learning_rate * rise * 0.5 * (1.0 + (std::f64::consts::PI * step as f64 / self.steps as f64).cos())
    }

    /// Often enough to catch overfitting, and seldom enough to cost little.
    fn validates_after(self, done: usize) -> bool {
        done == self.steps || done.is_multiple_of((self.steps / 10).max(100))
    }
}

/// Trains `parameters`, going on from a checkpoint if there is one, and returns the history.
pub fn fit(
    parameters: &Parameters,
    objective: &mut dyn Objective,
    schedule: Schedule,
    supervisor: &dyn Supervisor,
) -> Result<Vec<HistoryRow>> {
    let optimizer = || AdamW::new(parameters, Settings::default(), |name| objective.rate_factor(name));
    let mut checkpoints = Checkpoints::new(supervisor.checkpoint_folder());
    let resumed = checkpoints.restore(parameters, optimizer()?).unwrap_or_else(|error| {
        supervisor.log(&format!("starting afresh, as the checkpoint is damaged: {error:#}"));
        None
    });
    let mut state = match resumed {
        Some(state) => state,
        None => State { optimizer: optimizer()?, history: Vec::new(), best: None },
    };
    if !state.history.is_empty() {
        supervisor.log(&format!("resumed after step {}", state.history.len()));
    }

    for step in state.history.len()..schedule.steps {
        let row =
            take_step(&mut state, parameters, objective, schedule).with_context(|| format!("step {}", step + 1))?;
        supervisor.progress(&row, schedule.steps);
        state.history.push(row);
        if !objective.resumes_at(step + 1) {
            continue;
        }
        let interrupted = supervisor.interrupted();
        if interrupted || checkpoints.due() {
            checkpoints.save(parameters, &state)?;
        }
        if interrupted {
            bail!("interrupted after step {}; the same command resumes from there", step + 1);
        }
    }
    if let (Some(best), Some((error, step))) = (&state.best, least_validation(&state.history)) {
        parameters.assign(best)?;
        supervisor
            .log(&format!("kept the weights of step {step}, whose validation MSE is {error:.4e} in normalised units"));
    }
    Ok(state.history)
}

fn take_step(
    state: &mut State,
    parameters: &Parameters,
    objective: &mut dyn Objective,
    schedule: Schedule,
) -> Result<HistoryRow> {
    let step = state.history.len();
    let (gradient, learning_rate) = (objective.gradient(step)?, schedule.rate(step));
    let first_loss = state.history.first().map_or(gradient.loss, |first| first.loss);
    // Clipping can keep a run finite long after it has been ruined.
    let diverged = !gradient.loss.is_finite() || gradient.loss > 1e6 * first_loss.abs().max(1.0);
    ensure!(!diverged, "the loss is {:.3e}: training has diverged, so lower `learning_rate`", gradient.loss);
    let gradient_norm = state.optimizer.step(&gradient, learning_rate)?;
    objective.constrain()?;

    let validation = if schedule.validates_after(step + 1) { objective.validate()? } else { None };
    if let Some(error) = validation {
        ensure!(error.is_finite(), "the validation error is {error}: training has diverged, so lower `learning_rate`");
        if least_validation(&state.history).is_none_or(|(least, _)| error < least) {
            state.best = Some(parameters.deep_copy()?);
        }
    }
    let logged = |index: usize| gradient.logged.get(index).copied().filter(|value| !value.is_nan());
    let [mse, score, consistency, robustness, uncertainty] = std::array::from_fn(logged);
    Ok(HistoryRow {
        step: step + 1,
        loss: gradient.loss,
        mse,
        score,
        consistency,
        robustness,
        uncertainty,
        validation,
        learning_rate,
        gradient_norm,
    })
}

fn least_validation(history: &[HistoryRow]) -> Option<(f64, usize)> {
    history.iter().filter_map(|row| Some((row.validation?, row.step))).min_by(|a, b| a.0.total_cmp(&b.0))
}

#[cfg(test)]
pub mod testing {
    use std::cell::Cell;

    use super::*;

    /// Interrupts once, after a given step.
    pub struct Watcher {
        pub folder: tempfile::TempDir,
        pub stop_after: Option<usize>,
        pub steps_seen: Cell<usize>,
    }

    impl Watcher {
        pub fn new(stop_after: Option<usize>) -> Self {
            Self { folder: tempfile::tempdir().unwrap(), stop_after, steps_seen: Cell::new(0) }
        }
    }

    impl Supervisor for Watcher {
        fn progress(&self, _: &HistoryRow, _: usize) {
            self.steps_seen.set(self.steps_seen.get() + 1);
        }

        fn interrupted(&self) -> bool {
            self.stop_after == Some(self.steps_seen.get())
        }

        fn checkpoint_folder(&self) -> &Path {
            self.folder.path()
        }

        fn log(&self, _: &str) {}
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};

    use super::testing::Watcher;
    use super::*;
    use crate::tensor::Init;
    use crate::train::step;

    /// Training pulls one weight from 0 towards 3, and validation would have it at 1.
    struct Overfits<'a>(&'a Parameters);

    impl Overfits<'_> {
        fn weight(&self) -> Result<Tensor> {
            self.0.tracked().get("weight", &[], Init::Constant(0.0))
        }
    }

    impl Objective for Overfits<'_> {
        fn gradient(&mut self, _: usize) -> Result<Gradient> {
            step::gradient(self.0, 1, 1, |_| Ok((self.weight()? - 3.0)?.sqr()?.into()))
        }

        fn validate(&self) -> Result<Option<f64>> {
            Ok(Some(f64::from(self.weight()?.to_scalar::<f32>()? - 1.0).abs()))
        }
    }

    fn train(watcher: &Watcher, learning_rate: f64) -> Result<(f32, Vec<HistoryRow>)> {
        let parameters = Parameters::new(0, &Device::Cpu);
        let mut objective = Overfits(&parameters);
        objective.weight()?;
        let history = fit(&parameters, &mut objective, Schedule { steps: 500, learning_rate }, watcher)?;
        Ok((objective.weight()?.to_scalar()?, history))
    }

    #[test]
    fn the_weights_kept_are_the_best_on_validation() -> Result<()> {
        let (weight, history) = train(&Watcher::new(None), 0.01)?;
        assert!((weight - 1.0).abs() < 0.25, "{weight}");
        assert!(history[499].validation > Some(1.0) && history[499].loss < history[0].loss / 9.0);
        Ok(())
    }

    #[test]
    fn a_resumed_run_repeats_no_step_and_ends_the_same() -> Result<()> {
        let watcher = Watcher::new(Some(250));
        assert!(train(&watcher, 0.01).unwrap_err().to_string().contains("interrupted after step 250"));
        assert_eq!(train(&watcher, 0.01)?, train(&Watcher::new(None), 0.01)?);
        assert_eq!(watcher.steps_seen.get(), 500);
        Ok(())
    }

    #[test]
    fn a_damaged_checkpoint_is_passed_over() -> Result<()> {
        let watcher = Watcher::new(Some(250));
        assert!(train(&watcher, 0.01).is_err());
        std::fs::write(watcher.folder.path().join("250/optimizer.safetensors"), "cut short")?;
        assert_eq!(train(&watcher, 0.01)?, train(&Watcher::new(None), 0.01)?);
        Ok(())
    }

    #[test]
    fn divergence_names_its_step_and_the_cure() {
        let error = format!("{:#}", train(&Watcher::new(None), 1e9).unwrap_err());
        assert!(error.starts_with("step 2") && error.contains("lower `learning_rate`"), "{error}");
    }
}
