//! `flowtune query FILE "SQL"`: SQL over a run's tables.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use polars::prelude::*;
use polars::sql::SQLContext;

use super::frame;
use crate::engine::{Problem, Store};

#[derive(Args)]
pub struct Query {
    /// The pipeline file
    file: PathBuf,
    /// The query. Tables are named <stage>_<table>, such as evaluate_metrics
    sql: String,
    /// A past run, in place of the one that the run folder shows
    #[arg(long)]
    run: Option<String>,
    /// How to write the rows [default: by the extension of --output, else text]
    #[arg(long)]
    format: Option<Format>,
    /// A file to write, in place of standard output
    #[arg(long, short)]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Csv,
    Parquet,
}

impl Query {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let mut rows = self.answer()?;
        let by_extension = || Format::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        let mut bytes = Vec::new();
        match self.format.or_else(by_extension).unwrap_or(Format::Text) {
            Format::Text => frame::print(&mut bytes, "", &rows)?,
            Format::Csv => frame::csv(&mut bytes, &rows)?,
            Format::Parquet => {
                ParquetWriter::new(&mut bytes).with_compression(ParquetCompression::Snappy).finish(&mut rows)?;
            }
        }
        match &self.output {
            Some(path) => std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display())),
            None => Ok(out.write_all(&bytes)?),
        }
    }

    fn answer(&self) -> Result<DataFrame> {
        let mut tables: std::collections::BTreeMap<String, Vec<LazyFrame>> = Default::default();
        for (name, folder) in Store::open()?.results(&self.file, self.run.as_deref())? {
            let (stage, variant) =
                name.split_once('@').map_or((name.as_str(), None), |(stage, variant)| (stage, Some(variant)));
            for (table, path) in frame::tables_in(&folder)? {
                tables.entry(format!("{stage}_{table}")).or_default().push(with_variant(&path, variant)?);
            }
        }
        let mut context = SQLContext::new();
        for (name, variants) in &tables {
            context.register(name, concat(variants, UnionArgs::default())?);
        }
        match context.execute(&self.sql).and_then(LazyFrame::collect) {
            Ok(rows) => Ok(rows),
            Err(error) => {
                let names = tables.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                // After its first paragraph, Polars prints its whole plan.
                let cause = error.to_string().split("\n\n").next().unwrap_or_default().to_owned();
                bail!(Problem::new(format!("the query failed: {cause}")).help(format!("the tables are {names}")))
            }
        }
    }
}

/// A stage that a sweep repeats has one table, with a column that tells its variants apart.
fn with_variant(path: &Path, variant: Option<&str>) -> Result<LazyFrame> {
    Ok(frame::scan(path)?.with_columns(Vec::from_iter(variant.map(|variant| lit(variant).alias("variant")))))
}
