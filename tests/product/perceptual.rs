//! The perceptual metric, with its weights from Hugging Face and from a folder.

use candle_core::{Device, safetensors};
use flowtune::metrics::Weights;
use flowtune::tables::{MetricRow, VerdictRow};
use ndarray::ArrayD;
use serde::Deserialize;

use crate::chain::{figure, table, wave, write_own};
use crate::sandbox::{Outcome, Sandbox};

#[derive(Deserialize)]
struct Golden {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    shape: Vec<usize>,
    by_lead: Vec<f64>,
}

/// A pipeline `p.toml` whose every trajectory is the three frames of `tests/golden/perceptual.py`.
fn write_frames(sandbox: &Sandbox, shape: &[usize]) {
    let (cells, columns) = (shape.iter().product::<usize>(), shape[shape.len() - 1]);
    let value = |cell: usize| {
        let (frame, row, column) = (cell / cells, cell / columns, cell % columns);
        ((row * row / (7 + 9 * frame) + column * (frame + 1) + row * column / 11) % 23) as f32 - 11.0
    };
    let values = (0..8).flat_map(|_| (0..3 * cells).map(value)).collect();
    let values = ArrayD::from_shape_vec([&[8, 3], shape].concat(), values).unwrap();
    let file = hdf5::File::with_options().with_fapl(|access| access.file_locking(false)).create(sandbox.path("p.h5"));
    file.unwrap().new_dataset_builder().with_data(&values).create("u").unwrap();
    let axes = [&["trajectory", "time"], &["z", "y", "x"][3 - shape.len()..]].concat();
    let stages = format!(
        r#"[stages]
data = {{ kind = "ingest", path = "p.h5", variables = ["u"], axes = {axes:?} }}
windows = {{ kind = "split", needs = ["data"], history = 1, horizon = 2 }}
base = {{ kind = "pretrain", needs = ["windows"], steps = 1, batch = 1, model = {{ name = "resnet", width = 4, blocks = [1] }} }}
evaluate = {{ kind = "evaluate", needs = ["windows", "base"], metrics = ["perceptual"], splits = ["test"] }}"#
    );
    sandbox.write("p.toml", stages);
}

#[test]
fn it_agrees_with_timm_and_tunes_by_a_folders_weights() {
    let sandbox = Sandbox::new();
    let golden: Golden = serde_json::from_str(include_str!("../golden/perceptual.json")).unwrap();
    for Case { shape, by_lead } in golden.cases {
        write_frames(&sandbox, &shape);
        sandbox.run("p.toml", &[]);
        let rows = table::<MetricRow>(&sandbox, "p/evaluate").into_iter();
        let wanted = |row: &MetricRow| row.model == "persistence" && row.metric == "perceptual" && row.lead.is_some();
        let found: Vec<_> =
            rows.filter(|row| wanted(row) && row.channel.is_none()).map(|row| row.value.unwrap()).collect();
        assert_eq!(found.len(), by_lead.len());
        assert!(
            found.iter().zip(&by_lead).all(|(found, expected)| (found - expected).abs() < 1e-5),
            "{found:?} {by_lead:?}"
        );
    }

    let downloaded = sandbox.path(format!("data/cache/weights/{}.safetensors", Weights::DEFAULT.sha256));
    let mut weights = safetensors::load(&downloaded, &Device::Cpu).unwrap();
    std::fs::remove_file(downloaded).unwrap();
    std::fs::create_dir(sandbox.path("net")).unwrap();
    let mut change_weights = || {
        weights.insert("bn1.bias".into(), (&weights["bn1.bias"] + 0.1).unwrap());
        safetensors::save(&weights, sandbox.path("net/model.safetensors")).unwrap();
    };
    let mut distances = Vec::new();
    for _ in 0..2 {
        change_weights();
        assert_eq!(sandbox.run("p.toml", &["--set", "evaluate.weights=net"]).stages("ran"), ["evaluate"]);
        distances.push(figure(&table(&sandbox, "p/evaluate"), "persistence", "perceptual"));
    }
    assert_ne!(distances[0], distances[1]);

    // Only `rank` names the folder, and the later stages judge by the same weights.
    write_own(&sandbox, wave);
    let sets = [
        "pairs.metric=perceptual",
        "pairs.weights=net",
        "candidates.pairs=4",
        "tuned.steps=2",
        "control.steps=2",
        "evaluate.max_windows=3",
    ];
    let arguments: Vec<_> = sets.into_iter().flat_map(|set| ["--set", set]).collect();
    sandbox.run("own.toml", &[&arguments[..], &["--threads", "2"]].concat());
    assert_eq!(table::<VerdictRow>(&sandbox, "own/evaluate")[0].metric.as_deref(), Some("perceptual"));
    assert_eq!(sandbox.tree("data/cache/weights").len(), 2, "the default weights are not fetched again");

    // What is remembered, and so what shares a pass, depends on the threads.
    let mut again =
        sandbox.command(&[&["run", "own.toml", "--threads", "1", "--until", "pairs"], &arguments[..]].concat());
    Outcome::from(again.env("FLOWTUNE_DATA", "again").output().unwrap()).exits(0);
    assert!(sandbox.tree("again/runs/own/pairs") == sandbox.tree("data/runs/own/pairs"));
}

#[test]
fn wrong_weights_are_refused_by_name() {
    let sandbox = Sandbox::new();
    write_frames(&sandbox, &[16, 24]);
    let run = |more: &[&str]| sandbox.flowtune(&[&["run", "p.toml", "--set", "evaluate.weights=net"], more].concat());
    run(&[]).exits(2).says("no file matches `net/model.safetensors`");
    sandbox.write("net/model.safetensors", "not weights");
    run(&[]).exits(1).says("net/model.safetensors does not hold a ResNet-18");
    run(&["--set", "evaluate.metrics=['mse']"]).exits(2).says("is for the metric `perceptual`");
}
