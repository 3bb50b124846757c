//! The whole chain, from data to report, at a tiny size.

use std::f32::consts::TAU;

use flowtune::tables::{self, CandidateRow, ExampleRow, MetricRow, Row, StatsRow, VerdictRow, WeightRow, WindowRow};
use ndarray::Array4;

use crate::sandbox::Sandbox;

pub const CHAIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chain.toml");

/// Every stage from `data` on, for a file `own.h5` of 8 runs of 12 frames on a grid of 16 by 24.
pub const OWN: &str = r#"
[stages]
data = { kind = "ingest", path = "own.h5", variables = ["u"], axes = ["trajectory", "time", "y", "x"] }
windows = { kind = "split", needs = ["data"], history = 2, horizon = 2 }
base = { kind = "pretrain", needs = ["windows"], steps = 150, model = { name = "fno", width = 8, layers = 2, modes = 6 } }
candidates = { kind = "sample", needs = ["windows", "base"], pairs = 24, perturbations = ["output", "gaussian", "perlin"] }
pairs = { kind = "rank", needs = ["windows", "candidates"], metric = "csi" }
scorer = { kind = "fit", needs = ["windows", "candidates", "pairs"], steps = 200 }
tuned = { kind = "dpo", needs = ["windows", "base", "scorer"], steps = 20 }
control = { kind = "pretrain", needs = ["windows", "base"], steps = 20 }
evaluate = { kind = "evaluate", needs = ["windows", "base", "tuned", "control"], metrics = ["mse", "ssim", "spectrum_mape"] }
report = { kind = "report", needs = ["evaluate", "scorer"] }
"#;

/// A wave between -1 and 1 that moves a cell to the right in each frame.
pub fn wave((run, frame, y, x): (usize, usize, usize, usize)) -> f32 {
    (TAU * (x as f32 - frame as f32) / 12.0 + run as f32).sin() * (TAU * y as f32 / 16.0 + 2.0 * run as f32).cos()
}

pub fn write_own(sandbox: &Sandbox, value: impl FnMut((usize, usize, usize, usize)) -> f32) {
    let file = hdf5::File::with_options().with_fapl(|access| access.file_locking(false)).create(sandbox.path("own.h5"));
    file.unwrap().new_dataset_builder().with_data(&Array4::from_shape_fn((8, 12, 16, 24), value)).create("u").unwrap();
    sandbox.write("own.toml", OWN);
}

pub fn table<R: Row>(sandbox: &Sandbox, stage: &str) -> Vec<R> {
    tables::read(&sandbox.path("data/runs").join(stage)).unwrap()
}

/// On test, over all leads and channels.
pub fn figure(metrics: &[MetricRow], model: &str, metric: &str) -> f64 {
    let whole = |row: &&MetricRow| row.split == "test" && row.lead.is_none() && row.channel.is_none();
    metrics.iter().filter(whole).find(|row| row.model == model && row.metric == metric).unwrap().value.unwrap()
}

#[test]
fn convection_goes_through_to_a_verdict_and_reruns_only_what_changed() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(CHAIN, &[]).stages("ran").len(), 12);
    let metrics = table(&sandbox, "chain/evaluate");
    assert!(figure(&metrics, "base", "mse") < 0.8 * figure(&metrics, "persistence", "mse"));
    assert!(figure(&metrics, "tuned", "spectrum_mape") < figure(&metrics, "base", "spectrum_mape"));
    let candidates = table::<CandidateRow>(&sandbox, "chain/candidates");
    for kind in ["gaussian", "perlin", "output"] {
        assert_eq!(candidates.iter().filter(|row| row.perturbation == kind).count(), 48);
    }
    let weights = table::<WeightRow>(&sandbox, "chain/scorer");
    let judged = weights.iter().filter(|row| row.distance.starts_with("spectrum_rest")).map(|row| row.share);
    assert!(judged.sum::<f64>() > 0.5, "the judge looked at the spectrum of the fluctuations: {weights:?}");
    let verdict = table::<VerdictRow>(&sandbox, "chain/evaluate").remove(0);
    assert_eq!((verdict.control.as_deref(), verdict.metric.as_deref()), (Some("control"), Some("spectrum_mape")));
    assert!(sandbox.read("data/runs/chain/report/report.html").contains("simulated"));

    sandbox.flowtune(&["run", CHAIN]).exits(0).says(&verdict.statement).says("report.html").says("12 cached");
    sandbox.flowtune(&["plan", CHAIN, "--set", "pairs.metric=ssim"]).says("spectrum_mape").says("ssim");
    let by_ssim = sandbox.run(CHAIN, &["--set", "pairs.metric=ssim"]);
    assert_eq!(by_ssim.stages("ran"), ["evaluate", "fixed", "pairs", "report", "scorer", "tuned"]);
    assert_eq!(table::<VerdictRow>(&sandbox, "chain/evaluate")[0].metric.as_deref(), Some("ssim"));
    assert_eq!(sandbox.run(CHAIN, &["--set", "base.learning_rate=0.005"]).stages("ran"), [""; 0]);

    sandbox.flowtune(&["show", CHAIN, "pairs"]).exits(0).says("preferences.parquet").says("winner_score");
    let count = "SELECT count(*) AS n, '=1+1' AS text FROM candidates_candidates";
    assert_eq!(sandbox.flowtune(&["query", CHAIN, count, "--format", "csv"]).exits(0).stdout, "n,text\n144,'=1+1\n");
    sandbox.flowtune(&["query", CHAIN, "SELECT * FROM metrics"]).exits(2).says("evaluate_metrics");

    let unfair = sandbox.flowtune(&["run", CHAIN, "--set", "control.steps=29"]).exits(0);
    unfair.says("No verdict on tuned: control had fewer steps, 29 against 30.");
}

