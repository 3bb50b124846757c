//! The Parquet tables that stages exchange. A table is a Rust struct: its fields are the columns, and their
//! comments are the descriptions in `schemas/tables.json`.

mod cell;
mod data;
mod evidence;
mod file;
mod row;
mod tuning;

pub use data::{FrameRow, StatsRow, WindowRow};
pub use evidence::{ComparisonRow, ExampleRow, MetricRow, ModelRow, RobustnessRow, ScoreRow, SpectrumRow, VerdictRow};
pub use file::{Writer, path, read, write};
pub use row::Row;
pub use tuning::{
    AgreementRow, BlendRow, CandidateRow, HistoryRow, ImportedRow, PreferenceRow, ResidualRow, WeightRow,
};

/// Every table and column, as JSON Schema.
pub fn describe() -> serde_json::Value {
    let tables = [
        row::describe::<StatsRow>(),
        row::describe::<FrameRow>(),
        row::describe::<WindowRow>(),
        row::describe::<HistoryRow>(),
        row::describe::<ImportedRow>(),
        row::describe::<CandidateRow>(),
        row::describe::<ScoreRow>(),
        row::describe::<PreferenceRow>(),
        row::describe::<AgreementRow>(),
        row::describe::<WeightRow>(),
        row::describe::<BlendRow>(),
        row::describe::<ResidualRow>(),
        row::describe::<RobustnessRow>(),
        row::describe::<MetricRow>(),
        row::describe::<ComparisonRow>(),
        row::describe::<VerdictRow>(),
        row::describe::<ModelRow>(),
        row::describe::<SpectrumRow>(),
        row::describe::<ExampleRow>(),
    ];
    serde_json::json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A row of each of flowtune's Parquet tables",
        "$defs": serde_json::Map::from_iter(tables),
    })
}
