//! `split`, and what reaches a model: forcing, terrain, parameters and missing cells.

use std::collections::{BTreeSet, HashMap};

use flowtune::fields::Task;
use flowtune::tables::WindowRow;

use crate::chain::{figure, table};
use crate::published::{array, create};
use crate::sandbox::{Outcome, Sandbox};

const DATA: &str = r#"
[stages.data]
kind = "ingest"
path = "*.h5"
variables = ["u", "wind", "terrain", "drag"]
roles = { wind = "forcing" }
[stages.data.axes]
u = ["trajectory", "time", "y", "x"]
wind = ["trajectory", "time", "y", "x"]
terrain = ["trajectory", "y", "x"]
drag = ["trajectory"]
[stages.windows]
kind = "split"
needs = ["data"]
history = 1
horizon = 1
"#;
const RUNS: usize = 40;

/// Noise between -1 and 1, by its indices.
fn noise(indices: &[usize]) -> f32 {
    f32::from(blake3::hash(bytemuck::cast_slice(indices)).as_bytes()[0]) / 127.5 - 1.0
}

fn write(sandbox: &Sandbox, u: impl Fn(&[usize]) -> f32) {
    let file = create(sandbox, "a.h5");
    array(&file, "u", &[RUNS, 10, 8, 12], u);
    array(&file, "wind", &[RUNS, 10, 8, 12], noise);
    array(&file, "terrain", &[RUNS, 8, 12], noise);
    array(&file, "drag", &[RUNS], |at| at[0] as f64 / 10.0);
}

fn split(sandbox: &Sandbox, settings: &str) -> Outcome {
    sandbox.write("p.toml", format!("{DATA}{settings}"));
    sandbox.flowtune(&["run", "p.toml"])
}

/// The windows, once it is known that no cell of any frame is in two splits.
fn windows(sandbox: &Sandbox, settings: &str) -> Vec<WindowRow> {
    split(sandbox, settings).exits(0);
    let (rows, mut owners) = (table::<WindowRow>(sandbox, "p/windows"), HashMap::new());
    for row in &rows {
        for (step, y, x) in ndarray::indices((2, row.shape[0], row.shape[1])) {
            let cell = (row.trajectory, row.start + step, row.origin[0] + y, row.origin[1] + x);
            assert_eq!(*owners.entry(cell).or_insert(&row.split), &row.split, "{settings}");
        }
    }
    rows
}

fn of<T: Ord>(rows: &[WindowRow], split: &str, part: impl Fn(&WindowRow) -> T) -> Vec<T> {
    BTreeSet::from_iter(rows.iter().filter(|row| row.split == split).map(part)).into_iter().collect()
}

#[test]
fn dates_cut_every_trajectory() {
    let sandbox = Sandbox::new();
    write(&sandbox, noise);
    let rows = windows(&sandbox, "dates = [4, 7]");
    assert_eq!(
        ["train", "validation", "test"].map(|split| of(&rows, split, |row| row.start)),
        [&[0, 1, 2][..], &[4, 5], &[7, 8]]
    );
    split(&sandbox, "dates = [4, 20]").exits(1).says("`test` gets no window").says("from 0 to 9");
    split(&sandbox, "dates = [2020-01-01, 2021-01-01]").exits(1).says("are no dates");
    split(&sandbox, "by = 'source'").exits(1).says("no split of its own");

    for day in 10..22 {
        array(&create(&sandbox, &format!("days/2020-02-{day}.h5")), "u", &[3], |_| day as f32);
    }
    let data = "data = { kind = 'ingest', path = 'days', axes = ['x'] }";
    let cut = "windows = { kind = 'split', needs = ['data'], history = 1, horizon = 1, dates = [2020-02-15, '2020-02-19 12:00'] }";
    sandbox.write("p.toml", format!("[stages]\n{data}\n{cut}"));
    sandbox.run("p.toml", &[]);
    let rows = table(&sandbox, "p/windows");
    assert_eq!(
        ["validation", "test"].map(|split| of(&rows, split, |row| row.start + 10)),
        [&[15, 16, 17, 18][..], &[20]]
    );
}

