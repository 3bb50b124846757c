//! The pairs that there are to judge, in the order in which every judge meets them.

use anyhow::{Context, Result, ensure};

use crate::fields::Windows;
use crate::tables::{CandidateRow, WindowRow};
use crate::tune::candidates::Candidates;
use crate::tune::distances::Distances;
use crate::tune::labels::{Pair, Setting};
use crate::tune::scorer;

/// In one forecast. Each choice stores three times as many.
const MOST_VALUES: usize = 1 << 26;

pub struct Deck<'a> {
    pub windows: &'a Windows,
    candidates: &'a Candidates,
    couples: Vec<(&'a [CandidateRow], &'a WindowRow)>,
}

pub struct Card {
    pub pair: Pair,
    /// The numbers of the left and the right forecast, if they are among the present candidates.
    pub candidates: Option<[usize; 2]>,
}

impl<'a> Deck<'a> {
    pub fn new(windows: &'a Windows, candidates: &'a Candidates) -> Result<Self> {
        let task = &windows.task;
        task.geometry.axes().context("labels are for the scorer, which cannot measure these forecasts")?;
        let groups = candidates.rows.chunk_by(|one, next| one.pair == next.pair);
        let mut couples: Vec<_> = groups.flat_map(|group| group.chunks_exact(2)).collect();
        // These differ in ways that an eye can see and the scorer can learn.
        couples.sort_by_key(|couple| couple[0].perturbation != "output");
        let rows = windows.find(couples.iter().map(|couple| couple[0].window))?;
        let cells: usize = rows.first().context("there are no candidates")?.shape.iter().product();
        let values = cells * task.horizon * task.state.len();
        ensure!(values <= MOST_VALUES, "a forecast has {values} values, and the limit is {MOST_VALUES}: set a `tile`");
        Ok(Self { windows, candidates, couples: couples.into_iter().zip(rows).collect() })
    }

    pub(super) fn len(&self) -> usize {
        self.couples.len()
    }

    pub(super) fn card(&self, index: usize) -> Result<Card> {
        let (couple, row) = self.couples[index];
        let (truth, mut numbers) = (self.windows.truth(row)?, [couple[0].candidate, couple[1].candidate]);
        // By the seed and not afresh, so that a pair is the same one for each judge and after a restart.
        if blake3::hash(&couple[0].seed.to_le_bytes()).as_bytes()[0].is_multiple_of(2) {
            numbers.reverse();
        }
        let [left, right] = numbers.map(|number| self.candidates.forecast(number, row.window, truth.len()));
        let setting = Setting::new(&self.windows.task, row.window, self.windows.geometry(row)?);
        Ok(Card { pair: Pair::new(setting, truth, [left?, right?])?, candidates: Some(numbers) })
    }

    pub(super) fn distances(&self) -> Result<Distances> {
        scorer::distances(&self.windows.task, self.len(), |index| self.windows.truth(self.couples[index].1))
    }
}
