//! Whole pages, from made-up tables.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::contents::{Model, Scorer};
use super::*;
use crate::tables::{
    self, BlendRow, CandidateRow, ComparisonRow, ExampleRow, HistoryRow, MetricRow, ModelRow, PreferenceRow,
    SpectrumRow, StatsRow, VerdictRow, WeightRow, WindowRow,
};

/// How to make up a run: `mark` follows every name that a user can choose, and every number passes through `number`.
struct Run {
    mark: &'static str,
    pairs: usize,
    shape: Vec<usize>,
    number: fn(f64) -> Option<f64>,
}

/// Each metric's name, which way is better, and its value for a control and for a tuned model.
const METRICS: [(&str, Option<&str>, f64, f64); 7] = [
    ("mse", Some("lower"), 0.2, 0.21),
    ("csi", Some("higher"), 0.4, 0.5),
    ("csi@0.2", Some("higher"), 0.3, 0.301),
    ("bias", None, 0.8, 1.1),
    ("bias@0.2", None, 0.7, 1.2),
    ("far", Some("lower"), 0.2, 0.3),
    ("far@0.2", Some("lower"), 0.25, 0.35),
];

impl Run {
    fn new() -> Run {
        Run { mark: "", pairs: 1, shape: vec![16, 32], number: Some }
    }

    fn name(&self, stem: &str) -> String {
        format!("{stem}{}", self.mark)
    }

    fn plain(&self, value: f64) -> f64 {
        (self.number)(value).unwrap_or(f64::NAN)
    }

    fn evaluation(&self, name: &str) -> Evaluation {
        let mut made = Evaluation { name: self.name(name), ..Evaluation::default() };
        let mut models = vec![("truth".to_owned(), 0.0), ("persistence".to_owned(), -1.5)];
        for pair in 0..self.pairs {
            let [control, model] = ["control", "tuned"].map(|stem| self.name(&format!("{stem}@seed={pair}")));
            for split in [self.name("validation"), self.name("test")] {
                made.comparisons.extend(METRICS.map(|(metric, _, before, after)| ComparisonRow {
                    model: model.clone(),
                    reference: control.clone(),
                    split: split.clone(),
                    metric: self.name(metric),
                    difference: (self.number)(after - before),
                    low: (self.number)(after - before - 0.004),
                    high: (self.number)(after - before + 0.004),
                    blocks: 3,
                }));
                made.verdicts.push(VerdictRow {
                    model: model.clone(),
                    control: Some(control.clone()),
                    statement: format!("{model} beat {control} on {split}."),
                    split,
                    metric: Some(self.name("csi")),
                    outcome: "better".into(),
                    ratio: (self.number)(1.25),
                    yardstick: None,
                    mse_ratio: (self.number)(1.05),
                });
            }
            models.extend([(control, 0.0), (model, 1.0)]);
        }
        for (index, (model, tuning)) in models.iter().enumerate() {
            self.add_fields(&mut made, model, *tuning);
            if index > 0 {
                self.add_metrics(&mut made, model, *tuning);
            }
            if index > 1 {
                let architecture = self.name("fno");
                made.models.push(ModelRow {
                    model: model.clone(),
                    architecture,
                    simulated: true,
                    ..ModelRow::default()
                });
            }
        }
        made
    }

    fn add_metrics(&self, made: &mut Evaluation, model: &str, tuning: f64) {
        let by_lead = (1..=4).map(|lead| (Some(lead), None));
        for (lead, channel) in by_lead.chain([None, Some("u"), Some("v")].map(|channel| (None, channel))) {
            for split in ["validation", "test"] {
                made.metrics.extend(METRICS.map(|(metric, better, before, after)| {
                    let value = (before + tuning * (after - before)) * lead.map_or(1.0, |lead| 0.5 + 0.2 * lead as f64);
                    MetricRow {
                        model: model.into(),
                        split: self.name(split),
                        metric: self.name(metric),
                        lead,
                        channel: channel.map(|channel| self.name(channel)),
                        value: (self.number)(value),
                        low: (self.number)(0.9 * value),
                        high: (self.number)(1.1 * value),
                        n: 40,
                        better: better.map(Into::into),
                        ..MetricRow::default()
                    }
                }));
            }
        }
    }

    /// The examples are white noise, which is the worst case for the page's size.
    fn add_fields(&self, made: &mut Evaluation, model: &str, tuning: f64) {
        made.spectra.extend((0..33).map(|wavenumber| SpectrumRow {
            model: model.into(),
            split: self.name("test"),
            wavenumber,
            energy: self.plain((wavenumber as f64).powf(0.2 * tuning - 3.0)),
            definition: self.name("along x"),
        }));
        let mut random = ChaCha8Rng::seed_from_u64(made.examples.len() as u64);
        for (window, channel) in [(7, "u"), (7, "v"), (9, "u"), (9, "v")].into_iter().filter(|_| made.models.len() < 2)
        {
            made.examples.push(ExampleRow {
                model: model.into(),
                split: self.name("test"),
                window,
                lead: 4,
                channel: self.name(channel),
                units: Some(self.name("m/s")),
                shape: self.shape.clone(),
                extent: vec![self.plain(1.0), self.plain(4.0)],
                upward: true,
                values: (0..self.shape.iter().product())
                    .map(|_| self.plain(random.random_range(-1.0..1.0)) as f32)
                    .collect(),
            });
        }
    }

