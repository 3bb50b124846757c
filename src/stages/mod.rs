//! One file per stage kind: its parameters, and glue to the layers below.

mod checks;
pub mod command;
pub mod download;
pub mod dpo;
mod entrants;
pub mod evaluate;
pub mod fit;
pub mod import;
pub mod ingest;
mod labels;
mod named;
mod needs;
mod own_scores;
pub mod ppo;
pub mod pretrain;
mod produced;
pub mod rank;
pub mod report;
pub mod sample;
pub mod simulate;
pub mod split;
mod training;
mod weights;

use crate::engine::Entry;

/// Every kind of stage. The kind `x` lives in `x.rs`.
#[rustfmt::skip]
pub const KINDS: &[Entry] = &[
    Entry::of::<download::Download>(),
    Entry::of::<simulate::Simulate>(),
    Entry::of::<ingest::Ingest>(),
    Entry::of::<split::Split>(),
    Entry::of::<pretrain::Pretrain>(),
    Entry::of::<import::Import>(),
    Entry::of::<sample::Sample>(),
    Entry::of::<rank::Rank>(),
    Entry::of::<fit::Fit>(),
    Entry::of::<dpo::Dpo>(),
    Entry::of::<ppo::Ppo>(),
    Entry::of::<evaluate::Evaluate>(),
    Entry::of::<report::Report>(),
    Entry::of::<command::Command>(),
];
