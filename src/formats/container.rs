//! Files that hold named arrays and leave their meaning to the user: the formats, and what they have in common.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::array::Array;
use super::raw::RawArray;
use super::{hdf5, list, matlab, netcdf, numpy, torch};

/// The name of an array that its file gives none.
pub const UNNAMED: &str = "values";

/// Opens a file, given its first 128 bytes, or gives `None` for a file of another format.
type Opener = fn(&Path, &[u8]) -> Result<Option<Box<dyn Container>>>;

#[rustfmt::skip]
pub const CONTAINERS: &[(&str, Opener)] = &[
    ("NetCDF-3", netcdf::open),
    ("MATLAB v5", matlab::open),
    ("PyTorch", torch::open),
    ("NumPy", numpy::open),
    ("HDF5 (with NetCDF-4 and MATLAB v7.3)", hdf5::container::open),
];

pub trait Container {
    fn format(&self) -> &'static str;

    /// Its arrays; of a great many, the first.
    fn listing(&self) -> Vec<Listed>;

    /// `None` if it has no such array.
    fn entry(&self, name: &str) -> Result<Option<Entry>>;
}

#[derive(Clone)]
pub struct Listed {
    pub name: String,
    /// As the program that wrote it shows it.
    pub shape: Vec<usize>,
    /// The type of its values.
    pub kind: String,
}

pub struct Entry {
    pub array: Box<dyn Array>,
    pub about: About,
}

#[derive(Clone, Default)]
pub struct About {
    /// For each stored axis, its place in the listed shape. Empty if they are in the same order.
    pub order: Vec<usize>,
    pub texts: BTreeMap<String, String>,
    pub numbers: BTreeMap<String, Vec<f64>>,
    /// The names of the axes, in NetCDF. An array of the same name holds an axis's coordinates.
    pub dimensions: Vec<String>,
}

impl About {
    /// Of an array whose first axis is the fastest.
    pub fn column_major(rank: usize) -> Self {
        Self { order: (0..rank).rev().collect(), ..Self::default() }
    }
}

impl Entry {
    pub fn listed_shape(&self) -> Vec<usize> {
        let mut shape = self.array.shape().to_vec();
        self.about.order.iter().zip(self.array.shape()).for_each(|(&place, &length)| shape[place] = length);
        shape
    }
}

pub fn open(path: &Path) -> Result<Option<Box<dyn Container>>> {
    let head = super::raw::Extent::whole(path)?.head(128)?;
    CONTAINERS.iter().find_map(|(_, open)| open(path, &head).transpose()).transpose()
}

/// An array, or an error that lists those that are there.
pub fn require(container: &dyn Container, name: &str) -> Result<Entry> {
    let entry = container.entry(name).map_err(|error| anyhow!("{error:#}; it holds {}", contents(container)))?;
    entry.with_context(|| format!("it has no array `{name}`; it holds {}", contents(container)))
}

/// The first arrays in a file with their shapes and types, for messages.
pub fn contents(container: &dyn Container) -> String {
    const SHOWN: usize = 20;
    let arrays = container.listing();
    let shown =
        list(arrays.iter().take(SHOWN).map(|Listed { name, shape, kind }| format!("`{name}` {shape:?} {kind}")));
    match arrays.len() {
        0 => "no arrays".to_owned(),
        1..=SHOWN => shown,
        _ => shown + " and more",
    }
}

/// A container whose arrays are all described when it is opened.
pub struct Directory {
    format: &'static str,
    members: Vec<(Listed, Option<(RawArray, About)>)>,
}

impl Directory {
    pub fn new(format: &'static str) -> Self {
        Self { format, members: Vec::new() }
    }

    pub fn add(&mut self, name: &str, array: RawArray, about: About) {
        let shape = Entry { array: Box::new(array.clone()), about: about.clone() }.listed_shape();
        self.members.push((Listed { name: name.to_owned(), shape, kind: array.kind() }, Some((array, about))));
    }

    /// Lists something that holds no real numbers.
    pub fn add_other(&mut self, name: &str, shape: Vec<usize>, kind: &str) {
        self.members.push((Listed { name: name.to_owned(), shape, kind: kind.to_owned() }, None));
    }
}

impl Container for Directory {
    fn format(&self) -> &'static str {
        self.format
    }

    fn listing(&self) -> Vec<Listed> {
        self.members.iter().map(|member| member.0.clone()).collect()
    }

    fn entry(&self, name: &str) -> Result<Option<Entry>> {
        let Some((listed, array)) = self.members.iter().find(|member| member.0.name == name) else { return Ok(None) };
        let (array, about) =
            array.clone().with_context(|| format!("`{name}` holds {}, not real numbers", listed.kind))?;
        Ok(Some(Entry { array: Box::new(array), about }))
    }
}