    fn contents(&self) -> Contents {
        let step = |step: usize| HistoryRow {
            step,
            loss: self.plain(1.0 / step as f64),
            mse: (self.number)(1.0 / step as f64),
            score: (self.number)(-1.0 / step as f64),
            validation: (self.number)(1.5 / step as f64).filter(|_| step.is_multiple_of(500)),
            ..HistoryRow::default()
        };
        let history: Vec<_> = (1..=5000).map(step).collect();
        let blend = |alpha| BlendRow {
            alpha,
            mse_ratio: self.plain(1.0 + alpha / 10.0),
            score: self.plain(alpha),
            kept: alpha == 0.5,
        };
        let weight = |(family, share)| WeightRow {
            distance: self.name("distance"),
            family: self.name(family),
            meaning: self.name("the energy of short waves"),
            weight: self.plain(share),
            share: self.plain(share),
        };
        let mut contents = Contents::default();
        contents.evaluations.push(self.evaluation("evaluate"));
        for row in &contents.evaluations[0].models {
            let blends = [0.0, 1.0, 0.5].into_iter().filter(|_| row.model.starts_with("tuned")).map(blend).collect();
            contents.models.push(Model {
                residuals: Vec::new(),
                name: row.model.clone(),
                history: history.clone(),
                blends,
            });
        }
        let weights = [("mse", 0.25), ("spectrum", 0.5), ("events", 0.0), ("spectrum", 0.25)].map(weight).into();
        contents.scorers.push(Scorer { name: self.name("scorer"), history, weights });
        let text = || self.name("text");
        contents.preferences.push((text(), vec![PreferenceRow { metric: Some(text()), ..Default::default() }]));
        contents.candidates.push((text(), vec![CandidateRow { perturbation: text(), ..Default::default() }]));
        contents.stats.push((text(), vec![StatsRow { variable: text(), units: Some(text()), ..Default::default() }]));
        contents.windows.push((text(), vec![WindowRow { split: text(), ..Default::default() }]));
        contents
    }
}

fn rendered(contents: &Contents) -> String {
    page("Title", "0123abcd", contents).unwrap()
}

/// What a reader sees of the first section that starts with `start`.
fn words(page: &str, start: &str) -> String {
    let section = page.split_once(start).unwrap().1.split_once("</section>").unwrap().0.replace("</span><wbr>", "");
    let texts = section.split('<').flat_map(|piece| piece.rsplit('>').next().unwrap().split_whitespace());
    texts.collect::<Vec<_>>().join(" ")
}

fn verdict(contents: &Contents) -> String {
    words(&rendered(contents), "id=\"verdict\">")
}

#[track_caller]
fn assert_holds(text: &str, expected: &[&str]) {
    for expected in expected {
        assert!(text.contains(expected), "expected {expected:?} in {text}");
    }
}

#[test]
fn the_page_opens_with_the_test_verdict_its_interval_and_its_cost() {
    let contents = Run::new().contents();
    let opening = verdict(&contents);
    assert!(opening.starts_with("Better than its control · test split tuned@seed=0 beat control@seed=0 on test."));
    let gain_and_loss = ["better +0.100 +0.0960 to +0.104", "worse +0.0100 +0.00600 to +0.0140", "+25.0%", "+5.0%"];
    assert_holds(&opening, &gain_and_loss);
    assert_holds(&opening, &["bias 1 is unbiased 0.8000", "0.330 worse +0.100", "rest on 3 blocks", "simulated"]);

    assert!(!opening.contains("chance"));
    let mut unclear = Run::new().contents();
    unclear.evaluations[0].comparisons.iter_mut().for_each(|row| row.low = Some(-1.0));
    unclear.evaluations[0].verdicts.iter_mut().for_each(|row| row.outcome = "inconclusive".into());
    assert_holds(&verdict(&unclear), &["Inconclusive", "+25.0% could be chance", "+5.0% could be chance"]);

    let page = rendered(&contents);
    assert_eq!(page, rendered(&Run::new().contents()));
    assert_holds(&page, &["0123abcd", "--aspect:4.0000"]);
    assert_holds(&words(&page, "<h2>Preferences"), &["uses 3 of 4", "75% is on the spectrum and 25% on the error"]);
    assert!(!page.contains("<script") && !page.replace("xmlns=\"http", "").contains("http:"));
}

