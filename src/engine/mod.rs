//! From a pipeline file to a graph, keys and a schedule; the cache; executors. It knows no tensors.
//!
//! In reading order:
//! - `kind` and `job`: what a stage is, and what it sees when it runs.
//! - `document`, `graph`, `matrix`, `sources` and `pipeline`: from text to checked stages.
//! - `recipe`, `manifest` and `cache`: keys, and the results stored under them. `earlier` reuses parts of one.
//! - `session`, `schedule` and `execute`: a run, on `devices`. `plan` foresees one, and `slurm` hands one to a cluster.
//! - `store`, `history` and `upkeep`: run folders, run records, `verify` and `gc`.

mod cache;
mod code;
mod devices;
mod digest;
mod disk;
mod document;
mod earlier;
mod execute;
mod graph;
mod history;
pub mod interrupt;
mod job;
mod kind;
mod manifest;
mod matrix;
mod pipeline;
mod plan;
mod problem;
mod recipe;
mod resources;
mod schedule;
mod schema;
mod session;
mod slurm;
mod sources;
mod store;
mod upkeep;

pub use cache::Stored;
pub use devices::Devices;
pub use document::Document;
pub use earlier::Earlier;
pub use history::{PastRun, Record, Recorded, Status};
pub use job::{Input, Job, Progress, SourceFile};
pub use kind::{Action, Entry, Invalid, Kind, Need, Pattern};
pub use manifest::Origin;
pub use pipeline::Pipeline;
pub use plan::Step;
pub use problem::Problem;
pub use recipe::NEW_CODE;
pub use resources::parse_duration;
pub use schedule::Event;
pub use schema::pipeline_schema;
pub use session::{Outcome, Session};
pub use slurm::{SlurmJob, Submitted};
pub use sources::expand;
pub use store::{Store, stem};
pub use upkeep::Limits;
