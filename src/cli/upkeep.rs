//! `flowtune verify`, `gc` and `keep`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;

use super::options::PipelineOptions;
use super::text;
use crate::engine::{Limits, Store, parse_duration};

const DEFAULT_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Exits with status 1 if it found damage.
pub fn verify(out: &mut dyn Write) -> Result<ExitCode> {
    let (checked, damages) = Store::open()?.verify()?;
    for damage in &damages {
        let name = if damage.shown_as.is_empty() { damage.key.short() } else { damage.shown_as.join(", ") };
        writeln!(out, "{name}: {}; set aside in {}", damage.how, damage.aside.display())?;
    }
    if damages.is_empty() {
        writeln!(out, "Checked {}: all intact.", text::count(checked, "result"))?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(
        out,
        "Checked {}: {} damaged, which the next run rebuilds.",
        text::count(checked, "result"),
        damages.len()
    )?;
    Ok(ExitCode::FAILURE)
}

#[derive(Args)]
pub struct Gc {
    /// Remove what has not been used for this long, such as 7d or 0s [default: 30d, unless --max-size is given]
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Remove the least recently used until the cache is no larger than this, such as 50GB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

impl Gc {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let max_size = self.max_size.map(|size| size.as_u64());
        let limits = Limits { older_than: self.older_than.or(max_size.is_none().then_some(DEFAULT_AGE)), max_size };
        let collected = Store::open()?.collect(&limits, self.dry_run)?;
        let mut rows = Vec::new();
        for garbage in &collected.removed {
            rows.push([
                garbage.what.clone(),
                text::bytes(garbage.bytes),
                format!("last used {}", text::local_time(garbage.used.try_into()?)),
            ]);
        }
        text::columns(out, "", &rows)?;
        let (verb, freed) = (
            if self.dry_run { "Would free" } else { "Freed" },
            collected.removed.iter().map(|garbage| garbage.bytes).sum(),
        );
        writeln!(
            out,
            "{verb} {} in {}, leaving {}.",
            text::bytes(freed),
            text::count(rows.len(), "item"),
            text::bytes(collected.remaining_bytes)
        )?;
        if max_size.is_some_and(|size| collected.remaining_bytes > size) {
            writeln!(
                out,
                "The rest is in use, or shown in a run folder. Remove a folder in data/runs to let its results go."
            )?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Keep {
    #[command(flatten)]
    pipeline: PipelineOptions,
    /// The stages to keep [default: all]
    #[arg(value_name = "STAGE")]
    stages: Vec<String>,
}

impl Keep {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let session = self.pipeline.open()?;
        let mut wanted = vec![self.stages.is_empty(); session.pipeline.stages.len()];
        // A stage's key is known only once its needs are settled, so they are kept with it.
        for name in &self.stages {
            wanted
                .iter_mut()
                .zip(session.pipeline.select(Some(name))?)
                .for_each(|(wanted, selected)| *wanted |= selected);
        }
        let kept = session.keep(&wanted)?;
        kept.iter().try_for_each(|&index| writeln!(out, "{}: kept", session.pipeline.stages[index].name))?;
        Ok(writeln!(out, "Kept {} that older code made.", text::count(kept.len(), "result"))?)
    }
}
