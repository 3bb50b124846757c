//! Reads a table from a result's folder, and streams one into it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::row::Row;

const BATCH_ROWS: usize = 8192;

pub fn path<R: Row>(folder: &Path) -> PathBuf {
    folder.join(format!("{}.parquet", R::NAME))
}

pub fn read<R: Row>(folder: &Path) -> Result<Vec<R>> {
    let path = path::<R>(folder);
    let read = || -> Result<Vec<R>> {
        let mut rows = Vec::new();
        for batch in
            ParquetRecordBatchReaderBuilder::try_new(File::open(&path)?)?.with_batch_size(BATCH_ROWS).build()?
        {
            rows.append(&mut R::from_batch(&batch?)?);
        }
        Ok(rows)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn write<R: Row>(folder: &Path, rows: impl IntoIterator<Item = R>) -> Result<()> {
    let mut writer = Writer::create(folder)?;
    writer.extend(rows)?;
    writer.finish()
}

pub struct Writer<R> {
    file: ArrowWriter<File>,
    schema: SchemaRef,
    pending: Vec<R>,
}

impl<R: Row> Writer<R> {
    pub fn create(folder: &Path) -> Result<Self> {
        let schema = Arc::new(Schema::new(R::columns().into_iter().map(|column| column.field).collect::<Vec<_>>()));
        let file = File::create(path::<R>(folder)).with_context(Self::failure)?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self { file: ArrowWriter::try_new(file, schema.clone(), Some(properties))?, schema, pending: Vec::new() })
    }

    pub fn extend(&mut self, rows: impl IntoIterator<Item = R>) -> Result<()> {
        for row in rows {
            self.pending.push(row);
            if self.pending.len() == BATCH_ROWS {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.file.close().map(drop).with_context(Self::failure)
    }

    fn flush(&mut self) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), R::to_arrays(&self.pending))?;
        self.pending.clear();
        self.file.write(&batch).with_context(Self::failure)
    }

    fn failure() -> String {
        format!("cannot write {}.parquet", R::NAME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{FrameRow, StatsRow};

    #[test]
    fn rows_survive_a_round_trip_across_batches() {
        let folder = tempfile::tempdir().unwrap();
        let row = |index: usize| StatsRow {
            variable: format!("é\"{index}"),
            shape: (0..index % 3).collect(),
            mean: index.is_multiple_of(2).then_some(index as f64 / 7.0),
            ..StatsRow::default()
        };
        for count in [0, 1, BATCH_ROWS, BATCH_ROWS + 5] {
            write(folder.path(), (0..count).map(row)).unwrap();
            assert_eq!(read::<StatsRow>(folder.path()).unwrap(), (0..count).map(row).collect::<Vec<_>>());
        }
    }

    #[test]
    fn another_table_is_refused_by_the_missing_column() {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), [StatsRow::default()]).unwrap();
        std::fs::rename(path::<StatsRow>(folder.path()), path::<FrameRow>(folder.path())).unwrap();
        let error = format!("{:#}", read::<FrameRow>(folder.path()).unwrap_err());
        assert!(error.contains("frames.parquet") && error.contains("no column `trajectory`"), "{error}");
    }
}
