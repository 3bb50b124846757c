//! `flowtune predict MODEL INPUT --output FILE`: forecasts from a model's folder alone.

use std::io::Write;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use rayon::prelude::*;
use serde::Deserialize;

use super::options::start_threads;
use super::{devices, text};
use crate::engine::{Problem, expand};
use crate::fields::{Fields, Layout, Outlook, Task};
use crate::formats::{self, ForecastFile, ForecastWriter, NamedFile, Request};
use crate::models::imported::FROZEN;
use crate::models::{Forecaster, Model};
use crate::physics::Law;
use crate::tensor::Processor;
use crate::tune::guide::Guided;

/// 8 GB for one trajectory's forecast.
const MOST_VALUES: usize = 1 << 31;

#[derive(Args)]
pub struct Predict {
    /// A model's folder, such as data/runs/rbc/tuned
    model: PathBuf,
    /// Files, folders or globs. They are read as the model's training data was or, for an imported model, its forecasts
    #[arg(required = true)]
    input: Vec<String>,
    /// The HDF5 file to write
    #[arg(long, short)]
    output: PathBuf,
    /// Frames to forecast. Beyond its own horizon, the model goes on from its own forecasts
    #[arg(long, value_name = "N")]
    horizon: Option<NonZeroU16>,
    /// The first frame of history, counted from 0 [default: forecast from the last frames]
    #[arg(long, value_name = "N")]
    start: Option<usize>,
    /// Correct each forecast this many times by the equation that the model was tuned by
    #[arg(long, value_name = "N", default_value = "0")]
    corrections: u8,
    /// Search for the rollout that best obeys that equation, keeping this many at each step
    #[arg(long, value_name = "N", default_value = "0")]
    beams: u8,
    /// Read the input with another setting of `ingest`, such as 'variables=["sst"]' or 'crop={}'
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// How many threads to use [default: every CPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Where tensors are computed: cpu, cuda, cuda-tf32, cuda:N or cpu-plain
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Processor,
}

