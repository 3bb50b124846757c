//! The `import` stage: another program's forecasts, as a frozen model.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{needs, produced};
use crate::engine::{Invalid, Job, Kind, Need, Pattern};
use crate::fields::Windows;
use crate::formats::{ForecastFile, NamedFile};
use crate::models::imported::Importer;
use crate::models::{Forecasts, Method, Model, Training};
use crate::tables::WindowRow;

/// Reads files that hold an array `forecast`, in physical units, and an array `window` of the ids of their windows.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Import {
    /// A file, a folder or a glob. Without it, the files are those that a `command` among the needs made.
    path: Option<String>,
    /// A glob that chooses among the command's files; by default `forecast*`.
    select: Option<String>,
    /// The order of the axes of `forecast`. By default `window`, `lead`, those of space, and `channel` if it has one.
    axes: Option<Vec<String>>,
}

impl Kind for Import {
    const NAME: &'static str = "import";
    const PRODUCES: &'static str = "model";
    const NEEDS: &'static [Need] = &[Need::one("windows"), Need { required: false, ..Need::many("files") }];

    fn check(&self, needs: &[&str]) -> Result<(), Invalid> {
        produced::check(self.path.as_deref(), self.select.as_deref(), needs)
    }

    fn files(&self) -> Vec<Pattern> {
        self.path.iter().map(|text| Pattern::new("path", text)).collect()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let windows = needs::windows(job)?;
        let files = match self.path {
            Some(_) => {
                job.files().iter().map(|file| NamedFile { path: file.path.clone(), name: file.name.clone() }).collect()
            }
            None => produced::files(&job.inputs("files"), self.select.as_deref().unwrap_or("forecast*"))?,
        };
        let by_id: HashMap<_, _> = windows.rows.iter().map(|row| ((row.window as f64).to_bits(), row)).collect();
        let (mut importer, mut done, mut strangers) = (Importer::new(job.out(), &windows.task), HashSet::new(), 0);
        job.set_total(windows.rows.len() as u64);
        for NamedFile { name, path } in files {
            let mut import = || {
                let file = ForecastFile::open(&path, self.axes.as_deref(), &windows.task)?;
                for (index, id) in file.windows()?.into_iter().enumerate() {
                    ensure!(!job.interrupted(), "interrupted");
                    let Some(row) = by_id.get(&id.to_bits()) else {
                        strangers += 1;
                        continue;
                    };
                    ensure!(done.insert(row.window), "{} has a second forecast", describe(row));
                    let sample = windows.sample(row)?;
                    let pushed = file.read(index, &row.shape).and_then(|forecast| importer.push(&sample, forecast));
                    pushed.with_context(|| describe(row))?;
                    job.advance(1);
                }
                Ok(())
            };
            import().with_context(|| format!("cannot import {name}"))?;
        }
        job.log(format!("imported {}; passed over {strangers} forecasts of other windows", covered(&windows, &done)?));
        let forecasts = Forecasts { digest: importer.finish()?, axes: self.axes.clone() };
        Model::imported(forecasts, windows.task.clone()).save(Training::new(Method::Import, 0, 0, None), job.out())
    }
}

/// The splits that have forecasts. A part of a split is refused: its scores would not be those of the other models.
fn covered(windows: &Windows, done: &HashSet<i64>) -> Result<String> {
    let mut covered = Vec::new();
    for split in windows.splits() {
        let (have, lack): (Vec<_>, Vec<_>) =
            windows.of_split(split, None)?.into_iter().partition(|row| done.contains(&row.window));
        if !have.is_empty() {
            ensure!(
                lack.is_empty(),
                "there is no forecast of {}; in all, {} of that split's are missing",
                describe(lack[0]),
                lack.len()
            );
            covered.push(split);
        }
    }
    ensure!(
        !covered.is_empty(),
        "no id in `window` is among the windows: copy them from windows.parquet, as 64-bit numbers"
    );
    Ok(covered.join(", "))
}

fn describe(row: &WindowRow) -> String {
    format!("window {} ({}, trajectory {}, start {})", row.window, row.split, row.trajectory, row.start)
}