#[test]
fn one_thread_and_three_give_the_same_bytes() {
    let [one, three] = ["1", "3"].map(|threads| {
        let sandbox = Sandbox::new();
        sandbox.run(CHAIN, &["--threads", threads]);
        sandbox.tree("data/runs/chain")
    });
    assert!(one.len() > 25 && one.keys().eq(three.keys()));
    assert_eq!(one.keys().filter(|&name| one[name] != three[name]).collect::<Vec<_>>(), Vec::<&std::path::Path>::new());
}

#[test]
fn rain_that_is_mostly_dry_stays_finite_and_never_negative() {
    let sandbox = Sandbox::new();
    let rain = |at| (wave(at) - 0.88).max(0.0) * 40.0;
    write_own(&sandbox, rain);
    let dry = ndarray::indices((8, 12, 16, 24)).into_iter().filter(|&at| rain(at) == 0.0).count();
    assert!(dry as f64 > 0.95 * (8 * 12 * 16 * 24) as f64);
    sandbox.run("own.toml", &["--set", "windows.tile=[16, 16]"]);
    let examples = table::<ExampleRow>(&sandbox, "own/evaluate");
    assert!(examples.iter().flat_map(|row| &row.values).all(|value| value.is_finite() && *value >= 0.0));
    let metrics = table(&sandbox, "own/evaluate");
    assert!(figure(&metrics, "tuned", "mse") < figure(&metrics, "persistence", "mse"));
    assert!(metrics.iter().filter_map(|row| row.value).all(f64::is_finite));
}

#[test]
fn kelvin_with_land_is_forecast_in_kelvin_and_land_stays_missing() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, |at| if at.2 < 3 && at.3 < 5 { f32::NAN } else { 300.0 + 0.5 * wave(at) });
    sandbox.run("own.toml", &["--set", "pairs.metric=spectrum_mape"]);
    for row in table::<ExampleRow>(&sandbox, "own/evaluate") {
        let right = |(cell, value): (usize, &f32)| match cell / 24 < 3 && cell % 24 < 5 {
            true => value.is_nan(),
            false => (299.0..301.0).contains(value),
        };
        assert!(row.values.iter().enumerate().all(right), "{row:?}");
    }
    let metrics = table(&sandbox, "own/evaluate");
    assert!(figure(&metrics, "tuned", "mse") < 0.1 * figure(&metrics, "persistence", "mse"));
}

#[test]
fn an_edited_test_frame_changes_the_metrics_and_not_the_model() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    sandbox.run("own.toml", &[]);
    let (before, model) = (table(&sandbox, "own/evaluate"), sandbox.tree("data/runs/own/tuned"));
    // Shifts of 1 and 2 cells in a wave 12 long, whose mean square is a quarter.
    let expected = [1.0, 2.0].map(|shift| 0.5 * (1.0 - f64::from(TAU * shift / 12.0).cos())).iter().sum::<f64>() / 2.0;
    assert!((figure(&before, "persistence", "mse") - expected).abs() < 1e-6, "only forecast frames are scored");

    let test = table::<WindowRow>(&sandbox, "own/windows").into_iter().find(|row| row.split == "test").unwrap();
    write_own(&sandbox, |at| wave(at) + if (at.0, at.1) == (test.trajectory, 11) { 9.0 } else { 0.0 });
    sandbox.run("own.toml", &[]);
    assert!(figure(&table(&sandbox, "own/evaluate"), "tuned", "mse") > figure(&before, "tuned", "mse") + 1.0);
    assert!(model == sandbox.tree("data/runs/own/tuned"), "nothing of the test frames reaches training");
}

