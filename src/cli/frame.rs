//! Opens Parquet tables with Polars, and prints them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use polars::prelude::*;

const PREVIEW_ROWS: u32 = 5;
/// Longer lists, such as an example's values, would fill the screen.
const MOST_ITEMS: usize = 8;

/// The name and path of each table in a result's folder.
pub fn tables_in(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut tables = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(name) =
            entry.file_name().to_string_lossy().strip_suffix(".parquet").filter(|_| entry.path().is_file())
        {
            tables.push((name.to_owned(), entry.path()));
        }
    }
    tables.sort();
    Ok(tables)
}

pub fn scan(path: &Path) -> Result<LazyFrame> {
    let literal =
        ScanArgsParquet { glob: false, hive_options: polars::io::HiveOptions::new_disabled(), ..Default::default() };
    Ok(LazyFrame::scan_parquet(PlRefPath::try_from_path(path)?, literal)?)
}

/// The schema and the first rows of each table in a result's folder.
pub fn preview(out: &mut dyn Write, folder: &Path) -> Result<()> {
    for (name, path) in tables_in(folder)? {
        let count = ParquetReader::new(std::fs::File::open(&path)?).num_rows();
        match count
            .map_err(Into::into)
            .and_then(|count| anyhow::Ok((count, scan(&path)?.limit(PREVIEW_ROWS).collect()?)))
        {
            Ok((count, rows)) => {
                writeln!(out, "\n{name}.parquet: {}", super::text::count(count, "row"))?;
                let types = rows.columns().iter().map(|column| column.dtype().to_string()).collect();
                aligned(out, "  ", &rows, Some(types))?;
            }
            Err(error) => writeln!(out, "\n{name}.parquet cannot be read: {error:#}")?,
        }
    }
    Ok(())
}

/// Every row, with the columns lined up.
pub fn print(out: &mut dyn Write, indent: &str, rows: &DataFrame) -> Result<()> {
    aligned(out, indent, rows, None)
}

/// Lists become text, which CSV can hold. Text that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn csv(out: &mut dyn Write, rows: &DataFrame) -> Result<()> {
    let inert =
        |text: String| if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text };
    let column = |column: &Column| {
        if !column.dtype().is_nested() && !column.dtype().is_string() {
            return column.clone();
        }
        let values = column.as_materialized_series().rechunk();
        let texts: Vec<_> =
            values.iter().map(|value| (!value.is_null()).then(|| inert(cell(&value, usize::MAX)))).collect();
        Column::new(column.name().clone(), texts)
    };
    Ok(CsvWriter::new(out).finish(&mut DataFrame::new(rows.height(), rows.columns().iter().map(column).collect())?)?)
}

fn aligned(out: &mut dyn Write, indent: &str, rows: &DataFrame, types: Option<Vec<String>>) -> Result<()> {
    let mut columns = Vec::new();
    for (index, column) in rows.columns().iter().enumerate() {
        let mut texts = vec![column.name().to_string()];
        texts.extend(types.iter().map(|types| types[index].clone()));
        texts.extend(column.as_materialized_series().rechunk().iter().map(|value| cell(&value, MOST_ITEMS)));
        columns.push((texts.iter().map(|text| text.chars().count()).max().unwrap_or(0), texts));
    }
    for line in 0..columns.first().map_or(0, |(_, texts)| texts.len()) {
        let cells: String = columns.iter().map(|(width, texts)| format!("{:width$}  ", texts[line])).collect();
        writeln!(out, "{indent}{}", cells.trim_end())?;
    }
    Ok(())
}

/// Numbers keep every digit.
fn cell(value: &AnyValue, most_items: usize) -> String {
    match value {
        AnyValue::Float32(number) => format!("{number:?}"),
        AnyValue::Float64(number) => format!("{number:?}"),
        AnyValue::List(items) if items.len() > most_items => format!("[{} values]", items.len()),
        AnyValue::List(items) => {
            format!("[{}]", items.rechunk().iter().map(|item| cell(&item, most_items)).collect::<Vec<_>>().join(", "))
        }
        other => other.str_value().into_owned(),
    }
}
