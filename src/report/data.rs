//! The data: its variables' statistics, and how its windows were split.

use maud::{Markup, html};

use super::contents::{Contents, distinct};
use super::markup::{self, row};
use super::number;
use crate::tables::{StatsRow, WindowRow};

pub fn section(contents: &Contents) -> Option<Markup> {
    let stats = contents.stats.iter().map(|(name, rows)| variables(name, rows));
    markup::joined(stats.chain(contents.windows.iter().map(|(name, rows)| splits(name, rows))))
}

fn shape(cells: &[usize]) -> String {
    if cells.is_empty() {
        number::UNDEFINED.into()
    } else {
        cells.iter().map(usize::to_string).collect::<Vec<_>>().join(" × ")
    }
}

fn variables(name: &str, rows: &[StatsRow]) -> Option<Markup> {
    let first = rows.first()?;
    let row = |row: &StatsRow| {
        let [min, max, mean, std] = [row.min, row.max, row.mean, row.std].map(number::value);
        let variable =
            html! { (row.variable) @if !row.components.is_empty() { small { (row.components.join(", ")) } } };
        let units = row.units.as_deref().unwrap_or(number::UNDEFINED);
        row![variable, row.role, units, shape(&row.shape), min, max, mean, std, number::count(row.missing)]
    };
    let headings = ["variable", "role", "units", "cells", "least", "greatest", "mean", "deviation", "missing"];
    Some(html! {
        h3 {
            (name)
            span.note {
                " · "
                @if first.trajectories == 1 { "1 trajectory of " }
                @else { (number::count(first.trajectories)) " trajectories of up to " }
                (number::counted(first.steps, "frame"))
            }
        }
        (markup::table(&headings, 3, rows.iter().map(row)))
    })
}

fn splits(name: &str, rows: &[WindowRow]) -> Option<Markup> {
    let row = |split: &String| {
        let windows = || rows.iter().filter(|row| row.split == *split);
        let trajectories = distinct(windows().map(|row| (&row.data, row.trajectory))).len();
        let shapes: Vec<_> = distinct(windows().map(|row| &row.shape[..])).into_iter().map(shape).collect();
        row![split, number::count(windows().count()), number::count(trajectories), shapes.join(", ")]
    };
    let splits = distinct(rows.iter().map(|row| &row.split)).into_iter().map(row);
    let headings = ["split", "windows", "trajectories", "cells"];
    (!rows.is_empty()).then(|| html! { h3 { (name) } div.narrow { (markup::table(&headings, 1, splits)) } })
}
