//! Example forecasts beside the truth.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, html};

use super::axis::Scale;
use super::cast::{self, Cast};
use super::chart::{Chart, Mark, Series};
use super::contents::{Evaluation, PERSISTENCE, TRUTH, distinct, ranked_splits};
use super::number;
use super::picture::{ColourScale, aspect};
use crate::tables::ExampleRow;

/// How many strips show before the reader asks for more, and the most in all.
const OPEN: usize = 3;
const MOST: usize = 16;

/// Strips of the truth and forecasts, until they take about `bytes`.
pub fn section(evaluation: &Evaluation, cast: &Cast, bytes: usize) -> Result<Option<Markup>> {
    let drawable =
        |row: &&ExampleRow| !row.values.is_empty() && row.shape.iter().product::<usize>() == row.values.len();
    let rows: Vec<_> = evaluation.examples.iter().filter(drawable).collect();
    let Some(&split) = ranked_splits(rows.iter().map(|row| &row.split)).first() else { return Ok(None) };
    let rows: Vec<_> = rows.into_iter().filter(|row| row.split == split).collect();
    let models = compared(evaluation);
    let windows = distinct(rows.iter().map(|row| row.window));

    // The furthest lead comes first: it is where forecasts differ most.
    let mut truths: Vec<_> = rows.iter().filter(|row| row.model == TRUTH).collect();
    truths.sort_by_key(|row| std::cmp::Reverse(row.lead));
    let (mut strips, mut spent, mut trimmed) = (Vec::new(), 0, false);
    for truth in truths.iter().take(MOST) {
        let beside = |model: &&str| {
            let same =
                |row: &ExampleRow| (row.window, row.lead, &row.channel) == (truth.window, truth.lead, &truth.channel);
            rows.iter().copied().find(|row| row.model == *model && same(row))
        };
        let panels: Vec<_> = [**truth].into_iter().chain(models[1..].iter().filter_map(beside)).collect();
        let example = windows.iter().take_while(|&&window| window != truth.window).count() + 1;
        let caption = html! {
            b { (truth.channel) } ", " (number::counted(truth.lead, "frame")) " ahead"
            span.note title={ "window " (truth.window) } { " · example " (example) " of " (windows.len()) }
        };
        let strip = if truth.shape.len() == 2 {
            let channel: Vec<_> = truths.iter().map(|row| **row).filter(|row| row.channel == truth.channel).collect();
            let scale = ColourScale::of(channel.iter().flat_map(|row| row.values.iter().copied()));
            let covered = covered(&channel, &truth.shape);
            trimmed |= covered[0].len() * covered[1].len() < truth.values.len();
            let panels = panels.iter().filter(|panel| panel.shape == truth.shape);
            Some(pictures(&panels.map(|panel| cropped(panel, &covered)).collect::<Vec<_>>(), &scale, caption, cast)?)
        } else {
            lines(truth, &panels, caption, cast)?
        };
        spent += strip.as_ref().map_or(0, |strip| strip.0.len());
        if spent > bytes && !strips.is_empty() {
            break;
        }
        strips.extend(strip);
    }
    let Some(first) = truths.first().filter(|_| !strips.is_empty()) else { return Ok(None) };

    let flat = first.shape.len() != 2;
    let channels = distinct(truths.iter().map(|row| &row.channel)).len();
    let (open, more) = strips.split_at(strips.len().min(if flat { OPEN } else { channels.min(OPEN) }));
    let group = |strips: &[Markup]| html! { div.grid[flat] { @for strip in strips { (strip) } } };
    Ok(Some(html! {
        p {
            "Evenly spaced windows of the " (split) " split, not chosen by result."
            @if !flat { " The pictures of a channel share one colour scale, which the truth sets." }
            @if trimmed { " Margins with no data are cut off." }
        }
        @if flat { (cast.legend(&models)) }
        (group(open))
        @if !more.is_empty() { details { summary { "Further windows and leads" } (group(more)) } }
    }))
}

