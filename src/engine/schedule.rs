//! Runs a pipeline's missing stages, as many at once as the thread budget allows.
//!
//! A stage waits for its needs, is then *ready* to be looked up, is *queued* if the cache lacks it, runs once it has its
//! CPUs, its device and its key's lock, and ends with an [`Outcome`]. A failure skips only what depends on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cache::{Found, Stored};
use super::devices::Devices;
use super::digest::Digest;
use super::disk::Lock;
use super::execute::{Task, referred};
use super::history::Status;
use super::interrupt;
use super::job::Progress;
use super::recipe::Recipe;
use super::session::{Outcome, Session};

/// How often to try again for a stage that another run is making.
const POLL: Duration = Duration::from_millis(20);

pub enum Event<'a> {
    Started,
    Progress(Progress<'a>),
    /// Something that the user should know, such as that a damaged result was set aside.
    Note(String),
    Ended(&'a Outcome),
}

/// Hears of each wanted stage, by its position in the pipeline.
pub type Observer<'a> = &'a (dyn Fn(usize, Event) + Sync);

struct Scheduler<'a> {
    session: &'a Session,
    wanted: &'a [bool],
    observer: Observer<'a>,
    threads: usize,
    devices: &'a dyn Devices,
    /// The device of each running stage that has one.
    held: HashMap<usize, &'a str>,
    dependents: Vec<Vec<usize>>,
    unfinished_needs: Vec<usize>,
    ready: BTreeSet<usize>,
    queued: BTreeMap<usize, (Digest, Recipe)>,
    /// The queued stages that were found locked, which the user is told once.
    contended: BTreeSet<usize>,
    running: HashMap<usize, Digest>,
    outcomes: Vec<Outcome>,
}

impl Session {
    /// Makes the `wanted` stages' results, and only looks up the others'.
    pub fn run(&self, wanted: &[bool], threads: usize, devices: &dyn Devices, observer: Observer) -> Vec<Outcome> {
        let stages = &self.pipeline.stages;
        let mut dependents = vec![Vec::new(); stages.len()];
        for (index, stage) in stages.iter().enumerate() {
            stage.needs.iter().for_each(|&need| dependents[need].push(index));
        }
        let mut scheduler = Scheduler {
            session: self,
            wanted,
            observer,
            threads,
            devices,
            held: HashMap::new(),
            dependents,
            unfinished_needs: stages.iter().map(|stage| stage.needs.len()).collect(),
            ready: (0..stages.len()).filter(|&index| stages[index].needs.is_empty()).collect(),
            queued: BTreeMap::new(),
            contended: BTreeSet::new(),
            running: HashMap::new(),
            outcomes: stages.iter().map(|_| Outcome::found(None)).collect(),
        };
        let (done, endings) = mpsc::channel();
        std::thread::scope(|scope| {
            loop {
                while let Some(index) = scheduler.ready.pop_first() {
                    scheduler.look_up(index);
                }
                scheduler.start_queued(scope, &done);
                if !scheduler.ready.is_empty() {
                    continue;
                }
                if scheduler.running.is_empty() && scheduler.queued.is_empty() {
                    break;
                }
                if let Ok((index, outcome)) = endings.recv_timeout(POLL) {
                    scheduler.end(index, outcome);
                }
            }
        });
        scheduler.outcomes
    }
}

impl<'a> Scheduler<'a> {
    fn look_up(&mut self, index: usize) {
        let recipe = self.session.recipe(index, |need| Some(self.outcomes[need].stored.as_ref()?.digest));
        let Some(recipe) = recipe else { return self.end(index, Outcome::found(None)) };
        let (key, start) = (recipe.key(), Instant::now());
        match self.session.find(key).map(Found::intact) {
            Ok(None) if self.wanted[index] => drop(self.queued.insert(index, (key, recipe))),
            Ok(stored) => self.end(index, Outcome { seconds: start.elapsed().as_secs_f64(), ..Outcome::found(stored) }),
            Err(error) => self.end(index, ran(Err(error), start)),
        }
    }

