//! The Slurm executor: each missing stage becomes a job that runs `flowtune job`, and nothing stays on the login node.
//!
//! Slurm's word is never taken for a result. It forgets old jobs, and then starts their dependents even if they failed,
//! so each job looks its own needs up in the cache.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::devices::Devices;
use super::digest::Digest;
use super::disk::{self, FORMAT};
use super::document::{Document, Request};
use super::history::Status;
use super::interrupt;
use super::kind::Entry;
use super::pipeline::{Pipeline, Stage};
use super::schedule::Observer;
use super::session::{Outcome, Session};
use super::store::Store;

/// How long before its time limit a job is told to checkpoint. Slurm may be up to a minute earlier still.
const WARNING_SECONDS: u64 = 120;

const BINARY: &str = "flowtune";

/// What the jobs of one run read, in `slurm/<stem>/<id>/run.json`.
#[derive(Serialize, Deserialize)]
struct Submission {
    format: u32,
    id: String,
    request: Request,
    data: PathBuf,
    cache: PathBuf,
    wanted: Vec<bool>,
    stages: Vec<String>,
}

/// A job that Slurm still has in its queue.
pub struct QueuedJob {
    pub job: String,
    /// As Slurm names it: `PENDING`, `RUNNING` and so on.
    pub state: String,
    run: String,
    stage: String,
}

pub enum Submitted {
    Cached,
    New(String),
    /// A job from an earlier submission of the same run is still on its way.
    Already(String),
}

impl Store {
    pub fn job_logs(&self, stem: &str, run: &str) -> PathBuf {
        self.data.join("slurm").join(stem).join(run)
    }

    /// Starts the comment by which a pipeline's jobs are known.
    fn tag(&self, stem: &str) -> String {
        format!("flowtune:{}:", Digest::of(&(self.data.to_string_lossy(), stem)).short())
    }

    /// A pipeline's jobs. Slurm is asked only if some were ever submitted.
    fn queue(&self, stem: &str) -> Result<Vec<QueuedJob>> {
        if !self.job_logs(stem, "").exists() {
            return Ok(Vec::new());
        }
        let (tag, listing) =
            (self.tag(stem), call(Command::new("squeue").args(["--me", "--noheader", "--format=%i %T %k"]), b"")?);
        let parse = |line: &str| {
            let mut words = line.split_whitespace();
            let (job, state, (run, stage)) =
                (words.next()?, words.next()?, words.next()?.strip_prefix(&tag)?.split_once(':')?);
            Some(QueuedJob { job: job.into(), state: state.into(), run: run.into(), stage: stage.into() })
        };
        Ok(listing.lines().filter_map(parse).collect())
    }

    /// Cancels a pipeline's jobs, and says how many. Those that are running checkpoint first.
    pub fn cancel(&self, stem: &str) -> Result<usize> {
        let jobs: Vec<_> = self.queue(stem)?.into_iter().map(|job| job.job).collect();
        if !jobs.is_empty() {
            call(Command::new("scancel").args(&jobs), b"")?;
        }
        Ok(jobs.len())
    }
}

impl Session {
    /// The jobs of this very run, by stage.
    pub fn jobs(&self) -> Result<HashMap<usize, QueuedJob>> {
        let queue = self.store.queue(&self.pipeline.stem())?.into_iter();
        let mut jobs: HashMap<_, _> = queue
            .filter(|job| job.run == self.id && job.state != "COMPLETING")
            .map(|job| (job.stage.clone(), job))
            .collect();
        let stages = self.pipeline.stages.iter().enumerate();
        Ok(stages.filter_map(|(index, stage)| Some((index, jobs.remove(&Digest::of(&stage.name).short())?))).collect())
    }

