//! An evaluation's curves: spectra, and each metric by lead.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};

use super::axis::Scale;
use super::cast::{self, Cast};
use super::chart::{Chart, Mark, Point, Series};
use super::contents::{Evaluation, TRUTH, distinct, ranked_splits};
use super::{figures, markup, number};

/// Energy below this share of the truth's peak is rounding noise, and a ratio to it means nothing.
const NOISE: f64 = 1e-12;

pub fn spectra(evaluation: &Evaluation, cast: &Cast) -> Result<Option<Markup>> {
    let Some(&split) = ranked_splits(evaluation.spectra.iter().map(|row| &row.split)).first() else { return Ok(None) };
    let rows: Vec<_> = evaluation.spectra.iter().filter(|row| row.split == split && row.wavenumber > 0).collect();
    let models = [vec![TRUTH], cast::featured(evaluation)].concat();
    let mut parts = Vec::new();
    for definition in distinct(rows.iter().map(|row| &row.definition)) {
        let spectrum = |model: &str| -> BTreeMap<usize, f64> {
            let rows = rows.iter().filter(|row| row.model == model && row.definition == *definition);
            rows.map(|row| (row.wavenumber, row.energy)).collect()
        };
        let truth = spectrum(TRUTH);
        let floor = NOISE * truth.values().copied().fold(0.0, f64::max);
        let real = |energy: f64| if energy > floor { energy } else { f64::NAN };
        let (mut drawn, mut energies, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
        for &model in &models {
            let spectrum = spectrum(model);
            let Some(colour) = cast.colour(model).filter(|_| spectrum.values().any(|&at| at > floor)) else { continue };
            drawn.push(model);
            energies.push(Series::new(Mark::Line, colour, spectrum.iter().map(|(&k, &at)| (k as f64, real(at)))));
            if model != TRUTH {
                let ratio = |(k, &at): (&usize, &f64)| Some((*k as f64, real(at) / real(*truth.get(k)?)));
                ratios.push(Series::new(Mark::Line, colour, spectrum.iter().filter_map(ratio)));
            }
        }
        let chart =
            |rule, series| Chart { x: ("waves across the domain", Scale::Log), y: ("", Scale::Log), rule, series };
        let figures = [
            chart(None, energies).figure(html! { b { "Energy" } })?,
            chart(Some(1.0), ratios)
                .figure(html! { b { "Ratio to the truth" } span.note { " · below 1 is too smooth" } })?,
        ];
        parts.push(markup::joined(figures).map(|figures| {
            html! {
                p {
                    "Averaged over the " (split) " split: " (definition.trim_end_matches('.')) "."
                    @for model in models.iter().filter(|model| !drawn.contains(model)) {
                        " There is no energy to draw for " (model) "."
                    }
                    (cast::left_out(evaluation))
                }
                (cast.legend(&drawn))
                div.grid.pair { (figures) }
            }
        }));
    }
    Ok(markup::joined(parts))
}

/// For each split that is held out or, if there is none, for the most telling one.
pub fn leads(evaluation: &Evaluation, cast: &Cast) -> Result<Option<Markup>> {
    let splits = ranked_splits(evaluation.metrics.iter().map(|row| &row.split)).into_iter().enumerate();
    let shown = splits.filter(|(rank, split)| *rank == 0 || !["validation", "train"].contains(split));
    Ok(markup::joined(shown.map(|(_, split)| leads_on(evaluation, cast, split)).collect::<Result<Vec<_>>>()?))
}

fn leads_on(evaluation: &Evaluation, cast: &Cast, split: &str) -> Result<Option<Markup>> {
    let rows: Vec<_> = evaluation.metrics.iter().filter(|row| row.lead.is_some() && row.channel.is_none()).collect();
    let models = cast::featured(evaluation);
    let rows: Vec<_> = rows.into_iter().filter(|row| row.split == split && models.contains(&&*row.model)).collect();
    let mut metrics = figures::ordered(rows.iter().map(|row| &*row.metric));
    metrics.retain(|metric| !metric.contains('@'));

    let mut figures = Vec::new();
    for metric in metrics {
        let rows: Vec<_> = rows.iter().filter(|row| row.metric == metric).collect();
        let series = |model: &&str| {
            let points = rows.iter().filter(|row| row.model == *model).filter_map(|row| {
                let interval = number::finite(row.low).zip(number::finite(row.high));
                Some(Point { x: row.lead? as f64, y: row.value.unwrap_or(f64::NAN), interval })
            });
            Some(Series::new(Mark::Line, cast.colour(model)?, points))
        };
        let series: Vec<_> = models.iter().filter_map(series).collect();
        let values = || series.iter().flat_map(Series::values);
        let (least, most) = (values().fold(f64::INFINITY, f64::min), values().fold(0.0, f64::max));
        let better = rows[0].better.as_deref();
        // A companion that is zero throughout, as spurious energy mostly is, has its row in the table.
        if better.is_none() && values().all(|value| value == 0.0) {
            continue;
        }
        // Persistence is often ten times worse, and would press the others flat.
        let log = better == Some("lower") && least > 0.0 && most > 8.0 * least;
        let caption = html! {
            b { (metric) }
            span.note { @if let Some(hint) = figures::hint(metric, better) { " · " (hint) } }
        };
        let y = if log { ("log scale", Scale::Log) } else { ("", Scale::Linear) };
        let rule = figures::is_bias(metric, better).then_some(1.0);
        figures.extend(Chart { x: ("frames ahead", Scale::Whole), y, rule, series }.figure(caption)?);
    }
    Ok((!figures.is_empty()).then(|| {
        html! {
            p {
                "On the " (split) " split, over all channels, with 95% intervals where there are any. Two models' "
                "intervals can overlap while their paired difference is clear." (cast::left_out(evaluation))
            }
            (cast.legend(&models))
            (markup::grid(&figures))
        }
    }))
}
