//! What a running stage sees: its inputs, a folder to write to, and a way to say how it is going.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::earlier::Earlier;

/// The finished result of a need.
#[derive(Clone, Debug)]
pub struct Input {
    pub(super) name: String,
    pub(super) stage: String,
    pub(super) variant: Vec<(String, String)>,
    pub(super) result_type: &'static str,
    pub(super) path: PathBuf,
    pub(super) referred: Vec<Input>,
}

impl Input {
    /// Unique in the run: `tuned`, or in a sweep `tuned@seed=1,width=8`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name in the pipeline file, which all of a stage's variants share.
    pub fn stage(&self) -> &str {
        &self.stage
    }

    /// The axes of the matrix along which the stage is repeated, each with its value here. Empty outside a sweep.
    pub fn variant(&self) -> &[(String, String)] {
        &self.variant
    }

    pub fn result_type(&self) -> &'static str {
        self.result_type
    }

    /// The result's folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The results that this one refers into, in the order of its `needs`.
    pub fn referred(&self) -> &[Input] {
        &self.referred
    }
}

/// A file that one of the stage's patterns matched.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: PathBuf,
    /// Relative to the folder that the patterns start from. Unlike `path` it is in the key, so outputs may hold it.
    pub name: String,
}

/// How far a running stage is.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Total(u64),
    Position(u64),
    Advance(u64),
    Message(&'a str),
}

/// One execution of one stage.
pub struct Job<'a> {
    pub(super) out: PathBuf,
    pub(super) checkpoint_dir: PathBuf,
    pub(super) weights_dir: PathBuf,
    pub(super) folder: &'a Path,
    pub(super) inputs: Vec<Input>,
    pub(super) files: &'a [SourceFile],
    pub(super) earlier: Option<Earlier>,
    pub(super) seed: Option<u64>,
    pub(super) device: Option<&'a str>,
    pub(super) run_id: Option<&'a str>,
    pub(super) log: std::fs::File,
    pub(super) summary: Mutex<Vec<String>>,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
}

impl Job<'_> {
    /// An empty private folder, which becomes the result if the stage succeeds.
    pub fn out(&self) -> &Path {
        &self.out
    }

    /// An existing folder that belongs to the stage's key: it survives a kill, and goes once the result is published.
    /// A kill can come mid-write, so write to another name there and rename.
    pub fn checkpoint_dir(&self) -> &Path {
        &self.checkpoint_dir
    }

    /// A folder that all stages share, for pretrained networks. A stage reads only files whose digest is in its key.
    pub fn weights_dir(&self) -> &Path {
        &self.weights_dir
    }

    /// The folder of the pipeline file that gave the stage its kind.
    pub fn folder(&self) -> &Path {
        self.folder
    }

    /// Every need, in the order of `needs`.
    pub fn all_inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The needs of one result type.
    pub fn inputs(&self, result_type: &str) -> Vec<&Input> {
        self.inputs.iter().filter(|input| input.result_type == result_type).collect()
    }

    /// The first need of a result type.
    pub fn input(&self, result_type: &str) -> Result<&Input> {
        self.inputs(result_type)
            .first()
            .copied()
            .with_context(|| format!("the stage has no need of type {result_type}"))
    }

    /// What the stage's patterns matched: pattern by pattern, each in natural order.
    pub fn files(&self) -> &[SourceFile] {
        self.files
    }

    /// For an `INCREMENTAL` kind, its last result from the same patterns, if nothing but the files has changed since.
    pub fn earlier(&self) -> Option<&Earlier> {
        self.earlier.as_ref()
    }

    pub fn seed(&self) -> u64 {
        self.seed.expect("only a SEEDED kind has the seed in its key")
    }

    pub fn device(&self) -> &str {
        self.device.expect("only an ON_DEVICE kind has the device in its key")
    }

    pub fn run_id(&self) -> &str {
        self.run_id.expect("only a SHOWS_RUN kind has the run's id in its key")
    }

    /// Whether Ctrl-C or TERM has arrived. A long stage then checkpoints and returns an error.
    pub fn interrupted(&self) -> bool {
        super::interrupt::arrived()
    }

    /// Gives the progress bar its length.
    pub fn set_total(&self, total: u64) {
        (self.progress)(Progress::Total(total));
    }

    pub fn set_position(&self, position: u64) {
        (self.progress)(Progress::Position(position));
    }

    pub fn advance(&self, steps: u64) {
        (self.progress)(Progress::Advance(steps));
    }

    /// Shows a few words beside the bar, such as the loss.
    pub fn set_message(&self, message: impl AsRef<str>) {
        (self.progress)(Progress::Message(message.as_ref()));
    }

    /// Adds a line to the log that is kept with the result.
    pub fn log(&self, line: impl AsRef<str>) {
        // A lost line is no reason to lose the stage; a full disk shows when the result is written.
        std::io::Write::write_all(&mut &self.log, format!("{}\n", line.as_ref()).as_bytes()).ok();
    }

    /// The log, for a child process to write to.
    pub fn log_file(&self) -> Result<std::fs::File> {
        Ok(self.log.try_clone()?)
    }

    /// Adds a line to the run's closing summary. It is kept with the result, so a cached stage shows it too.
    pub fn summary(&self, line: impl Into<String>) {
        self.summary.lock().expect("pushing a line does not panic").push(line.into());
    }
}
