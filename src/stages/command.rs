//! The `command` kind: any shell command as a cached stage.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Job, Kind, Need, Pattern};

/// Runs a shell command. Its result is what it writes to the folder `$FLOWTUNE_OUT`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// Runs under `sh -c` in the pipeline file's folder, and finds each need at `$FLOWTUNE_IN_<stage>`.
    run: String,
    /// The files, folders or globs that it reads, its own scripts included. It runs again when one of them changes.
    #[serde(default)]
    files: Vec<String>,
    /// In a sweep, run once on every variant of the needs. `$FLOWTUNE_IN_<stage>` then holds a folder on each line.
    #[serde(default)]
    gather: bool,
}

impl Kind for Command {
    const NAME: &str = "command";
    const PRODUCES: &str = "files";
    const NEEDS: &[Need] = &[Need::ANY];

    fn files(&self) -> Vec<Pattern> {
        self.files.iter().map(|text| Pattern::new("files", text)).collect()
    }

    fn gathers(&self) -> bool {
        self.gather
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut shell = std::process::Command::new("sh");
        shell.arg("-c").arg(&self.run).current_dir(job.folder()).process_group(0);
        shell.stdin(Stdio::null()).stdout(job.log_file()?).stderr(job.log_file()?);
        shell.env("FLOWTUNE_OUT", job.out()).env("FLOWTUNE_CHECKPOINT", job.checkpoint_dir());
        for variants in job.all_inputs().chunk_by(|a, b| a.stage() == b.stage()) {
            let folders: Vec<_> = variants.iter().map(|input| input.path().as_os_str()).collect();
            // A shell can name only variables made of letters, digits and underscores.
            let name = variants[0].stage().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            shell.env(format!("FLOWTUNE_IN_{name}"), folders.join("\n".as_ref()));
        }
        let mut child = shell.spawn().context("cannot start `sh`")?;
        let group = Pid::from_child(&child);
        let (ended, end) = mpsc::channel::<()>();
        let status = std::thread::scope(|scope| {
            scope.spawn(move || {
                while end.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if job.interrupted() {
                        kill_process_group(group, Signal::TERM).ok();
                        return;
                    }
                }
            });
            let status = child.wait();
            drop(ended);
            status
        })?;
        // Whatever it left running could write into the result after it is published.
        kill_process_group(group, Signal::KILL).ok();
        ensure!(!job.interrupted(), "interrupted");
        ensure!(status.success(), "the command failed ({status})");
        Ok(())
    }
}
