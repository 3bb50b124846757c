//! BLASTNet (Chung et al., 2023): an `info.json` that names a file of bare f32, z fastest, for each variable and time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::array::{Array, numbers, stacked};
use super::files::{NamedFile, below, may_be_text};
use super::raw::{Element, Extent, RawArray};
use super::request::Request;
use super::source::Dim::{self, Time, Trajectory, X, Y, Z};
use super::source::{Field, Label, Source};
use crate::fields::{Boundary, Role, Variable};

const MOST_BYTES: u64 = 64 << 20;
const VELOCITY: [(&str, Dim); 6] = [("UX", X), ("UY", Y), ("UZ", Z), ("UX_ms-1", X), ("UY_ms-1", Y), ("UZ_ms-1", Z)];
const UNITS: [(&str, &str); 4] = [("_ms-1", "m/s"), ("_Pa", "Pa"), ("_K", "K"), ("_kgm-3", "kg/m³")];

pub struct Info {
    folder: PathBuf,
    global: Map<String, Value>,
    snapshots: Vec<Snapshot>,
}

struct Snapshot {
    /// A file may list several simulations.
    case: Option<String>,
    time: Option<f64>,
    /// By variable.
    files: BTreeMap<String, String>,
}

impl Info {
    /// `None` for a file that is not a JSON object with `global` and `local`.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        if !may_be_text(path) {
            return Ok(None);
        }
        let file = Extent::whole(path)?;
        let head = String::from_utf8_lossy(&file.head(64)?).into_owned();
        if file.length > MOST_BYTES || !head.trim_start_matches('\u{feff}').trim_start().starts_with('{') {
            return Ok(None);
        }
        let bytes = std::fs::read(path)?;
        let json: Value = serde_json::from_str(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
            .context("it is not valid JSON")?;
        let (Some(global), Some(local)) = (json["global"].as_object(), json["local"].as_array()) else {
            return Ok(None);
        };
        // One key for all, as a count of steps and a time in seconds do not mix.
        let clock = ["time [s]", "time", "time step"]
            .into_iter()
            .find(|&key| local.iter().all(|entry| number(&entry[key]).is_some()));
        let snapshot = |entry: &Value| {
            let file = |(key, path): (&String, &Value)| {
                Some((key.strip_suffix("filename")?.trim_end_matches([' ', '_']).to_owned(), path.as_str()?.to_owned()))
            };
            Snapshot {
                case: entry["Case"].as_str().map(str::to_owned),
                time: clock.and_then(|key| number(&entry[key])),
                files: entry.as_object().into_iter().flatten().filter_map(file).collect(),
            }
        };
        Ok(Some(Self {
            folder: path.with_file_name(""),
            global: global.clone(),
            snapshots: local.iter().map(snapshot).collect(),
        }))
    }

    /// The files that it names. One that is absent is an error only when it is wanted.
    pub fn files(&self) -> Vec<PathBuf> {
        let grids = [X, Y, Z].into_iter().filter_map(|dim| self.grid(&dim.to_string())?.as_str());
        let names = self.snapshots.iter().flat_map(|snapshot| snapshot.files.values().map(String::as_str)).chain(grids);
        names.filter_map(|name| below(&self.folder, name).ok()).collect()
    }

    fn grid(&self, key: &str) -> Option<&Value> {
        self.global.get("grid")?.get(key)
    }

    fn shape(&self) -> Result<Vec<usize>> {
        let length = |value| number(value).filter(|length| (1.0..1e9).contains(length) && length.fract() == 0.0);
        let lengths =
            self.global.get("Nxyz").and_then(Value::as_array).filter(|lengths| (1..=3).contains(&lengths.len()));
        let shape = lengths.and_then(|lengths| lengths.iter().map(|value| Some(length(value)? as usize)).collect());
        shape.context("`global` needs `Nxyz`, the one to three lengths of the grid")
    }

    /// Those that `global` lists, in its order, and then any others that have files.
    fn variables(&self) -> Vec<String> {
        let listed = self.global.get("variables").and_then(Value::as_array).cloned().unwrap_or_default();
        let mut names: Vec<_> = self.snapshots[0].files.keys().cloned().collect();
        names.sort_by_key(|name| listed.iter().position(|other| other == name).unwrap_or(usize::MAX));
        names
    }

    fn coordinates(&self, axis: usize, shape: &[usize]) -> Result<Option<Vec<f64>>> {
        let dim = [X, Y, Z][axis];
        if let Some(extent) = self.grid(&format!("L{dim}")).and_then(number) {
            return Ok(Some((0..shape[axis]).map(|cell| extent * cell as f64 / shape[axis] as f64).collect()));
        }
        let Some(name) = self.grid(&dim.to_string()).and_then(Value::as_str) else { return Ok(None) };
        let Some(file) = Some(below(&self.folder, name)?).filter(|path| path.is_file()) else { return Ok(None) };
        let file = Extent::whole(&file)?;
        // Some hold a line of coordinates, and some a coordinate for every cell.
        let stride = if file.length == 4 * shape[axis] as u64 { 4 } else { bytes(&shape[axis + 1..]) as usize };
        ensure!(
            stride == 4 || file.length == bytes(shape),
            "{name} fits neither the {dim} axis nor the grid {shape:?}"
        );
        numbers(&RawArray::strided(file, 0, Element::F32, vec![shape[axis]], vec![stride])?, name).map(Some)
    }

    /// The axes that the sentence in `bc` calls periodic, as in "Periodic in x- and z-directions; walls in y".
    fn periodic(&self) -> Vec<Dim> {
        let text = self.global.get("bc").map(|bc| bc.get("description").unwrap_or(bc)).and_then(Value::as_str);
        let text = text.unwrap_or_default().to_lowercase();
        let words: Vec<_> =
            text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).collect();
        let start = (0..words.len())
            .find(|&at| words[at] == "periodic" && (at == 0 || !["non", "not"].contains(&words[at - 1])));
        let within = ["periodic", "boundary", "boundaries", "conditions", "in", "along", "the", "and", "x", "y", "z"];
        let clause: Vec<_> =
            words[start.unwrap_or(words.len())..].iter().take_while(|word| within.contains(word)).collect();
        [X, Y, Z].into_iter().filter(|dim| clause.iter().any(|word| **word == dim.to_string())).collect()
    }
}

