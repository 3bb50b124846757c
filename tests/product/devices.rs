//! `--device`, and the path that a GPU takes, forced on the CPU.

use flowtune::tables::{HistoryRow, MetricRow};

use crate::chain::{table, wave, write_own};
use crate::sandbox::Sandbox;

const STAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/stages.toml");
const PLAIN: [&str; 2] = ["--device", "cpu-plain"];

/// By stage, every step's loss and gradient norm, and every figure of an evaluation.
fn numbers(sandbox: &Sandbox, run: &str) -> Vec<(String, Vec<f64>)> {
    let files = sandbox.tree(&format!("data/runs/{run}")).into_keys();
    let of_file = |file: std::path::PathBuf| {
        let stage = format!("{run}/{}", file.parent()?.display());
        let numbers = match file.file_name()?.to_str()? {
            "history.parquet" => {
                table::<HistoryRow>(sandbox, &stage).iter().flat_map(|row| [row.loss, row.gradient_norm]).collect()
            }
            "metrics.parquet" => table::<MetricRow>(sandbox, &stage).iter().filter_map(|row| row.value).collect(),
            _ => return None,
        };
        Some((stage, numbers))
    };
    files.filter_map(of_file).collect()
}

/// Runs a pipeline fused and then plain, and returns how many stages were compared.
pub fn agreeing_stages(sandbox: &Sandbox, file: &str, run: &str, more: &[&str]) -> usize {
    sandbox.run(file, more);
    let fused = numbers(sandbox, run);
    let second = sandbox.run(file, &[more, &PLAIN].concat());
    assert!(second.stages("ran").contains(&"candidates".into()) && second.stages("cached").contains(&"windows".into()));
    let plain = numbers(sandbox, run);
    assert!(fused != plain && fused.len() == plain.len(), "the two paths round differently");
    for ((stage, fused), (_, plain)) in fused.iter().zip(&plain) {
        let close = |(one, other): (&f64, &f64)| (one - other).abs() <= 5e-3 * one.abs() + 1e-6;
        assert!(fused.len() == plain.len() && fused.iter().zip(plain).all(close), "{stage}:\n{fused:?}\n{plain:?}");
    }
    fused.len()
}

#[test]
fn every_op_and_backbone_agrees_with_the_fused_path() {
    let outcome = Sandbox::new().flowtune(&["check-device", "cpu-plain"]).exits(0);
    let lines: Vec<serde_json::Value> = outcome.stdout.lines().map(|line| line.parse().unwrap()).collect();
    for architecture in flowtune::models::Architecture::all().unwrap() {
        let line = lines.iter().find(|line| line["name"] == architecture.name()).unwrap();
        assert!(line["error"].as_f64().unwrap() < 2e-3, "{line}");
    }
    // The two paths round differently, so errors that were all zero would show that only one ran.
    assert!(lines.iter().filter(|line| line["error"] == 0.0).count() < lines.len() / 4);
}

#[test]
fn every_stage_agrees_with_the_fused_path() {
    // `ppo` draws its inputs for each micro-batch, so only with one state do the two paths draw the same.
    let tuned = ["local", "direct", "published", "symmetry", "nbody"].map(|form| format!("ppo_{form}"));
    let sets = tuned.each_ref().map(|stage| format!("--set={stage}.states=1"));
    let sandbox = Sandbox::new();
    assert!(agreeing_stages(&sandbox, STAGES, "stages", &sets.each_ref().map(String::as_str)) >= 21);

    let first_steps =
        || tuned.each_ref().map(|stage| table::<HistoryRow>(&sandbox, &format!("stages/{stage}")).remove(0));
    let alone = first_steps();
    sandbox.run(STAGES, &PLAIN);
    for (alone, together) in alone.iter().zip(first_steps()) {
        assert!(alone.mse == together.mse && alone.consistency != together.consistency, "{alone:?} {together:?}");
    }
}

#[test]
fn missing_cells_and_bounds_agree_and_a_model_loads_on_the_other_device() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, |at| if at.2 < 3 && at.3 < 5 { f32::NAN } else { wave(at).max(0.0) });
    let sets = [
        "base.steps=12",
        "candidates.pairs=4",
        "pairs.metric=ssim",
        "scorer.steps=10",
        "tuned.steps=3",
        "control.steps=3",
    ];
    let mut more: Vec<_> = sets.into_iter().flat_map(|set| ["--set", set]).collect();
    more.extend(["--set", "data.bounds.min=0", "--set", "evaluate.max_windows=4", "--until", "evaluate"]);
    assert_eq!(agreeing_stages(&sandbox, "own.toml", "own", &more), 5);

    let [fused, plain] = ["cpu", "cpu-plain"].map(|device| {
        sandbox.flowtune(&["predict", "data/runs/own/tuned", "own.h5", "-o", device, "--device", device]).exits(0);
        let file = hdf5::File::with_options().with_fapl(|access| access.file_locking(false)).open(sandbox.path(device));
        file.unwrap().dataset("u").unwrap().read_raw::<f32>().unwrap()
    });
    let close = |(one, other): (&f32, &f32)| (one - other).abs() < 1e-4 || one.is_nan() && other.is_nan();
    assert!(fused.iter().any(|&value| value > 0.5) && fused.iter().zip(&plain).all(close));
}

#[test]
fn an_absent_device_is_refused_before_anything_runs_and_can_still_be_planned_for() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    let predict = ["predict", "model", "own.h5", "-o", "out.h5", "--device"];
    for command in [&["run", "own.toml", "--device"][..], &["bench", "--device"], &["check-device"], &predict] {
        sandbox.flowtune(&[command, &["cuda:4096"]].concat()).exits(2).says("the device `cuda:4096`");
    }
    assert!(!sandbox.path("data").exists());
    sandbox.run("own.toml", &["--until", "base", "--set", "base.steps=1"]);
    let plan = sandbox.flowtune(&["plan", "own.toml", "--set", "base.steps=1", "--device", "cuda-tf32:1"]).exits(0);
    plan.says("windows: cached").says("device cpu → cuda-tf32 (runs)");
}
