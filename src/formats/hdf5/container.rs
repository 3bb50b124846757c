//! Any HDF5 file as named arrays, with what NetCDF-4 and MATLAB v7.3 add in attributes.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Result, bail};
use hdf5::types::VarLenArray;
use hdf5::{Dataset, File, Group, ObjectReference1, ReferencedObject};

use super::array::Hdf5Array;
use super::strings;
use crate::formats::container::{About, Container, Entry, Listed};

/// Links can make the groups a cycle.
const MOST_VISITED: usize = 1000;
const MOST_IN_A_GROUP: usize = 300;
const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable";

struct Hdf5 {
    file: File,
    matlab: bool,
}

pub fn open(path: &Path, head: &[u8]) -> Result<Option<Box<dyn Container>>> {
    Ok(super::open(path)?.map(|file| Box::new(Hdf5 { file, matlab: head.starts_with(b"MATLAB") }) as _))
}

/// For messages from the readers of layouts.
pub(super) fn contents(file: &File) -> String {
    crate::formats::container::contents(&Hdf5 { file: file.clone(), matlab: false })
}

impl Container for Hdf5 {
    fn format(&self) -> &'static str {
        if self.matlab { "MATLAB v7.3" } else { "HDF5" }
    }

    fn listing(&self) -> Vec<Listed> {
        let (mut arrays, mut visited) = (Vec::new(), 0);
        let mut pending = VecDeque::from([Group::clone(&self.file)]);
        while let Some(group) = pending.pop_front().filter(|_| visited < MOST_VISITED) {
            for name in group.member_names().unwrap_or_default().into_iter().take(MOST_IN_A_GROUP) {
                visited += 1;
                match group.dataset(&name) {
                    Ok(dataset) if is_bare_dimension(&dataset) => {}
                    Ok(dataset) => arrays.push(self.listed(&dataset)),
                    Err(_) if self.matlab && name.starts_with('#') => {}
                    Err(_) => pending.extend(group.group(&name)),
                }
            }
        }
        arrays
    }

    fn entry(&self, name: &str) -> Result<Option<Entry>> {
        let Some(dataset) = self.file.dataset(name).ok().filter(|dataset| !is_bare_dimension(dataset)) else {
            return Ok(None);
        };
        if let Some(other) = self.matlab_other(&dataset) {
            bail!("`{name}` holds {other}, not real numbers");
        }
        let mut about = if self.matlab { About::column_major(dataset.ndim()) } else { About::default() };
        about.dimensions = dimensions(&dataset).unwrap_or_default();
        for key in crate::formats::cf::ATTRIBUTES {
            let Ok(attribute) = dataset.attr(key) else { continue };
            match strings(&dataset, key) {
                Ok(texts) => about.texts.extend([(key.to_string(), texts.join(" "))]),
                Err(_) => about.numbers.extend(attribute.read_raw().ok().map(|numbers| (key.to_string(), numbers))),
            }
        }
        Ok(Some(Entry { array: Box::new(Hdf5Array::of(&self.file, dataset, name)?), about }))
    }
}

impl Hdf5 {
    fn listed(&self, dataset: &Dataset) -> Listed {
        let mut shape = dataset.shape();
        if self.matlab {
            shape.reverse();
        }
        let kind = match (self.matlab_other(dataset), dataset.dtype().and_then(|kind| kind.to_descriptor())) {
            (Some(other), _) => other.to_owned(),
            (None, Ok(kind)) => kind.to_string(),
            (None, Err(_)) => "of an unknown type".to_owned(),
        };
        Listed { name: dataset.name().trim_start_matches('/').to_owned(), shape, kind }
    }

    /// What a MATLAB variable is, if it only looks like numbers.
    fn matlab_other(&self, dataset: &Dataset) -> Option<&'static str> {
        let class = self.matlab.then(|| strings(dataset, "MATLAB_class").ok()?.pop())??;
        let numeric =
            ["double", "single", "logical"].contains(&&*class) || class.trim_start_matches('u').starts_with("int");
        match dataset.dtype().and_then(|kind| kind.to_descriptor()) {
            _ if dataset.attr("MATLAB_empty").is_ok() => Some("nothing"),
            _ if class == "char" => Some("text"),
            _ if !numeric => Some("objects"),
            Ok(hdf5::types::TypeDescriptor::Compound(_)) => Some("complex numbers"),
            _ => None,
        }
    }
}

fn is_bare_dimension(dataset: &Dataset) -> bool {
    strings(dataset, "NAME").is_ok_and(|names| names.iter().any(|name| name.starts_with(NO_VARIABLE)))
}

/// The dimension scales that are attached to an array's axes, if each has one.
fn dimensions(dataset: &Dataset) -> Option<Vec<String>> {
    let scales = dataset.attr("DIMENSION_LIST").ok()?.read_raw::<VarLenArray<ObjectReference1>>().ok()?;
    let name = |scales: &VarLenArray<ObjectReference1>| match dataset.dereference(scales.first()?) {
        Ok(ReferencedObject::Dataset(scale)) => Some(scale.name().trim_start_matches('/').to_owned()),
        _ => None,
    };
    (scales.len() == dataset.ndim()).then(|| scales.iter().map(name).collect())?
}
