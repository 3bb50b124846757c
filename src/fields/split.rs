//! Divides frames among the splits and cuts them into windows. No frame belongs to two splits.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::store::Fields;
use super::tile::Tile;
use crate::tables::{FrameRow, WindowRow};

pub const TRAIN: &str = "train";
pub const VALIDATION: &str = "validation";
pub const TEST: &str = "test";
pub const SPLITS: [&str; 3] = [TRAIN, VALIDATION, TEST];
/// A split whose name starts so gives inputs to tuning, and is not evaluated unless it is asked for.
pub const UNLABELLED: &str = "unlabelled";

/// With fewer trajectories, 15% of them would be less than one.
const FEWEST_TRAJECTORIES: usize = 7;
/// How far a step in time may be from the usual one. Months differ by a tenth; a lost frame doubles it.
const STEP_TOLERANCE: f64 = 0.4;
const MOST_WINDOWS: usize = 20_000_000;

/// What is kept apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SplitBy {
    /// Trajectories, or time where there are fewer than seven.
    #[default]
    Auto,
    /// Whole trajectories, drawn by the seed.
    Trajectory,
    /// The start, the middle and the end of each trajectory.
    Time,
    /// The frames before, between and after the two `dates`.
    Date,
    /// As the data's authors did.
    Source,
}

/// A date such as `2019-06-01` or `2019-06-01 12:00`, or a time in the data's own units.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a date such as \"2019-06-01\", or a number")]
pub enum Moment {
    Time(f64),
    Date(String),
}

/// How frames are shared among training, validation and test.
pub struct Division<'a> {
    pub by: SplitBy,
    pub fractions: [f64; 3],
    pub seed: u64,
    /// Where validation starts, and where test does.
    pub dates: Option<&'a [Moment; 2]>,
}

/// Consecutive frames of one trajectory, evenly spaced in time, that belong to one split.
#[derive(Debug, Clone, PartialEq)]
pub struct Stretch {
    pub split: String,
    pub trajectory: usize,
    pub steps: Range<usize>,
    /// The cells that the split may see.
    pub area: Tile,
}

pub struct Splitter<'a> {
    /// The name of the stage that holds the fields.
    pub data: &'a str,
    pub fields: &'a Fields,
    /// Frames in a window.
    pub span: usize,
}

