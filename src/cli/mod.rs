//! Arguments, progress and printing.

mod bench;
mod devices;
mod frame;
mod history;
mod init;
mod inspect;
mod label;
mod options;
mod plan;
mod predict;
mod progress;
mod query;
mod run;
mod schema;
mod show;
mod text;
mod upkeep;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::engine::Problem;

#[derive(Parser)]
#[command(version, about, after_help = "Exit status: 0 done, 1 a stage failed, 2 the command or the file is wrong.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a built-in pipeline to ./NAME.toml
    Init(init::Init),
    /// Run the stages of a pipeline that are not cached
    Run(run::Run),
    /// Say what would run, and why
    Plan(plan::Plan),
    /// Show a result: its tables, parameters, inputs, log and duration
    Show(show::Show),
    /// Run SQL over a run's tables
    Query(query::Query),
    /// Forecast from a saved model
    Predict(predict::Predict),
    /// Pick the better of two forecasts, on a local page
    Label(label::Label),
    /// List a pipeline's past runs
    Runs(history::Runs),
    /// Show what differs between two runs, in causes and in results
    Diff(history::Diff),
    /// Cancel a pipeline's Slurm jobs
    Cancel(run::Cancel),
    /// Check every byte of the cache, and set damaged results aside
    Verify,
    /// Free space in the cache
    Gc(upkeep::Gc),
    /// Accept results that older code made, instead of redoing them
    Keep(upkeep::Keep),
    /// Time a training step of each kind of network
    Bench(bench::Bench),
    /// Compare every op and backbone on a device with the CPU
    CheckDevice(devices::CheckDevice),
    /// Print the JSON Schema of a pipeline file, or of the tables
    Schema(schema::Schema),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Run one stage inside a Slurm job
    #[command(hide = true)]
    Job(run::Job),
}

pub fn main() -> ExitCode {
    match dispatch(Cli::parse().command) {
        Ok(status) => status,
        // The reader has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            writeln!(std::io::stderr(), "error: {error:#}").ok();
            ExitCode::from(if error.is::<Problem>() { 2 } else { 1 })
        }
    }
}

fn dispatch(command: Command) -> Result<ExitCode> {
    let out = &mut std::io::stdout();
    match command {
        Command::Init(init) => init.execute(out)?,
        Command::Run(run) => return run.execute(),
        Command::Plan(plan) => return plan.execute(out),
        Command::Show(show) => show.execute(out)?,
        Command::Query(query) => query.execute(out)?,
        Command::Predict(predict) => predict.execute(out)?,
        Command::Label(label) => label.execute(out)?,
        Command::Runs(runs) => runs.execute(out)?,
        Command::Diff(diff) => diff.execute(out)?,
        Command::Cancel(cancel) => cancel.execute(out)?,
        Command::Verify => return upkeep::verify(out),
        Command::Gc(gc) => gc.execute(out)?,
        Command::Keep(keep) => keep.execute(out)?,
        Command::Bench(bench) => bench.execute(out)?,
        Command::CheckDevice(check) => check.execute(out)?,
        Command::Schema(schema) => schema.execute(out)?,
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as when `head` has closed the pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "flowtune", &mut script);
            out.write_all(&script)?;
        }
        Command::Job(job) => job.execute()?,
    }
    Ok(ExitCode::SUCCESS)
}
