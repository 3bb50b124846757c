//! The charged particles of NRI and EGNN (Kipf et al., 2018; Satorras et al., 2021): `loc_*.npy`, `vel_*.npy` and
//! `charges_*.npy`. The arrays do not describe themselves, so this set is known by its files' names and shapes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::container::{self, UNNAMED};
use super::files::NamedFile;
use super::request::Request;
use super::source::Dim::{Channel, Particle, Time, Trajectory};
use super::source::{Field, Source};
use crate::fields::{Role, Variable};

/// The rest of the set to which a file of positions belongs: velocities, charges and edges. None for any other file.
pub fn siblings(path: &Path) -> Vec<PathBuf> {
    let rest =
        path.file_name().and_then(|name| name.to_str()?.strip_prefix("loc_")).filter(|rest| rest.ends_with(".npy"));
    let all = ["vel", "charges", "edges"]
        .into_iter()
        .filter_map(|part| Some(path.with_file_name(format!("{part}_{}", rest?))));
    all.filter(|path| path.is_file()).collect()
}

pub fn read(file: &NamedFile, request: &Request) -> Result<Option<Source>> {
    let siblings = siblings(&file.path);
    let sibling = |part: &str| {
        siblings.iter().find(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(part)))
    };
    let Some(velocities) = sibling("vel") else { return Ok(None) };
    let mut source = Source::default();
    let moving = [Trajectory, Time, Channel, Particle];
    for (name, path, dims) in [
        ("position", Some(&file.path), &moving[..]),
        ("velocity", Some(velocities), &moving),
        // NRI's own set has only the products of charges.
        ("charge", sibling("charges"), &[Trajectory, Particle, Channel]),
    ] {
        let Some(path) = path else { continue };
        let open = || container::require(&*container::open(path)?.context("it is not a NumPy file")?, UNNAMED);
        let entry = open().with_context(|| format!("in {}", path.display()))?;
        let (shape, mut variable, mut dims) =
            (entry.listed_shape(), Variable::scalar(name, Role::Static), dims.to_vec());
        if dims.contains(&Time) {
            ensure!(
                matches!(shape[..], [_, _, 2 | 3, _]),
                "the {name} has the shape {shape:?}, not (run, time, 2 or 3, particle)"
            );
            variable.components = ["x", "y", "z"][..shape[2]].iter().map(|&axis| axis.into()).collect();
            (variable.role, variable.vector) = (Role::State, true);
        }
        if !entry.about.order.is_empty() {
            dims.reverse();
        }
        source.add(Field { variable, dims, array: entry.array })?;
    }
    // Frames are 100 steps of 0.001 apart, or 500 in EGNN's `nbody`, and the start is not kept.
    let interval = if file.name.contains("initvel") && !file.name.contains("small") { 0.5 } else { 0.1 };
    ensure!(source.size(Trajectory) > 0, "it holds no runs");
    source.times = Some((1..=source.size(Time)).map(|frame| interval * frame as f64).collect());
    source.choose(request).map(Some)
}
