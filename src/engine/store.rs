//! The data folder, and in it the run folders: `runs/<stem>/<stage>` links to that stage's result in the cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::digest::Digest;
use super::disk::{self, FORMAT, Lock};
use super::problem::Problem;

const INDEX: &str = ".run.json";

pub struct Store {
    pub(super) data: PathBuf,
    /// The same folder as the user would write it.
    spelt: PathBuf,
    pub cache: Cache,
}

/// What a run folder shows.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub format: u32,
    /// The pipeline file, from the data folder, so that a project can be moved.
    pub pipeline: PathBuf,
    pub run: String,
    pub stages: Vec<(String, Digest)>,
}

pub fn stem(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Store {
    /// Opens `data`, or `FLOWTUNE_DATA`, and the cache in it, or at `FLOWTUNE_CACHE`.
    pub fn open() -> Result<Store> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = variable("FLOWTUNE_DATA").unwrap_or_else(|| "data".into());
        Store::at(&data, &variable("FLOWTUNE_CACHE").unwrap_or_else(|| data.join("cache")))
    }

    pub fn at(data: &Path, cache: &Path) -> Result<Store> {
        fs::create_dir_all(data.join("runs")).with_context(|| format!("cannot create {}", data.display()))?;
        Ok(Store { data: data.canonicalize()?, spelt: data.into(), cache: Cache::open(cache)? })
    }

    /// Where a pipeline's results appear, to show to the user.
    pub fn run_folder(&self, stem: &str) -> PathBuf {
        self.spelt.join("runs").join(stem)
    }

    /// Each stage's name and result folder: in the run that a pipeline's run folder shows, or in a past `run`.
    /// Of a past result that `gc` has removed, the folder holds only the metrics.
    pub fn results(&self, file: &Path, run: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        if let Some(run) = run {
            return self.past_results(&self.find_run(run)?);
        }
        let folder =
            |(name, key): (String, Digest)| self.cache.find(key)?.require(&name).map(|stored| (name, stored.out()));
        self.shown_for(file)?.stages.into_iter().map(folder).collect()
    }

    /// What a pipeline file's run folder shows. It is the user's mistake if the file has not run.
    pub fn shown_for(&self, file: &Path) -> Result<Shown> {
        let path = Path::new(".").join(file.with_file_name("")).canonicalize();
        let path = path.map_err(|error| Problem::new(format!("cannot read {}: {error}", file.display())))?;
        self.claim(&path.join(file.file_name().unwrap_or_default()))?;
        let never = || {
            Problem::new(format!("{} has not run yet", file.display()))
                .help(format!("try `flowtune run {}`", file.display()))
        };
        Ok(self.shown(&stem(file))?.ok_or_else(never)?)
    }

    pub(super) fn shown(&self, stem: &str) -> Result<Option<Shown>> {
        let index = self.data.join("runs").join(stem).join(INDEX);
        // The next run makes a damaged index again.
        let Ok(shown) = disk::read_json::<Shown>(&index) else { return Ok(None) };
        disk::check_format(shown.format, &index)?;
        Ok(Some(shown))
    }

    /// Refuses a pipeline file whose run folder belongs to another file that still exists.
    pub(super) fn claim(&self, pipeline: &Path) -> Result<()> {
        let stem = stem(pipeline);
        if stem.starts_with('.') {
            bail!(Problem::new("a pipeline file's name cannot start with a dot, as it names the run folder"));
        }
        let owner = self.shown(&stem)?.and_then(|shown| self.data.join(shown.pipeline).canonicalize().ok());
        match owner.filter(|owner| Some(owner) != pipeline.canonicalize().ok().as_ref()) {
            Some(owner) => bail!(
                Problem::new(format!(
                    "{} belongs to another pipeline file, {}",
                    self.run_folder(&stem).display(),
                    owner.display()
                ))
                .help("rename this file, or give it a data folder of its own with FLOWTUNE_DATA")
            ),
            None => Ok(()),
        }
    }

    /// Held while a pipeline's run folder and history are written, or its jobs are submitted.
    pub(super) fn lock(&self, stem: &str) -> Result<Lock> {
        Lock::take(self.data.join("runs").join(format!(".{stem}.lock")), 0o666)
    }

    /// Makes the run folder show exactly these results, in one step. Says whether it showed another run before.
    pub(super) fn show(&self, pipeline: &Path, run: &str, stages: Vec<(String, Digest)>) -> Result<bool> {
        let (stem, runs) = (stem(pipeline), self.data.join("runs").canonicalize()?);
        let (folder, draft) = (runs.join(&stem), runs.join(format!(".{stem}.draft")));
        let new = Shown { format: FORMAT, pipeline: disk::relative(&self.data, pipeline), run: run.into(), stages };
        let old = self.shown(&stem)?;
        let at_home = self.cache.root == self.data.join("cache");
        let cache = if at_home { disk::relative(&folder, &self.cache.root) } else { self.cache.root.clone() };
        let target = |key: &Digest| cache.join(format!("results/{key}/out"));
        let changed = old.as_ref() != Some(&new);
        let note = self.cache.path("shown", Digest::of(&folder.to_string_lossy()));
        if !at_home && (changed || !note.exists()) {
            disk::write_json(
                &note,
                &(super::manifest::host(), &folder, new.stages.iter().map(|stage| stage.1).collect::<Vec<_>>()),
                self.cache.file_mode(),
            )?;
        }
        if !changed && new.stages.iter().all(|(name, key)| folder.join(name).read_link().ok() == Some(target(key))) {
            return Ok(false);
        }
        clear_draft(&draft, &folder)?;
        fs::create_dir(&draft)?;
        for (name, key) in &new.stages {
            std::os::unix::fs::symlink(target(key), draft.join(name))
                .with_context(|| format!("cannot link to `{name}`"))?;
        }
        fs::write(draft.join(INDEX), serde_json::to_vec(&new)?)?;
        if renameat_with(CWD, &draft, CWD, &folder, RenameFlags::EXCHANGE).is_err() {
            // The first run has nothing to exchange with, and network file systems cannot exchange.
            let previous = runs.join(format!(".{stem}.previous"));
            clear_draft(&previous, &folder)?;
            if folder.exists() {
                fs::rename(&folder, &previous)?;
            }
            fs::rename(&draft, &folder)?;
            clear_draft(&previous, &folder)?;
        }
        clear_draft(&draft, &folder)?;
        old.iter().chain([&new]).flat_map(|shown| &shown.stages).for_each(|(_, key)| self.cache.touch(*key));
        Ok(changed)
    }
}

/// Removes a former run folder. What the user put there moves to the present one.
fn clear_draft(draft: &Path, folder: &Path) -> Result<()> {
    for entry in disk::list(draft)? {
        let ours = entry.read_link().is_ok_and(|target| {
            target.ends_with("out") && target.ancestors().nth(2).is_some_and(|up| up.ends_with("results"))
        });
        if !ours && !entry.ends_with(INDEX) {
            let mut name = disk::name(&entry);
            while folder.join(&name).symlink_metadata().is_ok() {
                name.push_str(".yours");
            }
            fs::create_dir_all(folder)?;
            fs::rename(&entry, folder.join(name))?;
        }
    }
    disk::remove(draft)
}
