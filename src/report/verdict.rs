//! What the page opens with: whether the tuning helped.

use maud::{Markup, html};

use super::cast::Cast;
use super::contents::{Evaluation, distinct, ranked_splits};
use super::figures::{Entry, Figures, direction};
use super::markup::{self, row};
use super::number;
use crate::tables::VerdictRow;

/// With fewer blocks than this the page warns that an interval is rough.
const ENOUGH_BLOCKS: usize = 10;
const YARDSTICK_COLUMN: usize = 4;

/// A verdict, with the figures of its split.
struct Case<'a> {
    evaluation: &'a str,
    verdict: &'a VerdictRow,
    figures: &'a Figures<'a>,
    /// Whether the model is another program's.
    imported: bool,
}

pub fn section(evaluations: &[Evaluation], cast: &Cast) -> Markup {
    let mut judged = Vec::new();
    for evaluation in evaluations {
        let splits = distinct(evaluation.verdicts.iter().map(|row| &row.split));
        judged.extend(splits.into_iter().map(|split| (evaluation, split, Figures::new(evaluation, split, None))));
    }
    let mut cases = Vec::new();
    for (evaluation, split, figures) in &judged {
        let verdicts = evaluation.verdicts.iter().filter(|row| row.split == **split);
        let imported =
            |model: &str| evaluation.models.iter().any(|row| row.model == model && row.architecture == "imported");
        cases.extend(verdicts.map(|verdict| Case {
            evaluation: &evaluation.name,
            verdict,
            figures,
            imported: imported(&verdict.model),
        }));
    }
    let splits = ranked_splits(cases.iter().map(|case| &case.verdict.split));
    let on = |split: &str| cases.iter().filter(|case| case.verdict.split == split).collect::<Vec<_>>();
    let simulated: Vec<_> = evaluations.iter().filter(|one| one.models.iter().any(|row| row.simulated)).collect();
    html! {
        section #verdict {
            @match splits.first().map(|split| on(split)).as_deref() {
                None => p.card {
                    b { "No verdict. " }
                    @if evaluations.is_empty() { "No evaluation is among this report's needs." }
                    @else { "No tuned model was evaluated." }
                },
                Some([case]) => (card(case, cast)),
                Some(several) => (table(several, evaluations.len() > 1, cast)),
            }
            @if !simulated.is_empty() {
                p.caution {
                    b { "The data is simulated" }
                    @if simulated.len() < evaluations.len() { @for (index, evaluation) in simulated.iter().enumerate() {
                        (if index == 0 { " in " } else { ", " }) (evaluation.name)
                    } }
                    ". It comes from flowtune's own solver, not from measurements."
                }
            }
            // Validation windows chose the blend, so a verdict on them stands only among the metrics.
            @for split in splits.iter().skip(1).filter(|&&split| split != "validation") {
                (table(&on(split), evaluations.len() > 1, cast))
            }
        }
    }
}

impl<'a> Case<'a> {
    /// The metric that was tuned for and the control, if there is a claim to make.
    fn claim(&self) -> Option<(&'a str, &'a str)> {
        let verdict = self.verdict;
        verdict.metric.as_deref().zip(verdict.control.as_deref()).filter(|_| verdict.outcome != "none")
    }

    fn blocks(&self) -> Option<usize> {
        let (metric, control) = self.claim()?;
        Some(self.figures.comparison(metric, &self.verdict.model, control)?.blocks)
    }

    /// Its class in the style sheet, and its word.
    fn outcome(&self) -> (&'static str, &'static str) {
        match &*self.verdict.outcome {
            "better" => ("better", "Better"),
            "worse" => ("worse", "Worse"),
            "none" => ("", "No verdict"),
            _ => ("", "Inconclusive"),
        }
    }
}

