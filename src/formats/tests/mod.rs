//! Whole files through a [`Collection`], and back out of the fields that it writes.

mod arrangement;
mod faults;
mod published;

use std::path::{Path, PathBuf};

use anyhow::Result;
use hdf5::H5Type;
use tempfile::TempDir;

use super::{Collection, Dim, NamedFile, OneOrEach, Request};
use crate::fields::{Fields, Role, Tile};
use crate::tables::{self, StatsRow};

struct Ingested {
    fields: Fields,
    stats: Vec<StatsRow>,
    notes: Vec<String>,
    _folder: TempDir,
}

impl Ingested {
    fn values(&self, role: Role, trajectory: usize, step: usize) -> Vec<f32> {
        self.fields.read(role, trajectory, step, &Tile::whole(&self.fields.layout.geometry.shape())).unwrap()
    }
}

fn ingest(paths: &[PathBuf], request: &Request) -> Result<Ingested> {
    let named =
        |path: &PathBuf| NamedFile { path: path.clone(), name: path.file_name().unwrap().display().to_string() };
    let folder = tempfile::tempdir()?;
    let collection = Collection::survey(paths.iter().map(named).collect(), request)?;
    collection.convert(folder.path(), None, &|_| Ok(()))?;
    let (fields, stats) = (Fields::open(folder.path())?, tables::read(folder.path())?);
    Ok(Ingested { fields, stats, notes: collection.notes().to_vec(), _folder: folder })
}

fn request(variable: &str, axes: &[Dim]) -> Request {
    Request { variables: vec![variable.into()], axes: Some(OneOrEach::One(axes.to_vec())), ..Request::default() }
}

#[track_caller]
fn assert_refused(paths: &[PathBuf], request: &Request, words: &[&str]) {
    let message = format!("{:#}", ingest(paths, request).err().expect("it was accepted"));
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}

/// Adds an array to a file, which is made if need be.
fn write<T: H5Type>(path: &Path, name: &str, shape: &[usize], values: &[T]) -> PathBuf {
    let file = hdf5::File::append(path).unwrap();
    file.new_dataset::<T>().shape(shape).create(name).unwrap().write_raw(values).unwrap();
    path.to_owned()
}