#[test]
fn a_rollout_feeds_forecasts_back_and_stays_within_its_split() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    sandbox.run("own.toml", &["--set", "evaluate.horizon=7", "--set", "base.steps=400"]);
    let metrics: Vec<MetricRow> = table(&sandbox, "own/evaluate");
    let at = |model: &str, lead| {
        let wanted = |row: &&MetricRow| (&*row.model, &*row.metric, row.lead) == (model, "mse", Some(lead));
        metrics.iter().find(wanted).unwrap()
    };
    assert!((at("persistence", 6).value.unwrap() - 1.0).abs() < 1e-6, "half a wave later the sign has flipped");
    assert!(at("base", 1).value < at("base", 7).value && at("base", 7).value < Some(0.05), "{:?}", at("base", 7));
    assert_eq!(at("base", 7).n, 4);
    sandbox.flowtune(&["run", "own.toml", "--set", "evaluate.horizon=11"]).exits(1).says("13 frames");
}

#[test]
fn wrong_settings_are_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    for (from, to, complaint) in [
        ("horizon = 2", "horizn = 2", "did you mean `horizon`"),
        ("horizon = 2", "horizon = 0", "`horizon` is 0"),
        ("width = 8", "widht = 8", "did you mean `width`"),
        (r#"metric = "csi""#, r#"metric = "sim""#, "did you mean `ssim`"),
        (r#"metric = "csi""#, r#"metric = { name = "csi", treshholds = [1] }"#, "did you mean `thresholds`"),
        (r#""mse", "ssim""#, r#""ssim", "ssim""#, "give one of them a `label`"),
        (r#""base", "scorer"]"#, r#""base", "pairs"]"#, "scorer"),
        ("pairs = 24", r#"split = "test""#, "kept for judging"),
    ] {
        let line = OWN.lines().position(|line| line.contains(from)).unwrap() + 1;
        sandbox.write("own.toml", OWN.replace(from, to));
        sandbox.flowtune(&["run", "own.toml"]).exits(2).says(complaint).says(&format!("own.toml:{line}:"));
        assert!(!sandbox.path("data/runs/own/data").exists());
    }
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn real_radar_goes_through_to_a_report_on_csi() {
    let sandbox = Sandbox::new();
    let path = format!("data.path={}/data/radar_knmi", std::env::var("FLOWTUNE_REFERENCE").unwrap());
    let shorter = ["base.steps=150", "candidates.pairs=40", "tuned.steps=10", "control.steps=10", "windows.stride=5"];
    let settings: Vec<_> = shorter.into_iter().chain([path.as_str()]).flat_map(|setting| ["--set", setting]).collect();
    sandbox.run(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/radar.toml"), &settings);
    let stats = table::<StatsRow>(&sandbox, "radar/data").remove(0);
    assert_eq!((stats.steps, stats.missing, stats.shape), (92, 92 * 398_271, vec![765, 700]));
    assert!((stats.mean.unwrap() - 0.033_899_83).abs() < 1e-8);
    let metrics = table(&sandbox, "radar/evaluate");
    assert!(figure(&metrics, "base", "mse") < 0.9 * figure(&metrics, "persistence", "mse"));
    assert_eq!(table::<VerdictRow>(&sandbox, "radar/evaluate")[0].metric.as_deref(), Some("csi"));
    assert!(sandbox.read("data/runs/radar/report/report.html").contains("csi@0.2"));
}

#[test]
fn tuning_starts_no_threads_of_candles_own() {
    let sandbox = Sandbox::new();
    let threads = "cat /proc/$FLOWTUNE_PID/task/*/comm > $FLOWTUNE_OUT/threads; env > $FLOWTUNE_OUT/env";
    let look = crate::sandbox::command("look", &["scorer"], &[], threads);
    sandbox.write("p.toml", format!("extends = {CHAIN:?}\n{look}"));
    let script = r#"export FLOWTUNE_PID=$$; exec "$0" run p.toml --until look "$@""#;
    // Candle shares out an op on 65,536 values or more.
    let large = [
        "simulation.runs=7",
        "simulation.spin_up=0",
        "windows.horizon=32",
        "simulation.frames=34",
        "base.steps=1",
        "candidates.pairs=4",
    ];
    let settings = large
        .into_iter()
        .chain(["simulation.shape=[16, 64]", "windows.history=1"])
        .flat_map(|setting| ["--set", setting]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_flowtune")]).args(settings).current_dir(sandbox.path(""));
    crate::sandbox::Outcome::from(shell.env_clear().output().unwrap()).exits(0);
    let threads = sandbox.read("data/runs/p/look/threads");
    assert!(threads.contains("flowtune") && !threads.contains("candle"), "{threads}");
    assert!(!sandbox.read("data/runs/p/look/env").contains("CANDLE"));
}
