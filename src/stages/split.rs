//! The `split` stage: windows for training, validation and test, and the normalisation.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{MOST_FRAMES, at_least_one, require, within};
use crate::engine::{Input, Invalid, Job, Kind, Need};
use crate::fields::{
    Channel, Fields, Origin, Role, SplitBy, Splitter, Stretch, TASK_FILE, TEST, TRAIN, Task, VALIDATION,
};
use crate::tables::{WindowRow, Writer};

/// Cuts fields into windows, and measures the normalisation on the training frames.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Split {
    /// Frames that a forecast starts from.
    history: usize,
    /// Frames to forecast.
    horizon: usize,
    /// The state variables to forecast, train on and score; by default all. The others are only read.
    targets: Option<Vec<String>>,
    by: SplitBy,
    /// The shares of training, validation and test.
    fractions: [f64; 3],
    /// Draws the trajectories of each split. It is apart from the pipeline's seed, so that seeds share a test set.
    seed: u64,
    /// Frames from one window's start to the next.
    stride: usize,
    /// Trains on overlapping tiles of this size, one number or one for each axis. Scores are for the whole grid.
    tile: Option<TileSize>,
    /// Takes `log(1 + value)` of the state before normalising it, for heavy tails.
    log1p: bool,
    /// Further splits, each made of all of one need: `{ ood = "hotter" }`.
    hold_out: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number of cells, or a list with one for each axis")]
enum TileSize {
    Square(usize),
    Axes(Vec<usize>),
}

impl TileSize {
    fn sizes(&self, axes: usize) -> Vec<usize> {
        match self {
            Self::Square(size) => vec![*size; axes],
            Self::Axes(sizes) => sizes.clone(),
        }
    }
}

impl Default for Split {
    fn default() -> Self {
        Self {
            history: 4,
            horizon: 4,
            targets: None,
            by: SplitBy::Auto,
            fractions: [0.7, 0.15, 0.15],
            seed: 0,
            stride: 1,
            tile: None,
            log1p: false,
            hold_out: BTreeMap::new(),
        }
    }
}

impl Kind for Split {
    const NAME: &'static str = "split";
    const PRODUCES: &'static str = "windows";
    const NEEDS: &'static [Need] = &[Need::many("fields")];
    const REFERS: &'static [&'static str] = &["fields"];

    fn check(&self, needs: &[&str]) -> Result<(), Invalid> {
        within("history", self.history, 1..=MOST_FRAMES)?;
        within("horizon", self.horizon, 1..=MOST_FRAMES)?;
        require("targets", self.targets.as_ref().is_none_or(|names| !names.is_empty()), "must list at least one")?;
        at_least_one("stride", self.stride)?;
        self.tile.iter().flat_map(|tile| tile.sizes(1)).try_for_each(|size| at_least_one("tile", size))?;
        let adds_up = (self.fractions.iter().sum::<f64>() - 1.0).abs() < 1e-6;
        let positive = self.fractions.iter().all(|&fraction| fraction > 0.0);
        require("fractions", adds_up && positive, "must be above 0 and add up to 1, as [0.7, 0.15, 0.15] do")?;
        let reserved = [TRAIN, VALIDATION, TEST].iter().any(|&name| self.hold_out.contains_key(name));
        require("hold_out", !reserved, "cannot name `train`, `validation` or `test`")?;
        require("hold_out", self.hold_out.len() < needs.len(), "leaves no need to train on")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let inputs = job.inputs("fields");
        for (split, stage) in &self.hold_out {
            let needed = inputs.iter().any(|input| input.stage() == stage);
            ensure!(needed, "`hold_out` gives `{split}` the stage `{stage}`, which is not in `needs`");
        }
        let fields = inputs.iter().map(|input| Fields::open(input.path())).collect::<Result<Vec<_>>>()?;
        let span = self.history + self.horizon;
        let mut parts = Vec::new();
        for (input, fields) in inputs.iter().zip(&fields) {
            let splitter = Splitter { data: input.stage(), fields, span };
            let stretches = match self.held_out_as(input) {
                Some(split) => splitter.whole(split)?,
                None => splitter.divide(self.by, self.fractions, self.seed)?,
            };
            parts.push((splitter, stretches));
        }
        // The task takes its geometry from the first part, which must therefore be one that is trained on.
        parts.sort_by_key(|(_, stretches)| stretches.iter().all(|stretch| stretch.split != TRAIN));
        let task = self.targets.iter().try_fold(self.task(&parts)?, |task, targets| task.with_targets(targets))?;
        std::fs::write(job.out().join(TASK_FILE), serde_json::to_vec_pretty(&task)?)?;

        let (mut table, mut counts) = (Writer::<WindowRow>::create(job.out())?, BTreeMap::new());
        for (splitter, stretches) in &parts {
            let windows = splitter.windows(stretches, self.stride, task.tile.as_deref())?;
            windows.iter().for_each(|window| *counts.entry(window.split.clone()).or_insert(0) += 1);
            table.extend(windows)?;
        }
        counts.iter().for_each(|(split, count)| job.log(format!("{split}: {count} windows")));
        table.finish()
    }
}

impl Split {
    fn held_out_as(&self, input: &Input) -> Option<&str> {
        self.hold_out.iter().find(|(_, stage)| *stage == input.stage()).map(|(split, _)| split.as_str())
    }

    fn task(&self, parts: &[(Splitter, Vec<Stretch>)]) -> Result<Task> {
        let outline = |fields: &Fields| {
            let variables = Role::ALL.into_iter().flat_map(|role| fields.layout.with_role(role));
            let names: Vec<_> = variables.flat_map(|variable| variable.channel_names()).collect();
            format!("{} on {}", names.join(", "), fields.layout.geometry.outline())
        };
        let first = &parts[0].0;
        for (other, _) in parts {
            let (ours, theirs) = (outline(first.fields), outline(other.fields));
            ensure!(ours == theirs, "`{}` holds {ours}, but `{}` holds {theirs}", first.data, other.data);
        }
        let geometry = first.fields.layout.geometry.clone();
        let mut tile = None;
        if let Some(size) = &self.tile {
            let axes = geometry.axes().map_err(|error| error.context("`tile` cannot be used"))?;
            let sizes = size.sizes(axes.len());
            ensure!(
                sizes.len() == axes.len(),
                "`tile` has {} sizes, but the grid has {} axes",
                sizes.len(),
                axes.len()
            );
            tile = Some(axes.iter().zip(sizes).map(|(axis, size)| size.min(axis.size)).collect());
        }
        let data: Vec<_> = parts.iter().map(|(splitter, stretches)| (splitter.fields, &stretches[..])).collect();
        let state = Channel::measure(&data, Role::State, self.log1p)?;
        ensure!(!state.is_empty(), "`{}` has no state variable to forecast", first.data);
        Ok(Task {
            history: self.history,
            horizon: self.horizon,
            geometry,
            tile,
            state,
            forcing: Channel::measure(&data, Role::Forcing, false)?,
            statics: Channel::measure(&data, Role::Static, false)?,
            parameters: Channel::measure(&data, Role::Parameter, false)?,
            source: Origin::of(first.fields, &parts[0].1[0]),
        })
    }
}
