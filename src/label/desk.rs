//! One judge at work: the pair before them, their log, and how well the scorer follows them so far.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use super::deck::{Card, Deck};
use crate::tune::distances::Distances;
use crate::tune::held_out::HeldOut;
use crate::tune::labels::{Log, Pair, Pick};
use crate::tune::scorer;

pub struct Desk<'a> {
    deck: Deck<'a>,
    folder: PathBuf,
    pub log: Log,
    /// `None` once the deck is used up.
    pub(super) card: Option<Card>,
    /// The deck's cards before this one are judged or in `again`.
    cursor: usize,
    /// Pairs whose choice was taken back. The last is shown first.
    again: Vec<String>,
    /// Where in the deck each pair that was met lies.
    met: HashMap<String, usize>,
    distances: Distances,
    /// For each pair, its window and the gaps if left wins.
    gaps: HashMap<String, (i64, Tensor)>,
}

impl<'a> Desk<'a> {
    pub fn open(deck: Deck<'a>, folder: &Path, judge: &str) -> Result<Self> {
        let (log, distances) = (Log::open(folder, judge)?, deck.distances()?);
        let (again, met, gaps) = Default::default();
        let mut desk =
            Self { deck, folder: folder.to_owned(), log, card: None, cursor: 0, again, met, distances, gaps };
        desk.deal()?;
        desk.measure_new().context("the earlier labels do not suit this pipeline: give `labels` another folder")?;
        Ok(desk)
    }

    /// Names what the page shows now, so that a key pressed twice or an old tab cannot answer for another pair.
    pub(super) fn turn(&self) -> String {
        format!("{}-{}", self.log.position(), self.card.as_ref().map_or("end", |card| &card.pair.id))
    }

    /// At most how many pairs are still to be judged.
    pub(super) fn remaining(&self) -> usize {
        self.deck.len() - self.cursor + self.again.len()
    }

    pub(super) fn choose(&mut self, pick: Pick) -> Result<()> {
        let Some(Card { pair, .. }) = &self.card else { return Ok(()) };
        pair.save(&self.folder)?;
        self.log.record(&pair.id, Some(pick))?;
        self.again.pop();
        self.deal()
    }

    pub(super) fn undo(&mut self) -> Result<()> {
        let Some(pair) = self.log.labels.last().map(|label| label.pair.clone()) else { return Ok(()) };
        self.log.record(&pair, None)?;
        self.again.push(pair);
        self.deal()
    }

    pub(super) fn held_out(&mut self) -> Result<Option<HeldOut>> {
        self.measure_new()?;
        let (mut windows, mut rows) = (Vec::new(), Vec::new());
        for label in self.log.labels.iter().filter(|label| label.pick != Pick::Tie) {
            let (window, gaps) = &self.gaps[&label.pair];
            windows.push(*window);
            rows.push(if label.pick == Pick::Left { gaps.clone() } else { gaps.neg()? });
        }
        if rows.is_empty() {
            return Ok(None);
        }
        HeldOut::measure(&Tensor::stack(&rows, 0)?, &windows, &Vec::from_iter(0..rows.len()))
    }

    fn deal(&mut self) -> Result<()> {
        // Should the rest fail, no choice can land on the pair that was there before.
        self.card = None;
        if let Some(pair) = self.again.last() {
            self.card = Some(match self.met.get(pair) {
                Some(&index) => self.deck.card(index)?,
                None => Card { pair: Pair::read(&Pair::path(&self.folder, pair))?, candidates: None },
            });
        }
        while self.card.is_none() && self.cursor < self.deck.len() {
            let card = self.deck.card(self.cursor)?;
            self.met.insert(card.pair.id.clone(), self.cursor);
            if self.log.labels.iter().any(|label| label.pair == card.pair.id) {
                self.cursor += 1;
            } else {
                self.card = Some(card);
            }
        }
        Ok(())
    }

    fn measure_new(&mut self) -> Result<()> {
        for label in &self.log.labels {
            if !self.gaps.contains_key(&label.pair) {
                let pair = Pair::read(&Pair::path(&self.folder, &label.pair))?;
                pair.setting.suits(&self.deck.windows.task).with_context(|| format!("the pair `{}`", pair.id))?;
                let choice = pair.choice(Pick::Left).context("left is no tie")?;
                let measured = (choice.window, scorer::gaps(&self.distances, choice, &Device::Cpu)?);
                self.gaps.insert(label.pair.clone(), measured);
            }
        }
        Ok(())
    }
}
