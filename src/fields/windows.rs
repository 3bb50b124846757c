//! The windows of a `split`, opened together with the frames that they refer into.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::geometry::Geometry;
use super::split::evenly_spaced;
use super::store::{Fields, interleave};
use super::task::Task;
use super::tile::Tile;
use super::variable::Role;
use crate::tables::{self, WindowRow};

pub const TASK_FILE: &str = "task.json";
const GROUP_CELLS: usize = 256;

/// What a forecaster is told about a window, in physical units, channels last.
#[derive(Clone)]
pub struct Sample {
    pub window: i64,
    /// Frames to forecast. Beyond its own horizon, a network goes on from its own forecasts.
    pub horizon: usize,
    pub geometry: Geometry,
    /// `[cells, history, channels]`. A missing value takes the cell's nearest one in time, and is NaN if it has none.
    pub history: Vec<f32>,
    /// `[cells, history + horizon, channels]`.
    pub forcing: Vec<f32>,
    /// `[cells, channels]`.
    pub statics: Vec<f32>,
    pub parameters: Vec<f32>,
}

impl Sample {
    /// Marks as missing, in frames of the same cells, those that have no value anywhere in the history.
    pub fn hide_unknown(&self, frames: &mut [f32], channels: usize) {
        if !any_missing(&self.history) {
            return;
        }
        let cells = self.geometry.cells();
        let length = frames.len() / cells;
        for (cell, past) in frames.chunks_exact_mut(length).zip(self.history.chunks_exact(self.history.len() / cells)) {
            let unknown = cell.iter_mut().zip(past[..channels].iter().cycle()).filter(|(_, known)| known.is_nan());
            unknown.for_each(|(value, _)| *value = f32::NAN);
        }
    }
}

/// Not `any`, whose early exit would stop the loop from being vectorised.
pub(super) fn any_missing(values: &[f32]) -> bool {
    values.iter().fold(false, |found, value| found | value.is_nan())
}

pub struct Windows {
    pub task: Task,
    pub rows: Vec<WindowRow>,
    data: HashMap<String, Fields>,
}