    fn start_queued<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>, done: &Sender<(usize, Outcome)>) {
        let mut after = Bound::Unbounded;
        while let Some((&index, &(key, _))) = self.queued.range((after, Bound::Unbounded)).next() {
            after = Bound::Excluded(index);
            if interrupt::arrived() {
                self.end(index, Outcome::found(None));
                continue;
            }
            // In order, so that small stages cannot keep a large one waiting for ever.
            if self.running.keys().chain([&index]).map(|&stage| self.cpus(stage)).sum::<usize>() > self.threads {
                return;
            }
            let lacks_device = self.session.pipeline.stages[index].kind.on_device && self.free_device().is_none();
            if lacks_device || self.running.values().any(|running| *running == key) {
                continue;
            }
            match self.claim(index, key) {
                Ok(Claim::Ours(lock)) => self.start(index, lock, scope, done.clone()),
                Ok(Claim::Made(stored)) => self.end(index, Outcome::found(Some(stored))),
                Ok(Claim::Theirs) if self.contended.insert(index) => {
                    (self.observer)(index, Event::Note("another run is making it; waiting for that".into()));
                }
                Ok(Claim::Theirs) => {}
                Err(error) => self.end(index, ran(Err(error), Instant::now())),
            }
        }
    }

    fn cpus(&self, index: usize) -> usize {
        self.session.pipeline.stages[index].resources.cpus().min(self.threads)
    }

    fn free_device(&self) -> Option<&'a str> {
        match self.devices.exclusive() {
            [] => Some(&self.session.pipeline.request.device),
            cards => cards.iter().map(String::as_str).find(|card| !self.held.values().any(|held| held == card)),
        }
    }

    fn claim(&self, index: usize, key: Digest) -> Result<Claim> {
        let cache = &self.session.store.cache;
        let Some(lock) = cache.try_lock(key)? else { return Ok(Claim::Theirs) };
        match cache.find(key)? {
            Found::Intact(stored) => return Ok(Claim::Made(stored)),
            Found::Damaged(how) => {
                let note = format!(
                    "its cached result is damaged ({how}), and was set aside in {}",
                    cache.set_aside(key)?.display()
                );
                (self.observer)(index, Event::Note(note));
            }
            Found::Missing => {}
        }
        Ok(Claim::Ours(lock))
    }

    fn start<'scope>(
        &mut self,
        index: usize,
        lock: Lock,
        scope: &'scope Scope<'scope, 'a>,
        done: Sender<(usize, Outcome)>,
    ) {
        let (session, observer, stages) = (self.session, self.observer, &self.session.pipeline.stages);
        let (key, recipe) = self.queued.remove(&index).expect("only a queued stage starts");
        let (mut results, mut pending) = (HashMap::new(), stages[index].needs.clone());
        while let Some(need) = pending.pop() {
            if results.insert(need, self.outcomes[need].stored.clone().expect("a queued stage has its needs")).is_none()
            {
                pending.extend(referred(stages, &stages[need]));
            }
        }
        // All stages share rayon's one pool. Two cannot both live in it: a thread that waited in one could pick up the other.
        let in_pool = !stages[index].kind.external && self.running.keys().all(|&other| stages[other].kind.external);
        let (devices, device) = (self.devices, self.free_device().filter(|_| stages[index].kind.on_device));
        self.held.extend(device.map(|device| (index, device)));
        self.running.insert(index, key);
        observer(index, Event::Started);
        scope.spawn(move || {
            let (task, start) = (Task { session, index, recipe, devices, device, results }, Instant::now());
            let outcome = ran(task.execute(in_pool, &|progress| observer(index, Event::Progress(progress))), start);
            drop(lock);
            done.send((index, outcome)).ok();
        });
    }

    fn end(&mut self, index: usize, outcome: Outcome) {
        self.queued.remove(&index);
        self.running.remove(&index);
        self.held.remove(&index);
        if self.wanted[index] {
            (self.observer)(index, Event::Ended(&outcome));
        }
        self.outcomes[index] = outcome;
        for &dependent in &self.dependents[index] {
            self.unfinished_needs[dependent] -= 1;
            if self.unfinished_needs[dependent] == 0 {
                self.ready.insert(dependent);
            }
        }
    }
}

/// Who makes a missing result.
enum Claim {
    Ours(Lock),
    Theirs,
    /// Another run has just made it.
    Made(Arc<Stored>),
}

fn ran(result: Result<Arc<Stored>>, start: Instant) -> Outcome {
    let (status, seconds) = (if result.is_ok() { Status::Ran } else { Status::Failed }, start.elapsed().as_secs_f64());
    Outcome { status, seconds, error: result.as_ref().err().map(|error| format!("{error:#}")), stored: result.ok() }
}