#[test]
fn each_csi_stands_beside_its_bias_and_false_alarms_and_an_unclear_difference_gets_no_word() {
    let order = figures::ordered(METRICS.map(|metric| metric.0));
    assert_eq!(order, ["mse", "csi", "bias", "far", "csi@0.2", "bias@0.2", "far@0.2"]);
    let labelled = figures::ordered(["heavy", "csi", "heavy_bias", "bias", "lone_far", "heavy_far"]);
    assert_eq!(labelled, ["heavy", "heavy_bias", "heavy_far", "csi", "bias", "lone_far"]);
    let metrics = words(&rendered(&Run::new().contents()), "<h2>Metrics");
    assert_holds(&metrics, &["persistence", "0.3010 0.271 to 0.331 +0.00100 −0.00300 to +0.00500"]);
    assert!(metrics.find("test · 40 windows in 3 blocks").unwrap() < metrics.find("validation · 40").unwrap());
}

#[test]
fn without_a_fair_control_there_is_the_reason_and_no_claim() {
    for pairs in [1, 2] {
        let mut contents = Run { pairs, ..Run::new() }.contents();
        for row in &mut contents.evaluations[0].verdicts {
            (row.outcome, row.statement) = ("none".into(), "The control had fewer steps.".into());
        }
        let opening = verdict(&contents);
        assert_holds(&opening, &["No verdict", "The control had fewer steps."]);
        assert!(!opening.contains(['%', '+']), "{opening}");
        assert!(!rendered(&contents).contains("class=\"better\""));
    }
}

#[test]
fn keeping_the_base_is_said_plainly() {
    let mut contents = Run::new().contents();
    assert!(!rendered(&contents).contains("unchanged"));
    contents.models[1].blends.iter_mut().for_each(|blend| blend.kept = blend.alpha == 0.0);
    assert_holds(&words(&rendered(&contents), "<h2>MSE budget"), &["Tuning left tuned@seed=0 unchanged"]);
}

#[test]
fn hostile_names_stay_text() {
    let mark = "\"'></svg></title><script>alert(1)</script>";
    for (pairs, shape) in [(1, vec![4, 4]), (9, vec![40])] {
        let run = Run { mark, pairs, shape, ..Run::new() };
        let mut contents = run.contents();
        contents.evaluations.push(run.evaluation("second"));
        let page = page(mark, mark, &contents).unwrap();
        assert!(!page.contains("<script") && !page.contains("\"'"));
        assert_holds(&words(&page, "<h2>Forecasts"), &["m/s&quot;", "&lt;script&gt;"]);
    }
}

#[test]
fn null_infinite_and_constant_numbers_give_a_page() {
    let numbers: [fn(f64) -> Option<f64>; 7] = [
        |_| None,
        |_| Some(f64::NAN),
        |_| Some(f64::INFINITY),
        |_| Some(0.0),
        |_| Some(-3.0),
        |value| Some(value * 1e308),
        |value| Some(value * 1e-320),
    ];
    for number in numbers {
        for shape in [vec![], vec![0, 3], vec![1, 1], vec![30], vec![2, 3, 4]] {
            let page = rendered(&Run { number, shape, ..Run::new() }.contents());
            let text: String = page.split('"').filter(|piece| !piece.starts_with("data:")).collect();
            assert!(text.contains("<h2>Metrics") && !text.contains("NaN"), "{:?}", number(1.0));
        }
    }
}

#[test]
fn absent_and_empty_tables_give_a_page_and_a_damaged_one_an_error() {
    let folder = tempfile::tempdir().unwrap();
    tables::write::<MetricRow>(folder.path(), []).unwrap();
    let mut contents = Contents::default();
    for result in ["evaluation", "model", "scorer", "preferences", "candidates", "fields", "windows", "files"] {
        contents.add(result, result, folder.path()).unwrap();
    }
    assert_eq!(verdict(&contents), "No verdict. No tuned model was evaluated.");
    assert!(!rendered(&contents).contains("<h2>"));

    std::fs::write(tables::path::<VerdictRow>(folder.path()), "cut short").unwrap();
    let error = contents.add("damaged", "evaluation", folder.path()).unwrap_err();
    assert_holds(&error.to_string(), &["verdicts.parquet"]);
}

#[test]
fn a_sweep_opens_with_every_verdict_and_stays_small() {
    let run = Run { pairs: 15, shape: vec![256, 256], ..Run::new() };
    let mut contents = run.contents();
    contents.evaluations.extend(["second", "third", "fourth"].map(|name| run.evaluation(name)));
    contents.evaluations[0].verdicts[3].outcome = "worse".into();
    let page = rendered(&contents);
    assert_holds(&words(&page, "id=\"verdict\">"), &["Better: 59, Worse: 1", "tuned@seed=14 in fourth", "bias 1.10"]);
    assert!(page.len() < 2_000_000, "{} bytes", page.len());
}
