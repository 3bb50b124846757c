//! People's choices, here scripted into the sheet of a handout. `tests/python/test_label.py` drives the page.

use std::fs;

use flowtune::tables::{AgreementRow, PreferenceRow, ScoreRow, VerdictRow, WeightRow};

use crate::chain::{table, wave, write_own};
use crate::sandbox::{Outcome, Sandbox};

/// A base that has hardly trained, on waves that grow: it falls short of their energy.
const STUDY: &str = r#"
[stages]
data = { kind = "ingest", path = "own.h5", variables = ["u"], axes = ["trajectory", "time", "y", "x"] }
windows = { kind = "split", needs = ["data"], history = 2, horizon = 2 }
base = { kind = "pretrain", needs = ["windows"], steps = 1, learning_rate = 1e-6, model = { name = "fno", width = 8, layers = 2, modes = 6 } }
candidates = { kind = "sample", needs = ["windows", "base"], pairs = 40 }
script = { kind = "rank", needs = ["windows", "candidates"], metric = "spectrum_mape" }
pairs = { kind = "rank", needs = ["windows", "candidates"], labels = "mine" }
scorer = { kind = "fit", needs = ["windows", "candidates", "pairs"], steps = 150 }
tuned = { kind = "dpo", needs = ["windows", "base", "scorer"], steps = 40, learning_rate = 1e-6, mse_budget = 100 }
control = { kind = "pretrain", needs = ["windows", "base"], steps = 40, learning_rate = 1e-6 }
evaluate = { kind = "evaluate", needs = ["windows", "tuned", "control"] }
report = { kind = "report", needs = ["evaluate", "scorer", "pairs"] }
"#;

