//! `--device`: the engine's devices, and `flowtune check-device`.

use std::io::Write;
use std::num::NonZeroU16;

use anyhow::{Result, ensure};
use candle_core::Device;
use clap::Args;
use serde_json::{Value, json};

use super::options::start_threads;
use crate::engine::{Devices, Problem};
use crate::tensor::Processor;
use crate::train::agreement;

/// The parameters that say how much of a stage's data is on the device at once.
const SIZES: [&str; 2] = ["batch", "states"];

/// The GPUs of a run, if it has any.
#[derive(Default)]
pub struct Cards(Vec<String>);

impl Cards {
    /// Refuses a device that is absent.
    pub fn of(device: &str) -> Result<Self> {
        let cards = device.parse().and_then(Processor::cards).map_err(mistake)?;
        Ok(Self(cards.iter().map(Processor::to_string).collect()))
    }
}

impl Devices for Cards {
    fn exclusive(&self) -> &[String] {
        &self.0
    }

    fn host(&self, device: &str, parameters: &Value, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        let own = SIZES.iter().filter(|key| parameters.get(key).is_some()).map(|key| format!("`{key}`"));
        let own = own.collect::<Vec<_>>().join(" or ");
        // Outside training steps, each thread has a few windows on the device.
        let settings = match own.is_empty() {
            true => "`--threads`, or else the model's size".to_owned(),
            false => format!("{own}, or else the windows' `tile`, `--threads` or the model's size"),
        };
        device.parse::<Processor>()?.run(&settings, work)
    }
}

/// Refuses a device that is absent.
pub fn open(device: Processor) -> Result<Device> {
    Ok(device.open().map_err(mistake)?)
}

pub fn check_built(device: &str) -> Result<()> {
    Ok(device.parse().and_then(Processor::check_built).map_err(mistake)?)
}

fn mistake(error: anyhow::Error) -> Problem {
    Problem::new(format!("{error:#}"))
}

#[derive(Args)]
pub struct CheckDevice {
    /// What to compare with the CPU: cuda, cuda:N or cpu-plain
    device: Processor,
    /// Threads to use [default: every CPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
}

impl CheckDevice {
    /// Prints a line of JSON for each op and backbone.
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        open(self.device)?;
        start_threads(self.threads)?;
        let mut failed = Vec::new();
        for case in agreement::cases()? {
            let line = match case.error(self.device) {
                Ok(error) => json!({ "name": case.name, "error": error, "passed": error <= case.tolerance }),
                Err(error) => json!({ "name": case.name, "failure": format!("{error:#}"), "passed": false }),
            };
            writeln!(out, "{line}")?;
            if line["passed"] == false {
                failed.push(case.name);
            }
        }
        ensure!(failed.is_empty(), "`{}` disagrees with the CPU on {}", self.device, failed.join(", "));
        Ok(())
    }
}
