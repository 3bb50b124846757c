//! Runs one stage: look at its inputs, run it in a private folder, look at them again, and publish.

use std::collections::HashMap;
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::cache::Stored;
use super::devices::Devices;
use super::digest::Digest;
use super::disk::{self, FORMAT};
use super::earlier::Earlier;
use super::job::{Input, Job, Progress};
use super::manifest::{self, Manifest, Origin};
use super::pipeline::Stage;
use super::recipe::Recipe;
use super::session::Session;
use super::sources::Hashed;

/// How much of a failed stage's log is shown with its error.
const LOG_TAIL_LINES: usize = 20;
const LOG_TAIL_BYTES: u64 = 4000;

/// A stage whose needs are all there.
pub(super) struct Task<'a> {
    pub session: &'a Session,
    pub index: usize,
    pub recipe: Recipe,
    pub devices: &'a dyn Devices,
    /// The one that it was given, if its kind computes on one.
    pub device: Option<&'a str>,
    /// By stage, the results of its needs and of those that they refer into.
    pub results: HashMap<usize, Arc<Stored>>,
}

/// The stamps of all that a stage reads, at one moment.
struct Glance {
    files: Vec<Hashed>,
    results: Vec<(usize, Digest)>,
}

/// The needs that a stage's result refers into.
pub(super) fn referred<'a>(stages: &'a [Stage], stage: &'a Stage) -> impl Iterator<Item = usize> + 'a {
    stage.needs.iter().copied().filter(|&need| stage.kind.refers.contains(&stages[need].kind.produces))
}

