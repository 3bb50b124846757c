//! Gives `perceptual` its network. Weights are kept in the cache under their digest, which is one of the metric's
//! options, so a later stage finds the very weights that ranked its preferences and has them in its key.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::checks::require;
use super::download::{Download, digests};
use crate::engine::{Invalid, Job, Pattern};
use crate::metrics::{Metric, Vision, Weights};

const KEY: &str = "weights";
const HUB: &str = "https://huggingface.co";

/// The file that a stage's `weights` stands for.
pub fn files(folder: Option<&str>) -> Vec<Pattern> {
    let file = |folder| Pattern::new(KEY, Path::new(folder).join(Weights::DEFAULT.file).to_string_lossy());
    folder.map(file).into_iter().collect()
}

pub fn check(folder: Option<&str>, metrics: &[Metric]) -> Result<(), Invalid> {
    let used = metrics.iter().any(|metric| metric.weights().is_some());
    require(KEY, folder.is_none() || used, "is for the metric `perceptual`, which this stage does not list")
}

/// A metric that the stage lists, ready to score: with the stage's own `weights`, if it has any.
pub fn listed(job: &Job, metric: &Metric) -> Result<Metric> {
    let own = job.files().iter().find(|file| file.path.ends_with(Weights::DEFAULT.file));
    let (Some(own), Some(wanted)) = (own, metric.weights()) else { return inherited(job, metric) };
    let [sha256, _] = digests(&own.path, false, job)?;
    let agrees = wanted == sha256 || wanted == Weights::DEFAULT.sha256;
    ensure!(agrees, "{} has the sha256 {sha256}, not the metric's {wanted}", own.path.display());
    let vision = load(&own.path)?;
    keep(job, &own.path, &sha256)?;
    Ok(metric.with_network(&sha256, vision))
}

/// A metric that an earlier stage chose, ready to score.
pub fn inherited(job: &Job, metric: &Metric) -> Result<Metric> {
    let Some(sha256) = metric.weights() else { return Ok(metric.clone()) };
    metric.check()?;
    let kept = kept(job, sha256);
    if !kept.exists() || digests(&kept, false, job)?[0] != sha256 {
        let Weights { repository, file, sha256: default } = Weights::DEFAULT;
        ensure!(
            sha256 == default,
            "the cache lacks the weights with the sha256 {sha256}: copy them to {}",
            kept.display()
        );
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| HUB.to_owned());
        let url = format!("{}/{repository}/resolve/main/{file}", hub.trim_end_matches('/'));
        let part = Download::pinned(url, sha256).checked(job).with_context(|| {
            format!("`perceptual` needs {repository}; with no network, set `{KEY}` to a folder that holds its {file}")
        })?;
        keep(job, &part, sha256)?;
        fs::remove_file(part)?;
        job.set_position(0);
    }
    Ok(metric.with_network(sha256, load(&kept)?))
}

fn load(file: &Path) -> Result<Vision> {
    let vision = fs::read(file).map_err(Into::into).and_then(Vision::new);
    vision.with_context(|| format!("{} does not hold a ResNet-18 as timm and torchvision save it", file.display()))
}

/// By a rename, as another stage may be reading or keeping the same weights.
fn keep(job: &Job, file: &Path, sha256: &str) -> Result<()> {
    let mut copy = tempfile::NamedTempFile::new_in(job.weights_dir())?;
    copy.write_all(&fs::read(file)?)?;
    copy.as_file().set_permissions(Permissions::from_mode(0o444))?;
    copy.persist(kept(job, sha256))?;
    Ok(())
}

fn kept(job: &Job, sha256: &str) -> PathBuf {
    job.weights_dir().join(format!("{sha256}.safetensors"))
}
