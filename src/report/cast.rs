//! Which models are drawn, and the colour that each keeps throughout the page.

use maud::{Markup, html};
use plotters::style::RGBColor;

use super::contents::{Evaluation, Model, PERSISTENCE, TRUTH, distinct};

/// The most models in one chart, persistence included.
const IN_A_CHART: usize = 7;
/// The most models whose training is drawn.
const TRAINED: usize = 12;

pub const INK: RGBColor = RGBColor(0x1F, 0x24, 0x2B);
const GREY: RGBColor = RGBColor(0x8A, 0x90, 0x99);
// The first six are Okabe and Ito's, which stay apart for colour-blind readers.
const TUNED: RGBColor = RGBColor(0xD5, 0x5E, 0x00);
const CONTROL: RGBColor = RGBColor(0x00, 0x72, 0xB2);
const OTHERS: [RGBColor; 8] = [
    RGBColor(0x00, 0x9E, 0x73),
    RGBColor(0xCC, 0x79, 0xA7),
    RGBColor(0xE6, 0x9F, 0x00),
    RGBColor(0x56, 0xB4, 0xE9),
    RGBColor(0x6A, 0x3D, 0x9A),
    RGBColor(0x8C, 0x56, 0x4B),
    RGBColor(0x80, 0x80, 0x00),
    RGBColor(0x88, 0x22, 0x55),
];

pub struct Cast<'a> {
    colours: Vec<(&'a str, RGBColor)>,
}

impl<'a> Cast<'a> {
    pub fn new(evaluations: &'a [Evaluation], models: &'a [Model]) -> Cast<'a> {
        let mut colours = vec![(TRUTH, INK), (PERSISTENCE, GREY)];
        if let Some(verdict) = evaluations.iter().flat_map(Evaluation::ranked_verdicts).next() {
            colours.push((&verdict.model, TUNED));
            colours.extend(verdict.control.as_deref().map(|control| (control, CONTROL)));
        }
        let evaluated: Vec<_> = evaluations.iter().flat_map(Evaluation::scored).collect();
        let unevaluated = models.iter().map(|model| &*model.name).filter(|name| !evaluated.contains(name));
        let mut others = distinct(evaluations.iter().flat_map(featured).chain(unevaluated.take(TRAINED)));
        others.retain(|other| colours.iter().all(|(name, _)| name != other));
        colours.extend(others.into_iter().zip(OTHERS.into_iter().cycle()));
        Cast { colours }
    }

    /// A model that is not drawn has no colour.
    pub fn colour(&self, model: &str) -> Option<RGBColor> {
        self.colours.iter().find(|(name, _)| *name == model).map(|&(_, colour)| colour)
    }

    /// A model's name, after a sample of its line.
    pub fn name(&self, model: &str) -> Markup {
        // A sweep's long names break between their parts, but never straight after the sample.
        let mut parts = model.split_inclusive(['@', ',']);
        html! {
            span {
                span.model {
                    @if let Some(colour) = self.colour(model) {
                        svg viewBox="0 0 72 24" aria-hidden="true" {
                            polyline points="0,12 72,12" stroke=(hex(colour)) stroke-width="10" {}
                        }
                    }
                    (parts.next().unwrap_or_default())
                }
                @for part in parts { wbr; (part) }
            }
        }
    }

    pub fn legend(&self, models: &[&str]) -> Markup {
        html! { p.legend { @for model in models { (self.name(model)) } } }
    }
}

/// The models of an evaluation that its charts show. Of too many it takes the first tuned one with its control and
/// base, or else the first few: never the best, which would flatter a sweep.
pub fn featured(evaluation: &Evaluation) -> Vec<&str> {
    let mut models = evaluation.scored();
    if let Some(verdict) = evaluation.ranked_verdicts().first().filter(|_| models.len() > IN_A_CHART) {
        let base =
            evaluation.models.iter().find(|row| row.model == verdict.model).and_then(|row| row.parent.as_deref());
        let kept =
            [Some(PERSISTENCE), base, verdict.control.as_deref(), verdict.yardstick.as_deref(), Some(&verdict.model)];
        models.retain(|&model| kept.contains(&Some(model)));
    }
    models.truncate(IN_A_CHART);
    models
}

/// Says so where [`featured`] leaves models out.
pub fn left_out(evaluation: &Evaluation) -> Markup {
    let (drawn, all) = (featured(evaluation).len(), evaluation.scored().len());
    html! { @if drawn < all { " Of " (all) " models " (drawn) " are drawn, chosen by order and not by result." } }
}

/// Dashes keep lines apart where they coincide, and in black and white. Plotters would draw an element for each dash.
/// A faint line stays whole, because it is a noisy one.
pub fn dash_rules() -> String {
    let rule = |(colour, dashes)| {
        format!("polyline[stroke=\"{}\"]:not([opacity^=\"0\"]) {{ stroke-dasharray: {dashes}; }}\n", hex(colour))
    };
    [(CONTROL, "30 12"), (GREY, "9 12")].map(rule).concat()
}

pub fn hex(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02X}{green:02X}{blue:02X}")
}
