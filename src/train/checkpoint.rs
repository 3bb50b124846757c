//! Saves a training run so that it can go on with the bytes that it would have had. A checkpoint is a folder named
//! after its step, which appears by one rename.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::tables::{self, HistoryRow};
use crate::tensor::Parameters;
use crate::train::optimizer::AdamW;

const WEIGHTS_FILE: &str = "weights.safetensors";
const BEST_FILE: &str = "best.safetensors";
const OPTIMIZER_FILE: &str = "optimizer.safetensors";
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
/// Time spent training for each unit spent saving.
const WORK_PER_SAVE: u32 = 100;

/// All of a run beside its current weights.
pub struct State {
    pub optimizer: AdamW,
    pub history: Vec<HistoryRow>,
    /// The weights that were best on validation data.
    pub best: Option<Parameters>,
}

pub struct Checkpoints<'a> {
    folder: &'a Path,
    next: Instant,
}

impl<'a> Checkpoints<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, next: Instant::now() + LEAST_INTERVAL }
    }

    pub fn due(&self) -> bool {
        Instant::now() >= self.next
    }

    pub fn save(&mut self, parameters: &Parameters, state: &State) -> Result<()> {
        let start = Instant::now();
        self.write(parameters, state).context("cannot write a checkpoint")?;
        self.next = Instant::now() + (start.elapsed() * WORK_PER_SAVE).max(LEAST_INTERVAL);
        Ok(())
    }

    /// The latest checkpoint, if there is one. On an error `parameters` are as they were, and the checkpoint is gone.
    pub fn restore(&self, parameters: &Parameters, optimizer: AdamW) -> Result<Option<State>> {
        let step = |entry: &PathBuf| entry.file_name()?.to_str()?.parse::<usize>().ok();
        let Some(latest) = self.entries()?.into_iter().filter(|entry| step(entry).is_some()).max_by_key(step) else {
            return Ok(None);
        };
        let state = read(&latest, parameters, optimizer);
        if state.is_err() {
            fs::remove_dir_all(&latest)?;
        }
        state.map(Some)
    }

    fn write(&self, parameters: &Parameters, state: &State) -> Result<()> {
        let older = self.entries()?;
        let draft = tempfile::Builder::new().prefix("draft").tempdir_in(self.folder)?;
        // Whoever shares the cache may be the one who resumes.
        fs::set_permissions(draft.path(), fs::metadata(self.folder)?.permissions())?;
        parameters.save(&draft.path().join(WEIGHTS_FILE))?;
        state.optimizer.save(&draft.path().join(OPTIMIZER_FILE))?;
        state.best.iter().try_for_each(|best| best.save(&draft.path().join(BEST_FILE)))?;
        tables::write(draft.path(), state.history.iter().cloned())?;
        // After a power cut a renamed file can otherwise be whole in length and zeros inside.
        for file in fs::read_dir(draft.path())? {
            fs::File::open(file?.path())?.sync_data()?;
        }
        fs::rename(draft.keep(), self.folder.join(state.history.len().to_string()))?;
        Ok(older.iter().try_for_each(fs::remove_dir_all)?)
    }

    fn entries(&self) -> std::io::Result<Vec<PathBuf>> {
        fs::read_dir(self.folder)?.map(|entry| Ok(entry?.path())).collect()
    }
}

fn read(folder: &Path, parameters: &Parameters, mut optimizer: AdamW) -> Result<State> {
    let load = |name| Parameters::load(&folder.join(name), parameters.device());
    let history: Vec<HistoryRow> = tables::read(folder)?;
    let best = history.iter().any(|row| row.validation.is_some()).then(|| load(BEST_FILE)).transpose()?;
    optimizer.restore(&folder.join(OPTIMIZER_FILE))?;
    parameters.assign(&load(WEIGHTS_FILE)?)?;
    Ok(State { optimizer, history, best })
}
