//! The `simulate` kind: trajectories of an equation, as HDF5 in The Well's layout.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Invalid, Job, Kind};
use crate::formats::WellWriter;
use crate::physics::{Equation, Event, Plan};

/// Solves an equation, and writes its trajectories to `<equation>.hdf5`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Simulate(Equation);

impl Kind for Simulate {
    const NAME: &str = "simulate";
    const PRODUCES: &str = "files";

    fn check(&self, _needs: &[&str]) -> Result<(), Invalid> {
        self.0.simulation().check().map_err(|fault| Invalid::new(fault.key, fault.message))
    }

    fn run(&self, job: &Job) -> Result<()> {
        let simulation = self.0.simulation();
        let Plan { name, layout, parameters, runs, times, settling } = simulation.plan();
        let cannot_write = || format!("cannot write {name}.hdf5");
        let path = job.out().join(format!("{name}.hdf5"));
        let writer = WellWriter::create(&path, name, &layout, &parameters, runs, &times).with_context(cannot_write)?;
        job.set_total((runs * (settling + times.len())) as u64);
        (0..runs).into_par_iter().with_max_len(1).try_for_each(|run| {
            simulation.run(run, &mut |event| {
                ensure!(!job.interrupted(), "interrupted");
                job.advance(1);
                match event {
                    Event::Settling => Ok(()),
                    Event::Frame(step, values) => writer.write(run, step, values).with_context(cannot_write),
                }
            })
        })?;
        writer.finish().with_context(cannot_write)
    }
}
