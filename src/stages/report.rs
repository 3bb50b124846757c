//! The `report` kind: one page about whatever it needs.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Job, Kind, Need};
use crate::report::{self, Contents};

/// Writes `report.html`, a self-contained page with a section for each result that it needs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Report {
    /// The page's heading.
    title: String,
}

impl Default for Report {
    fn default() -> Report {
        Report { title: "Forecast report".into() }
    }
}

impl Kind for Report {
    const NAME: &str = "report";
    const PRODUCES: &str = "report";
    const NEEDS: &[Need] = &[Need::ANY];
    const SHOWS_RUN: bool = true;

    fn gathers(&self) -> bool {
        true
    }

    fn run(&self, job: &Job) -> Result<()> {
        let evaluated = job.inputs("evaluation").into_iter().flat_map(|evaluation| evaluation.referred());
        let mut contents = Contents::default();
        for input in evaluated.filter(|input| input.result_type() == "model").chain(job.all_inputs()) {
            contents.add(input.name(), input.result_type(), input.path())?;
        }
        let page = report::page(&self.title, job.run_id(), &contents)?;
        std::fs::write(job.out().join("report.html"), page).context("cannot write report.html")
    }
}