fn card(case: &Case, cast: &Cast) -> Markup {
    let Case { verdict, figures, .. } = *case;
    let (class, word) = case.outcome();
    let mse = figures.metrics.iter().copied().find(|&metric| metric == "mse");
    html! {
        div class={ "card " (class) } {
            p.outcome {
                (word)
                @if !class.is_empty() { " than its control" }
                span.note { " · " (verdict.split) " split" }
            }
            p.statement { (verdict.statement) }
            @if let Some((metric, control)) = case.claim() {
                @let metrics = distinct([vec![metric], figures.companions(metric)].concat().into_iter().chain(mse));
                @let tuned = &verdict.model;
                @let models = [Some(control), verdict.yardstick.as_deref(), Some(tuned)].into_iter().flatten();
                @let entries: Vec<_> = models.map(Entry::Model).chain([Entry::Difference(tuned, control)]).collect();
                div.evidence {
                    dl {
                        (headline(metric, verdict.ratio, !class.is_empty()))
                        @if metric != "mse" {
                            @let cost = figures.comparison("mse", tuned, control);
                            (headline("MSE", verdict.mse_ratio, cost.is_none_or(|cost| direction(cost).is_some())))
                        }
                    }
                    (figures.table(&metrics, &entries, cast))
                }
                p.note {
                    (basis(case.blocks().into_iter()))
                    @if case.imported { " The control is the imported model itself, which cannot be trained on." }
                    @else { " The control is the same base model, trained on with MSE alone." }
                    @if let Some(fixed) = &verdict.yardstick {
                        " " b { (fixed) } " is the base with the best fixed output transform, found by the metric itself on \
                        validation windows: only what lies beyond it is owed to tuning."
                    }
                }
            }
        }
    }
}

/// A change in large type, muted where its interval does not leave out zero.
fn headline(metric: &str, ratio: Option<f64>, clear: bool) -> Markup {
    html! {
        div {
            dt { (metric) " against the control" }
            dd.unsure[!clear] { (number::change(ratio)) @if !clear { small { "could be chance" } } }
        }
    }
}

/// What the intervals rest on.
fn basis(blocks: impl Iterator<Item = usize> + Clone) -> Markup {
    let Some((least, most)) = blocks.clone().min().zip(blocks.max()) else { return html! {} };
    html! {
        @if most < 2 { "There is no interval: the split has " (number::counted(most, "block")) "." }
        @else {
            "The 95% intervals rest on "
            b { @if least < most { (least) " to " } (number::counted(most, "block")) }
            " (trajectories or stretches of time)"
            @if least < ENOUGH_BLOCKS { ", which is few, so read them as rough" }
            ". They do not cover a change of training seed."
        }
    }
}

fn table(cases: &[&Case], name_evaluations: bool, cast: &Cast) -> Markup {
    let (judged, unjudged): (Vec<&Case>, Vec<&Case>) = cases.iter().partition(|case| case.claim().is_some());
    let name = |case: &Case| {
        html! { (cast.name(&case.verdict.model)) @if name_evaluations { small { "in " (case.evaluation) } } }
    };
    let has_yardsticks = judged.iter().any(|case| case.verdict.yardstick.is_some());
    let row = |case: &&Case| {
        let Case { verdict, figures, .. } = **case;
        let ((class, word), (metric, control)) = (case.outcome(), case.claim()?);
        let value = |model: &str| {
            html! {
                (number::value(figures.value(metric, model)))
                small { @for other in figures.companions(metric) {
                    " " (other) "\u{a0}" (number::significant(figures.value(other, model), 3))
                } }
            }
        };
        let mut cells = row![
            name(case),
            html! { b class=(class) title=(verdict.statement) { (word) } },
            metric,
            value(control),
            html! { @if let Some(fixed) = &verdict.yardstick { (value(fixed)) } @else { (number::UNDEFINED) } },
            value(&verdict.model),
            figures.cell(metric, Entry::Difference(&verdict.model, control)),
            number::change(verdict.ratio),
            number::change(verdict.mse_ratio),
        ];
        if !has_yardsticks {
            cells.remove(YARDSTICK_COLUMN);
        }
        Some(cells)
    };
    let words = distinct(cases.iter().map(|case| case.outcome().1));
    let mut headings =
        vec!["tuned model", "outcome", "metric", "control", "fixed transform", "tuned", "difference", "change", "MSE"];
    if !has_yardsticks {
        headings.remove(YARDSTICK_COLUMN);
    }
    html! {
        div.card {
            p.outcome {
                @for (index, word) in words.iter().enumerate() {
                    @if index > 0 { ", " }
                    (word) ": " (cases.iter().filter(|case| case.outcome().1 == *word).count())
                }
                span.note { " · " (cases[0].verdict.split) " split" }
            }
            @if !judged.is_empty() {
                (markup::table(&headings, 3, judged.iter().filter_map(row)))
                p.note {
                    (basis(judged.iter().filter_map(|case| case.blocks())))
                    @if judged.len() > 1 {
                        " Each is for one comparison alone: among many, some leave out zero by chance."
                    }
                }
            }
            @if !unjudged.is_empty() {
                @let reasons = unjudged.iter().map(|case| row![name(case), case.verdict.statement]);
                (markup::table(&["no verdict for", "why"], 2, reasons))
            }
        }
    }
}
