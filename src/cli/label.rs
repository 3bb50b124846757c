//! `flowtune label FILE`: makes the candidates if need be, and puts them before a person.

use std::io::Write;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;

use super::devices::Cards;
use super::options::{PipelineOptions, open, start_threads};
use super::progress::Reporter;
use super::text;
use crate::engine::{Kind, Outcome, Pipeline, Problem, interrupt};
use crate::fields::Windows;
use crate::label::{Deck, Desk, Server, handout};
use crate::stages::rank::{LABELS, Rank};
use crate::tune::candidates::Candidates;
use crate::tune::labels::{Log, judge_name};

#[derive(Args)]
pub struct Label {
    #[command(flatten)]
    pipeline: PipelineOptions,
    /// The `rank` stage whose candidates to judge, if there are several
    #[arg(long)]
    stage: Option<String>,
    /// Who judges
    #[arg(long, value_name = "NAME", env = "USER", default_value = "judge")]
    judge: String,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Serve nothing, and write pages and a blank sheet to this new folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "port")]
    handout: Option<PathBuf>,
    /// Pairs in the handout
    #[arg(long, value_name = "N", default_value = "50", requires = "handout")]
    pairs: NonZeroUsize,
    /// Threads for the stages that must run first [default: every CPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
}

impl Label {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let pipeline = self.pipeline.check()?;
        let rank = self.rank(&pipeline)?;
        let named = pipeline.stages[rank].place_of(LABELS).map(PathBuf::from);
        let folder = named.clone().unwrap_or_else(|| pipeline.path.with_extension(LABELS));
        self.check(&folder)?;
        let sample = need(&pipeline, rank, "candidates")?;
        let (wanted, threads) = (pipeline.select(Some(&pipeline.stages[sample].name))?, start_threads(self.threads)?);
        let cards = Cards::of(&pipeline.request.device)?;

        // While the session lasts, `gc` leaves its results alone.
        let session = open(pipeline)?;
        let (pipeline, reporter) = (&session.pipeline, Reporter::new(&session.pipeline, false));
        interrupt::listen()?;
        let outcomes = session.run(&wanted, threads, &cards, &|index, event| reporter.observe(index, event));
        session.finish(&outcomes)?;
        let candidates = Candidates::open(&result(&outcomes, sample)?)?;
        let windows = windows(pipeline, &outcomes, need(pipeline, sample, "windows")?)?;
        let deck = Deck::new(&windows, &candidates).map_err(|error| Problem::new(format!("{error:#}")))?;

        if named.is_none() {
            let (stage, name) = (&pipeline.stages[rank].declared, format!("{}.{LABELS}", pipeline.stem()));
            writeln!(out, "To tune on the choices, add {LABELS} = {name:?} to the stage `{stage}`.")?;
        }
        if let Some(pages) = &self.handout {
            let count = text::count(handout::write(&deck, self.pairs.get(), &folder, pages)?, "page");
            let (pages, sheet, folder) = (pages.display(), handout::SHEET, folder.display());
            return Ok(writeln!(
                out,
                "Wrote {count} to {pages}. Once its {sheet} is filled in, put that in {folder}."
            )?);
        }
        let server = Server::bind(self.port.unwrap_or(0))?;
        let mut desk = Desk::open(deck, &folder, &self.judge)?;
        writeln!(out, "The choices of {} go to {}. Ctrl-C stops.", desk.log.judge, folder.display())?;
        writeln!(out, "Open {}", server.address())?;
        server.serve(&mut desk, interrupt::arrived)?;
        Ok(writeln!(out, "\n{} saved.", text::count(desk.log.labels.len(), "choice"))?)
    }

    fn check(&self, folder: &Path) -> Result<(), Problem> {
        if folder.is_file() || !folder.exists() && folder.to_string_lossy().contains(['*', '?']) {
            return Err(Problem::new(format!("`{LABELS}` must name a folder, not {}", folder.display())));
        }
        match &self.handout {
            Some(pages) if pages.is_file() || pages.read_dir().is_ok_and(|mut files| files.next().is_some()) => {
                Err(Problem::new(format!("{} is not empty", pages.display())).help("give --handout a new folder"))
            }
            Some(_) => Ok(()),
            None => Log::check_judge(&judge_name(&self.judge))
                .map_err(|error| Problem::new(error.to_string()).help("give another with --judge")),
        }
    }

    /// The one that is asked for; else those that have `labels` come first. All that are left must mean the same.
    fn rank(&self, pipeline: &Pipeline) -> Result<usize> {
        let stages = &pipeline.stages;
        let mut found =
            self.stage.as_deref().map_or(Ok(Vec::from_iter(0..stages.len())), |name| pipeline.find(name))?;
        found.retain(|&index| stages[index].kind.name == Rank::NAME);
        if found.iter().any(|&index| stages[index].place_of(LABELS).is_some()) {
            found.retain(|&index| stages[index].place_of(LABELS).is_some());
        }
        let Some(&first) = found.first() else {
            let named = self.stage.as_ref().map_or(String::new(), |name| format!(" called `{name}`"));
            bail!(Problem::new(format!("there is no `rank` stage{named}")).help("its candidates are what is judged"));
        };
        let meaning = |index: usize| (need(pipeline, index, "candidates").ok(), stages[index].place_of(LABELS));
        if found.iter().any(|&other| meaning(other) != meaning(first)) {
            let names = found.iter().map(|&index| stages[index].name.as_str());
            bail!(Problem::new("several `rank` stages could be meant: name one with --stage").suggest("", names));
        }
        Ok(first)
    }
}

fn need(pipeline: &Pipeline, stage: usize, result_type: &str) -> Result<usize> {
    let found = pipeline.stages[stage].needs.iter().find(|&&need| pipeline.stages[need].kind.produces == result_type);
    found.copied().with_context(|| format!("`{}` has no need of type {result_type}", pipeline.stages[stage].name))
}

fn result(outcomes: &[Outcome], stage: usize) -> Result<PathBuf> {
    Ok(outcomes[stage].stored.as_ref().context("the candidates were not made")?.out())
}

fn windows(pipeline: &Pipeline, outcomes: &[Outcome], split: usize) -> Result<Windows> {
    let fields = |&need: &usize| Ok((pipeline.stages[need].declared.as_str(), result(outcomes, need)?));
    let fields = pipeline.stages[split].needs.iter().map(fields).collect::<Result<Vec<_>>>()?;
    Windows::open(&result(outcomes, split)?, fields.iter().map(|(name, folder)| (*name, folder.as_path())))
}
