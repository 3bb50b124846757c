//! The `command` kind: any shell command as a cached stage.

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
    /// In a sweep, run once on every variant of the needs. `$FLOWTUNE_IN_<stage>` then holds a folder for each.
    #[serde(default)]
    gather: bool,
}

impl Kind for Command {
    const NAME: &str = "command";
    const PRODUCES: &str = "files";
    const NEEDS: &[Need] = &[Need::ANY];
    const EXTERNAL: bool = true;

    fn files(&self) -> Vec<Pattern> {
        self.files.iter().map(|text| Pattern::new("files", text)).collect()
    }

    fn gathers(&self) -> bool {
        self.gather
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut shell = std::process::Command::new("sh");
        shell.arg("-c").arg(&self.run).current_dir(job.folder());
        shell.stdin(Stdio::null()).stdout(job.log_file()?).stderr(job.log_file()?);
        shell.env("FLOWTUNE_OUT", job.out()).env("FLOWTUNE_CHECKPOINT", job.checkpoint_dir());
        let gathered = self.gather.then(|| tempfile::tempdir_in(job.out().with_file_name(""))).transpose()?;
        let mut variables = HashSet::new();
        for variants in job.all_inputs().chunk_by(|a, b| a.stage() == b.stage()) {
            let mut folder = variants[0].path().to_owned();
            if let Some(gathered) = &gathered {
                folder = gathered.path().join(variants[0].stage());
                std::fs::create_dir(&folder)?;
                variants.iter().try_for_each(|input| symlink(input.path(), folder.join(input.name())))?;
            }
            // A shell can name only variables made of letters, digits and underscores.
            let name =
                format!("FLOWTUNE_IN_{}", variants[0].stage().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
            shell.env(&name, folder);
            ensure!(variables.insert(name.clone()), "two needs would both be ${name}; rename one");
        }
        let status = supervise(shell, job)?;
        // A command that catches TERM may well exit with 0 and half of its output. Slurm signals it before flowtune.
        if std::env::var_os("SLURM_JOB_ID").is_some() {
            std::thread::sleep(Duration::from_millis(500));
        }
        ensure!(!job.interrupted(), "interrupted");
        ensure!(status.success(), "the command failed ({status})");
        Ok(())
    }
}

/// Runs a command in a process group that outlives neither the command nor flowtune, even after `kill -9`.
fn supervise(mut command: std::process::Command, job: &Job) -> Result<ExitStatus> {
    // The guard leads the group, and kills it when its standard input closes.
    let mut guard = std::process::Command::new("sh");
    guard.args(["-c", "trap '' TERM; read -r _; kill -KILL 0"]).process_group(0);
    let guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut guard = guard.context("cannot start `sh`")?;
    let group = Pid::from_child(&guard);
    let (ended, end) = mpsc::channel::<()>();
    let status = std::thread::scope(|scope| {
        scope.spawn(move || {
            while end.recv_timeout(Duration::from_millis(20)) == Err(mpsc::RecvTimeoutError::Timeout) {
                if job.interrupted() {
                    kill_process_group(group, Signal::TERM).ok();
                    return;
                }
            }
        });
        let status = command.process_group(group.as_raw_pid()).status();
        drop(ended);
        status
    });
    // Whatever it left running could write into the result after it is published.
    kill_process_group(group, Signal::KILL).ok();
    guard.wait()?;
    status.context("cannot start the command")
}
