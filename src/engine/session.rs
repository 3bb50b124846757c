//! A checked pipeline joined to a store: its files hashed, its id known, and each stage's recipe within reach.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::cache::{Found, Pins, Stored};
use super::digest::Digest;
use super::disk::FORMAT;
use super::history::{Record, Recorded, Status};
use super::manifest::Origin;
use super::pipeline::{Pipeline, Stage};
use super::recipe::Recipe;
use super::sources::Hashed;
use super::store::Store;

pub struct Session {
    pub pipeline: Pipeline,
    pub store: Store,
    /// A digest of all that the run is asked: stages, parameters, seed, device, code, and the files' content.
    pub id: String,
    /// For each stage, its files.
    pub(super) hashed: Vec<Arc<Vec<Hashed>>>,
    pins: Pins,
}

/// How a stage ended.
pub struct Outcome {
    pub status: Status,
    pub seconds: f64,
    pub stored: Option<Arc<Stored>>,
    pub error: Option<String>,
}

impl Outcome {
    pub(super) fn found(stored: Option<Arc<Stored>>) -> Outcome {
        let status = if stored.is_some() { Status::Cached } else { Status::Skipped };
        Outcome { status, seconds: 0.0, stored, error: None }
    }
}

impl Session {
    pub fn open(pipeline: Pipeline, store: Store) -> Result<Session> {
        store.claim(&pipeline.path)?;
        let (mut hashed, mut shared) = (Vec::new(), HashMap::<_, Arc<Vec<Hashed>>>::new());
        for stage in &pipeline.stages {
            let files = match shared.get(&Arc::as_ptr(&stage.sources)) {
                Some(files) => files.clone(),
                None => Arc::new(store.cache.hash(&stage.sources)?),
            };
            shared.insert(Arc::as_ptr(&stage.sources), files.clone());
            hashed.push(files);
        }
        let mut session = Session { pins: store.cache.pins()?, pipeline, store, id: String::new(), hashed };
        let blank = Digest::of(&());
        let stages = session.pipeline.stages.iter().enumerate();
        let mut asked: Vec<_> =
            stages.map(|(index, stage)| (&stage.name, session.recipe(index, |_| Some(blank)))).collect();
        asked.sort_by_key(|stage| stage.0);
        session.id = Digest::of(&asked).short();
        Ok(session)
    }

    /// What a stage calls one of its needs. Only one that gathers sees variants, so a sweep shares results with plain runs.
    pub(super) fn need_name(&self, stage: &Stage, need: usize) -> &str {
        let need = &self.pipeline.stages[need];
        if stage.action.takes_every_variant() { &need.name } else { &need.declared }
    }

    /// A stage's recipe, if the digest of each need is known.
    pub(super) fn recipe(&self, index: usize, digest_of: impl Fn(usize) -> Option<Digest>) -> Option<Recipe> {
        let stage = &self.pipeline.stages[index];
        let needs = stage.needs.iter().map(|&need| Some((self.need_name(stage, need).into(), digest_of(need)?)));
        let files = stage.sources.all().iter().zip(self.hashed[index].iter());
        Some(Recipe {
            kind: stage.kind.name.into(),
            needs: needs.collect::<Option<_>>()?,
            parameters: stage.parameters.clone(),
            files: files.map(|(file, hashed)| (file.name.clone(), hashed.1)).collect(),
            code: (!stage.kind.external).then(|| super::code::digest(stage.kind.name).into()),
            seed: stage.seed,
            // The type of device, not which one of them.
            device: self.pipeline.request.device.split(':').next().filter(|_| stage.kind.on_device).map(String::from),
            run: stage.kind.shows_run.then(|| self.id.clone()),
        })
    }

    /// Looks a result up, and keeps `gc` from it while this session lasts.
    pub(super) fn find(&self, key: Digest) -> Result<Found> {
        self.pins.add(key)?;
        self.store.cache.find(key)
    }

    /// What the cache holds for each stage now.
    pub(super) fn survey(&self) -> Result<Vec<Outcome>> {
        let mut outcomes: Vec<Outcome> = Vec::new();
        for index in 0..self.pipeline.stages.len() {
            let recipe = self.recipe(index, |need| Some(outcomes[need].stored.as_ref()?.digest));
            outcomes.push(Outcome::found(
                recipe.map(|recipe| self.find(recipe.key())).transpose()?.and_then(Found::intact),
            ));
        }
        Ok(outcomes)
    }

    /// Shows the run in its folder and records it. One that did nothing new is already on record.
    pub fn finish(&self, outcomes: &[Outcome]) -> Result<()> {
        let stem = self.pipeline.stem();
        let _lock = self.store.lock(&stem)?;
        let worked = outcomes.iter().any(|outcome| matches!(outcome.status, Status::Ran | Status::Failed));
        let on_record = self.store.history(&stem)?.last().is_some_and(|last| last.id == self.id);
        if self.show(outcomes)? || worked || !on_record {
            self.record(outcomes)?;
        }
        Ok(())
    }

    /// The caller holds the pipeline's lock.
    pub(super) fn show(&self, outcomes: &[Outcome]) -> Result<bool> {
        self.store.claim(&self.pipeline.path)?;
        let stages = self.pipeline.stages.iter().zip(outcomes);
        let shown = stages.filter_map(|(stage, outcome)| Some((stage.name.clone(), outcome.stored.as_ref()?.key)));
        let shown = self.store.show(&self.pipeline.path, &self.id, shown.collect());
        shown.with_context(|| format!("cannot update {}", self.store.run_folder(&self.pipeline.stem()).display()))
    }

    /// The caller holds the pipeline's lock.
    pub(super) fn record(&self, outcomes: &[Outcome]) -> Result<()> {
        let stages = outcomes.iter().enumerate().map(|(index, outcome)| {
            let recipe = self.recipe(index, |need| Some(outcomes[need].stored.as_ref()?.digest));
            Recorded {
                name: self.pipeline.stages[index].name.clone(),
                status: outcome.status,
                seconds: outcome.seconds,
                key: recipe.as_ref().map(Recipe::key),
                recipe,
                digest: outcome.stored.as_ref().map(|stored| stored.digest),
                summary: outcome.stored.iter().flat_map(|stored| stored.manifest.summary.clone()).collect(),
                error: outcome.error.clone(),
            }
        });
        let request = self.pipeline.request.clone();
        let record =
            Record { format: FORMAT, id: self.id.clone(), made: Origin::now(), request, stages: stages.collect() };
        self.store.record(&self.pipeline.stem(), &record)
    }
}
