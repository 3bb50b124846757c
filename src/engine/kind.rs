//! What the engine asks of a kind of stage. The trait is implemented on the stage's parameters.

use std::path::{Path, PathBuf};

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Job;

/// A kind of stage. Give the struct `#[serde(deny_unknown_fields)]` and serde defaults; its doc comments become the
/// pipeline file's schema. The keys `kind`, `needs` and `resources` belong to the engine.
pub trait Kind: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The value of `kind` in a pipeline file.
    const NAME: &'static str;
    /// The type of its result, such as `fields` or `model`.
    const PRODUCES: &'static str;
    const NEEDS: &'static [Need] = &[];
    /// The types of the needs that its result refers into. Their digests enter its own, and a later stage reaches them
    /// through [`Input::referred`](super::Input::referred).
    const REFERS: &'static [&'static str] = &[];
    /// Whether it uses [`Job::seed`]. The engine then also accepts `seed` in the stage, as an override.
    const SEEDED: bool = false;
    /// Whether it uses [`Job::device`].
    const ON_DEVICE: bool = false;
    /// Whether it uses [`Job::run_id`].
    const SHOWS_RUN: bool = false;
    /// Whether it uses [`Job::earlier`].
    const INCREMENTAL: bool = false;
    /// Whether another program does its work. Its key then has no code digest, and survives an upgrade.
    const EXTERNAL: bool = false;

    /// Fills in the defaults that depend on its needs, so that spelling one out does not change the key.
    fn fill_in(&mut self, _needs: &[&str]) {}

    /// Refuses wrong parameters before anything runs. `needs` holds the result type of each need.
    fn check(&self, _needs: &[&str]) -> Result<(), Invalid> {
        Ok(())
    }

    /// The files that it reads. Their names and content enter the key in place of the parameters that name them.
    fn files(&self) -> Vec<Pattern> {
        Vec::new()
    }

    /// Further files that reading `file` opens, such as those that an index names. They enter the key too.
    fn companions(&self, _file: &Path) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// Whether, in a sweep, it takes every variant of the needs of which it accepts many, instead of being repeated.
    fn gathers(&self) -> bool {
        false
    }

    /// Writes the result into [`Job::out`], on rayon's current pool.
    fn run(&self, job: &Job) -> Result<()>;
}

/// How many needs of one result type a kind takes.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// `None` accepts every type.
    pub result: Option<&'static str>,
    pub required: bool,
    pub many: bool,
}

impl Need {
    /// Any number of needs, of any type.
    pub const ANY: Need = Need { result: None, required: false, many: true };

    pub const fn one(result: &'static str) -> Need {
        Need { result: Some(result), required: true, many: false }
    }

    pub const fn optional(result: &'static str) -> Need {
        Need { result: Some(result), required: false, many: false }
    }

    /// One or more.
    pub const fn many(result: &'static str) -> Need {
        Need { result: Some(result), required: true, many: true }
    }
}

/// A wrong parameter. `key` is its dotted path within the stage, such as `model.width`, and finds the line to show.
#[derive(Debug)]
pub struct Invalid {
    pub key: String,
    pub message: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Invalid {
        Invalid { key: key.into(), message: message.into() }
    }
}

/// A file, folder or glob as the user wrote it, and the top-level parameter that holds it.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub key: &'static str,
    pub text: String,
    /// Whether it may match nothing, as a folder that is yet to be filled.
    pub optional: bool,
}

impl Pattern {
    pub fn new(key: &'static str, text: impl Into<String>) -> Pattern {
        Pattern { key, text: text.into(), optional: false }
    }
}

/// The methods of [`Kind`], for a stage whose type is known only at run time.
pub trait Action: Send + Sync {
    /// The parameters, with defaults filled in.
    fn parameters(&self) -> serde_json::Result<serde_json::Value>;
    fn validate(&mut self, needs: &[&str]) -> Result<(), Invalid>;
    fn patterns(&self) -> Vec<Pattern>;
    fn opens(&self, file: &Path) -> Result<Vec<PathBuf>>;
    fn takes_every_variant(&self) -> bool;
    fn perform(&self, job: &Job) -> Result<()>;
}

impl<K: Kind> Action for K {
    fn parameters(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(self)
    }

    fn validate(&mut self, needs: &[&str]) -> Result<(), Invalid> {
        self.fill_in(needs);
        self.check(needs)
    }

    fn patterns(&self) -> Vec<Pattern> {
        self.files()
    }

    fn opens(&self, file: &Path) -> Result<Vec<PathBuf>> {
        self.companions(file)
    }

    fn takes_every_variant(&self) -> bool {
        self.gathers()
    }

    fn perform(&self, job: &Job) -> Result<()> {
        self.run(job)
    }
}

type Parsed = Result<Box<dyn Action>, serde_path_to_error::Error<toml::de::Error>>;

/// A line in the list of kinds: the constants of a [`Kind`], and how to read its parameters.
#[derive(Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    pub produces: &'static str,
    pub needs: &'static [Need],
    pub refers: &'static [&'static str],
    pub seeded: bool,
    pub on_device: bool,
    pub shows_run: bool,
    pub incremental: bool,
    pub external: bool,
    pub parse: fn(toml::Table) -> Parsed,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Entry {
    /// The kind's file must be `src/stages/<NAME>.rs`, which is where its code digest starts.
    pub const fn of<K: Kind>() -> Entry {
        Entry {
            name: K::NAME,
            produces: K::PRODUCES,
            needs: K::NEEDS,
            refers: K::REFERS,
            seeded: K::SEEDED,
            on_device: K::ON_DEVICE,
            shows_run: K::SHOWS_RUN,
            incremental: K::INCREMENTAL,
            external: K::EXTERNAL,
            parse: |table| Ok(Box::new(serde_path_to_error::deserialize::<_, K>(toml::Value::Table(table))?)),
            schema: K::json_schema,
        }
    }
}
