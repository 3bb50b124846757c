//! SEVIR's catalog, which dates the events and so gives Earthformer's split (Gao et al., 2022).

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::array::chosen;
use super::files::{NamedFile, may_be_text};
use super::hdf5::sevir::{self, INTERVAL, LOW_RESOLUTION_FRAMES};
use super::sheet::{self, Sheet};
use super::source::{Dim, Field, Label, Source};
use crate::fields::{Calendar, TEST, TRAIN, VALIDATION};

const COLUMNS: [&str; 7] = ["id", "file_name", "file_index", "img_type", "time_utc", "minute_offsets", "pct_missing"];
/// 1 January and 1 June 2019, the last moments of training and of validation.
const SPLIT_ENDS: [f64; 2] = [1_546_300_800.0, 1_559_347_200.0];

struct Event {
    id: String,
    index: usize,
    /// Of about the middle frame.
    time: f64,
    minutes: Vec<f64>,
    split: Option<&'static str>,
}

pub struct Catalog {
    /// By the path of their file below `data/`.
    files: HashMap<String, Vec<Event>>,
}

impl Catalog {
    pub fn recognises(path: &Path) -> bool {
        may_be_text(path) && sheet::has_columns(path, &COLUMNS[1..3])
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut sheet = Sheet::read(path, COLUMNS)?;
        // Lightning has no images, and no frames to give offsets for.
        sheet.rows.retain(|row| !row.cells[3].eq_ignore_ascii_case("lght"));
        let times = sheet.dates(4)?;
        let complete = |row: &sheet::Row<7>| sheet::number(&row.cells[6]) == Some(0.0);
        let key = |row: &sheet::Row<7>| (row.cells[0].clone(), row.cells[3].to_lowercase());
        let mut counts = HashMap::new();
        sheet.rows.iter().filter(|row| complete(row)).for_each(|row| *counts.entry(key(row)).or_insert(0) += 1);

        let mut files: HashMap<_, Vec<_>> = HashMap::new();
        for (row, time) in sheet.rows.iter().zip(times) {
            let [id, file, index, _, _, offsets, missing] = &row.cells;
            let wrong =
                |column: usize| format!("line {}: `{}` cannot be {}", row.line, row.cells[column], COLUMNS[column]);
            let index = sheet::number(index).filter(|index| *index >= 0.0 && index.fract() == 0.0);
            ensure!(missing.is_empty() || sheet::number(missing).is_some(), wrong(6));
            // Earthformer leaves out events with missing cells, and then every id that is still repeated.
            let split = [TRAIN, VALIDATION, TEST][SPLIT_ENDS.iter().filter(|&&end| time > end).count()];
            files.entry(file.replace('\\', "/")).or_default().push(Event {
                id: id.clone(),
                index: index.with_context(|| wrong(2))? as usize,
                time,
                minutes: offsets.split(':').map(sheet::number).collect::<Option<_>>().with_context(|| wrong(5))?,
                split: (complete(row) && counts[&key(row)] == 1).then_some(split),
            });
        }
        Ok(Self { files })
    }

    /// The paths of the files that hold liquid water, in order.
    pub fn radar_files(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.files.keys().map(String::as_str).filter(|name| name.to_lowercase().contains("vil")).collect();
        names.sort_by(|a, b| natord::compare(a, b));
        names
    }

    /// Keeps the events of a file that are listed, and gives them their times and splits.
    pub fn annotate(&self, mut source: Source, file: &NamedFile) -> Result<Source> {
        let own = Path::new(&file.name).file_name();
        let mut listed: Vec<_> = self.files.iter().filter(|(name, _)| Path::new(name).file_name() == own).collect();
        if listed.len() > 1 {
            listed.retain(|(name, _)| Path::new(&file.name).ends_with(name) || Path::new(name).ends_with(&file.name));
        }
        let [(_, listed)] = listed[..] else { bail!("the catalog does not list it, or not under one name") };
        let (count, steps, ids) = (source.size(Dim::Trajectory), source.size(Dim::Time), sevir::ids(file));
        let mut events = Vec::new();
        for event in listed {
            let Event { id, index, .. } = event;
            let found = match &ids {
                Some(ids) if ids.get(*index) != Some(id) => ids.iter().position(|other| other == id),
                _ => Some(*index),
            };
            ensure!(found.is_none_or(|index| index < count), "the catalog has {id} at {index}, of {count} events");
            events.extend(found.map(|index| (index, event)));
        }
        ensure!(!events.is_empty(), "it holds none of the ids that the catalog lists for it");
        if events.len() < listed.len() {
            let absent = listed.len() - events.len();
            source.notes.push(format!("{} lacks {absent} of the events that the catalog lists for it", file.name));
        }
        events.sort_by_key(|&(index, _)| index);
        events.dedup_by_key(|&mut (index, _)| index);

        let every = if steps == LOW_RESOLUTION_FRAMES { 2 } else { 1 };
        let mut times = Vec::new();
        for (_, Event { time, minutes, .. }) in &events {
            let own = minutes.iter().step_by(if minutes.len() == steps { 1 } else { every });
            let mut offsets: Vec<_> = own.map(|minutes| 60.0 * minutes).collect();
            if offsets.len() != steps || !offsets.is_sorted_by(|a, b| a < b) {
                source
                    .notes
                    .push("some `minute_offsets` do not fit their frames, which are taken to be evenly spaced".into());
                offsets = (0..steps).map(|step| (step as f64 - (steps / 2) as f64) * every as f64 * INTERVAL).collect();
            }
            times.extend(offsets.iter().map(|offset| time + offset));
        }
        (source.times, source.time_units) = (Some(times), Some(Calendar::Standard.units()));
        let (indices, splits): (Vec<_>, Vec<_>) = events.iter().map(|&(index, event)| (index, event.split)).unzip();
        source.sizes.insert(Dim::Trajectory, indices.len());
        let keep = |field: Field| Field { array: chosen(field.array, indices.clone()), ..field };
        source.fields = source.fields.into_iter().map(keep).collect();
        let label = move |run: usize| Label { name: Some(indices[run].to_string()), split: splits[run], group: None };
        Ok(Source { label: Some(Box::new(label)), ..source })
    }
}