/// A sandbox with a handout, and for each of its pairs the id and the side that the metric prefers.
fn handed_out(pairs: usize) -> (Sandbox, Vec<(String, &'static str)>) {
    let sandbox = Sandbox::new();
    write_own(&sandbox, |at| 1.2_f32.powi(at.1 as i32) * wave(at));
    sandbox.write("own.toml", STUDY);
    sandbox.flowtune(&["label", "own.toml", "--handout", "sent", "--pairs", &pairs.to_string()]).exits(0);
    sandbox.run("own.toml", &["--until", "script"]);
    let mut scores = table::<ScoreRow>(&sandbox, "own/script");
    scores.retain(|row| row.metric == "spectrum_mape");
    let answer = |line: &str| {
        let [page, "", "", pair, left, right] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        assert!(sandbox.read(&format!("sent/{page}.html")).contains(pair));
        let [left, right] = [left, right].map(|number| scores[number.parse::<usize>().unwrap()].value);
        (pair.to_owned(), if left < right { "left" } else { "right" })
    };
    let answers = sandbox.read("sent/choices.csv").lines().skip(1).map(answer).collect();
    (sandbox, answers)
}

fn sheet(judge: &str, answers: &[(String, &str)]) -> String {
    let rows = answers.iter().map(|(pair, choice)| format!("{judge},{choice},{pair}\n"));
    format!("judge,choice,pair\n{}", rows.collect::<String>())
}

fn rank(sandbox: &Sandbox, settings: &[&str]) -> Outcome {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    sandbox.flowtune(&["run", "own.toml", "--until", "pairs"].into_iter().chain(settings).collect::<Vec<_>>())
}

#[test]
fn labels_outlive_the_cache_and_the_base_and_give_a_verdict() {
    let (sandbox, answers) = handed_out(40);
    sandbox.write("mine/script.csv", sheet("", &answers));
    sandbox.run("own.toml", &["--until", "scorer"]).says("Labels: 40 decided, 0 tied").says("of 40 held-out choices");
    let (weights, forecasts) = (table::<WeightRow>(&sandbox, "own/scorer"), sandbox.tree("data/runs/own/candidates"));

    fs::remove_dir_all(sandbox.path("data")).unwrap();
    sandbox.write("own.toml", STUDY.replace("width = 8", "width = 6").replace("pairs = 40", "pairs = 3, seed = 5"));
    sandbox.run("own.toml", &[]);
    assert!(sandbox.tree("data/runs/own/candidates") != forecasts);
    assert_eq!(table::<WeightRow>(&sandbox, "own/scorer"), weights);
    let verdict = table::<VerdictRow>(&sandbox, "own/evaluate").remove(0);
    assert_eq!((verdict.metric.as_deref(), verdict.control.as_deref()), (Some("scorer_distance"), Some("control")));
    assert!(verdict.ratio < Some(1.0) && verdict.statement.contains("opinion of the scorer"), "{verdict:?}");
    assert!(sandbox.read("data/runs/own/report/report.html").contains("scorer_distance against the control"));

    let no_scorer = ["--set", "tuned.objective=pairs", "--set", r#"tuned.needs=["windows", "base", "pairs"]"#];
    sandbox.run("own.toml", &no_scorer).says("No verdict on tuned: no built-in metric ranked for it");
    sandbox.flowtune(&["run", "own.toml", "--set", "tuned.objective=published"]).exits(1).says("labels keep none");
    rank(&sandbox, &["windows.seed=3"]).exits(0).says("left out because their windows are now held out");
    rank(&sandbox, &["windows.horizon=3"]).exits(1).says("it shows a horizon of 2 on a 2D grid (u), but the windows");
}

#[test]
fn a_sheet_as_spreadsheets_save_it_reads_like_a_clean_one_or_its_fault_is_named() {
    let (sandbox, mut answers) = handed_out(5);
    rank(&sandbox, &[]).exits(1).says("`labels` holds no choices yet");
    answers[4].1 = "tie";
    let clean = sheet("first judge", &answers);
    sandbox.write("mine/a.csv", &clean);
    rank(&sandbox, &[]).exits(0).says("4 decided, 1 tied");
    let expected = table::<PreferenceRow>(&sandbox, "own/pairs");
    for (pair, choice) in &answers[..4] {
        assert!(expected.iter().any(|row| row.pair.as_ref() == Some(pair) && row.chosen.as_deref() == Some(choice)));
    }

    let named_once = clean.replace("first judge", "").replacen("\n,", "\n\"First  Judge \",", 1);
    let saved = format!("\u{feff}My choices,,\n,,\n{},,\n", named_once.replace("left", " L").to_uppercase());
    sandbox.write("mine/a.csv", saved.replace(',', ";").replace('\n', "\r\n"));
    sandbox.write("mine/blank.csv", sandbox.read("sent/choices.csv"));
    rank(&sandbox, &[]).exits(0);
    assert_eq!(table::<PreferenceRow>(&sandbox, "own/pairs"), expected);

    for (faulty, complaint) in [
        (clean.replace("tie", "both"), "a.csv: line 6: the choice \"both\" is not left, right or tie"),
        (clean.replace(&answers[0].0, "7"), "line 2: \"7\" is not the id of a pair"),
        (clean.replace(&answers[0].0, "p0123456789abcdef"), "line 2 of a.csv: `labels` holds no pair"),
        (format!("{clean},left,{}", answers[4].0), "tie in line 6 of a.csv, and left in line 7 of a.csv"),
        ("winner,loser\n0,1\n".to_owned(), "no line names the columns `judge`, `choice`, `pair`"),
    ] {
        sandbox.write("mine/a.csv", faulty);
        rank(&sandbox, &[]).exits(1).says(complaint);
    }
}

#[test]
fn several_judges_mix_with_a_metric_and_their_agreement_is_reported() {
    let (sandbox, mut answers) = handed_out(5);
    sandbox.write("mine/a.csv", sheet("a", &answers));
    (answers[0].1, answers[1].1) = (if answers[0].1 == "left" { "right" } else { "left" }, "tie");
    sandbox.write("mine/elsewhere/b.csv", sheet("<b>", &answers));
    let settings = ["--set", "pairs.metric=spectrum_mape", "--set", r#"report.needs=["pairs"]"#, "--until", "report"];
    sandbox.run("own.toml", &settings).says("<b> and a agree on 75% of the 4 pairs that both decided");
    let agreement = table::<AgreementRow>(&sandbox, "own/pairs");
    assert_eq!(
        agreement.iter().map(|row| (&*row.judge, &*row.other, row.agreement.unwrap())).collect::<Vec<_>>(),
        [("<b>", "[spectrum_mape]", 0.75), ("<b>", "a", 0.75), ("[spectrum_mape]", "a", 1.0)]
    );
    let report = sandbox.read("data/runs/own/report/report.html");
    assert!(report.contains("How far the judges agree") && report.contains("&lt;b&gt;"));
    // Nine labels weigh at least as much as the metric's 40 preferences.
    let weights: Vec<_> = table::<PreferenceRow>(&sandbox, "own/pairs").iter().map(|row| row.weight).collect();
    assert_eq!(weights, [vec![None; 40], vec![Some(5); 9]].concat());
    sandbox.run("own.toml", &["--set", "pairs.metric=spectrum_mape", "--until", "scorer"]);
    sandbox.flowtune(&["show", "own.toml", "scorer", "--log"]).says("of the 85 preferences");
}

#[test]
fn label_says_what_it_cannot_do() {
    let (sandbox, _) = handed_out(1);
    for (arguments, complaint) in [
        (&["--handout", "sent"][..], "sent is not empty"),
        (&["--judge", "../up"], "a judge's name is"),
        (&["--stage", "base"], "there is no `rank` stage called `base`"),
        (&["--set", "script.labels=other"], "several `rank` stages could be meant"),
        (&["--set", "pairs.labels=sent/choices.csv"], "`labels` must name a folder"),
    ] {
        sandbox.flowtune(&[&["label", "own.toml"], arguments].concat()).exits(2).says(complaint);
    }
    let charges = r#"
[stages]
five = { kind = "simulate", equation = "nbody", runs = 8, frames = 2, interval = 0.5, solver_step = 0.05 }
data = { kind = "ingest", needs = ["five"] }
windows = { kind = "split", needs = ["data"], history = 1, horizon = 1 }
base = { kind = "pretrain", needs = ["windows"], model = "linear", steps = 1 }
candidates = { kind = "sample", needs = ["windows", "base"], pairs = 1, perturbations = ["gaussian"] }
pairs = { kind = "rank", needs = ["windows", "candidates"], labels = "mine" }"#;
    sandbox.write("charges.toml", charges);
    sandbox.flowtune(&["label", "charges.toml"]).exits(2).says("it needs a grid, and the data is particles");
}
