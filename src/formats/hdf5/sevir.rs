//! SEVIR (Veillette et al., 2020): events as (event, y, x, time), and the nowcasting files with `IN` and `OUT`.

use anyhow::{Result, ensure};
use hdf5::File;
use hdf5::types::{FixedAscii, VarLenAscii, VarLenUnicode};

use super::array::Hdf5Array;
use super::open;
use crate::fields::{Bounds, Encoding, Role, Variable};
use crate::formats::array::{Array, joined, whole};
use crate::formats::files::NamedFile;
use crate::formats::request::Request;
use crate::formats::source::Dim::{Time, Trajectory, X, Y};
use crate::formats::source::{Field, Label, Source};

pub const NAME: &str = "SEVIR";
/// Seconds between frames.
pub const INTERVAL: f64 = 300.0;
/// The low-resolution form keeps every second one of an event's 49.
pub const LOW_RESOLUTION_FRAMES: usize = 25;
/// The nowcasting files hold the first windows of this many events, then their second windows, then their third.
const EVENTS_IN_A_BATCH: usize = 8;
const MOST_EVENTS: usize = 10_000_000;

/// Each image type's scale, missing code and units. Liquid water stays in codes, which the benchmarks' thresholds are.
const IMAGES: [(&str, f64, f64, &str); 4] = [
    ("vil", 1.0, 255.0, "VIL code"),
    ("vis", 1e-4, -32768.0, "reflectance"),
    ("ir069", 0.01, -32768.0, "°C"),
    ("ir107", 0.01, -32768.0, "°C"),
];

pub fn read(named: &NamedFile, request: &Request) -> Result<Option<Source>> {
    let Some(file) = open(&named.path)? else { return Ok(None) };
    let holds = |name: &str| file.link_exists(name) && file.dataset(name).is_ok_and(|array| array.ndim() == 4);
    let mut source = Source { time_units: Some("seconds".into()), ..Source::default() };
    let (image, array, interval): (_, Box<dyn Array>, _) = match IMAGES.into_iter().find(|image| holds(image.0)) {
        Some(image) => {
            let array = Hdf5Array::open(&file, image.0)?;
            let interval = if array.shape()[3] == LOW_RESOLUTION_FRAMES { 2.0 * INTERVAL } else { INTERVAL };
            (image, Box::new(array), interval)
        }
        None if holds("IN") && holds("OUT") => (IMAGES[0], nowcasts(&file, &mut source)?, INTERVAL),
        None => return Ok(None),
    };
    let (name, scale, missing, units) = image;
    let variable = Variable {
        units: Some(units.into()),
        bounds: if name == "vil" { Bounds { min: Some(0.0), max: Some(254.0) } } else { Bounds::default() },
        encoding: Encoding { scale, missing: Some(missing), ..Encoding::PLAIN },
        ..Variable::scalar(name, Role::State)
    };
    source.add(Field { variable, dims: vec![Trajectory, Y, X, Time], array })?;
    let steps = source.size(Time);
    ensure!(steps <= 1 << 20 && source.size(Trajectory) <= MOST_EVENTS, "`{name}` has too many events or frames");
    source.times = Some((0..steps).map(|step| step as f64 * interval).collect());
    source.choose(request).map(Some)
}

/// The events' ids, which the low-resolution files lack.
pub fn ids(named: &NamedFile) -> Option<Vec<String>> {
    fn read<T: hdf5::H5Type + AsRef<[u8]>>(ids: &hdf5::Dataset) -> Option<Vec<String>> {
        Some(ids.read_raw::<T>().ok()?.iter().map(|id| String::from_utf8_lossy(id.as_ref()).into_owned()).collect())
    }
    let ids = open(&named.path).ok()??.dataset("id").ok().filter(|ids| ids.size() <= MOST_EVENTS)?;
    read::<FixedAscii<64>>(&ids).or_else(|| read::<VarLenAscii>(&ids)).or_else(|| read::<VarLenUnicode>(&ids))
}

/// `IN` and then `OUT`. Rows that are windows of one event overlap, and are marked so that no split parts them.
fn nowcasts(file: &File, source: &mut Source) -> Result<Box<dyn Array>> {
    let [past, future] = [Hdf5Array::open(file, "IN")?, Hdf5Array::open(file, "OUT")?];
    let (shape, other) = (past.shape(), future.shape());
    let alike = shape[..3] == other[..3] && past.number() == future.number();
    ensure!(alike, "`IN` has the shape {shape:?} and `OUT` {other:?}, or their types differ");
    if shape[0] > EVENTS_IN_A_BATCH
        && shape[3] > other[3]
        && other.iter().skip(1).all(|length| (1..=512).contains(length))
    {
        let (mut first, mut second) = (whole(other), whole(other));
        (first[0], second[0], second[3]) =
            (0..1, EVENTS_IN_A_BATCH..EVENTS_IN_A_BATCH + 1, shape[3] - other[3]..shape[3]);
        if future.read(&first)? == past.read(&second)? {
            let event = |row| row / (3 * EVENTS_IN_A_BATCH) * EVENTS_IN_A_BATCH + row % EVENTS_IN_A_BATCH;
            source.label = Some(Box::new(move |row| Label { group: Some(event(row)), ..Label::default() }));
        }
    }
    Ok(joined([Box::new(past), Box::new(future)]))
}
