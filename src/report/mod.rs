//! One self-contained page, made from tables alone. It needs no network and runs no script.

mod axis;
mod cast;
mod chart;
mod contents;
mod curves;
mod data;
mod examples;
mod figures;
mod markup;
mod number;
mod physics;
mod picture;
mod scorer;
mod style;
#[cfg(test)]
mod tests;
mod training;
mod verdict;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use cast::Cast;
pub use contents::Contents;
use contents::Evaluation;
pub use number::significant;
pub use picture::{ColourScale, aspect};

/// How many evaluations get pictures and curves. Further ones get their tables alone.
const ILLUSTRATED: usize = 3;
/// What the pictures of fields may add to the page, in bytes.
const PICTURE_BYTES: usize = 900_000;

pub fn page(title: &str, run: &str, contents: &Contents) -> Result<String> {
    let illustrated = &contents.evaluations[..contents.evaluations.len().min(ILLUSTRATED)];
    let cast = Cast::new(illustrated, &contents.models);
    let named = |heading: &str, evaluation: &Evaluation| match contents.evaluations.len() {
        1 => heading.to_owned(),
        _ => format!("{heading}: {}", evaluation.name),
    };

    let mut sections = Vec::new();
    for (index, evaluation) in contents.evaluations.iter().enumerate() {
        if index < illustrated.len() {
            let bytes = PICTURE_BYTES / illustrated.len();
            sections.push((named("Forecasts", evaluation), examples::section(evaluation, &cast, bytes)?));
            sections.push((named("Spectra", evaluation), curves::spectra(evaluation, &cast)?));
            sections.push((named("Error by lead", evaluation), curves::leads(evaluation, &cast)?));
            sections.push((named("Robustness", evaluation), physics::robustness(evaluation, &cast)?));
        }
        sections.push((named("Metrics", evaluation), figures::section(evaluation, &cast)));
    }
    sections.push(("Training".into(), training::section(contents, &cast)?));
    sections.push(("Physics rewards".into(), physics::rewards(&contents.models, &cast)?));
    sections.push(("MSE budget".into(), training::budget(&contents.models, &cast)));
    sections.push(("Preferences".into(), scorer::section(contents)?));
    sections.push(("Data".into(), data::section(contents)));
    let sections: Vec<(String, Markup)> =
        sections.into_iter().filter_map(|(heading, body)| Some((heading, body?))).collect();

    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(style::SHEET)) (PreEscaped(cast::dash_rules())) }
            }
            body {
                header { h1 { (title) } p.note { "flowtune run " code { (run) } } }
                main {
                    (verdict::section(&contents.evaluations, &cast))
                    @if (2..=16).contains(&sections.len()) {
                        nav { @for (index, (heading, _)) in sections.iter().enumerate() {
                            a href={ "#section-" (index + 1) } { (heading) }
                        } }
                    }
                    @if contents.evaluations.len() > ILLUSTRATED {
                        p.note {
                            "Pictures and curves are drawn for the first " (ILLUSTRATED) " of "
                            (contents.evaluations.len()) " evaluations. The tables hold them all."
                        }
                    }
                    @for (index, (heading, body)) in sections.iter().enumerate() {
                        section id={ "section-" (index + 1) } { h2 { (heading) } (body) }
                    }
                }
                footer.note {
                    "Every figure here comes from the Parquet tables of run " code { (run) } ", which "
                    code { "flowtune query" } " opens."
                }
            }
        }
    };
    Ok(page.into_string())
}
