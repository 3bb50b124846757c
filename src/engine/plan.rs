//! What a run would do, and why; and `keep`, which accepts results that only a change of code would redo.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::cache::{Found, Stored};
use super::digest::Digest;
use super::disk;
use super::history::{Recorded, Status};
use super::manifest::{self, Kept, Manifest, Origin};
use super::recipe::Recipe;
use super::session::Session;

/// How many runs back to look for what a stage was last time.
const RUNS_CONSULTED: usize = 100;

pub enum Step {
    Cached(Arc<Stored>),
    /// With the reasons.
    Runs(Vec<String>),
    /// Its result is cached for what these needs gave last time. They may run and give the same again.
    RunsIf(Vec<String>),
}

impl Step {
    fn digest(&self) -> Option<Digest> {
        if let Step::Cached(stored) = self { Some(stored.digest) } else { None }
    }
}

/// Each stage as past runs had it, latest first. Records are read only as far back as is asked.
struct Past {
    unread: Vec<super::history::PastRun>,
    stages: HashMap<String, Vec<Recorded>>,
}

impl Past {
    fn of(session: &Session) -> Result<Past> {
        let mut unread = session.store.history(&session.pipeline.stem())?;
        unread.drain(..unread.len().saturating_sub(RUNS_CONSULTED));
        Ok(Past { unread, stages: HashMap::new() })
    }

    fn latest(&mut self, name: &str, fits: impl Fn(&Recorded) -> bool) -> Option<&Recorded> {
        while !self.stages.get(name).is_some_and(|seen| seen.iter().any(&fits)) {
            // An unreadable record costs an explanation, not the plan.
            for stage in self.unread.pop()?.record().map(|record| record.stages).unwrap_or_default() {
                self.stages.entry(stage.name.clone()).or_default().push(stage);
            }
        }
        self.stages[name].iter().find(|stage| fits(stage))
    }
}

impl Session {
    pub fn plan(&self) -> Result<Vec<Step>> {
        let (mut steps, mut past) = (Vec::new(), Past::of(self)?);
        for index in 0..self.pipeline.stages.len() {
            steps.push(self.step(index, &steps, &mut past)?);
        }
        Ok(steps)
    }

    fn step(&self, index: usize, steps: &[Step], past: &mut Past) -> Result<Step> {
        let stage = &self.pipeline.stages[index];
        let mut reasons = Vec::new();
        if let Some(key) = self.recipe(index, |need| steps[need].digest()).map(|recipe| recipe.key()) {
            match self.find(key)? {
                Found::Intact(stored) => return Ok(Step::Cached(stored)),
                Found::Damaged(how) => return Ok(Step::Runs(vec![format!("its cached result is damaged: {how}")])),
                Found::Missing if self.store.cache.checkpointed(key).is_some() => {
                    reasons.push("resumes from a checkpoint".into())
                }
                Found::Missing => {}
            }
        }
        let last = past.latest(&stage.name, |last| last.recipe.is_some() && last.status != Status::Skipped);
        let Some(Recorded { recipe: Some(old), status, .. }) = last else {
            return Ok(Step::Runs([vec!["new".into()], reasons].concat()));
        };
        // Suppose that each need that has yet to run gives what it gave last time.
        let gave: HashMap<&str, Digest> = old.needs.iter().map(|(name, digest)| (name.as_str(), *digest)).collect();
        let supposed = |need: usize| steps[need].digest().or(gave.get(self.need_name(stage, need)).copied());
        let recipe =
            self.recipe(index, |need| supposed(need).or(Some(Digest::of(&())))).expect("every need has a digest");
        let pending = stage.needs.iter().filter(|&&need| steps[need].digest().is_none());
        let pending: Vec<String> = pending.map(|&need| self.pipeline.stages[need].name.clone()).collect();
        if !pending.is_empty() && self.find(recipe.key())?.intact().is_some() {
            return Ok(Step::RunsIf(pending));
        }
        let mut changes = recipe.changes_since(old);
        if changes.is_empty() {
            changes.push(
                if *status == Status::Failed { "it did not finish last time" } else { "it is no longer in the cache" }
                    .into(),
            );
        }
        Ok(Step::Runs([changes, reasons].concat()))
    }

    /// For each wanted stage that would run only because its code changed, accepts the old result. Returns those stages.
    pub fn keep(&self, wanted: &[bool]) -> Result<Vec<usize>> {
        let (mut digests, mut kept, mut past) = (Vec::<Option<Digest>>::new(), Vec::new(), Past::of(self)?);
        for (index, stage) in self.pipeline.stages.iter().enumerate() {
            let mut stored = None;
            if let Some(recipe) = self.recipe(index, |need| digests[need]) {
                stored = self.find(recipe.key())?.intact();
                let but_for_code = |old: &Recipe| *old == Recipe { code: old.code.clone(), ..recipe.clone() };
                let fits = |last: &Recorded| last.digest.is_some() && last.recipe.as_ref().is_some_and(but_for_code);
                if stored.is_none()
                    && wanted[index]
                    && let Some(key) = past.latest(&stage.name, fits).and_then(|last| last.key)
                    && let Some(old) = self.find(key)?.intact()
                {
                    stored = Some(self.adopt(&old, recipe).with_context(|| format!("cannot keep `{}`", stage.name))?);
                    kept.push(index);
                }
            }
            digests.push(stored.map(|stored| stored.digest));
        }
        Ok(kept)
    }

    /// Publishes an old result's files under a new recipe.
    fn adopt(&self, old: &Stored, recipe: Recipe) -> Result<Arc<Stored>> {
        let (cache, key) = (&self.store.cache, recipe.key());
        let _lock = cache.try_lock(key)?.context("a run is making it anew")?;
        match cache.find(key)? {
            Found::Intact(stored) => return Ok(stored),
            Found::Damaged(_) => drop(cache.set_aside(key)?),
            Found::Missing => {}
        }
        let attempt = cache.begin(key)?;
        let names = manifest::survey(&old.out())?.into_iter().map(|(name, _)| format!("out/{name}"));
        for name in names.chain(old.log().exists().then(|| "log.txt".into())) {
            for (slash, _) in name.match_indices('/') {
                disk::make_folder(&attempt.join(&name[..slash]), cache.mode)?;
            }
            let (from, to) = (old.folder.join(&name), attempt.join(&name));
            // Linux lets only its owner link to a read-only file.
            if !name.ends_with('/') && fs::hard_link(&from, &to).is_err() {
                fs::copy(&from, &to)?;
            }
        }
        let code = old.manifest.kept.as_ref().map_or(&old.manifest.recipe.code, |kept| &kept.code).clone();
        cache.publish(
            &attempt,
            Manifest { recipe, kept: Some(Kept { code, accepted: Origin::now() }), ..old.manifest.clone() },
        )
    }
}
