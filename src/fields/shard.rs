//! Arrays in an uncompressed Arrow IPC file, a row each: written as a stream, read by mapping.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, RecordBatch, make_array};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_data::ArrayData;
use arrow_ipc::Block;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, Field, Schema};

use super::encoding::Encoding;

const BATCH_BYTES: usize = 4 << 20;
/// After this many batches the disk is told to start on them, so that it works while the next are made.
const BATCHES_PER_SYNC: usize = 8;
const ROWS_PER_BATCH: &str = "rows_per_batch";
/// The footer's length and the closing magic bytes.
const TRAILER_BYTES: usize = 10;

/// A column of flat arrays. Its shape and encoding are in the column's metadata, so that other tools can decode it.
pub struct ShardColumn {
    pub name: String,
    pub shape: Vec<usize>,
    pub encoding: Encoding,
}

impl ShardColumn {
    fn length(&self) -> usize {
        self.shape.iter().product()
    }

    fn bytes(&self) -> usize {
        self.length() * self.encoding.storage.bytes()
    }

    fn field(&self) -> Result<Field> {
        let length = i32::try_from(self.length())
            .ok()
            .with_context(|| format!("a frame of `{}` has more than 2³¹ values: crop or coarsen it", self.name))?;
        let Encoding { storage, scale, offset, missing } = self.encoding;
        let mut metadata = HashMap::from([
            ("shape".to_owned(), format!("{:?}", self.shape)),
            ("scale".to_owned(), scale.to_string()),
            ("offset".to_owned(), offset.to_string()),
        ]);
        metadata.extend(missing.map(|code| ("missing".to_owned(), code.to_string())));
        let list = DataType::new_fixed_size_list(storage.data_type(), length, false);
        Ok(Field::new(&self.name, list, false).with_metadata(metadata))
    }

    fn array(&self, bytes: Buffer) -> Result<ArrayRef> {
        let storage = self.encoding.storage;
        let values = ArrayData::builder(storage.data_type()).len(bytes.len() / storage.bytes()).add_buffer(bytes);
        let item = Arc::new(Field::new_list_field(storage.data_type(), false));
        Ok(Arc::new(FixedSizeListArray::try_new(item, self.length() as i32, make_array(values.build()?), None)?))
    }
}

pub struct ShardWriter {
    file: FileWriter<BufWriter<File>>,
    path: PathBuf,
    columns: Vec<(ShardColumn, MutableBuffer)>,
    rows_per_batch: usize,
    rows: usize,
    syncing: Option<JoinHandle<std::io::Result<()>>>,
}

impl ShardWriter {
    pub fn create(path: &Path, columns: Vec<ShardColumn>) -> Result<Self> {
        let rows_per_batch = BATCH_BYTES.div_ceil(columns.iter().map(ShardColumn::bytes).sum::<usize>().max(1));
        let fields = columns.iter().map(ShardColumn::field).collect::<Result<Vec<_>>>()?;
        let metadata = HashMap::from([(ROWS_PER_BATCH.to_owned(), rows_per_batch.to_string())]);
        let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self {
            file: FileWriter::try_new_buffered(file, &Schema::new(fields).with_metadata(metadata))?,
            path: path.to_owned(),
            columns: columns.into_iter().map(|column| (column, MutableBuffer::new(0))).collect(),
            rows_per_batch,
            rows: 0,
            syncing: None,
        })
    }

    /// Adds a row, given as each column's stored bytes, and returns its number.
    pub fn push(&mut self, row: &[&[u8]]) -> Result<usize> {
        ensure!(row.len() == self.columns.len(), "a row has {} arrays, not {}", row.len(), self.columns.len());
        for ((column, pending), bytes) in self.columns.iter_mut().zip(row) {
            ensure!(bytes.len() == column.bytes(), "an array of `{}` lacks the shape {:?}", column.name, column.shape);
            pending.extend_from_slice(bytes);
        }
        self.rows += 1;
        if self.rows.is_multiple_of(self.rows_per_batch) {
            self.flush()?;
        }
        if self.rows.is_multiple_of(BATCHES_PER_SYNC * self.rows_per_batch)
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.await_sync()?;
            let file = self.file.get_ref().get_ref().try_clone()?;
            self.syncing = Some(std::thread::spawn(move || file.sync_data()));
        }
        Ok(self.rows - 1)
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.rows.is_multiple_of(self.rows_per_batch) {
            self.flush()?;
        }
        self.file.finish().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.await_sync()
    }

    fn await_sync(&mut self) -> Result<()> {
        let synced = self.syncing.take().map_or(Ok(()), |thread| thread.join().expect("a sync does not panic"));
        synced.with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn flush(&mut self) -> Result<()> {
        let arrays = self.columns.iter_mut().map(|(column, pending)| column.array(std::mem::take(pending).into()));
        let batch = RecordBatch::try_new(self.file.schema().clone(), arrays.collect::<Result<_>>()?)?;
        self.file.write(&batch).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

pub struct ShardReader {
    mapped: Buffer,
    decoder: FileDecoder,
    rows_per_batch: usize,
    /// Each batch's place in the file and, once it has been read, its columns.
    batches: Vec<(Block, OnceLock<Columns>)>,
}

/// Each column's bytes, and its bytes per row.
type Columns = Vec<(Buffer, usize)>;

impl ShardReader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::map(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn map(path: &Path) -> Result<Self> {
        // SAFETY: shards are published read-only and never changed, so the mapping cannot change under us.
        let mapped = Buffer::from(bytes::Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?)? }));
        let (body, trailer) = mapped.split_last_chunk::<TRAILER_BYTES>().context("it is cut short")?;
        let footer_start = body.len().checked_sub(read_footer_length(*trailer)?).context("it is cut short")?;
        let footer = arrow_ipc::root_as_footer(&body[footer_start..]).map_err(anyhow::Error::msg)?;
        let schema = arrow_ipc::convert::try_fb_to_schema(footer.schema().context("it has no schema")?)?;
        let rows_per_batch = schema.metadata().get(ROWS_PER_BATCH).context("flowtune did not write it")?.parse()?;
        let batches = footer.recordBatches().iter().flatten().map(|&block| (block, OnceLock::new())).collect();
        let decoder = FileDecoder::new(Arc::new(schema), footer.version());
        Ok(Self { mapped, decoder, rows_per_batch, batches })
    }

    /// The stored bytes of one array.
    pub fn bytes(&self, row: usize, column: usize) -> Result<&[u8]> {
        let (block, decoded) = self.batches.get(row / self.rows_per_batch).with_context(|| format!("no row {row}"))?;
        let columns = match decoded.get() {
            Some(columns) => columns,
            None => {
                let columns = self.decode(block)?;
                decoded.get_or_init(|| columns)
            }
        };
        let (bytes, length) = &columns[column];
        bytes.chunks_exact(*length).nth(row % self.rows_per_batch).with_context(|| format!("no row {row}"))
    }

    fn decode(&self, block: &Block) -> Result<Columns> {
        let length = block.bodyLength() as usize + block.metaDataLength() as usize;
        let message = self.mapped.slice_with_length(block.offset() as usize, length);
        let batch = self.decoder.read_record_batch(block, &message)?.context("a batch is empty")?;
        let column = |lists: &ArrayRef| {
            let values = lists.as_fixed_size_list().values().to_data();
            let row_bytes = values.len() / lists.len() * values.data_type().primitive_width().unwrap_or(1);
            (values.buffers()[0].clone(), row_bytes)
        };
        Ok(batch.columns().iter().map(column).collect())
    }
}
