//! Pages and a blank sheet, for a judge who has a browser and a spreadsheet but no flowtune.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::deck::Deck;
use super::page;

pub const SHEET: &str = "choices.csv";

/// Stores the deck's first pairs among the `labels`, where the sheet's rows will find them. Gives their number.
pub fn write(deck: &Deck, most: usize, labels: &Path, folder: &Path) -> Result<usize> {
    let put = |name: &str, content: &str| {
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(folder.join(name), content));
        written.with_context(|| format!("cannot write {}", folder.join(name).display()))
    };
    let (count, mut sheet) = (most.min(deck.len()), String::from("page,judge,choice,pair,left,right\n"));
    for number in 1..=count {
        let card = deck.card(number - 1)?;
        card.pair.save(labels)?;
        put(&format!("{number}.html"), &page::of_handout(&card, number, count)?)?;
        let [left, right] = card.candidates.context("a deck's card has its candidates")?;
        writeln!(sheet, "{number},,,{},{left},{right}", card.pair.id)?;
    }
    page::FILES.iter().try_for_each(|(name, _, content)| put(name, content))?;
    put(SHEET, &sheet).map(|()| count)
}
