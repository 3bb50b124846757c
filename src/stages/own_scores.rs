//! A metric of the user's own: the table in which a `command` stage scored each candidate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use polars::prelude::{DataType, ParquetReader, SerReader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::Input;
use crate::formats::sheet::{self, Sheet};
use crate::metrics::Better;

const CANDIDATE: &str = "candidate";

/// A Parquet or CSV table with a row for each `candidate`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnScores {
    /// The column that holds the scores. It names the metric in the tables.
    pub column: String,
    /// Whether `lower` or `higher` scores are better.
    pub better: Better,
    /// The table, where the command writes several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<PathBuf>,
}

/// A row of the table, and where it stands in words.
struct Entry {
    place: String,
    candidate: Option<f64>,
    score: Option<f64>,
}

impl OwnScores {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.column.is_empty() && self.column != CANDIDATE, "`column` must name the column of scores");
        let inside = |file: &PathBuf| file.is_relative() && file.iter().all(|part| part != "..");
        ensure!(self.file.iter().all(inside), "`file` must lie within the command's result");
        Ok(())
    }

    /// Each of `count` candidates' scores. An empty cell and NaN are undefined.
    pub fn read(&self, command: &Input, count: usize) -> Result<Vec<Option<f64>>> {
        let path =
            self.path(command.path()).with_context(|| format!("cannot take scores from `{}`", command.name()))?;
        let entries = if has_extension(&path, "parquet") { self.parquet(&path) } else { self.csv(&path) };
        let name = path.strip_prefix(command.path())?.display();
        (entries.and_then(|entries| by_candidate(&entries, count)))
            .with_context(|| format!("cannot take scores from {name} of `{}`", command.name()))
    }

    fn path(&self, folder: &Path) -> Result<PathBuf> {
        if let Some(file) = &self.file {
            ensure!(folder.join(file).is_file(), "it wrote no {}", file.display());
            return Ok(folder.join(file));
        }
        let files = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        let mut tables = files.into_iter().filter(|path| has_extension(path, "parquet") || has_extension(path, "csv"));
        match (tables.next(), tables.next()) {
            (Some(table), None) => Ok(table),
            (None, _) => bail!("it wrote no .parquet or .csv file to $FLOWTUNE_OUT"),
            _ => bail!("it wrote several tables: name one as `file`"),
        }
    }

    fn parquet(&self, path: &Path) -> Result<Vec<Entry>> {
        let table = ParquetReader::new(std::fs::File::open(path)?).finish()?;
        let numbers = |name: &str| {
            let names = || table.columns().iter().map(|column| column.name().as_str()).collect::<Vec<_>>().join("`, `");
            let column =
                table.column(name).ok().with_context(|| format!("it has no column `{name}`, only `{}`", names()))?;
            ensure!(column.dtype().is_primitive_numeric(), "the column `{name}` holds {}, not numbers", column.dtype());
            Ok(column.cast(&DataType::Float64)?.f64()?.iter().collect::<Vec<_>>())
        };
        let rows = numbers(CANDIDATE)?.into_iter().zip(numbers(&self.column)?).zip(1..);
        Ok(rows.map(|((candidate, score), row)| Entry { place: format!("row {row}"), candidate, score }).collect())
    }

    fn csv(&self, path: &Path) -> Result<Vec<Entry>> {
        let entry = |sheet::Row { line, cells: [candidate, score] }: sheet::Row<2>| {
            // Rust's own parser takes `nan` and `inf`. R writes `NA`.
            let value = score.parse().ok().or_else(|| sheet::number(&score));
            ensure!(value.is_some() || ["", "NA"].contains(&score.as_str()), "line {line}: `{score}` is not a number");
            Ok(Entry { place: format!("line {line}"), candidate: sheet::number(&candidate), score: value })
        };
        Sheet::read(path, [CANDIDATE, &self.column])?.rows.into_iter().map(entry).collect()
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn by_candidate(entries: &[Entry], count: usize) -> Result<Vec<Option<f64>>> {
    let mut found: Vec<Option<&Entry>> = vec![None; count];
    for entry in entries {
        let number = entry.candidate.filter(|number| number.fract() == 0.0 && (0.0..count as f64).contains(number));
        let number = number.with_context(|| {
            format!("{}: `{CANDIDATE}` must be a whole number from 0 to {}", entry.place, count - 1)
        })?;
        if let Some(earlier) = found[number as usize].replace(entry) {
            bail!("candidate {number} is scored twice, in {} and {}", earlier.place, entry.place);
        }
    }
    if let Some(first) = found.iter().position(Option::is_none) {
        let missing = found.iter().filter(|entry| entry.is_none()).count();
        bail!("candidate {first} has no row ({missing} of {count} have none). Give an undefined score as null or NaN");
    }
    Ok(found.into_iter().flatten().map(|entry| entry.score.filter(|score| !score.is_nan())).collect())
}