pub fn read(file: &NamedFile, request: &Request) -> Result<Option<Source>> {
    let Some(mut info) = Info::read(&file.path)? else { return Ok(None) };
    ensure!(info.snapshots.first().is_some_and(|first| !first.files.is_empty()), "`local` names no files");
    let compression = info.global.get("compression").and_then(Value::as_str).unwrap_or("none");
    ensure!(["none", ""].contains(&&*compression.to_lowercase()), "its `compression`, {compression}, cannot be read");
    let (shape, mut source) = (info.shape()?, Source::default());
    let space = &[X, Y, Z][..shape.len()];
    info.snapshots.sort_by(|a, b| a.case.cmp(&b.case).then(a.time.unwrap_or(0.0).total_cmp(&b.time.unwrap_or(0.0))));
    let cases: Vec<_> = info.snapshots.chunk_by(|a, b| a.case == b.case).collect();
    ensure!(cases.iter().all(|case| case.len() == cases[0].len()), "its cases have different numbers of snapshots");

    let present = info
        .files()
        .into_iter()
        .find(|path| path.is_file() && !path.parent().is_some_and(|folder| folder.ends_with("grid")));
    let first = info.snapshots[0].files.values().next().cloned().unwrap_or_default();
    let model = snapshot(
        &present.with_context(|| format!("none of the files that it names, such as {first}, is beside it"))?,
        &shape,
    )?;
    for name in info.variables() {
        let case = |snapshots: &&[Snapshot]| {
            let files: Vec<_> = snapshots.iter().map(|snapshot| snapshot.files.get(&name).cloned()).collect();
            let (folder, shape) = (info.folder.clone(), shape.clone());
            stacked(files.len(), &model, move |step, ranges| {
                let name = files[step].as_ref().with_context(|| format!("snapshot {step} has no file for it"))?;
                snapshot(&below(&folder, name)?, &shape)?.read(ranges)
            })
        };
        let (parts, own): (Vec<_>, _) = (cases.iter().map(case).collect(), case(&cases[0]));
        let array = stacked(parts.len(), &*own, move |run, ranges| parts[run].read(ranges));
        let units = UNITS.iter().find(|(suffix, _)| name.ends_with(suffix)).map(|(_, units)| units.to_string());
        let variable = Variable { units, ..Variable::scalar(&name, Role::State) };
        source.add(Field { variable, dims: [&[Trajectory, Time], space].concat(), array })?;
    }
    source.merge_velocity(&VELOCITY, request);
    let files = &info.snapshots[0].files;
    for (name, path) in files {
        let starts = |name: &str| {
            Path::new(path).file_name().is_some_and(|own| own.to_string_lossy().starts_with(&format!("{name}_id")))
        };
        if !starts(name) && files.keys().any(|other| starts(other)) {
            source.notes.push(format!("{} gives `{name}` the file {path}; the key is believed", file.name));
        }
    }
    source.times = info.snapshots.iter().map(|snapshot| snapshot.time).collect();
    for (axis, &dim) in space.iter().enumerate() {
        info.coordinates(axis, &shape)?.map(|values| source.place(dim, values)).transpose()?;
    }
    source.boundaries.extend(info.periodic().into_iter().map(|dim| (dim, Boundary::Periodic)));
    let names: Vec<_> = cases.iter().map(|case| case[0].case.clone()).collect();
    source.label = Some(Box::new(move |run| Label { name: names[run].clone(), ..Label::default() }));
    source.choose(request).map(Some)
}

fn snapshot(path: &Path, shape: &[usize]) -> Result<RawArray> {
    let file = Extent::whole(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (length, expected) = (file.length, bytes(shape));
    ensure!(length == expected, "{} has {length} bytes, where the grid {shape:?} calls for {expected}", path.display());
    RawArray::dense(file, 0, Element::F32, shape.to_vec())
}

fn bytes(shape: &[usize]) -> u64 {
    shape.iter().fold(4, |bytes: u64, &length| bytes.saturating_mul(length as u64))
}

/// A number, perhaps in quotes.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}
