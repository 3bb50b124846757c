//! Windows into new data, for a saved model: where its forecasts start, and whether the data is what it was trained on.

use anyhow::{Context, Result, ensure};

use super::split::{evenly_spaced, is_about};
use super::store::Fields;
use super::task::Task;
use super::variable::Role;
use super::windows::Windows;
use crate::tables::WindowRow;

/// A window for each trajectory, and the time of each of its leads.
pub struct Outlook {
    pub windows: Windows,
    pub times: Vec<Vec<f64>>,
}

impl Outlook {
    /// `start` is the first frame of history; by default as late as it can be. With `renamed`, the variables stand for
    /// the model's in order, whatever their names.
    pub fn new(task: Task, fields: Fields, start: Option<usize>, renamed: bool) -> Result<Self> {
        check_channels(&task, &fields, renamed)?;
        // Forcing is read from the frames that are forecast, so those must be in the input too.
        let needed = task.history + if task.forcing.is_empty() { 0 } else { task.horizon };
        let (mut rows, mut times) = (Vec::new(), Vec::new());
        for (trajectory, frames) in fields.frames.iter().enumerate() {
            let start = start.unwrap_or(frames.len().saturating_sub(needed));
            let used = frames.get(start..).and_then(|rest| rest.get(..needed)).with_context(|| {
                let reason = if task.forcing.is_empty() { "" } else { ", the later ones for their forcing" };
                let count = frames.len();
                format!("the model needs {needed} frames from frame {start} on{reason}, but trajectory {trajectory} has {count}")
            })?;
            let (first, last) = (&used[0], &used[needed - 1]);
            ensure!(evenly_spaced(used), "there is a gap in time between {} and {}", first.source, last.source);
            let trained = task.source.time_step;
            let step = if needed > 1 { (last.time - first.time) / (needed - 1) as f64 } else { trained };
            let comparable = unit(&fields.layout.time_units) == unit(&task.source.time_units);
            ensure!(
                !comparable || is_about(step, trained),
                "its frames are {step} apart in time, and the model's were {trained}"
            );
            times.push((1..=task.horizon).map(|lead| used[task.history - 1].time + lead as f64 * step).collect());
            let shape = fields.layout.geometry.shape();
            let (window, origin) = (trajectory as i64, vec![0; shape.len()]);
            rows.push(WindowRow { window, trajectory, start, time: first.time, origin, shape, ..WindowRow::default() });
        }
        Ok(Self { windows: Windows::new(task, rows, [(String::new(), fields)]), times })
    }
}

/// `days`, of `days since 1978-01-01`.
fn unit(time_units: &Option<String>) -> Option<&str> {
    time_units.as_deref()?.split_whitespace().next()
}

fn check_channels(task: &Task, fields: &Fields, renamed: bool) -> Result<()> {
    let (own, given) = (task.geometry.outline(), fields.layout.geometry.outline());
    ensure!(own == given, "the model takes {own}, but the input is {given}");
    for role in Role::ALL {
        let variables = fields.layout.with_role(role);
        let given =
            variables.flat_map(|variable| variable.channel_names().into_iter().map(|name| (name, &variable.units)));
        let (names, units): (Vec<_>, Vec<_>) = given.unzip();
        let own: Vec<_> = task.channels(role).iter().map(|channel| channel.name.clone()).collect();
        let matches = names == own || renamed && names.len() == own.len();
        ensure!(
            matches,
            "the model's {} channels are [{}], but the input's are [{}]",
            role.name(),
            own.join(", "),
            names.join(", ")
        );
        for (channel, units) in task.channels(role).iter().zip(units) {
            if let (Some(own), Some(given)) = (&channel.units, units) {
                ensure!(own == given, "the model has `{}` in {own}, but the input has it in {given}", channel.name);
            }
        }
    }
    Ok(())
}
