//! How the models were trained: their sizes, loss curves, and the blends tried against the MSE budget.

use anyhow::Result;
use maud::{Markup, html};
use plotters::style::RGBColor;

use super::axis::Scale;
use super::cast::Cast;
use super::chart::{Chart, Mark, Series};
use super::contents::{Contents, Model, distinct};
use super::markup::{self, row};
use super::number;
use crate::tables::{BlendRow, HistoryRow, ModelRow};

const MOST_POINTS: usize = 60;

/// A column of a history by step. A long one is averaged over runs of steps, so a spike still shows.
pub fn curve(history: &[HistoryRow], colour: RGBColor, column: impl Fn(&HistoryRow) -> Option<f64>) -> Series {
    let points: Vec<_> = history.iter().filter_map(|row| Some((row.step as f64, column(row)?))).collect();
    let mean = |run: &[(f64, f64)]| {
        let (steps, values) = run.iter().fold((0.0, 0.0), |sum, point| (sum.0 + point.0, sum.1 + point.1));
        (steps / run.len() as f64, values / run.len() as f64)
    };
    Series::new(Mark::Faint, colour, points.chunks(points.len().div_ceil(MOST_POINTS).max(1)).map(mean))
}

pub fn section(contents: &Contents, cast: &Cast) -> Result<Option<Markup>> {
    let mut figures = Vec::new();
    let trained: Vec<_> = contents.models.iter().filter(|model| !model.history.is_empty()).collect();
    let drawn: Vec<_> = trained.iter().filter_map(|&model| Some((model, cast.colour(&model.name)?))).collect();
    let chart = |scale, series| Chart { x: ("step", Scale::Whole), y: ("", scale), rule: None, series };
    for &(Model { name, history, .. }, colour) in &drawn {
        let validation = history.iter().filter_map(|row| Some((row.step as f64, row.validation?)));
        let series = vec![curve(history, colour, |row| row.mse), Series::new(Mark::Dots, colour, validation)];
        figures.extend(chart(Scale::Log, series).figure(html! { b { (cast.name(name)) } span.note { " · MSE" } })?);
    }
    for &(Model { name, history, .. }, colour) in &drawn {
        let caption = html! { b { (cast.name(name)) } span.note { " · score, higher is better" } };
        figures.extend(chart(Scale::Linear, vec![curve(history, colour, |row| row.score)]).figure(caption)?);
    }
    let curves = (!figures.is_empty()).then(|| {
        html! {
            p {
                "Lines are training batches, averaged over runs of steps; dots are validation windows. MSE is in "
                "normalised units, and each chart has its own scale."
                @if drawn.len() < trained.len() { " Of " (trained.len()) " models " (drawn.len()) " are drawn." }
            }
            (markup::grid(&figures))
        }
    });
    Ok(markup::joined([models(contents, cast), curves]))
}

fn models(contents: &Contents, cast: &Cast) -> Option<Markup> {
    let rows = || contents.evaluations.iter().flat_map(|evaluation| &evaluation.models);
    let names = distinct(rows().map(|row| &row.model));
    let row = |model: &ModelRow| {
        let [weights, steps, batch] = [model.parameters, model.steps, model.batch].map(number::count);
        let parent = model.parent.as_deref().unwrap_or(number::UNDEFINED);
        row![cast.name(&model.model), model.architecture, model.method, parent, weights, steps, batch]
    };
    let headings = ["model", "backbone", "method", "starts from", "weights", "steps", "batch"];
    let rows = names.iter().filter_map(|&name| rows().find(|row| row.model == *name)).map(row);
    (!names.is_empty()).then(|| markup::table(&headings, 4, rows))
}

pub fn budget(models: &[Model], cast: &Cast) -> Option<Markup> {
    let tuned: Vec<_> = models.iter().filter(|model| !model.blends.is_empty()).collect();
    let kept: Vec<_> =
        tuned.iter().filter_map(|&model| Some((model, model.blends.iter().find(|row| row.kept)?))).collect();
    let cells = |first: Markup, blend: &BlendRow| {
        row![first, format!("{:.3}", blend.alpha), number::change(Some(blend.mse_ratio)), number::value(blend.score)]
    };
    let table = |first, rows: Vec<_>| markup::table(&[first, "α", "validation MSE against the base", "score"], 1, rows);
    let tried = |model: &Model| {
        let mut blends: Vec<_> = model.blends.iter().collect();
        blends.sort_by(|a, b| a.alpha.total_cmp(&b.alpha));
        let row = |blend: &BlendRow| cells(html! { @if blend.kept { b.kept { "kept" } } @else { "tried" } }, blend);
        html! { h3 { (cast.name(&model.name)) } (table("blend", blends.into_iter().map(row).collect())) }
    };
    (!tuned.is_empty()).then(|| {
        html! {
            p {
                "The tuned weights are blended with the base's, from α = 0 (the base) to 1 (fully tuned). The blend "
                "that is kept has the best score on validation windows among those whose MSE is within the budget. "
                "The score is the ranking metric, negated where lower is better, or the reward on new inputs."
            }
            @for (model, _) in kept.iter().filter(|(_, blend)| blend.alpha == 0.0) { (unchanged(&model.name)) }
            div.narrow {
                @if tuned.len() > 1 {
                    h3 { "The blends that were kept" }
                    (table("model", kept.iter().map(|(model, blend)| cells(cast.name(&model.name), blend)).collect()))
                }
                @for model in tuned.iter().filter(|model| cast.colour(&model.name).is_some()) { (tried(model)) }
            }
        }
    })
}

fn unchanged(model: &str) -> Markup {
    html! {
        p.caution {
            b { "Tuning left " (model) " unchanged. " }
            "α = 0 was kept: no blend scored better within the MSE budget, so it has its base's weights."
        }
    }
}
