//! The arguments that several commands share.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::engine::{Document, Pipeline, Session, Store};
use crate::stages::KINDS;
use crate::tensor::Processor;

/// A pipeline, and the changes to it that decide which results are meant.
#[derive(Args)]
pub struct PipelineOptions {
    /// The pipeline file
    pub file: PathBuf,
    /// Change a parameter. VALUE is TOML, or else a string
    #[arg(long, value_name = "STAGE.KEY=VALUE")]
    set: Vec<String>,
    /// Use this seed in place of the file's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    seed: Option<i64>,
    /// Where tensors are computed: cpu, cuda, cuda-tf32, cuda:N or cpu-plain
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Processor,
}

impl PipelineOptions {
    pub fn check(&self) -> Result<Pipeline> {
        let sets = self.set.iter().cloned().chain(self.seed.map(|seed| format!("seed={seed}"))).collect();
        Ok(Pipeline::check(Document::read(&self.file, sets, &self.device.to_string())?, KINDS)?)
    }

    pub fn open(&self) -> Result<Session> {
        open(self.check()?)
    }
}

/// Opens a session, and explains the wait if hashing the pipeline's files takes long.
pub fn open(pipeline: Pipeline) -> Result<Session> {
    let (_opening, opened) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if opened.recv_timeout(Duration::from_secs(2)) == Err(mpsc::RecvTimeoutError::Timeout) {
            eprintln!("Hashing new or changed input files. Later runs remember them.");
        }
    });
    Session::open(pipeline, Store::open()?)
}

/// Sizes rayon's pool, which all stages share, and returns its size. The default is every CPU that the process may use.
pub fn start_threads(threads: Option<NonZeroU16>) -> Result<usize> {
    let threads =
        threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |count| count.get().into());
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    Ok(threads)
}
