//! `flowtune show FILE STAGE`: a result, and where it came from.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::text;
use crate::engine::{Problem, Store, Stored};

const MAX_ROWS: usize = 20;

#[derive(Args)]
pub struct Show {
    /// The pipeline file; or raw data, as a file, folder or glob
    file: PathBuf,
    /// The stage, as the pipeline's run folder shows it
    stage: Option<String>,
    /// Print its whole log, and nothing else
    #[arg(long, requires = "stage")]
    log: bool,
}

impl Show {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let Some(stage) = &self.stage else { return super::inspect::inspect(out, &self.file) };
        let store = Store::open()?;
        let shown = store.shown_for(&self.file)?;
        let named = |name: &str| name == stage || name.split('@').next() == Some(stage);
        if !shown.stages.iter().any(|(name, _)| named(name)) {
            let problem =
                Problem::new(format!("the last run of {} has no result for `{}`", self.file.display(), stage));
            bail!(problem.suggest(stage, shown.stages.iter().map(|(name, _)| name.as_str())));
        }
        for (name, key) in shown.stages.iter().filter(|(name, _)| named(name)) {
            let stored = store.cache.find(*key)?.require(name)?;
            if self.log {
                std::io::copy(&mut std::fs::File::open(stored.log())?, out)?;
                continue;
            }
            let folder = store.run_folder(&crate::engine::stem(&self.file)).join(name);
            writeln!(out, "{name}: {}, at {}", stored.manifest.recipe.kind, folder.display())?;
            super::frame::preview(out, &stored.out())?;
            provenance(out, &stored)?;
        }
        Ok(())
    }
}

fn provenance(out: &mut dyn Write, stored: &Stored) -> Result<()> {
    let (manifest, recipe) = (&stored.manifest, &stored.manifest.recipe);
    manifest.summary.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    let kept = manifest.kept.as_ref().map(|kept| {
        format!(
            "made by the code {}, accepted {}",
            kept.code.as_deref().unwrap_or_default(),
            text::origin(&kept.accepted)
        )
    });
    let facts = [
        ("made", Some(text::origin(&manifest.made))),
        ("duration", Some(text::seconds(manifest.seconds))),
        ("seed", recipe.seed.map(|seed| seed.to_string())),
        ("device", recipe.device.clone()),
        ("code", recipe.code.clone()),
        ("kept", kept),
        ("key", Some(stored.key.to_string())),
        ("digest", Some(stored.digest.to_string())),
    ];
    section(
        out,
        "provenance",
        facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).collect(),
        usize::MAX,
    )?;
    let parameters = recipe.parameters.as_object().into_iter().flatten();
    section(out, "parameters", parameters.map(|(key, value)| [key.clone(), value.to_string()]).collect(), usize::MAX)?;
    let inputs = recipe.needs.iter().map(|need| ("need", need)).chain(recipe.files.iter().map(|file| ("file", file)));
    section(
        out,
        "inputs",
        inputs.map(|(sort, (name, digest))| [format!("{sort} {name}"), digest.short()]).collect(),
        MAX_ROWS,
    )?;
    section(
        out,
        "outputs",
        manifest.outputs.iter().map(|(name, file)| [name.clone(), text::bytes(file.bytes)]).collect(),
        MAX_ROWS,
    )?;

    let (mut tail, mut lines) = (std::collections::VecDeque::new(), 0);
    for line in std::fs::File::open(stored.log()).into_iter().flat_map(|log| BufReader::new(log).split(b'\n')) {
        tail.push_back([String::from_utf8_lossy(&line?).into(), String::new()]);
        lines += 1;
        tail.drain(..tail.len().saturating_sub(MAX_ROWS));
    }
    let title = if lines > MAX_ROWS {
        format!("log (the last {MAX_ROWS} of {lines} lines; --log prints all)")
    } else {
        "log".into()
    };
    section(out, &title, tail.into(), MAX_ROWS)
}

fn section(out: &mut dyn Write, title: &str, rows: Vec<[String; 2]>, limit: usize) -> Result<()> {
    if !rows.is_empty() {
        writeln!(out, "\n{title}")?;
        text::columns(out, "  ", &rows[..rows.len().min(limit)])?;
    }
    if rows.len() > limit {
        writeln!(out, "  and {} more", rows.len() - limit)?;
    }
    Ok(())
}
