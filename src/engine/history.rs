//! Run records: `history/<stem>/<number>-<id>/` holds `record.json` and a copy of the run's metrics, for good.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::disk;
use super::document::Request;
use super::manifest::Origin;
use super::problem::Problem;
use super::recipe::Recipe;
use super::store::Store;

/// Outputs that are copied beside the record, so that they outlive the cache.
const KEPT_TABLES: [&str; 2] = ["metrics.parquet", "comparisons.parquet"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ran,
    Cached,
    Failed,
    /// A need failed, or the run was interrupted first.
    Skipped,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub made: Origin,
    pub request: Request,
    pub stages: Vec<Recorded>,
}

#[derive(Serialize, Deserialize)]
pub struct Recorded {
    pub name: String,
    pub status: Status,
    pub seconds: f64,
    /// `None` if it was skipped.
    pub recipe: Option<Recipe>,
    pub key: Option<Digest>,
    /// The digest of its result, if it has one.
    pub digest: Option<Digest>,
    pub summary: Vec<String>,
    pub error: Option<String>,
}

/// A record's place.
pub struct PastRun {
    pub stem: String,
    /// Counts a pipeline's runs from 1. Runs that were asked the same have one id and different numbers.
    pub number: u64,
    pub id: String,
    folder: PathBuf,
}

impl PastRun {
    pub fn record(&self) -> Result<Record> {
        let path = self.folder.join("record.json");
        let value: serde_json::Value = disk::read_json(&path)?;
        disk::check_format(serde_json::from_value(value["format"].clone())?, &path)?;
        serde_json::from_value(value).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The folder with the lasting copy of a stage's metrics.
    pub fn tables(&self, stage: &str) -> PathBuf {
        self.folder.join("stages").join(stage)
    }

    /// As commands accept it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.stem, self.number)
    }
}

impl Store {
    /// A pipeline's runs, oldest first.
    pub fn history(&self, stem: &str) -> Result<Vec<PastRun>> {
        let parse = |folder: PathBuf| {
            let name = disk::name(&folder);
            let (number, id) = name.split_once('-')?;
            Some(PastRun { stem: stem.into(), number: number.parse().ok()?, id: id.into(), folder })
        };
        let mut runs: Vec<_> =
            disk::list(&self.data.join("history").join(stem))?.into_iter().filter_map(parse).collect();
        runs.sort_by_key(|run| run.number);
        Ok(runs)
    }

    /// The run called `STEM:NUMBER`, or the latest whose id starts so.
    pub fn find_run(&self, name: &str) -> Result<PastRun> {
        let mut found = Vec::new();
        for stem in disk::list(&self.data.join("history"))? {
            found.extend(
                self.history(&disk::name(&stem))?
                    .into_iter()
                    .filter(|run| run.name() == name || run.id.starts_with(name)),
            );
        }
        if found.iter().any(|run| run.id != found[0].id) {
            bail!(Problem::new(format!("the ids of several runs start with `{name}`")));
        }
        Ok(found
            .pop()
            .ok_or_else(|| Problem::new(format!("there is no run `{name}`")).help("`flowtune runs FILE` lists them"))?)
    }

    pub(super) fn past_results(&self, run: &PastRun) -> Result<Vec<(String, PathBuf)>> {
        let mut results = Vec::new();
        for stage in run.record()?.stages {
            let stored = stage.key.map(|key| self.cache.find(key)).transpose()?.and_then(|found| found.intact());
            // The key's result may have been made again since, and a command need not give the same bytes twice.
            let folder = stored.filter(|stored| Some(stored.digest) == stage.digest).map(|stored| stored.out());
            let folder = folder.unwrap_or_else(|| run.tables(&stage.name));
            if folder.exists() {
                results.push((stage.name, folder));
            }
        }
        Ok(results)
    }

    /// Adds a record. The caller holds the pipeline's lock.
    pub(super) fn record(&self, stem: &str, record: &Record) -> Result<()> {
        let history = self.data.join("history").join(stem);
        let write = |draft: &Path| {
            disk::remove(draft)?;
            fs::create_dir_all(draft)?;
            for stage in record.stages.iter().filter(|stage| stage.digest.is_some()) {
                let outs = stage.key.iter().map(|key| self.cache.path("results", *key).join("out"));
                for table in
                    outs.flat_map(|out| KEPT_TABLES.map(|table| out.join(table))).filter(|table| table.is_file())
                {
                    let folder = draft.join("stages").join(&stage.name);
                    fs::create_dir_all(&folder)?;
                    fs::copy(&table, folder.join(disk::name(&table)))?;
                }
            }
            fs::write(draft.join("record.json"), serde_json::to_vec(record)?)?;
            let number = self.history(stem)?.last().map_or(1, |run| run.number + 1);
            anyhow::Ok(fs::rename(draft, history.join(format!("{number}-{}", record.id)))?)
        };
        write(&history.join(".draft")).with_context(|| format!("cannot record the run in {}", history.display()))
    }
}
