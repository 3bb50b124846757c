//! `flowtune runs` and `flowtune diff`: past runs, and why a number changed between two.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::text;
use crate::engine::{PastRun, Record, Recorded, Status, Store, stem};
use crate::tables::{self, MetricRow};

#[derive(Args)]
pub struct Runs {
    /// The pipeline file
    file: PathBuf,
}

impl Runs {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let mut rows = vec![["run", "id", "ended", "stages", "work", "changed"].map(String::from)];
        let mut previous: Option<Record> = None;
        for run in Store::open()?.history(&stem(&self.file))? {
            let record = run.record()?;
            let statuses: Vec<_> = record.stages.iter().map(|stage| stage.status).collect();
            let work = text::seconds(record.stages.iter().map(|stage| stage.seconds).sum());
            let causes = match &previous.map(|previous| differences(&previous, &record).0).unwrap_or_default()[..] {
                [first, more @ ..] if !more.is_empty() => {
                    format!("{first} (and {})", text::count(more.len(), "other stage"))
                }
                causes => causes.concat(),
            };
            rows.push([run.name(), run.id, text::when(&record.made), tally(&statuses), work, causes]);
            previous = Some(record);
        }
        match previous {
            Some(_) => Ok(text::columns(out, "", &rows)?),
            None => Ok(writeln!(out, "{} has not run yet.", self.file.display())?),
        }
    }
}

pub fn tally(statuses: &[Status]) -> String {
    let words =
        [(Status::Ran, "ran"), (Status::Cached, "cached"), (Status::Failed, "failed"), (Status::Skipped, "skipped")];
    text::tally(words.map(|(status, word)| (statuses.iter().filter(|other| **other == status).count(), word)))
}

#[derive(Args)]
pub struct Diff {
    /// The earlier run: the start of its id, or STEM:NUMBER, as `flowtune runs` lists them
    #[arg(value_name = "RUN")]
    old: String,
    /// The later run
    #[arg(value_name = "RUN")]
    new: String,
}

impl Diff {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let store = Store::open()?;
        let (old_run, new_run) = (store.find_run(&self.old)?, store.find_run(&self.new)?);
        let (old, new) = (old_run.record()?, new_run.record()?);
        for (word, run, record) in [("from", &old_run, &old), ("to  ", &new_run, &new)] {
            writeln!(out, "{word} {} ({}), {}", run.name(), run.id, text::origin(&record.made))?;
        }
        let (causes, results) = differences(&old, &new);
        for (title, lines) in [("causes", causes), ("results", results)] {
            writeln!(out, "\n{title}{}", if lines.is_empty() { ": no difference" } else { "" })?;
            lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        }
        for stage in &new.stages {
            let rows = changed_metrics(&old_run, &new_run, &stage.name);
            if !rows.is_empty() {
                writeln!(out, "\nmetrics of {}, over all leads and channels", stage.name)?;
                let header = ["model", "split", "metric", "from", "to", "change"].map(String::from);
                text::columns(out, "  ", &[vec![header], rows].concat())?;
            }
        }
        Ok(())
    }
}

/// What was asked differently, and which results differ in consequence.
fn differences(old: &Record, new: &Record) -> (Vec<String>, Vec<String>) {
    let mut earlier: HashMap<&str, &Recorded> = old.stages.iter().map(|stage| (stage.name.as_str(), stage)).collect();
    let (mut causes, mut results) = (Vec::new(), Vec::new());
    for stage in &new.stages {
        let name = &stage.name;
        let Some(before) = earlier.remove(name.as_str()) else {
            causes.push(format!("{name}: added"));
            continue;
        };
        if let (Some(was), Some(is)) = (&before.recipe, &stage.recipe) {
            let own = is.own_changes_since(was);
            causes.extend((!own.is_empty()).then(|| format!("{name}: {}", own.join("; "))));
        }
        match (before.digest, stage.digest) {
            (was, is) if was == is => {}
            (Some(_), Some(_)) if before.key == stage.key => {
                causes.push(format!("{name}: made again from the same inputs, with other bytes (another CPU, or a command that does not repeat)"));
                results.push(format!("{name}: differs"));
            }
            (Some(_), Some(_)) => results.push(format!("{name}: differs")),
            (None, _) => results.push(format!("{name}: the earlier run has none")),
            (_, None) => results.push(format!("{name}: the later run has none")),
        }
    }
    let removed = old.stages.iter().filter(|stage| earlier.contains_key(stage.name.as_str()));
    causes.extend(removed.map(|stage| format!("{}: removed", stage.name)));
    (causes, results)
}

fn changed_metrics(old: &PastRun, new: &PastRun, stage: &str) -> Vec<[String; 6]> {
    let read = |run: &PastRun| -> Vec<([String; 3], Option<f64>)> {
        // A command's own `metrics.parquet` may have any columns.
        let rows = tables::read::<MetricRow>(&run.tables(stage)).unwrap_or_default().into_iter();
        rows.filter(|row| row.lead.is_none() && row.channel.is_none())
            .map(|row| ([row.model, row.split, row.metric], row.value))
            .collect()
    };
    let earlier: HashMap<_, _> = read(old).into_iter().collect();
    let row = |(id, is): ([String; 3], Option<f64>)| {
        let was = *earlier.get(&id).filter(|was| **was != is)?;
        let number = |value: Option<f64>| value.map_or("undefined".into(), |value| format!("{value:.4e}"));
        let change = was
            .zip(is)
            .filter(|(was, _)| *was != 0.0)
            .map(|(was, is)| format!("{:+.2}%", (is - was) / was.abs() * 100.0));
        let [model, split, metric] = id;
        Some([model, split, metric, number(was), number(is), change.unwrap_or_default()])
    };
    read(new).into_iter().filter_map(row).collect()
}