impl Splitter<'_> {
    /// Shares the frames of the `usable` trajectories among training, validation and test.
    pub(super) fn divide(&self, usable: Vec<usize>, division: &Division) -> Result<Vec<Stretch>> {
        let &Division { by, fractions, seed, dates } = division;
        let frames = &self.fields.frames;
        let in_three = |cut: &dyn Fn(&[FrameRow]) -> [Range<usize>; 3]| {
            let parts = |&one: &usize| SPLITS.into_iter().zip(cut(&frames[one])).map(move |part| (one, part));
            self.between_gaps(usable.iter().flat_map(parts).collect())
        };
        let whole = |mut chosen: Vec<(usize, &str)>| {
            chosen.sort();
            self.between_gaps(chosen.into_iter().map(|(one, split)| (one, (split, 0..frames[one].len()))).collect())
        };
        if let Some(dates) = dates {
            let starts = [self.time_of(&dates[0])?, self.time_of(&dates[1])?];
            ensure!(starts[0] < starts[1], "the first of `dates` must be before the second");
            return Ok(in_three(&|frames| {
                let [validation, test] = starts.map(|start| frames.partition_point(|frame| frame.time < start));
                [0..validation, validation..test, test..frames.len()]
            }));
        }
        if by == SplitBy::Source {
            return Ok(whole(self.as_given(&usable, division)?));
        }
        let overlap = usable.iter().any(|&one| self.fields.given[one].group.is_some());
        let by_time = by == SplitBy::Time || by == SplitBy::Auto && usable.len() < FEWEST_TRAJECTORIES && !overlap;
        ensure!(!(by_time && overlap), "the trajectories of `{}` share frames, so time cannot split them", self.data);
        let stretches = if by_time {
            in_three(&|frames| shares(frames.len(), fractions, self.span))
        } else {
            let groups = self.shuffled(&usable, seed);
            let drawn = SPLITS.into_iter().zip(shares(groups.len(), fractions, 1));
            whole(
                drawn.flat_map(|(split, range)| groups[range].iter().flatten().map(move |&one| (one, split))).collect(),
            )
        };
        for split in SPLITS {
            ensure!(
                stretches.iter().any(|stretch| stretch.split == split),
                "`{}` is too small to give `{split}` a window of {} frames: it has {} frames in {} trajectories, split by \
                 {}. Shorten `history` or `horizon`, or change `by` or `fractions`",
                self.data,
                self.span,
                usable.iter().map(|&one| frames[one].len()).sum::<usize>(),
                usable.len(),
                if by_time { "time" } else { "trajectory" },
            );
        }
        Ok(stretches)
    }

    /// Trajectories in groups that share frames, ordered by a hash of the name, so that added ones move few others.
    fn shuffled(&self, trajectories: &[usize], seed: u64) -> Vec<Vec<usize>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &one in trajectories {
            let name = self.fields.given[one].group.as_ref().unwrap_or(&self.fields.trajectory_names[one]);
            groups.entry(self.id(name, &[seed])).or_default().push(one);
        }
        groups.into_values().collect()
    }

    /// Keeps a share of the training frames: whole trajectories in their drawn order, then the start of one more. At
    /// least one window is left.
    pub fn thinned(&self, mut stretches: Vec<Stretch>, share: f64, seed: u64) -> Vec<Stretch> {
        let mut trained: Vec<_> = stretches.iter_mut().filter(|stretch| stretch.split == TRAIN).collect();
        let order = self.shuffled(&Vec::from_iter(trained.iter().map(|stretch| stretch.trajectory)), seed);
        let places: BTreeMap<_, _> = order.into_iter().flatten().zip(0..).collect();
        trained.sort_by_key(|stretch| places[&stretch.trajectory]);
        let frames: usize = trained.iter().map(|stretch| stretch.steps.len()).sum();
        let mut left = ((share * frames as f64).round() as usize).max(self.span);
        for Stretch { steps, .. } in trained {
            steps.end = steps.end.min(steps.start + left);
            left -= steps.len();
        }
        stretches.retain(|stretch| stretch.steps.len() >= self.span);
        stretches
    }

    /// The source's own splits. Where it has none for validation, that is drawn from its training trajectories.
    fn as_given(&self, usable: &[usize], &Division { fractions, seed, .. }: &Division) -> Result<Vec<(usize, &str)>> {
        let given = usable.iter().filter_map(|&one| Some((one, self.fields.given[one].split.as_deref()?)));
        let mut chosen: Vec<_> = given.collect();
        ensure!(
            !chosen.is_empty(),
            "`{}` has no split of its own; the words train, valid and test in its files' names or folders give it one",
            self.data
        );
        if chosen.iter().all(|&(_, split)| split != VALIDATION) {
            let trained: Vec<_> = chosen.extract_if(.., |(_, split)| *split == TRAIN).map(|(one, _)| one).collect();
            let groups = self.shuffled(&trained, seed);
            let drawn = (groups.len() as f64 * fractions[1] / (fractions[0] + fractions[1])).round().max(1.0) as usize;
            for (place, group) in groups.iter().rev().enumerate() {
                chosen.extend(group.iter().map(|&one| (one, if place < drawn { VALIDATION } else { TRAIN })));
            }
        }
        Ok(chosen)
    }

    fn time_of(&self, moment: &Moment) -> Result<f64> {
        match moment {
            Moment::Time(time) => Ok(*time),
            Moment::Date(date) => {
                let calendar = self.fields.layout.time_units.as_deref().and_then(Calendar::of_units);
                let calendar = calendar
                    .with_context(|| format!("the times of `{}` are no dates: give `dates` as numbers", self.data))?;
                calendar
                    .parse(date)
                    .with_context(|| format!("`{date}` in `dates` is no date of its calendar, such as 2019-06-01"))
            }
        }
    }

    /// Gives every frame to one split.
    pub(super) fn whole(&self, split: &str) -> Result<Vec<Stretch>> {
        let parts = self.fields.frames.iter().map(|frames| (split, 0..frames.len())).enumerate();
        let stretches = self.between_gaps(parts.collect());
        ensure!(
            !stretches.is_empty(),
            "`history` and `horizon` add up to {} frames, but `{}` never has that many without a gap in time; its \
             longest trajectory has {}",
            self.span,
            self.data,
            self.fields.frames.iter().map(Vec::len).max().unwrap_or(0),
        );
        Ok(stretches)
    }

    /// A window at every `stride`th frame. Those for training are cut into tiles of shape `tile`.
    pub fn windows(&self, stretches: &[Stretch], stride: usize, tile: Option<&[usize]>) -> Result<Vec<WindowRow>> {
        let trained = stretches.iter().find(|stretch| stretch.split == TRAIN).map(|stretch| &stretch.area);
        let mut tiles = Vec::new();
        if let Some(Tile { origin, shape }) = trained {
            tiles = Tile::cover(shape, tile.unwrap_or(shape));
            tiles.iter_mut().flat_map(|tile| tile.origin.iter_mut().zip(origin)).for_each(|(own, start)| *own += start);
        }
        let starts = |stretch: &Stretch| (stretch.steps.start..stretch.steps.end + 1 - self.span).step_by(stride);
        let tiles_of =
            |stretch: &Stretch| if stretch.split == TRAIN { tiles.clone() } else { vec![stretch.area.clone()] };
        let count: usize = stretches.iter().map(|stretch| starts(stretch).len() * tiles_of(stretch).len()).sum();
        ensure!(count <= MOST_WINDOWS, "{count} windows is past the limit of {MOST_WINDOWS}: raise `stride` or `tile`");

        let mut windows = Vec::with_capacity(count);
        for stretch in stretches {
            let tiles = tiles_of(stretch);
            for start in starts(stretch) {
                let time = self.fields.frames[stretch.trajectory][start].time;
                for Tile { origin, shape } in &tiles {
                    let place = origin.iter().chain(shape).map(|&index| index as u64);
                    windows.push(WindowRow {
                        window: self.id(
                            &self.fields.trajectory_names[stretch.trajectory],
                            &place.chain([time.to_bits()]).collect::<Vec<_>>(),
                        ),
                        split: stretch.split.clone(),
                        trajectory: stretch.trajectory,
                        start,
                        time,
                        origin: origin.clone(),
                        shape: shape.clone(),
                        data: self.data.to_owned(),
                    });
                }
            }
        }
        Ok(windows)
    }

    /// Cuts the parts at gaps in time, and keeps the pieces that hold a window.
    fn between_gaps(&self, parts: Vec<(usize, (&str, Range<usize>))>) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        for (trajectory, (split, steps)) in parts {
            let frames = &self.fields.frames[trajectory];
            let mut gaps: Vec<f64> = frames.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
            gaps.sort_by(f64::total_cmp);
            let usual = gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
            let runs = frames[steps].chunk_by(|a, b| is_about(b.time - a.time, usual));
            stretches.extend(runs.filter(|run| run.len() >= self.span).map(|run| Stretch {
                split: split.to_owned(),
                trajectory,
                steps: run[0].step..run[0].step + run.len(),
                area: Tile::whole(&self.fields.layout.geometry.shape()),
            }));
        }
        stretches
    }

    fn id(&self, name: &str, numbers: &[u64]) -> i64 {
        let mut hasher = blake3::Hasher::new();
        for name in [self.data, name] {
            hasher.update(name.as_bytes()).update(&[0]);
        }
        for number in numbers {
            hasher.update(&number.to_le_bytes());
        }
        let digest = hasher.finalize();
        i64::from_le_bytes(std::array::from_fn(|index| digest.as_bytes()[index])) & i64::MAX
    }
}