/// The truth, then the control and the tuned model, or else the last two models.
fn compared(evaluation: &Evaluation) -> Vec<&str> {
    let featured = cast::featured(evaluation);
    let pair = evaluation.ranked_verdicts().first().map(|row| [row.control.as_deref(), Some(&*row.model)]);
    let others = featured.iter().rev().copied().filter(|&model| model != PERSISTENCE).chain([PERSISTENCE]);
    let mut models = distinct(pair.into_iter().flatten().flatten().chain(others));
    models.truncate(2);
    if pair.is_none_or(|[control, _]| control.is_none()) {
        models.sort_by_key(|model| featured.iter().position(|other| other == model));
    }
    models.insert(0, TRUTH);
    models
}

/// The rows and the columns between the first and the last that any truth of this shape has data in.
fn covered(truths: &[&ExampleRow], shape: &[usize]) -> [Range<usize>; 2] {
    let cells = truths.iter().filter(|row| row.shape == shape).flat_map(|row| row.values.iter().enumerate());
    let places = cells.filter(|(_, value)| value.is_finite()).map(|(cell, _)| [cell / shape[1], cell % shape[1]]);
    [0, 1].map(|axis| {
        let along = places.clone().map(|place| place[axis]);
        along.clone().min().zip(along.max()).map_or(0..shape[axis], |(first, last)| first..last + 1)
    })
}

fn cropped(row: &ExampleRow, kept: &[Range<usize>; 2]) -> ExampleRow {
    let lines = row.values.chunks(row.shape[1]).skip(kept[0].start).take(kept[0].len());
    let shares = kept.iter().zip(&row.shape).map(|(kept, &cells)| kept.len() as f64 / cells as f64);
    ExampleRow {
        values: lines.flat_map(|line| &line[kept[1].clone()]).copied().collect(),
        shape: kept.iter().map(Range::len).collect(),
        extent: row.extent.iter().zip(shares).map(|(length, share)| length * share).collect(),
        ..row.clone()
    }
}

/// The first panel is the truth.
fn pictures(panels: &[ExampleRow], scale: &ColourScale, caption: Markup, cast: &Cast) -> Result<Markup> {
    let aspect = aspect(&panels[0].shape, &panels[0].extent);
    let shown: Vec<_> = panels.iter().map(|panel| &panel.values[..]).collect();
    Ok(html! {
        figure.strip {
            figcaption { (caption) }
            div.panels.wide[aspect >= 2.0] style=(format!("--aspect:{aspect:.4}")) {
                @for panel in panels {
                    div {
                        (cast.name(&panel.model))
                        img.missing src=(scale.picture(&panel.values, panel.shape[1], panel.upward)?)
                            alt={ (panel.channel) ": " (panel.model) };
                    }
                }
            }
            (scale.bar(&shown, panels[0].units.as_deref())?)
        }
    })
}

fn lines(truth: &ExampleRow, panels: &[&ExampleRow], caption: Markup, cast: &Cast) -> Result<Option<Markup>> {
    let series = |panel: &&ExampleRow| {
        let along = |cell: usize| (cell as f64 + 0.5) / panel.values.len() as f64;
        let points = panel.values.iter().enumerate().map(|(cell, &value)| (along(cell), f64::from(value)));
        Some(Series::new(Mark::Line, cast.colour(&panel.model)?, points))
    };
    let chart = Chart {
        x: ("position, as a share of the domain", Scale::Linear),
        y: (truth.units.as_deref().unwrap_or_default(), Scale::Linear),
        rule: None,
        series: panels.iter().filter_map(series).collect(),
    };
    chart.figure(caption)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_margins_are_cut_off_and_cells_keep_their_shape() {
        let mut values = vec![f32::NAN; 20];
        (values[6], values[8], values[12]) = (1.0, 2.0, 3.0);
        let truth = ExampleRow { shape: vec![4, 5], extent: vec![4.0, 10.0], values, ..ExampleRow::default() };
        let cut = cropped(&truth, &covered(&[&truth], &truth.shape));
        assert_eq!(format!("{:?}", cut.values), "[1.0, NaN, 2.0, NaN, 3.0, NaN]");
        assert_eq!((aspect(&cut.shape, &cut.extent), cut.shape), (3.0, vec![2, 3]));
    }
}
