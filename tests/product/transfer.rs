//! Going on from a model of other data, and training on a share of the data.

use std::collections::BTreeSet;

use flowtune::fields::Task;
use flowtune::models::Card;
use flowtune::tables::WindowRow;

use crate::chain::{figure, table, wave};
use crate::published::{array, create};
use crate::sandbox::Sandbox;
use crate::simulated::run_with;

/// `new` is the wave of `old` in other units and under another name, on a grid that is periodic and half as long.
const PIPELINE: &str = r#"
[stages]
old = { kind = "ingest", path = "a.h5", variables = ["u"], axes = ["trajectory", "time", "y", "x"] }
new = { kind = "ingest", path = "a.h5", variables = ["heat"], axes = ["trajectory", "time", "y", "x"], periodic = ["x"] }
old_windows = { kind = "split", needs = ["old"], history = 2, horizon = 2 }
windows = { kind = "split", needs = ["new"], history = 2, horizon = 2 }
base = { kind = "pretrain", needs = ["old_windows"], steps = 200, model = { name = "resnet", width = 8, blocks = [1] } }
moved = { kind = "pretrain", needs = ["windows", "base"], steps = 2 }
scratch = { kind = "pretrain", needs = ["windows"], steps = 2, model = { name = "resnet", width = 8, blocks = [1] } }
again = { kind = "pretrain", needs = ["windows", "moved"], steps = 2 }
evaluate = { kind = "evaluate", needs = ["windows", "moved", "scratch", "again"] }
"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let file = create(&sandbox, "a.h5");
    array(&file, "u", &[14, 12, 16, 24], |at| wave((at[0], at[1], at[2], at[3])));
    for name in ["heat", "salt"] {
        array(&file, name, &[14, 12, 16, 12], |at| 300.0 + 5.0 * wave((at[0], at[1], at[2], at[3])));
    }
    sandbox.write("p.toml", PIPELINE);
    sandbox
}

#[test]
fn a_model_goes_on_to_other_names_units_grids_and_boundaries() {
    let sandbox = sandbox();
    sandbox.flowtune(&["run", "p.toml"]).exits(0).says("`base` now takes heat for u");
    let metrics = table(&sandbox, "p/evaluate");
    for model in ["moved", "again"] {
        assert!(figure(&metrics, model, "mse") < 0.2 * figure(&metrics, "scratch", "mse"), "{model} keeps its skill");
    }
    let card: Card = serde_json::from_str(&sandbox.read("data/runs/p/moved/model.json")).unwrap();
    let task: Task = serde_json::from_str(&sandbox.read("data/runs/p/windows/task.json")).unwrap();
    assert_eq!(card.task, Task { position_inputs: Some(vec![0, 1]), ..task });
    assert_eq!(Vec::from_iter(card.lineage.iter().map(|training| training.steps)), [200, 2]);
    sandbox.flowtune(&["predict", "data/runs/p/moved", "a.h5", "--output", "forecast.h5"]).exits(0);

    let run = |settings| run_with(&sandbox, "p.toml", settings);
    run("old.periodic=['x','y'] base.steps=2").exits(0);
    run("base.model={name='vit',width=8,layers=1} base.steps=2").exits(0).says("start afresh: backbone.positions.");
    run("evaluate.needs=['windows','base']").exits(1).says("`base` does not suit the windows");
    run("windows.horizon=3 new.variables=['heat','salt']").exits(1).says(
        "frames to forecast: the model has 2, the windows 3; state channels: the model has 1 [u], the windows 2 [heat, salt]",
    );
    run("new.crop={y=[3,4]}").exits(1).says("the model is for a 2D grid, and the windows have a 1D grid");
}

#[test]
fn shares_of_the_training_data_are_nested_and_leave_the_other_splits_alone() {
    let sandbox = sandbox();
    let windows = |share: f64, by: &str| {
        let (share, by) = (format!("windows.train_share={share}"), format!("windows.by={by}"));
        sandbox.run("p.toml", &["--until", "windows", "--set", &share, "--set", &by]);
        let (trained, others): (Vec<_>, Vec<_>) =
            table::<WindowRow>(&sandbox, "p/windows").into_iter().partition(|row| row.split == "train");
        [trained, others].map(|rows| BTreeSet::from_iter(rows.iter().map(|row| row.window)))
    };
    // Ten trajectories train, and each has 12 frames and 9 windows; split by time, 14 have 4 frames and one window.
    for (by, counts) in [("trajectory", [1, 18, 39, 90]), ("time", [1, 2, 6, 14])] {
        let shares = [1e-9, 0.2, 0.45, 1.0].map(|share| windows(share, by));
        assert_eq!(shares.each_ref().map(|[trained, _]| trained.len()), counts);
        assert!(shares.windows(2).all(|pair| pair[0][0].is_subset(&pair[1][0]) && pair[0][1] == pair[1][1]));
    }
    sandbox.flowtune(&["run", "p.toml", "--set", "windows.train_share=20"]).exits(2).says("at most 1");
}
