//! `flowtune run`, here or on Slurm; `cancel`; and `job`, which is what a Slurm job runs.

use std::fmt::Write as _;
use std::io::Write;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::devices::{Cards, check_built};
use super::options::{PipelineOptions, open, start_threads};
use super::progress::Reporter;
use super::text;
use crate::engine::{Outcome, Pipeline, Session, SlurmJob, Status, Store, Submitted, interrupt, stem};
use crate::stages::KINDS;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineOptions,
    /// Run only this stage and what it needs
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
    /// Threads for all stages together [default: every CPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Where the stages run
    #[arg(long, default_value = "local")]
    executor: Executor,
    /// Print a line of JSON for each stage, and nothing else, to standard output
    #[arg(long)]
    json: bool,
}

#[derive(Clone, ValueEnum)]
enum Executor {
    Local,
    Slurm,
}

impl Run {
    pub fn execute(self) -> Result<ExitCode> {
        let (start, pipeline) = (Instant::now(), self.pipeline.check()?);
        let wanted = pipeline.select(self.until.as_deref())?;
        let cards = match self.executor {
            Executor::Local => Cards::of(&pipeline.request.device)?,
            // The GPUs are on other machines.
            Executor::Slurm => check_built(&pipeline.request.device).map(|()| Cards::default())?,
        };
        let threads = start_threads(self.threads)?;
        let session = open(pipeline)?;
        let reporter = Reporter::new(&session.pipeline, self.json);
        if let Executor::Slurm = self.executor {
            self.say(&submit(&session, &wanted, &reporter)?);
            return Ok(ExitCode::SUCCESS);
        }
        interrupt::listen()?;
        let outcomes = session.run(&wanted, threads, &cards, &|index, event| reporter.observe(index, event));
        session.finish(&outcomes)?;
        self.say(&summary(&session, &wanted, &outcomes, start)?);
        let done = outcomes.iter().zip(&wanted).all(|(outcome, wanted)| outcome.stored.is_some() || !wanted);
        Ok(if done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// The exit status is the run's, whether or not anybody still reads.
    fn say(&self, text: &str) {
        if self.json {
            std::io::stderr().write_all(text.as_bytes())
        } else {
            std::io::stdout().write_all(text.as_bytes())
        }
        .ok();
    }
}

fn summary(session: &Session, wanted: &[bool], outcomes: &[Outcome], start: Instant) -> Result<String> {
    let folder = session.store.run_folder(&session.pipeline.stem());
    let stages = || {
        session.pipeline.stages.iter().zip(outcomes).zip(wanted).filter(|(_, wanted)| **wanted).map(|(stage, _)| stage)
    };
    let mut text = String::from("\n");
    for (stage, outcome) in stages() {
        let lines = outcome.stored.iter().flat_map(|stored| &stored.manifest.summary).map(String::as_str);
        let failure = outcome.error.iter().flat_map(|error| error.lines().next());
        lines.chain(failure).try_for_each(|line| writeln!(text, "{}: {line}", stage.name))?;
    }
    let counts = super::history::tally(&stages().map(|(_, outcome)| outcome.status).collect::<Vec<Status>>());
    writeln!(text, "Run {}: {counts}, in {}.", session.id, text::seconds(start.elapsed().as_secs_f64()))?;
    if interrupt::arrived() {
        writeln!(text, "Interrupted. The same command goes on from here.")?;
    }
    writeln!(text, "Results: {}", folder.display())?;
    for (stage, _) in stages().filter(|(stage, outcome)| stage.kind.produces == "report" && outcome.stored.is_some()) {
        writeln!(text, "Report:  {}", folder.join(&stage.name).join("report.html").display())?;
    }
    Ok(text)
}

fn submit(session: &Session, wanted: &[bool], reporter: &Reporter) -> Result<String> {
    let mut jobs = 0;
    session.submit(wanted, |index, submitted| {
        let (job, words) = match submitted {
            Submitted::Cached => {
                reporter.json_line(index, "cached".into(), 0.0, "");
                return reporter.line(index, "cached");
            }
            Submitted::New(job) => (job, "submitted as"),
            Submitted::Already(job) => (job, "already in the queue as"),
        };
        jobs += 1;
        reporter.json_line(index, "submitted".into(), 0.0, &format!(",\"job\":{}", serde_json::json!(job)));
        reporter.line(index, &format!("{words} job {job}"));
    })?;
    let (id, stem) = (&session.id, session.pipeline.stem());
    let mut text = format!("\nRun {id}: {} in the queue.\n", text::count(jobs, "job"));
    if jobs > 0 {
        writeln!(text, "`flowtune plan` shows how far they are, and `flowtune cancel` stops them.")?;
        writeln!(text, "Logs:    {}", session.store.job_logs(&stem, id).display())?;
    }
    writeln!(text, "Results: {}", session.store.run_folder(&stem).display())?;
    Ok(text)
}

#[derive(Args)]
pub struct Cancel {
    /// The pipeline file
    file: PathBuf,
}

impl Cancel {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        Ok(writeln!(out, "Cancelled {}.", text::count(Store::open()?.cancel(&stem(&self.file))?, "job"))?)
    }
}

#[derive(Args)]
pub struct Job {
    submission: PathBuf,
    stage: String,
    #[arg(long, env = "SLURM_CPUS_PER_TASK")]
    threads: Option<NonZeroU16>,
}

impl Job {
    pub fn execute(self) -> Result<()> {
        interrupt::listen()?;
        let threads = start_threads(self.threads)?;
        let job = SlurmJob::open(&self.submission, &self.stage, KINDS)?;
        let Pipeline { stages, request, .. } = &job.session.pipeline;
        let cards = if stages[job.index].kind.on_device { Cards::of(&request.device)? } else { Cards::default() };
        let reporter = Reporter::new(&job.session.pipeline, false);
        job.run(threads, &cards, &|index, event| reporter.observe(index, event))
    }
}