#[test]
fn what_is_held_out_is_kept_from_training_and_from_the_normalisation() {
    let sandbox = Sandbox::new();
    write(&sandbox, |at| if at[0] >= 35 || at[3] >= 9 { 1e6 } else { noise(at) });
    let held = "hold_out = { ood = { parameter = 'drag', min = 3.5 }, east = { region = { x = [9, 12] } } }\n";
    let rows = windows(&sandbox, &format!("{held}tile = 6"));
    assert_eq!(of(&rows, "ood", |row| row.trajectory), [35, 36, 37, 38, 39]);
    assert_eq!(of(&rows, "east", |row| (row.origin[1], row.shape[1])), [(9, 3)]);
    assert_eq!(of(&rows, "east", |row| row.trajectory), of(&rows, "test", |row| row.trajectory));
    let task: Task = serde_json::from_str(&sandbox.read("data/runs/p/windows/task.json")).unwrap();
    assert!((task.state[0].scale - 3.0_f32.sqrt().recip()).abs() < 0.01);

    let models =
        "[stages.base]\nkind = 'pretrain'\nneeds = ['windows']\nsteps = 2\n[stages.evaluate]\nkind = 'evaluate'";
    split(&sandbox, &format!("{held}{models}\nneeds = ['windows', 'base']\nmetrics = ['mse']")).exits(0);
    let metrics = table::<flowtune::tables::MetricRow>(&sandbox, "p/evaluate");
    assert!(metrics.iter().any(|row| row.split == "east" && row.model == "persistence" && row.value == Some(0.0)));
    split(&sandbox, "hold_out = { ood = { parameter = 'Drag', min = 1 } }").exits(1).says("only [drag]");
    split(&sandbox, "hold_out = { ood = { parameter = 'drag', min = 9 } }").exits(1).says("`ood` gets no window");
    split(&sandbox, "hold_out = { ood = { parameter = 'drag', min = 1, mx = 9 } }").exits(2).says("a need's name");
}

#[test]
fn dry_tiles_are_dropped_from_training_alone() {
    let sandbox = Sandbox::new();
    write(&sandbox, |at| if at[1] % 2 == 0 && at[3] < 2 { 3.0 } else { 0.5 });
    let rows = windows(&sandbox, "tile = [8, 4]\ndrop_dry = { above = 0.5, share = 0.5 }");
    assert_eq!(of(&rows, "train", |row| (row.start, row.origin[1])), [0, 2, 4, 6, 8].map(|start| (start, 0)));
    assert_eq!(of(&rows, "test", |row| row.start).len(), 9);
    split(&sandbox, "drop_dry = { above = 3 }").exits(1).says("leaves no window");
}

#[test]
fn forcing_terrain_and_parameters_reach_the_model_and_missing_cells_do_not() {
    let models = r#"
        [stages.base]
        kind = "pretrain"
        needs = ["windows"]
        steps = 300
        model = { name = "fno", width = 12, layers = 1, modes = 2 }
        [stages.evaluate]
        kind = "evaluate"
        needs = ["windows", "base"]
        metrics = ["mse"]"#;
    let errors = [f32::NAN, f32::INFINITY].map(|hole| {
        let sandbox = Sandbox::new();
        // Each step adds the three, with a variance of a third each, so to miss one leaves a third of the error.
        let step = |at: &[usize], time| {
            noise(&[at[0], time, at[2], at[3]]) + noise(&[at[0], at[2], at[3]]) + at[0] as f32 / 20.0 - 1.0
        };
        write(&sandbox, |at| {
            if at[2] == 0 || noise(&[at, &[0]].concat()) > 0.9 {
                hole
            } else {
                (0..=at[1]).map(|time| step(at, time)).sum()
            }
        });
        split(&sandbox, models).exits(0);
        ["base", "persistence"].map(|model| figure(&table(&sandbox, "p/evaluate"), model, "mse"))
    });
    assert_eq!(errors[0], errors[1]);
    assert!(errors[0][0] < 0.05 * errors[0][1], "{errors:?}");
}
