//! Another program's forecasts: an array `forecast` in any container, beside the array `window` of their ids.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::array::{numbers, whole};
use super::container::{self, Container, Entry};
use super::list;
use super::rearrange::{gather, strides};
use crate::fields::{Geometry, Task};

const FORECAST: &str = "forecast";
const WINDOW: &str = "window";
const LEAD: &str = "lead";
const CHANNEL: &str = "channel";

pub struct ForecastFile {
    container: Box<dyn Container>,
    entry: Entry,
    /// The names of the array's axes, as the program that wrote it shows them.
    axes: Vec<String>,
    space: Vec<String>,
    leads_and_channels: [usize; 2],
}

impl ForecastFile {
    /// Without `axes` they are window, lead, those of space and channel; a lone channel needs no axis.
    pub fn open(path: &Path, axes: Option<&[String]>, task: &Task) -> Result<Self> {
        let formats = list(container::CONTAINERS.iter().map(|(name, _)| name));
        let container = container::open(path)?.with_context(|| format!("it is in none of these formats: {formats}"))?;
        let entry = container::require(&*container, FORECAST)?;
        let packed = ["scale_factor", "add_offset"].iter().any(|key| entry.about.numbers.contains_key(*key));
        ensure!(!packed, "`{FORECAST}` is packed by `scale_factor` or `add_offset`: save plain values");

        let space = match &task.geometry {
            Geometry::Grid(axes) => axes.iter().map(|axis| axis.name.clone()).collect(),
            Geometry::Particles(_) => vec!["particle".to_owned()],
        };
        let (shape, mut usual) = (entry.listed_shape(), [WINDOW, LEAD].map(str::to_owned).to_vec());
        usual.extend(space.iter().cloned());
        if task.state.len() > 1 || axes.map_or(shape.len(), <[_]>::len) > usual.len() {
            usual.push(CHANNEL.to_owned());
        }
        let axes = axes.map_or(usual.clone(), <[_]>::to_vec);
        let complete = axes.len() == usual.len() && usual.iter().all(|name| axes.contains(name));
        ensure!(complete, "`axes` is [{}], but must have each of {} once", list(&axes), list(&usual));
        ensure!(shape.len() == axes.len(), "`{FORECAST}` has the shape {shape:?}, but its axes are [{}]", list(&axes));
        Ok(Self { container, entry, axes, space, leads_and_channels: [task.horizon, task.state.len()] })
    }

    pub fn forecasts(&self) -> usize {
        self.entry.array.shape()[self.stored(WINDOW).unwrap_or_default()]
    }

    /// Each forecast's window. The 53 bits of an f64 tell ids apart, so a program may store them as either type.
    pub fn windows(&self) -> Result<Vec<f64>> {
        let ids = numbers(&*container::require(&*self.container, WINDOW)?.array, WINDOW)?;
        ensure!(
            ids.len() == self.forecasts(),
            "it has {} forecasts, but {} in `{WINDOW}`",
            self.forecasts(),
            ids.len()
        );
        Ok(ids)
    }

    /// One forecast, of a window that has `shape`, as `[cells, leads, channels]`.
    pub fn read(&self, index: usize, shape: &[usize]) -> Result<Vec<f32>> {
        let names = self.space.iter().map(String::as_str).chain([LEAD, CHANNEL]);
        let wanted: Vec<_> = names.zip(shape.iter().copied().chain(self.leads_and_channels)).collect();
        let length = |axis: &String| wanted.iter().find(|(name, _)| name == axis).map_or(self.forecasts(), |one| one.1);
        let (found, expected) = (self.entry.listed_shape(), self.axes.iter().map(length).collect::<Vec<_>>());
        ensure!(
            found == expected,
            "`{FORECAST}` has the shape {found:?}, but [{}] should be {expected:?}",
            list(&self.axes)
        );

        let (array, along_windows) = (&self.entry.array, self.stored(WINDOW).unwrap_or_default());
        let (mut ranges, mut lengths) = (whole(array.shape()), array.shape().to_vec());
        (ranges[along_windows], lengths[along_windows]) = (index..index + 1, 1);
        let strides = strides(&lengths);
        let axes = wanted.iter().filter_map(|&(name, length)| Some((length, strides[self.stored(name)?])));
        let values = gather(array.read(&ranges)?, array.number().bytes(), &axes.collect::<Vec<_>>());
        let fills: Vec<_> = ["_FillValue", "missing_value"]
            .iter()
            .filter_map(|key| self.entry.about.numbers.get(*key))
            .flatten()
            .collect();
        let decode = |value: f64| if fills.contains(&&value) { f32::NAN } else { value as f32 };
        Ok(array.number().widen(&values).into_iter().map(decode).collect())
    }

    /// An axis's place among those of the stored array.
    fn stored(&self, axis: &str) -> Option<usize> {
        let listed = self.axes.iter().position(|name| name == axis)?;
        Some(self.entry.about.order.iter().position(|&place| place == listed).unwrap_or(listed))
    }
}