impl Task<'_> {
    fn stage(&self) -> &Stage {
        &self.session.pipeline.stages[self.index]
    }

    /// The caller holds the key's lock. `in_pool` lends the stage one of rayon's threads instead of the caller's.
    pub fn execute(self, in_pool: bool, progress: &(dyn Fn(Progress) + Sync)) -> Result<Arc<Stored>> {
        let (cache, key) = (&self.session.store.cache, self.recipe.key());
        let before = self.glance(&self.session.hashed[self.index]).context("an input changed after the run began")?;
        let attempt = cache.begin(key)?;
        let log = attempt.with_file_name("log.txt");
        let published = self.attempt(&attempt, &before, in_pool, progress);
        published.map_err(|error| {
            disk::remove(&attempt).ok();
            match tail(&log) {
                Some(tail) if !super::interrupt::arrived() => {
                    anyhow!("{error:#}\nthe end of {}:\n{tail}", log.display())
                }
                _ => error,
            }
        })
    }

    fn attempt(
        &self,
        attempt: &Path,
        before: &Glance,
        in_pool: bool,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Arc<Stored>> {
        let (session, stage, cache) = (self.session, self.stage(), &self.session.store.cache);
        let (checkpoint_dir, log) = (self.prepare(attempt, before)?, attempt.with_file_name("log.txt"));
        let incremental = stage.kind.incremental && !self.recipe.files.is_empty();
        let job = Job {
            out: attempt.join("out"),
            checkpoint_dir,
            weights_dir: cache.root.join("weights"),
            folder: &stage.folder,
            inputs: stage.needs.iter().map(|&need| self.input(stage, need)).collect(),
            files: stage.sources.matches(),
            earlier: incremental.then(|| Earlier::find(cache, &stage.sources, &self.recipe)).flatten(),
            seed: stage.seed,
            device: self.device,
            run_id: stage.kind.shows_run.then_some(&session.id),
            log: disk::open_shared(&log, cache.file_mode())?,
            summary: Mutex::default(),
            progress,
        };
        let start = Instant::now();
        let perform =
            || if in_pool { rayon::scope(|_| stage.action.perform(&job)) } else { stage.action.perform(&job) };
        let hosted = || match self.device {
            Some(device) => self.devices.host(device, &stage.parameters, &perform),
            None => perform(),
        };
        let performed = catch_unwind(AssertUnwindSafe(hosted))
            .unwrap_or_else(|_| Err(anyhow!("flowtune panicked, which is a bug")));
        let seconds = start.elapsed().as_secs_f64();
        if let Err(change) = self.unchanged_since(before) {
            disk::remove(&job.checkpoint_dir)?;
            bail!("an input changed while the stage ran, so nothing was published: {change:#}");
        }
        performed?;

        let mut outputs = job.earlier.map(|earlier| earlier.adopted(&job.out)).transpose()?.unwrap_or_default();
        manifest::freeze(&job.out, cache.mode, &outputs)?;
        let mut written = manifest::survey(&job.out)?;
        written.retain(|(name, _)| !outputs.contains_key(name));
        outputs.extend(manifest::hash(&job.out, &written)?);
        fs::rename(&log, attempt.join("log.txt"))?;
        let refers = referred(&session.pipeline.stages, stage);
        let manifest = Manifest {
            format: FORMAT,
            recipe: self.recipe.clone(),
            outputs,
            refers: refers.map(|need| (session.need_name(stage, need).into(), self.results[&need].digest)).collect(),
            summary: job.summary.into_inner()?,
            seconds,
            made: Origin::now(),
            kept: None,
        };
        let stored = cache.publish(attempt, manifest)?;
        if incremental {
            Earlier::remember(cache, &stage.sources, &self.recipe);
        }
        Ok(stored)
    }

    /// Clears away what killed attempts left, but for a checkpoint that can be trusted, and returns its folder.
    fn prepare(&self, attempt: &Path, before: &Glance) -> Result<PathBuf> {
        // A killed attempt never looked at its files again. If one was written since, it may have read other bytes.
        let writes: Vec<_> = before.files.iter().map(|(stamp, _)| stamp.written).collect();
        let checkpoint = attempt.with_file_name(format!("checkpoint-{}", Digest::of(&writes).short()));
        let resumes = !disk::list(&checkpoint)?.is_empty();
        for left in disk::list(&attempt.with_file_name(""))? {
            if left != attempt && !(resumes && (left == checkpoint || left.ends_with("log.txt"))) {
                // A survivor of that attempt may still be writing there, and is no reason to fail.
                disk::remove(&left).ok();
            }
        }
        disk::make_folder(&checkpoint, self.session.store.cache.mode)?;
        Ok(checkpoint)
    }

    fn input(&self, user: &Stage, need: usize) -> Input {
        let stages = &self.session.pipeline.stages;
        let stage = &stages[need];
        Input {
            name: self.session.need_name(user, need).into(),
            stage: stage.declared.clone(),
            variant: if user.action.takes_every_variant() { stage.variant.clone() } else { Vec::new() },
            result_type: stage.kind.produces,
            path: self.results[&need].out(),
            referred: referred(stages, stage).map(|further| self.input(stage, further)).collect(),
        }
    }

    /// Fails unless every input has the content that the key says.
    fn glance(&self, known: &[Hashed]) -> Result<Glance> {
        let (stage, stages) = (self.stage(), &self.session.pipeline.stages);
        let files = stage.sources.hash(known)?;
        for (file, (now, then)) in stage.sources.all().iter().zip(files.iter().zip(known)) {
            ensure!(now.1 == then.1, "{} was edited", file.path.display());
        }
        if stage.kind.external
            && let Some(path) = stage.sources.newcomer()?
        {
            bail!("{} was added", path.display());
        }
        let mut results = Vec::new();
        for (&need, then) in &self.results {
            let now = self.session.store.cache.find(then.key)?.intact().filter(|now| now.digest == then.digest);
            results.push((
                need,
                now.with_context(|| format!("the result of `{}` was damaged", stages[need].name))?.written,
            ));
        }
        Ok(Glance { files, results })
    }

    /// Equal content is not enough here: the stage may have read an edit that was then undone.
    fn unchanged_since(&self, before: &Glance) -> Result<()> {
        let after = self.glance(&before.files)?;
        for (file, (now, then)) in self.stage().sources.all().iter().zip(after.files.iter().zip(&before.files)) {
            ensure!(now.0.written == then.0.written, "{} was written to", file.path.display());
        }
        for (now, then) in after.results.iter().zip(&before.results) {
            ensure!(now == then, "the result of `{}` was written to", self.session.pipeline.stages[now.0].name);
        }
        Ok(())
    }
}

fn tail(log: &Path) -> Option<String> {
    let (mut file, mut bytes) = (fs::File::open(log).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES))).ok()?;
    file.read_to_end(&mut bytes).ok()?;
    let lines: Vec<_> = String::from_utf8_lossy(&bytes).lines().map(|line| format!("  {line}")).collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"))
}
