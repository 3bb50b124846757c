//! What the tuning was told: the candidates, the preferences between them, and the scorer fitted to those.

use anyhow::Result;
use maud::{Markup, html};

use super::axis::Scale;
use super::cast::INK;
use super::chart::Chart;
use super::contents::{Contents, Scorer, distinct};
use super::markup::{self, row};
use super::{number, training};
use crate::tables::PreferenceRow;

const OPEN_SCORERS: usize = 2;
const MOST_WEIGHTS: usize = 8;

pub fn section(contents: &Contents) -> Result<Option<Markup>> {
    let scorers: Vec<_> = contents.scorers.iter().filter(|scorer| !scorer.weights.is_empty()).collect();
    let (open, more) = scorers.split_at(scorers.len().min(OPEN_SCORERS));
    let mut parts = Vec::new();
    for scorer in open {
        let series = vec![training::curve(&scorer.history, INK, |row| Some(row.loss))];
        let chart = Chart { x: ("step", Scale::Whole), y: ("", Scale::Linear), rule: None, series };
        let loss = chart.figure(html! { b { "Loss" } span.note { " · fitting the preferences" } })?;
        parts.push(Some(weights(scorer, loss)));
    }
    let more = markup::joined(more.iter().map(|scorer| Some(weights(scorer, None))));
    parts.push(more.map(|more| html! { details { summary { "The other scorers" } (more) } }));
    Ok(markup::joined(parts.into_iter().chain([preferences(contents), agreement(contents), candidates(contents)])))
}

fn percent(share: f64) -> String {
    if share < 0.005 { "under 1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

fn weights(scorer: &Scorer, loss: Option<Markup>) -> Markup {
    let mut used: Vec<_> = scorer.weights.iter().filter(|row| row.share.is_finite() && row.share > 0.0).collect();
    used.sort_by(|a, b| b.share.total_cmp(&a.share));
    let total = |family: &str| used.iter().filter(|row| row.family == family).map(|row| row.share).sum::<f64>();
    let mut families: Vec<_> =
        distinct(used.iter().map(|row| &*row.family)).into_iter().map(|name| (name, total(name))).collect();
    families.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (top, rest) = used.split_at(used.len().min(MOST_WEIGHTS));
    let mut lines: Vec<_> =
        top.iter().map(|row| (html! { span title=(row.distance) { (row.meaning) } }, row.share)).collect();
    if !rest.is_empty() {
        lines.push((html! { (number::counted(rest.len(), "other distance")) }, rest.iter().map(|row| row.share).sum()));
    }
    let widest = lines.iter().map(|line| line.1).fold(0.0, f64::max);
    let row = |(meaning, share): &(Markup, f64)| {
        row![
            meaning,
            html! { span.share { span style=(format!("width:{:.0}%", 100.0 * share / widest)) {} } },
            percent(*share)
        ]
    };
    html! {
        h3 { "What the scorer cares about" @if scorer.name != "scorer" { span.note { " · " (scorer.name) } } }
        @if used.is_empty() {
            p.caution { b { "The scorer gives weight to nothing. " } "None of its distances explains the preferences." }
        } @else {
            p {
                "It scores a forecast by weighing its distances to the truth, and uses " (used.len()) " of "
                (scorer.weights.len()) ". Of the weight, "
                @for (index, &(family, share)) in families.iter().enumerate() {
                    @if index > 0 { (if index + 1 == families.len() { " and " } else { ", " }) }
                    b { (percent(share)) } (if index == 0 { " is on " } else { " on " }) (in_words(family))
                }
                "."
            }
            div.aside {
                (markup::table(&["distance", "", "share"], 2, lines.iter().map(row)))
                @if let Some(loss) = loss { (loss) }
            }
        }
    }
}

fn in_words(family: &str) -> &str {
    match family {
        "spectrum" => "the spectrum",
        "events" => "events above thresholds",
        "mse" => "the error cell by cell",
        "ssim" => "local structure",
        other => other,
    }
}

fn judge_of(row: &PreferenceRow) -> (&str, Option<&str>) {
    (&row.source, row.judge.as_deref().or(row.metric.as_deref()))
}

fn preferences(contents: &Contents) -> Option<Markup> {
    let mut rows = Vec::new();
    for (name, table) in &contents.preferences {
        for judge in distinct(table.iter().map(judge_of)) {
            let judged: Vec<_> = table.iter().filter(|row| judge_of(row) == judge).collect();
            let scores: Vec<_> = judged
                .iter()
                .filter_map(|row| number::finite(row.winner_score).zip(number::finite(row.loser_score)))
                .collect();
            let mean = |side: fn(&(f64, f64)) -> f64| {
                number::value(scores.iter().map(side).sum::<f64>() / scores.len() as f64)
            };
            rows.push(row![
                name,
                judge.1.unwrap_or(judge.0),
                number::count(judged.len()),
                mean(|pair| pair.0),
                mean(|pair| pair.1)
            ]);
        }
    }
    let headings = ["stage", "judged by", "pairs", "winners' mean", "losers' mean"];
    (!rows.is_empty()).then(|| html! { h3 { "Pairs" } div.narrow { (markup::table(&headings, 2, rows)) } })
}

fn agreement(contents: &Contents) -> Option<Markup> {
    let share =
        |share: Option<f64>| share.map_or(number::UNDEFINED.to_owned(), |share| format!("{:.0}%", 100.0 * share));
    let mut rows = Vec::new();
    for (name, table) in &contents.agreement {
        rows.extend(table.iter().map(|row| {
            let agreement = html! { (share(row.agreement)) small { (share(row.low)) " to " (share(row.high)) } };
            row![name, row.judge, row.other, number::count(row.decided), agreement, number::significant(row.kappa, 2)]
        }));
    }
    let headings = ["stage", "judge", "and", "pairs that both decided", "same side", "kappa"];
    (!rows.is_empty()).then(|| {
        html! {
            h3 { "How far the judges agree" }
            div.narrow { (markup::table(&headings, 3, rows)) }
            p.note { "Chance gives 50%, and a kappa of 0. A name in brackets is a metric's." }
        }
    })
}

fn candidates(contents: &Contents) -> Option<Markup> {
    let mut rows = Vec::new();
    for (name, table) in &contents.candidates {
        for kind in distinct(table.iter().map(|row| &row.perturbation)) {
            let of_kind = || table.iter().filter(|row| row.perturbation == *kind);
            let strongest = of_kind().map(|row| row.strength.abs()).fold(f64::NAN, f64::max);
            let windows = distinct(of_kind().map(|row| row.window)).len();
            rows.push(row![
                name,
                kind,
                number::count(of_kind().count()),
                number::count(windows),
                number::short(strongest)
            ]);
        }
    }
    let headings = ["stage", "perturbation", "candidates", "windows", "greatest strength"];
    (!rows.is_empty()).then(|| html! { h3 { "Candidates" } div.narrow { (markup::table(&headings, 2, rows)) } })
}
