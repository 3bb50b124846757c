//! An HDF5 dataset as an [`Array`].

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_buffer::{ArrowNativeType, Buffer};
use hdf5::filters::Filter;
use hdf5::types::{FloatSize, IntSize, TypeDescriptor};
use hdf5::{Dataset, File, H5Type, Hyperslab, SliceOrIndex};
use ndarray::IxDyn;

use super::container::contents;
use super::deflate::Deflated;
use crate::fields::Storage;
use crate::formats::array::{Array, Number};
use crate::formats::raw::{Element, Extent, RawArray};

pub struct Hdf5Array {
    pub dataset: Dataset,
    shape: Vec<usize>,
    chunk: Option<Vec<usize>>,
    number: Number,
    /// Made at the first read, as most arrays are opened only to be described.
    direct: OnceLock<Direct>,
}

/// How values are read past the library, which holds one lock for the whole process.
enum Direct {
    Plain(RawArray),
    Deflated(Deflated),
    No,
}

impl Hdf5Array {
    pub fn open(file: &File, name: &str) -> Result<Self> {
        let dataset = file.dataset(name).map_err(|error| {
            let cause = if file.link_exists(name) { format!(" that can be opened ({error})") } else { String::new() };
            anyhow!("it has no array `{name}`{cause}; it holds {}", contents(file))
        })?;
        Self::of(file, dataset, name)
    }

    pub fn of(file: &File, dataset: Dataset, name: &str) -> Result<Self> {
        let storage = dataset.dcpl()?;
        ensure!(
            dataset.filename() == file.filename()
                && storage.external().is_empty()
                && storage.layout() != hdf5::dataset::Layout::Virtual,
            "the values of `{name}` are in another file, where the cache would not see them change: ingest that file"
        );
        for filter in storage.get_filters().with_context(|| format!("`{name}` has a filter that cannot be read"))? {
            if !filter.decode_enabled() {
                let filter =
                    if let Filter::SZip(..) = filter { "szip".into() } else { format!("filter {}", filter.id()) };
                bail!("`{name}` is compressed with {filter}, which cannot be read: convert it by `h5repack -f GZIP=1`");
            }
        }
        let descriptor = dataset.dtype()?.to_descriptor().with_context(|| format!("`{name}` does not hold numbers"))?;
        let number = match descriptor {
            TypeDescriptor::Unsigned(IntSize::U1) => Number::Narrow(Storage::U8),
            TypeDescriptor::Integer(IntSize::U1) | TypeDescriptor::Boolean => Number::Narrow(Storage::I8),
            TypeDescriptor::Unsigned(IntSize::U2) => Number::Narrow(Storage::U16),
            TypeDescriptor::Integer(IntSize::U2) => Number::Narrow(Storage::I16),
            TypeDescriptor::Float(FloatSize::U2) => Number::Narrow(Storage::F16),
            TypeDescriptor::Float(FloatSize::U4) => Number::Narrow(Storage::F32),
            TypeDescriptor::Unsigned(_) | TypeDescriptor::Integer(_) | TypeDescriptor::Float(_) => Number::Wide,
            other => bail!("`{name}` holds {other}, not real numbers"),
        };
        Ok(Self { shape: dataset.shape(), chunk: storage.chunk(), number, dataset, direct: OnceLock::new() })
    }

    fn plain<T: H5Type>(&self, element: Element) -> Option<RawArray> {
        // For a small array, opening the file again costs more than it saves.
        let worth_it = self.dataset.storage_size() >= 1 << 20 && self.dataset.dtype().ok()?.is::<T>();
        let offset = self.dataset.offset().filter(|_| worth_it)?;
        let array =
            RawArray::dense(Extent::whole(self.dataset.filename().as_ref()).ok()?, offset, element, self.shape.clone());
        Some(array.ok()?.big_endian(cfg!(target_endian = "big")))
    }

    fn read_as<T: H5Type + ArrowNativeType>(&self, element: Element, ranges: &[Range<usize>]) -> Result<Buffer> {
        let direct = || {
            let deflated = || Deflated::index::<T>(&self.dataset).map(Direct::Deflated);
            self.plain::<T>(element).map(Direct::Plain).or_else(deflated).unwrap_or(Direct::No)
        };
        match self.direct.get_or_init(direct) {
            Direct::Plain(array) => return array.read(ranges),
            Direct::Deflated(chunks) => return chunks.read(ranges),
            Direct::No => {}
        }
        let selection = Hyperslab::from(ranges.iter().cloned().map(SliceOrIndex::from).collect::<Vec<_>>());
        let values = self.dataset.read_slice::<T, _, IxDyn>(selection)?;
        Ok(Buffer::from_vec(values.into_raw_vec_and_offset().0))
    }
}

impl Array for Hdf5Array {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn number(&self) -> Number {
        self.number
    }

    fn chunk(&self) -> Option<&[usize]> {
        self.chunk.as_deref()
    }

    fn read(&self, ranges: &[Range<usize>]) -> Result<Buffer> {
        match self.number {
            Number::Narrow(Storage::U8) => self.read_as::<u8>(Element::U8, ranges),
            Number::Narrow(Storage::I8) => self.read_as::<i8>(Element::I8, ranges),
            Number::Narrow(Storage::U16) => self.read_as::<u16>(Element::U16, ranges),
            Number::Narrow(Storage::I16) => self.read_as::<i16>(Element::I16, ranges),
            Number::Narrow(Storage::F16) => self.read_as::<half::f16>(Element::F16, ranges),
            Number::Narrow(Storage::F32) => self.read_as::<f32>(Element::F32, ranges),
            Number::Wide => self.read_as::<f64>(Element::F64, ranges),
        }
    }
}
