//! One file per stage kind: its parameters, and glue to the layers below.

pub mod command;
pub mod ingest;
pub mod report;
pub mod simulate;

use crate::engine::Entry;

/// Every kind of stage. The kind `x` lives in `x.rs`.
#[rustfmt::skip]
pub const KINDS: &[Entry] = &[
    Entry::of::<simulate::Simulate>(),
    Entry::of::<ingest::Ingest>(),
    Entry::of::<report::Report>(),
    Entry::of::<command::Command>(),
];