/// Whether a step in time is the usual one.
pub fn is_about(step: f64, usual: f64) -> bool {
    (step - usual).abs() <= STEP_TOLERANCE * usual
}

pub fn evenly_spaced(frames: &[FrameRow]) -> bool {
    frames.windows(2).all(|pair| is_about(pair[1].time - pair[0].time, frames[1].time - frames[0].time))
}

/// Cuts `0..count` in three. Validation and test get `least` items or more, at the cost of training.
fn shares(count: usize, fractions: [f64; 3], least: usize) -> [Range<usize>; 3] {
    let [train, validation, _] = fractions.map(|fraction| (fraction * count as f64).round() as usize);
    let test_start = (train + validation).min(count.saturating_sub(least));
    let validation_start = test_start.saturating_sub(validation.max(least));
    [0..validation_start, validation_start..test_start, test_start..count]
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::fields::testing::fields_at;

    const DIVISION: Division = Division { by: SplitBy::Auto, fractions: [0.7, 0.15, 0.15], seed: 0, dates: None };

    fn windows(times: &[Vec<f64>], span: usize) -> Result<Vec<WindowRow>> {
        let (_folder, fields) = fields_at(times, &[2, 3], |_, _, _| 0.0);
        let splitter = Splitter { data: "data", fields: &fields, span };
        splitter.windows(&splitter.split(&DIVISION, &BTreeMap::new())?, 1, None)
    }

    fn even(trajectories: usize, steps: usize) -> Vec<Vec<f64>> {
        vec![(0..steps).map(|step| step as f64).collect(); trajectories]
    }

    #[test]
    fn sixteen_trajectories_split_eleven_two_three() {
        let windows = windows(&even(16, 10), 8).unwrap();
        let count = |split| windows.iter().filter(|window| window.split == split).count();
        assert_eq!([TRAIN, VALIDATION, TEST].map(count), [11 * 3, 2 * 3, 3 * 3]);
    }

    #[test]
    fn no_window_spans_a_gap_and_no_frame_is_in_two_splits() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        for _ in 0..40 {
            let mut times = even(random.random_range(1..10), random.random_range(80..120));
            times.iter_mut().for_each(|times| times.retain(|_| random.random_bool(0.95)));
            let span = random.random_range(2..5);
            let mut owners = HashMap::new();
            for window in windows(&times, span).unwrap() {
                assert_eq!(times[window.trajectory][window.start + span - 1] - window.time, (span - 1) as f64);
                for step in window.start..window.start + span {
                    assert_eq!(*owners.entry((window.trajectory, step)).or_insert(window.split.clone()), window.split);
                }
            }
        }
    }

    #[test]
    fn ids_are_unique_and_survive_added_data() {
        let ids = |times: &[Vec<f64>]| {
            let windows = windows(times, 3).unwrap();
            windows
                .iter()
                .map(|window| (window.window, (window.trajectory, window.time as i64)))
                .collect::<HashMap<_, _>>()
        };
        let mut more = even(9, 12);
        more[0].insert(0, -1.0);
        let (before, after) = (ids(&even(8, 10)), ids(&more));
        assert_eq!(before.values().collect::<HashSet<_>>().len(), 8 * 8);
        assert!(before.iter().all(|(id, place)| after[id] == *place));
    }

    #[test]
    fn too_few_frames_are_refused_with_the_cause() {
        assert!(windows(&even(1, 5), 8).unwrap_err().to_string().contains("longest trajectory has 5"));
        assert!(windows(&even(1, 20), 8).unwrap_err().to_string().contains("too small to give `train`"));
        assert_eq!(windows(&even(1, 24), 8).unwrap().len(), 3);
    }
}
