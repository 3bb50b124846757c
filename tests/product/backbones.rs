//! The backbones that ask something unusual of the stages: a loss of their own, no weights, or a certain kind of data.

use flowtune::tables::{HistoryRow, MetricRow};

use crate::chain::{figure, table, wave, write_own};
use crate::sandbox::Sandbox;

#[test]
fn pastnet_learns_its_codes_and_gives_the_same_bytes_on_any_number_of_threads() {
    let train = |threads, steps| {
        let sandbox = Sandbox::new();
        write_own(&sandbox, wave);
        sandbox
            .run("own.toml", &["--until", "base", "--set", "base.model=pastnet", "--set", steps, "--threads", threads]);
        let history: Vec<HistoryRow> = table(&sandbox, "own/base");
        (std::fs::read(sandbox.path("data/runs/own/base/model.safetensors")).unwrap(), history)
    };
    let (weights, history) = train("1", "base.steps=40");
    assert!(weights == train("3", "base.steps=40").0);
    let penalty = |row: &HistoryRow| row.loss - row.mse.unwrap();
    assert!(penalty(&history[39]) > 0.0 && penalty(&history[39]) < penalty(&history[0]) / 2.0);
}

#[test]
fn darts_takes_no_step_and_its_folder_goes_through_every_stage() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    sandbox.run("own.toml", &["--set", "base.model=darts", "--set", "tuned.steps=2"]);
    assert!(table::<HistoryRow>(&sandbox, "own/base").is_empty());
    let metrics: Vec<MetricRow> = table(&sandbox, "own/evaluate");
    assert!(figure(&metrics, "base", "mse") < figure(&metrics, "persistence", "mse") / 2.0);
}

#[test]
fn a_pairing_that_cannot_work_is_refused_with_the_model_and_the_data() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    let run =
        |first, second| sandbox.flowtune(&["run", "own.toml", "--until", "base", "--set", first, "--set", second]);
    run("base.model={name='swin',width=30,heads=4}", "seed=0").exits(2).says("a multiple of `heads`");
    assert!(!sandbox.path("data/runs/own/data").exists());
    run("base.model=swin", "data.axes=['trajectory','time','channel','x']").exits(1).says("`swin` needs a 2D grid");
    run("base.model=darts", "windows.history=1").exits(1).says("`darts` needs a `history` of 2");
}