    /// Submits each wanted stage that is neither cached nor on its way, and tells `observer` as it goes.
    pub fn submit(&self, wanted: &[bool], mut observer: impl FnMut(usize, Submitted)) -> Result<()> {
        let (stem, stages) = (self.pipeline.stem(), &self.pipeline.stages);
        let lock = self.store.lock(&stem)?;
        // In this order, a job that ends meanwhile is seen in one or the other.
        let (queue, outcomes) = (self.jobs()?, self.survey()?);
        let missing = |index: usize| wanted[index] && outcomes[index].stored.is_none();
        if !(0..stages.len()).any(missing) {
            drop(lock);
            (0..stages.len()).filter(|&index| wanted[index]).for_each(|index| observer(index, Submitted::Cached));
            return self.finish(&outcomes);
        }
        // Showing the cached results also keeps `gc` from them while the jobs wait.
        self.show(&outcomes)?;
        let folder = self.store.job_logs(&stem, &self.id);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let submission = Submission {
            format: FORMAT,
            id: self.id.clone(),
            request: self.pipeline.request.clone(),
            data: self.store.data.clone(),
            cache: self.store.cache.root.clone(),
            wanted: wanted.to_vec(),
            stages: stages.iter().map(|stage| stage.name.clone()).collect(),
        };
        disk::write_json(&folder.join("run.json"), &submission, self.store.cache.file_mode())?;

        // The link keeps this build for the jobs if flowtune is rebuilt. Across file systems, they use it where it is.
        fs::hard_link(std::env::current_exe()?, folder.join(BINARY)).ok();

        // For each stage with a job: its id, and whether it is new.
        let mut jobs: HashMap<usize, (String, bool)> = HashMap::new();
        for (index, stage) in stages.iter().enumerate().filter(|(index, _)| wanted[*index]) {
            if !missing(index) {
                observer(index, Submitted::Cached);
                continue;
            }
            let after: Vec<_> = stage.needs.iter().filter_map(|need| jobs.get(need).cloned()).collect();
            if let Some(old) = queue.get(&index) {
                // If a need has a new job, the old one waits for a job that will never succeed.
                if after.iter().all(|(_, new)| !new) {
                    jobs.insert(index, (old.job.clone(), false));
                    observer(index, Submitted::Already(old.job.clone()));
                    continue;
                }
                call(Command::new("scancel").args(["--quiet", &old.job]), b"")?;
            }
            let after: Vec<_> = after.into_iter().map(|(job, _)| job).collect();
            let job = self.sbatch(stage, &folder, &after).with_context(|| format!("cannot submit `{}`", stage.name))?;
            jobs.insert(index, (job.clone(), true));
            observer(index, Submitted::New(job));
        }
        Ok(())
    }

    fn gpus(&self, stage: &Stage) -> u16 {
        let computes_on_one = stage.kind.on_device && self.pipeline.request.device.starts_with("cuda");
        stage.resources.gpus.unwrap_or(computes_on_one.into())
    }

    fn sbatch(&self, stage: &Stage, folder: &Path, after: &[String]) -> Result<String> {
        let (stem, resources) = (self.pipeline.stem(), &stage.resources);
        let mut sbatch = Command::new("sbatch");
        // The script opens its own log, because Slurm would read `%` in a path as a pattern.
        sbatch.args([
            "--parsable",
            "--requeue",
            "--kill-on-invalid-dep=yes",
            "--nodes=1",
            "--ntasks=1",
            "--output=/dev/null",
        ]);
        sbatch.arg(format!("--job-name={stem}/{}", stage.name));
        sbatch.arg(format!("--comment={}{}:{}", self.store.tag(&stem), self.id, Digest::of(&stage.name).short()));
        sbatch.arg(format!("--cpus-per-task={}", resources.cpus()));
        sbatch.args(resources.memory.map(|mebibytes| format!("--mem={mebibytes}M")));
        sbatch.args(Some(self.gpus(stage)).filter(|&gpus| gpus > 0).map(|gpus| format!("--gres=gpu:{gpus}")));
        sbatch.args(resources.partition.iter().map(|partition| format!("--partition={partition}")));
        sbatch.args(resources.time.map(|time| format!("--time={}", time.as_secs().div_ceil(60).max(1))));
        sbatch.arg(format!(
            "--signal=B:USR1@{}",
            resources.time.map_or(WARNING_SECONDS, |time| WARNING_SECONDS.min(time.as_secs() / 4))
        ));
        sbatch.args((!after.is_empty()).then(|| format!("--dependency=afterok:{}", after.join(":"))));
        sbatch.args(resources.sbatch.iter().flatten());

        let quote = |path: &Path| anyhow::Ok(shlex::bytes::try_quote(path.as_os_str().as_bytes())?.into_owned());
        let binary = if folder.join(BINARY).exists() { folder.join(BINARY) } else { std::env::current_exe()? };
        let (binary, log) = (quote(&binary)?, quote(&folder.join(format!("{}.log", stage.name)))?);
        let (run, name) = (quote(&folder.join("run.json"))?, quote(Path::new(&stage.name))?);
        let script: [&[u8]; 9] =
            [b"#!/bin/sh\nexec ", &binary, b" job -- ", &run, b" ", &name, b" >>", &log, b" 2>&1\n"];
        Ok(call(&mut sbatch, &script.concat())?.trim().split(';').next().unwrap_or_default().into())
    }
}

