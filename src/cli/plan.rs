//! `flowtune plan`: what a run would do, and why.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::options::PipelineOptions;
use super::text;
use crate::engine::{Session, Step};

/// The exit status with which `--check` says that something would run.
const OUT_OF_DATE: u8 = 3;

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pipeline: PipelineOptions,
    /// Plan only this stage and what it needs
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
    /// Exit with status 3 if anything would run
    #[arg(long)]
    check: bool,
    /// Print the graph for Mermaid
    #[arg(long, conflicts_with = "json")]
    graph: bool,
    /// Print a line of JSON for each stage
    #[arg(long)]
    json: bool,
}

impl Plan {
    pub fn execute(self, out: &mut dyn Write) -> Result<ExitCode> {
        let session = self.pipeline.open()?;
        let wanted = session.pipeline.select(self.until.as_deref())?;
        let jobs = jobs(&session);
        let steps: Vec<(usize, Step)> =
            session.plan()?.into_iter().enumerate().filter(|(index, _)| wanted[*index]).collect();
        let mut out = BufWriter::new(out);
        match self.graph {
            true => graph(&mut out, &session, &steps)?,
            false => self.list(&mut out, &session, &steps, &jobs)?,
        }
        out.flush()?;
        let current = steps.iter().all(|(_, step)| matches!(step, Step::Cached(_)));
        Ok(ExitCode::from(if self.check && !current { OUT_OF_DATE } else { 0 }))
    }

    fn list(
        &self,
        out: &mut dyn Write,
        session: &Session,
        steps: &[(usize, Step)],
        jobs: &HashMap<usize, String>,
    ) -> Result<()> {
        let mut counts = [(0, "to run"), (0, "to run if a need changes"), (0, "cached")];
        for (index, step) in steps {
            let name = &session.pipeline.stages[*index].name;
            let (row, status, reasons, words) = match step {
                Step::Runs(reasons) => (0, "runs", &reasons[..], format!("{} (runs)", reasons.join("; "))),
                Step::RunsIf(needs) => (1, "runs if", &needs[..], format!("runs if {} changes", needs.join(" or "))),
                Step::Cached(_) => (2, "cached", &[][..], "cached".into()),
            };
            counts[row].0 += 1;
            let job = jobs.get(index).filter(|_| !matches!(step, Step::Cached(_)));
            match self.json {
                true => writeln!(
                    out,
                    "{}",
                    serde_json::json!({"stage": name, "status": status, "reasons": reasons, "job": job})
                )?,
                false => writeln!(out, "{name}: {words}{}", job.map(|job| format!(" [{job}]")).unwrap_or_default())?,
            }
        }
        if !self.json {
            writeln!(out, "\n{}.", text::tally(counts))?;
            let new_code = |(_, step): &(usize, Step)| matches!(step, Step::Runs(reasons) if reasons == &[crate::engine::NEW_CODE]);
            if steps.iter().any(new_code) {
                writeln!(out, "`flowtune keep` accepts the results that only a change of code would redo.")?;
            }
        }
        Ok(())
    }
}

/// For each stage that has a Slurm job, what that is doing. The plan stands without Slurm, so its failure is a warning.
fn jobs(session: &Session) -> HashMap<usize, String> {
    let jobs = session.jobs().unwrap_or_else(|error| {
        eprintln!("warning: jobs are not shown: {error:#}");
        HashMap::new()
    });
    let words = |state: String| if state == "PENDING" { "queued".into() } else { state.to_lowercase() };
    jobs.into_iter().map(|(index, job)| (index, format!("job {} {}", job.job, words(job.state)))).collect()
}

fn graph(out: &mut dyn Write, session: &Session, steps: &[(usize, Step)]) -> Result<()> {
    writeln!(out, "flowchart LR")?;
    for (index, step) in steps {
        let stage = &session.pipeline.stages[*index];
        let escape = |c: char| {
            if c.is_alphanumeric() || "_-.,=@ ".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
        };
        let class = if let Step::Cached(_) = step { "" } else { ":::runs" };
        writeln!(out, "  s{index}[\"{}\"]{class}", stage.name.chars().map(escape).collect::<String>())?;
        stage.needs.iter().try_for_each(|need| writeln!(out, "  s{need} --> s{index}"))?;
    }
    Ok(writeln!(out, "  classDef runs fill:#fde8b8,stroke:#b7791f,color:#000")?)
}
