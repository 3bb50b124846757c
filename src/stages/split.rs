//! The `split` stage: windows for training, validation and test, and the normalisation.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{MOST_FRAMES, at_least_one, require, within};
use crate::engine::{Invalid, Job, Kind, Need};
use crate::fields::{
    Channel, Division, Dry, Fields, HoldOut, Moment, Origin, Role, SPLITS, SplitBy, Splitter, Stretch, TASK_FILE, TEST,
    TRAIN, Task,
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
    /// Where validation starts, and where test does. It implies `by = "date"`.
    dates: Option<[Moment; 2]>,
    /// The shares of training, validation and test.
    fractions: [f64; 3],
    /// Trains on only this share of the training frames. A smaller share is a part of a larger one.
    train_share: f64,
    /// Draws the trajectories of each split. It is apart from the pipeline's seed, so that seeds share a test set.
    seed: u64,
    /// Frames from one window's start to the next.
    stride: usize,
    /// Trains on overlapping tiles of this size, one number or one for each axis. Scores are for the whole grid.
    tile: Option<TileSize>,
    /// Takes `log(1 + value)` of the state before normalising it, for heavy tails.
    log1p: bool,
    /// Further splits, kept from training: all of one need, `{ ood = "hotter" }`; a range of a parameter,
    /// `{ ood = { parameter = "Rayleigh", min = 1e9 } }`; or a region, `{ ood = { region = { x = [0, 64] } } }`.
    hold_out: BTreeMap<String, HoldOut>,
    /// Leaves out training windows with nothing in them: `{ above = 0.1, share = 0.05 }`.
    drop_dry: Option<Dry>,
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
            dates: None,
            fractions: [0.7, 0.15, 0.15],
            train_share: 1.0,
            seed: 0,
            stride: 1,
            tile: None,
            log1p: false,
            hold_out: BTreeMap::new(),
            drop_dry: None,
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
        require("train_share", self.train_share > 0.0 && self.train_share <= 1.0, "must be above 0, and at most 1")?;
        let reserved = SPLITS.iter().any(|&name| self.hold_out.contains_key(name));
        require("hold_out", !reserved, "cannot name `train`, `validation` or `test`")?;
        let unbounded = |rule: &HoldOut| matches!(rule, HoldOut::Parameter { min: None, max: None, .. });
        require("hold_out", !self.hold_out.values().any(unbounded), "needs `min` or `max` with a `parameter`")?;
        let whole = self.hold_out.values().filter(|rule| matches!(rule, HoldOut::Need(_))).count();
        require("hold_out", whole < needs.len(), "leaves no need to train on")?;
        require("by", self.by != SplitBy::Date || self.dates.is_some(), "is `date`, so `dates` must be set")?;
        let by_date = [SplitBy::Auto, SplitBy::Date].contains(&self.by);
        require("dates", by_date || self.dates.is_none(), "goes only with `by = \"date\"`")?;
        self.drop_dry.iter().try_for_each(|dry| within("drop_dry.share", dry.share, 0.0..=1.0))
    }

    fn run(&self, job: &Job) -> Result<()> {
        let inputs = job.inputs("fields");
        for (split, rule) in &self.hold_out {
            let HoldOut::Need(stage) = rule else { continue };
            let needed = inputs.iter().any(|input| input.stage() == stage);
            ensure!(needed, "`hold_out` gives `{split}` the stage `{stage}`, which is not in `needs`");
        }
        let fields = inputs.iter().map(|input| Fields::open(input.path())).collect::<Result<Vec<_>>>()?;
        let span = self.history + self.horizon;
        let division = Division { by: self.by, fractions: self.fractions, seed: self.seed, dates: self.dates.as_ref() };
        let mut parts = Vec::new();
        for (input, fields) in inputs.iter().zip(&fields) {
            let splitter = Splitter { data: input.stage(), fields, span };
            let stretches = splitter.thinned(splitter.split(&division, &self.hold_out)?, self.train_share, self.seed);
            parts.push((splitter, stretches));
        }
        for split in SPLITS.into_iter().chain(self.hold_out.keys().map(String::as_str)) {
            let filled = parts.iter().flat_map(|(_, stretches)| stretches).any(|stretch| stretch.split == split);
            ensure!(filled, "`{split}` gets no window of {span} frames: {}", extent(&fields[0]));
        }
        let has_own = |fields: &Fields| fields.given.iter().any(|given| given.split.as_deref() == Some(TEST));
        if self.by == SplitBy::Auto && self.dates.is_none() && fields.iter().any(has_own) {
            job.summary("the data has a split of its own, which `by = \"source\"` would follow");
        }
        // The task takes its geometry from the first part, which must therefore be one that is trained on.
        parts.sort_by_key(|(_, stretches)| stretches.iter().all(|stretch| stretch.split != TRAIN));
        let task = self.targets.iter().try_fold(self.task(&parts)?, |task, targets| task.with_targets(targets))?;
        std::fs::write(job.out().join(TASK_FILE), serde_json::to_vec_pretty(&task)?)?;

        let (mut table, mut counts) = (Writer::<WindowRow>::create(job.out())?, BTreeMap::new());
        for (splitter, stretches) in &parts {
            let mut windows = splitter.windows(stretches, self.stride, task.tile.as_deref())?;
            if let Some(dry) = &self.drop_dry {
                let before = windows.len();
                windows = dry.drop_from(windows, splitter.fields, self.history)?;
                job.log(format!("{}: {} dry windows dropped", splitter.data, before - windows.len()));
            }
            windows.iter().for_each(|window| *counts.entry(window.split.clone()).or_insert(0) += 1);
            table.extend(windows)?;
        }
        ensure!(counts.contains_key(TRAIN), "`drop_dry` leaves no window to train on: lower `above` or `share`");
        counts.iter().for_each(|(split, count)| job.log(format!("{split}: {count} windows")));
        table.finish()
    }
}

/// For the message that a split is empty.
fn extent(fields: &Fields) -> String {
    let times = || fields.frames.iter().flatten().map(|frame| frame.time);
    let [first, last] =
        [times().fold(f64::MAX, f64::min), times().fold(f64::MIN, f64::max)].map(|time| fields.layout.spell_time(time));
    let own = SPLITS.map(|split| fields.given.iter().filter(|given| given.split.as_deref() == Some(split)).count());
    let own = if own == [0; 3] { String::new() } else { format!(", of which its source splits {own:?}") };
    format!("the first need runs from {first} to {last} in {} trajectories{own}", fields.frames.len())
}

impl Split {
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
        let trained = parts[0].1.iter().find(|stretch| stretch.split == TRAIN).context("nothing is trained on")?;
        let geometry = first.fields.layout.geometry.tile(&trained.area.origin, &trained.area.shape);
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
            source: Origin::of(first.fields, trained),
            position_inputs: None,
        })
    }
}
