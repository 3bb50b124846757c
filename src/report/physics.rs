//! What tuning by physics rewards leaves: the residuals, each reward's curve, and the error under input noise.

use anyhow::Result;
use maud::{Markup, html};

use super::axis::Scale;
use super::cast::{self, Cast};
use super::chart::{Chart, Mark, Series};
use super::contents::{Evaluation, Model, ranked_splits};
use super::markup::{self, row};
use super::number;
use super::training::curve;
use crate::tables::HistoryRow;

type Term = (&'static str, fn(&HistoryRow) -> Option<f64>);

const TERMS: [Term; 3] = [
    ("residual on new inputs", |row| row.consistency),
    ("share of input noise passed on", |row| row.robustness),
    ("variance between dropout passes", |row| row.uncertainty),
];

pub fn rewards(models: &[Model], cast: &Cast) -> Result<Option<Markup>> {
    let checked: Vec<_> =
        models.iter().filter_map(|model| Some((model, model.residuals.first_chunk::<3>()?))).collect();
    let residuals = (!checked.is_empty()).then(|| {
        let rows = checked.iter().map(|(model, [truth, base, tuned])| {
            let [own, before, after] = [truth, base, tuned].map(|row| number::value(row.residual));
            row![cast.name(&model.name), truth.equation, own, before, after]
        });
        html! {
            p {
                "The equation's residual on validation windows, in normalised units. Tuning by it can gain much only "
                "where the truth's own residual is far below the base's."
            }
            @for (model, [truth, base, _]) in &checked {
                @if let Some(warning) = truth.warning(base) { p { b { (cast.name(&model.name)) ": " (warning) } } }
            }
            (markup::table(&["model", "equation", "truth", "base", "tuned"], 2, rows))
        }
    });
    let mut figures = Vec::new();
    for (meaning, term) in TERMS {
        let series = models.iter().filter_map(|model| Some(curve(&model.history, cast.colour(&model.name)?, term)));
        let chart = Chart { x: ("step", Scale::Whole), y: ("", Scale::Log), rule: None, series: series.collect() };
        figures.extend(chart.figure(html! { b { (meaning) } })?);
    }
    Ok(markup::joined([residuals, (!figures.is_empty()).then(|| markup::grid(&figures))]))
}

pub fn robustness(evaluation: &Evaluation, cast: &Cast) -> Result<Option<Markup>> {
    let (models, mut figures) = (cast::featured(evaluation), Vec::new());
    for split in ranked_splits(evaluation.robustness.iter().map(|row| &row.split)) {
        let series = |model: &&str| {
            let rows = evaluation.robustness.iter().filter(|row| row.model == *model && row.split == split);
            Some(Series::new(Mark::Line, cast.colour(model)?, rows.filter_map(|row| Some((row.noise, row.mse?)))))
        };
        let x = ("noise on the input, in standard deviations", Scale::Linear);
        let chart = Chart { x, y: ("", Scale::Log), rule: None, series: models.iter().filter_map(series).collect() };
        figures.extend(chart.figure(html! { b { "MSE" } span.note { " · " (split) } })?);
    }
    Ok((!figures.is_empty()).then(|| html! { (cast.legend(&models)) (markup::grid(&figures)) }))
}