/// One stage of a submitted run, inside its job.
pub struct SlurmJob {
    pub session: Session,
    pub index: usize,
    wanted: Vec<bool>,
}

impl SlurmJob {
    pub fn open(submission: &Path, stage: &str, kinds: &'static [Entry]) -> Result<SlurmJob> {
        let Submission { format, id, request, data, cache, wanted, stages } = disk::read_json(submission)?;
        disk::check_format(format, submission)?;
        let session = Session::open(Pipeline::check(Document::replay(request)?, kinds)?, Store::at(&data, &cache)?)?;
        ensure!(
            session.id == id,
            "an input file, or flowtune itself, has changed since run {id} was submitted; submit it again"
        );
        let index =
            stages.iter().position(|name| name == stage).with_context(|| format!("run {id} has no stage `{stage}`"))?;
        let has_gpu = ["SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"]
            .iter()
            .any(|name| std::env::var(name).is_ok_and(|ids| !ids.is_empty()));
        ensure!(has_gpu || session.gpus(&session.pipeline.stages[index]) == 0, "the job was given no GPU");
        Ok(SlurmJob { session, index, wanted })
    }

    pub fn run(&self, threads: usize, devices: &dyn Devices, observer: Observer) -> Result<()> {
        let (session, stages, start) = (&self.session, &self.session.pipeline.stages, SystemTime::now());
        let only: Vec<bool> = (0..stages.len()).map(|index| index == self.index).collect();
        let mut outcomes = session.run(&only, threads, devices, observer);
        let recipe = session.recipe(self.index, |need| Some(outcomes[need].stored.as_ref()?.digest));
        let Some(key) = recipe.map(|recipe| recipe.key()) else {
            let absent = stages[self.index].needs.iter().filter(|&&need| outcomes[need].stored.is_none());
            bail!(
                "the cache has no result for `{}`",
                absent.map(|&need| stages[need].name.as_str()).collect::<Vec<_>>().join("`, `")
            );
        };
        let outcome = outcomes.swap_remove(self.index);
        if outcome.stored.is_none() && interrupt::time_is_short() {
            // A job that saved nothing new would come back for ever. A file's time may lag the clock by a tick.
            let saved = session
                .store
                .cache
                .checkpointed(key)
                .is_some_and(|time| time + std::time::Duration::from_secs(2) > start);
            if saved {
                call(Command::new("scontrol").arg("requeue").arg(std::env::var("SLURM_JOB_ID")?), b"")?;
                bail!("near its time limit, the job checkpointed and requeued itself");
            }
            self.finish(outcome)?;
            bail!("the job reached its time limit without a new checkpoint; raise `resources.time`");
        }
        let done = outcome.stored.is_some();
        self.finish(outcome)?;
        ensure!(done, "`{}` did not finish", stages[self.index].name);
        Ok(())
    }

    /// Every job shows the results so far. The last one, and one that fails, records the run.
    fn finish(&self, outcome: Outcome) -> Result<()> {
        let session = &self.session;
        let _lock = session.store.lock(&session.pipeline.stem())?;
        let (failed, mut outcomes) = (outcome.status == Status::Failed, session.survey()?);
        outcomes[self.index] = outcome;
        let changed = session.show(&outcomes)?;
        let complete = outcomes.iter().zip(&self.wanted).all(|(outcome, wanted)| outcome.stored.is_some() || !wanted);
        if failed || (complete && changed) {
            session.record(&outcomes)?;
        }
        if outcomes.iter().all(|outcome| outcome.stored.is_some()) {
            disk::remove(&session.store.job_logs(&session.pipeline.stem(), &session.id).join(BINARY))?;
        }
        Ok(())
    }
}

/// Runs one of Slurm's programs and returns what it printed.
fn call(command: &mut Command, input: &[u8]) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start Slurm's `{program}`"))?;
    // If it refuses its arguments it reads nothing, and its own message says more than a broken pipe.
    child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