impl Windows {
    /// `data` gives the name and the folder of each set of fields, in the order in which they were split.
    pub fn open<'a>(folder: &Path, data: impl IntoIterator<Item = (&'a str, &'a Path)>) -> Result<Self> {
        let task = std::fs::read(folder.join(TASK_FILE)).with_context(|| format!("cannot read {TASK_FILE}"))?;
        let data = data.into_iter().map(|(name, folder)| Ok((name.to_owned(), Fields::open(folder)?)));
        Ok(Self::new(serde_json::from_slice(&task)?, tables::read(folder)?, data.collect::<Result<Vec<_>>>()?))
    }

    pub(super) fn new(task: Task, rows: Vec<WindowRow>, data: impl IntoIterator<Item = (String, Fields)>) -> Self {
        Self { task, rows, data: data.into_iter().collect() }
    }

    /// The same windows with another horizon, less those that would then leave their split or span a gap in time.
    pub fn with_horizon(mut self, horizon: usize) -> Self {
        let (history, mut ends) = (self.task.history, HashMap::new());
        for row in &self.rows {
            let end = ends.entry((&row.data, row.trajectory, &row.split)).or_insert(0);
            *end = (row.start + history + self.task.horizon).max(*end);
        }
        let fits = |row: &&WindowRow| {
            let (end, frames) = (row.start + history + horizon, &self.data[&row.data].frames[row.trajectory]);
            end <= ends[&(&row.data, row.trajectory, &row.split)] && evenly_spaced(&frames[row.start..end])
        };
        self.rows = self.rows.iter().filter(fits).cloned().collect();
        self.task.horizon = horizon;
        self
    }

    /// The splits' names, in the order of their first windows.
    pub fn splits(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for row in &self.rows {
            if !names.contains(&row.split.as_str()) {
                names.push(&row.split);
            }
        }
        names
    }

    /// A split's windows, evenly thinned to `most`.
    pub fn of_split(&self, split: &str, most: Option<usize>) -> Result<Vec<&WindowRow>> {
        let all: Vec<_> = self.rows.iter().filter(|row| row.split == split).collect();
        ensure!(!all.is_empty(), "there is no split `{split}`: the windows have {}", self.splits().join(", "));
        Ok(spread(all.len(), most.unwrap_or(usize::MAX)).map(|index| all[index]).collect())
    }

    /// A split's windows cut into tiles as training's are, without those that are all missing, evenly thinned to `most`.
    /// Their ids only tell them from each other.
    pub fn tiles_of(&self, split: &str, tile: &[usize], most: usize) -> Result<Vec<WindowRow>> {
        let mut tiles = Vec::new();
        for row in self.of_split(split, Some(most))? {
            for Tile { origin, shape } in Tile::cover(&row.shape, tile) {
                let origin = origin.iter().zip(&row.origin).map(|(own, outer)| own + outer).collect();
                let row = WindowRow { origin, shape, ..row.clone() };
                if !self.read(&row, Role::State, self.task.history, 1)?.iter().all(|value| value.is_nan()) {
                    tiles.push(row);
                }
            }
        }
        Ok(spread(tiles.len(), most).map(|index| WindowRow { window: index as i64, ..tiles[index].clone() }).collect())
    }

    /// The windows that have these ids.
    pub fn find(&self, ids: impl IntoIterator<Item = i64>) -> Result<Vec<&WindowRow>> {
        let by_id: HashMap<_, _> = self.rows.iter().map(|row| (row.window, row)).collect();
        let find =
            |id| by_id.get(&id).copied().with_context(|| format!("window {id} is not among the windows in `needs`"));
        ids.into_iter().map(find).collect()
    }

    pub fn is_simulated(&self) -> bool {
        self.data.values().any(|fields| fields.layout.simulated)
    }

    pub fn geometry(&self, window: &WindowRow) -> Result<Geometry> {
        Ok(self.fields(window)?.layout.geometry.tile(&window.origin, &window.shape))
    }

    pub fn sample(&self, window: &WindowRow) -> Result<Sample> {
        let Task { history, horizon, .. } = self.task;
        let mut past = self.read(window, Role::State, 0, history)?;
        if any_missing(&past) {
            let channels = self.task.state.len();
            past.chunks_exact_mut(history * channels).for_each(|cell| fill_in_time(cell, channels));
        }
        Ok(Sample {
            window: window.window,
            horizon,
            geometry: self.geometry(window)?,
            history: past,
            forcing: self.read(window, Role::Forcing, 0, history + horizon)?,
            statics: self.read(window, Role::Static, 0, 1)?,
            parameters: self.read(window, Role::Parameter, 0, 1)?,
        })
    }

    /// The frames to forecast, as `[cells, horizon, channels]` in physical units. Missing cells are NaN, and so is
    /// state that is not forecast.
    pub fn truth(&self, window: &WindowRow) -> Result<Vec<f32>> {
        let mut frames = self.read(window, Role::State, self.task.history, self.task.horizon)?;
        self.task.hide_input_only(&mut frames);
        Ok(frames)
    }

    fn fields(&self, window: &WindowRow) -> Result<&Fields> {
        self.data.get(&window.data).with_context(|| format!("the frames of `{}` are not at hand", window.data))
    }

    fn read(&self, window: &WindowRow, role: Role, first: usize, count: usize) -> Result<Vec<f32>> {
        let (fields, channels) = (self.fields(window)?, self.task.channels(role).len());
        if channels == 0 {
            return Ok(Vec::new());
        }
        let tile = Tile { origin: window.origin.clone(), shape: window.shape.clone() };
        let mut values = Vec::new();
        for offset in 0..count {
            let frame = fields.read(role, window.trajectory, window.start + first + offset, &tile)?;
            values.resize(frame.len() * count, 0.0);
            interleave(&frame, channels, &mut values[offset * channels..], count * channels);
        }
        Ok(values)
    }
}

/// Runs of windows of one shape to forecast together: tiny ones would each cost more in overhead than in arithmetic.
pub fn groups(rows: &[&WindowRow]) -> Vec<Range<usize>> {
    let (mut groups, mut first) = (Vec::new(), 0);
    for alike in rows.chunk_by(|one, next| one.shape == next.shape) {
        for group in alike.chunks((GROUP_CELLS / alike[0].shape.iter().product::<usize>()).max(1)) {
            groups.push(first..first + group.len());
            first += group.len();
        }
    }
    groups
}

/// At most `most` of the numbers below `count`, each from the middle of an equal share of them.
pub fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let kept = count.min(most);
    (0..kept).map(move |index| (2 * index + 1) * count / (2 * kept))
}

/// Gives each missing value of `[frames, channels]` the latest earlier one or, failing that, the earliest later one.
fn fill_in_time(cell: &mut [f32], channels: usize) {
    let forwards = (channels..cell.len()).map(|place| (place, place - channels));
    let backwards = forwards.clone().rev().map(|(later, earlier)| (earlier, later));
    for (place, neighbour) in forwards.chain(backwards) {
        if cell[place].is_nan() {
            cell[place] = cell[neighbour];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_in_history_takes_the_nearest_value_of_its_own_channel() {
        let hole = f32::NAN;
        let mut cell = [hole, hole, 1.0, hole, hole, hole, 3.0, hole];
        fill_in_time(&mut cell, 2);
        assert_eq!([cell[0], cell[2], cell[4], cell[6]], [1.0, 1.0, 1.0, 3.0]);
        assert!(cell.iter().skip(1).step_by(2).all(|value| value.is_nan()));
    }
}
