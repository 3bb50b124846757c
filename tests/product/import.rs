//! Another program's forecasts as a model.

use flowtune::tables::{MetricRow, VerdictRow, WindowRow};
use ndarray::{Array4, ArrayD};

use crate::chain::{figure, table, wave, write_own};
use crate::devices::agreeing_stages;
use crate::sandbox::Sandbox;

const IMPORT: &str = r#"
[stages]
data = { kind = "ingest", path = "own.h5", variables = ["u"], axes = ["trajectory", "time", "y", "x"] }
windows = { kind = "split", needs = ["data"], history = 2, horizon = 2 }
theirs = { kind = "import", needs = ["windows"], path = "theirs.h5" }
candidates = { kind = "sample", needs = ["windows", "theirs"], pairs = 48, split = "validation" }
pairs = { kind = "rank", needs = ["windows", "candidates"], metric = "spectrum_mape" }
scorer = { kind = "fit", needs = ["windows", "candidates", "pairs"], steps = 200 }
tuned = { kind = "dpo", needs = ["windows", "theirs", "scorer"], steps = 80, train = "head", split = "validation" }
evaluate = { kind = "evaluate", needs = ["windows", "theirs", "tuned"] }
report = { kind = "report", needs = ["evaluate"] }
"#;

/// The held-out windows, and a forecast of each that is the truth at 0.7 of its size.
fn setting() -> (Sandbox, Vec<WindowRow>, ArrayD<f32>) {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    sandbox.write("own.toml", IMPORT);
    sandbox.write("theirs.h5", "");
    sandbox.run("own.toml", &["--until", "windows"]);
    let mut windows = table::<WindowRow>(&sandbox, "own/windows");
    windows.retain(|row| row.split != "train");
    let weak = |(row, lead, y, x): (usize, _, _, _)| {
        0.7 * wave((windows[row].trajectory, windows[row].start + 2 + lead, y, x))
    };
    let forecasts = Array4::from_shape_fn((windows.len(), 2, 16, 24), weak).into_dyn();
    (sandbox, windows, forecasts)
}

fn write(sandbox: &Sandbox, windows: &[WindowRow], forecasts: &ArrayD<f32>) {
    let file =
        hdf5::File::with_options().with_fapl(|access| access.file_locking(false)).create(sandbox.path("theirs.h5"));
    let (file, ids) = (file.unwrap(), windows.iter().map(|row| row.window).collect::<Vec<_>>());
    file.new_dataset_builder().with_data(&ids).create("window").unwrap();
    file.new_dataset_builder().with_data(&forecasts.as_standard_layout()).create("forecast").unwrap();
}

#[test]
fn forecasts_are_scored_as_given_and_a_head_mends_them() {
    let (sandbox, windows, forecasts) = setting();
    write(&sandbox, &windows, &forecasts);
    sandbox.run("own.toml", &[]);
    let metrics: Vec<MetricRow> = table(&sandbox, "own/evaluate");
    // The wave's mean square is a quarter, and 0.7² of its energy is left.
    assert!((figure(&metrics, "theirs", "mse") - 0.09 * 0.25).abs() < 1e-7);
    assert!((figure(&metrics, "theirs", "spectrum_mape") - 51.0).abs() < 1e-3);
    assert!(figure(&metrics, "tuned", "spectrum_mape") < 0.5 * 51.0);
    assert_eq!(table::<VerdictRow>(&sandbox, "own/evaluate")[0].control.as_deref(), Some("theirs"));

    sandbox.flowtune(&["predict", "data/runs/own/tuned", "theirs.h5", "--output", "mended.h5"]).exits(0);
    let mended: ArrayD<f32> =
        hdf5::File::open(sandbox.path("mended.h5")).unwrap().dataset("u").unwrap().read_dyn().unwrap();
    let error = (&mended - &forecasts / 0.7).mapv(|error| error * error);
    let test = error.outer_iter().zip(&windows).filter(|(_, row)| row.split == "test");
    let errors: Vec<f64> = test.map(|(error, _)| error.mean().unwrap().into()).collect();
    assert!((errors.iter().sum::<f64>() / errors.len() as f64 / figure(&metrics, "tuned", "mse") - 1.0).abs() < 1e-3);

    write(&sandbox, &windows, &forecasts.permuted_axes(vec![3, 0, 2, 1]));
    let again = sandbox.run("own.toml", &["--set", r#"theirs.axes=["x", "window", "y", "lead"]"#]);
    assert!(again.stages("ran").contains(&"theirs".to_owned()) && metrics == table(&sandbox, "own/evaluate"));
}

#[test]
fn a_head_learns_the_same_on_the_path_that_a_gpu_takes() {
    let (sandbox, windows, forecasts) = setting();
    write(&sandbox, &windows, &forecasts);
    let sets = ["--set=candidates.pairs=8", "--set=scorer.steps=10", "--set=tuned.steps=4", "--until=tuned"];
    assert_eq!(agreeing_stages(&sandbox, "own.toml", "own", &sets), 2);
}

#[test]
fn a_missing_window_a_wrong_shape_and_a_hole_are_named() {
    let (sandbox, windows, forecasts) = setting();
    let fails = |windows: &[WindowRow], forecasts: ArrayD<f32>| {
        write(&sandbox, windows, &forecasts);
        sandbox.flowtune(&["run", "own.toml"]).exits(1)
    };
    let first = format!("window {}", windows[0].window);
    fails(&windows[1..], forecasts.slice_axis(ndarray::Axis(0), (1..).into()).to_owned())
        .says("no forecast of")
        .says(&first);
    fails(&windows, forecasts.clone().permuted_axes(vec![0, 1, 3, 2])).says("2, 24, 16]").says("2, 16, 24]");
    fails(&windows[1..], forecasts.clone()).says("in `window`");
    let mut holed = forecasts.clone();
    holed[[0, 1, 0, 5]] = f32::NAN;
    fails(&windows, holed).says(&first).says("NaN at lead 2 in cell 5");
    let mut repeated = windows.clone();
    repeated[1] = windows[0].clone();
    fails(&repeated, forecasts.clone()).says("second forecast");
    fails(&vec![WindowRow::default(); windows.len()], forecasts).says("no id in `window`");
}

#[test]
fn what_needs_the_network_says_why_it_cannot_have_it() {
    let (sandbox, windows, forecasts) = setting();
    write(&sandbox, &windows, &forecasts);
    for (settings, complaint) in [
        (&["tuned.train=all", "tuned.split=train"][..], "needs gradients"),
        (&[r#"candidates.perturbations=["gaussian"]"#], "no network to run again"),
        (&[r#"candidates.perturbations=["latent"]"#], "no network to run again"),
        (&["candidates.split=train"], "import its split too"),
        (&["evaluate.noise=[0.1]"], "another input or horizon"),
        (&["evaluate.horizon=4"], "another input or horizon"),
    ] {
        let sets = settings.iter().flat_map(|setting| ["--set", setting]);
        sandbox.flowtune(&["run", "own.toml"].into_iter().chain(sets).collect::<Vec<_>>()).exits(1).says(complaint);
    }
    sandbox.write("own.toml", format!(r#"{IMPORT}on = {{ kind = "pretrain", needs = ["windows", "theirs"] }}"#));
    sandbox.flowtune(&["run", "own.toml"]).exits(1).says("needs gradients");
}