impl Predict {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let threads = start_threads(self.threads)?;
        Ok(writeln!(out, "{}", self.device.run("--threads", || self.write(threads))?)?)
    }

    /// Writes the file, and says what it holds.
    fn write(&self, threads: usize) -> Result<String> {
        let model = Model::load(&self.model, &devices::open(self.device)?).map_err(mistake)?;
        // Beside the output, since the system's temporary folder may be small, and a rename cannot cross disks.
        let beside = Path::new(".").join(self.output.with_file_name(""));
        let scratch = tempfile::Builder::new().prefix(".flowtune").tempdir_in(&beside);
        let scratch = scratch.with_context(|| format!("cannot write in {}", beside.display())).map_err(mistake)?;
        let (draft, files) = (scratch.path().join("forecast"), self.files().map_err(mistake)?);
        let (forecasts, leads) = match &model.card.imported {
            Some(imported) => self.retouch(&model, imported.axes.as_deref(), &files, &draft)?,
            None => self.forecast(
                &model,
                self.read(&model.card.task, files, scratch.path()).map_err(mistake)?,
                &draft,
                threads,
            )?,
        };
        std::fs::rename(&draft, &self.output).with_context(|| self.failure())?;
        let (leads, forecasts) = (text::count(leads, "frame"), text::count(forecasts, "forecast"));
        Ok(format!("Wrote {forecasts} of {leads} to {}", self.output.display()))
    }

    fn failure(&self) -> String {
        format!("cannot make {}", self.output.display())
    }

    /// Writes the model's forecasts, and gives their number and their leads.
    fn forecast(
        &self,
        model: &Model,
        input: (Layout, Outlook),
        draft: &Path,
        threads: usize,
    ) -> Result<(usize, usize)> {
        let (layout, Outlook { windows, times }) = input;
        let (network, leads) = (model.forecaster()?, windows.task.horizon);
        let law = model.card.equation().map(Law::deserialize).transpose()?;
        let (corrections, beams) = (self.corrections.into(), self.beams.into());
        let guided = law.as_ref().map(|law| Guided { network: &network, law, corrections, beams });
        let forecaster: &dyn Forecaster = match &guided {
            _ if corrections + beams == 0 => &network,
            Some(guided) => guided,
            None => bail!(Problem::new("--corrections and --beams need a model that `ppo` has tuned by an equation")),
        };
        let write = || {
            let writer = ForecastWriter::create(draft, &layout, windows.rows.len(), leads)?;
            for rows in windows.rows.chunks(threads) {
                let forecasts = rows.par_iter().map(|row| Ok(forecaster.forecast(&[windows.sample(row)?])?.remove(0)));
                for (row, values) in rows.iter().zip(forecasts.collect::<Result<Vec<_>>>()?) {
                    writer.write(row.trajectory, &times[row.trajectory], &values)?;
                }
            }
            writer.finish()
        };
        write().with_context(|| self.failure())?;
        Ok((windows.rows.len(), leads))
    }

    /// Writes another program's forecasts as the model's head changes them, and gives their number and their leads.
    fn retouch(
        &self,
        model: &Model,
        axes: Option<&[String]>,
        files: &[NamedFile],
        draft: &Path,
    ) -> Result<(usize, usize)> {
        if self.horizon.is_some()
            || self.start.is_some()
            || self.corrections > 0
            || self.beams > 0
            || !self.set.is_empty()
        {
            bail!(Problem::new(format!("only --output, --threads and --device apply, since {FROZEN}")));
        }
        let (task, network) = (&model.card.task, model.forecaster()?);
        let unreadable =
            |file: &NamedFile, error: anyhow::Error| mistake(error.context(format!("cannot read {}", file.name)));
        let open =
            |file: &NamedFile| ForecastFile::open(&file.path, axes, task).map_err(|error| unreadable(file, error));
        let count = files.iter().map(|file| Ok(open(file)?.forecasts())).sum::<Result<usize>>()?;
        let times: Vec<_> = (1..=task.horizon).map(|lead| lead as f64 * task.source.time_step).collect();
        let writer = ForecastWriter::create(draft, &task.forecast_layout(), count, task.horizon)
            .with_context(|| self.failure())?;
        let mut written = 0;
        for file in files {
            let opened = open(file)?;
            for index in 0..opened.forecasts() {
                let forecast = opened.read(index, &task.geometry.shape()).map_err(|error| unreadable(file, error))?;
                writer.write(written, &times, &network.retouch(forecast)?).with_context(|| self.failure())?;
                written += 1;
            }
        }
        writer.finish().with_context(|| self.failure())?;
        Ok((count, task.horizon))
    }

    fn files(&self) -> Result<Vec<NamedFile>> {
        let (mut files, output) = (Vec::new(), self.output.canonicalize().ok());
        for pattern in &self.input {
            let matches = expand(Path::new("."), pattern, false)?;
            ensure!(!matches.is_empty(), "no file matches `{pattern}`");
            files.extend(matches.into_iter().map(|file| NamedFile { name: file.name, path: file.path }));
        }
        ensure!(!files.iter().any(|file| file.path.canonicalize().ok() == output), "the output would replace an input");
        files.sort_by(|a, b| natord::compare(&a.path.to_string_lossy(), &b.path.to_string_lossy()));
        Ok(files)
    }

    fn read(&self, trained: &Task, files: Vec<NamedFile>, scratch: &Path) -> Result<(Layout, Outlook)> {
        let (own, request) = (Request::like(&trained.source.settings)?, self.request(trained)?);
        formats::ingest(files, &request, scratch)?;
        let (fields, horizon) =
            (Fields::open(scratch)?, self.horizon.map_or(trained.horizon, |leads| leads.get().into()));
        let values = fields.layout.geometry.cells() * horizon * trained.state.len();
        ensure!(
            values <= MOST_VALUES,
            "a forecast of {values} values is past the limit of {MOST_VALUES}: lower --horizon"
        );
        let (layout, task) = (fields.layout.clone(), Task { horizon, ..trained.clone() });
        let outlook = Outlook::new(task, fields, self.start, request.variables != own.variables);
        Ok((layout, outlook.with_context(|| format!("cannot forecast from {}", self.input[0]))?))
    }

    fn request(&self, trained: &Task) -> Result<Request> {
        let mut settings = toml::Table::try_from(Request::like(&trained.source.settings)?)?;
        for setting in &self.set {
            let (key, value) = setting.split_once('=').with_context(|| format!("--set {setting} is not KEY=VALUE"))?;
            settings.insert(key.trim().to_owned(), value.parse().unwrap_or_else(|_| value.into()));
        }
        let request = Request::deserialize(settings).map_err(|error| anyhow!("--set: {}", error.message()))?;
        request.check().map_err(|(_, message)| anyhow!("--set: {message}"))?;
        Ok(request)
    }
}

/// What is wrong before any forecast is made is wrong with the command.
fn mistake(error: anyhow::Error) -> Problem {
    Problem::new(format!("{error:#}"))
}
