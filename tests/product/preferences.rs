//! The objectives, perturbations and yardsticks of tuning by preferences.

use flowtune::tables::{BlendRow, CandidateRow, HistoryRow, MetricRow, ScoreRow, VerdictRow};

use crate::chain::{figure, table, wave, write_own};
use crate::sandbox::Sandbox;

/// A base that has hardly trained, on waves that grow: it falls short of their energy.
const STUDY: &str = r#"
[stages]
data = { kind = "ingest", path = "own.h5", variables = ["u"], axes = ["trajectory", "time", "y", "x"] }
windows = { kind = "split", needs = ["data"], history = 2, horizon = 2 }
base = { kind = "pretrain", needs = ["windows"], steps = 1, learning_rate = 1e-6, model = { name = "fno", width = 8, layers = 2, modes = 6 } }
candidates = { kind = "sample", needs = ["windows", "base"], pairs = 64 }
pairs = { kind = "rank", needs = ["windows", "candidates"], metric = "spectrum_mape" }
scorer = { kind = "fit", needs = ["windows", "candidates", "pairs"], steps = 150 }
tuned = { kind = "dpo", needs = ["windows", "base", "scorer"], steps = 60, learning_rate = 1e-6, mse_budget = 100 }
control = { kind = "pretrain", needs = ["windows", "base"], steps = 60, learning_rate = 1e-6 }
fixed = { kind = "dpo", needs = ["windows", "base", "pairs"], objective = "transform", mse_budget = 100 }
evaluate = { kind = "evaluate", needs = ["windows", "base", "tuned", "control", "fixed"] }
report = { kind = "report", needs = ["evaluate", "scorer"] }
"#;

fn study() -> Sandbox {
    let sandbox = Sandbox::new();
    write_own(&sandbox, |at| 1.2_f32.powi(at.1 as i32) * wave(at));
    sandbox.write("own.toml", STUDY);
    sandbox
}

fn run(sandbox: &Sandbox, settings: &[&str]) -> Vec<MetricRow> {
    sandbox.run("own.toml", &settings.iter().flat_map(|setting| ["--set", setting]).collect::<Vec<_>>());
    table(sandbox, "own/evaluate")
}

#[test]
fn each_objective_restores_energy_that_the_base_lacks() {
    let sandbox = study();
    for objective in ["scorer", "pairs", "direct"] {
        // True DPO divides by each mode's power, which one wave has in one mode alone.
        if objective == "pairs" {
            let hash = |cell: usize| (((cell * cell) % 1009) as f32).sin();
            write_own(&sandbox, |(run, frame, y, x)| {
                1.2_f32.powi(frame as i32) * hash((x + 24 - frame) % 24 + 24 * y + 384 * run)
            });
            sandbox.write("own.toml", STUDY);
        }
        let metrics = run(&sandbox, &[&format!("tuned.objective={objective}"), "tuned.gradient_ratio=5"]);
        let [tuned, control] = ["tuned", "control"].map(|model| figure(&metrics, model, "spectrum_mape"));
        assert!(tuned < 0.85 * control, "{objective}: {tuned} against {control}");
    }
}

#[test]
fn the_fixed_transform_finds_a_known_gain_and_stands_beside_the_verdict() {
    let sandbox = study();
    write_own(&sandbox, |at| 1.2_f32.powi(at.1 as i32) * wave((at.0, 0, at.2, at.3)));
    sandbox.write("own.toml", STUDY);
    let metrics = run(&sandbox, &[]);
    // The truth is the last frame times 1.2 and 1.44, so one gain on the mean over leads mends the spectrum.
    assert!(figure(&metrics, "fixed", "spectrum_mape") < 0.2 * figure(&metrics, "base", "spectrum_mape"));
    let verdicts = table::<VerdictRow>(&sandbox, "own/evaluate");
    assert_eq!(
        verdicts.iter().map(|row| (&*row.model, row.yardstick.as_deref())).collect::<Vec<_>>(),
        [("tuned", Some("fixed"))]
    );
    assert!(sandbox.read("data/runs/own/report/report.html").contains("best fixed output transform"));

    run(&sandbox, &["fixed.mse_budget=1"]);
    assert!(table::<BlendRow>(&sandbox, "own/fixed").iter().any(|row| row.kept && row.mse_ratio <= 1.0));
}

#[test]
fn the_published_form_learns_its_choices_and_has_no_head() {
    let sandbox = study();
    sandbox.write("own.toml", STUDY.replace(", learning_rate = 1e-6, mse_budget = 100", ", objective = \"published\""));
    let perturbations = r#"candidates.perturbations=["output", "gaussian", "perlin", "latent"]"#;
    run(&sandbox, &["scorer.scorer=convolutional", perturbations, "candidates.pairs=12"]);
    let fitting = table::<HistoryRow>(&sandbox, "own/scorer");
    let late = fitting[130..].iter().map(|row| row.loss).sum::<f64>() / 20.0;
    assert!((fitting[0].loss - 2.0_f64.ln()).abs() < 0.01 && late < 0.62, "{late}");
    let tuning = table::<HistoryRow>(&sandbox, "own/tuned");
    assert!(tuning.iter().all(|row| row.score.is_some_and(|likelihood| likelihood < 0.0)));
    let weights = candle_core::safetensors::load(
        sandbox.path("data/runs/own/tuned/model.safetensors"),
        &candle_core::Device::Cpu,
    );
    assert!(!weights.unwrap().contains_key("head") && !sandbox.path("data/runs/own/tuned/blends.parquet").exists());
}

#[test]
fn latent_noise_and_further_codes_give_groups_of_distinct_candidates() {
    let sandbox = study();
    let settings =
        [r#"candidates.perturbations=["latent", "codebook"]"#, "candidates.candidates=3", "candidates.pairs=2"];
    let arguments = |more: &[&'static str]| -> Vec<&str> {
        let sets = settings.iter().chain(more).flat_map(|setting| ["--set", setting]);
        ["run", "own.toml", "--until", "pairs"].into_iter().chain(sets).collect()
    };
    sandbox.flowtune(&arguments(&[])).exits(1).says("only `pastnet` has a codebook");
    sandbox
        .flowtune(&arguments(&["base.model=pastnet", "base.steps=20", "base.learning_rate=0.005", "pairs.metric=mse"]))
        .exits(0);
    let candidates = table::<CandidateRow>(&sandbox, "own/candidates");
    assert_eq!(candidates[..6].iter().map(|row| row.strength).collect::<Vec<_>>(), [0.1, -0.1, 0.1, 0.0, 1.0, 2.0]);
    for group in table::<ScoreRow>(&sandbox, "own/pairs").chunks(3) {
        assert!(
            group[0].value != group[1].value && group[1].value != group[2].value && group[0].value != group[2].value
        );
    }
}

#[test]
fn an_objective_says_what_it_lacks() {
    let sandbox = study();
    for (setting, status, complaint) in [
        ("fixed.objective=published", 2, "needs a scorer"),
        (r#"fixed.needs=["windows", "base"]"#, 2, "needs preferences"),
        ("tuned.split=validation", 2, "too small to overfit"),
    ] {
        sandbox.flowtune(&["run", "own.toml", "--set", setting]).exits(status).says(complaint);
    }
    let leaking = ["run", "own.toml", "--set", "candidates.split=validation", "--set", "tuned.objective=pairs"];
    sandbox.flowtune(&leaking).exits(1).says("on validation windows");
    let by_norm = ["run", "own.toml", "--set", "pairs.metric=rel_l2", "--set", "tuned.objective=direct"];
    sandbox.flowtune(&by_norm).exits(1).says("not `rel_l2`");
}
