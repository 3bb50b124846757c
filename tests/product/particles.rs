//! Particles and Burgers' equation through the whole chain.

use candle_core::Device;
use flowtune::fields::{Fields, Geometry, Role, Sample, Windows};
use flowtune::models::{Forecaster, Model};
use flowtune::tables::MetricRow;

use crate::chain::{figure, table};
use crate::sandbox::Sandbox;

const CHARGES: &str = r#"
[stages]
five = { kind = "simulate", equation = "nbody", runs = 200, frames = 4, interval = 0.5, solver_step = 0.005 }
eight = { kind = "simulate", equation = "nbody", runs = 20, frames = 4, interval = 0.5, particles = 8, seed = 1 }
data = { kind = "ingest", needs = ["five"] }
crowd = { kind = "ingest", needs = ["eight"] }
windows = { kind = "split", needs = ["data", "crowd"], history = 1, horizon = 1, hold_out = { ood = "crowd" } }
base = { kind = "pretrain", needs = ["windows"], model = { name = "egnn", width = 16, layers = 2 }, steps = 200, batch = 32 }
linear = { kind = "pretrain", needs = ["windows"], model = "linear", steps = 150, batch = 420, learning_rate = 0.03 }

[stages.evaluate]
kind = "evaluate"
needs = ["windows", "base", "linear"]
metrics = ["mse", { name = "mse", variables = ["position"], label = "places" }]
"#;

const POSITIONS_ONLY: &str = r#"windows.targets=["position"]"#;

fn with_charges() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", CHARGES);
    sandbox
}

fn windows(sandbox: &Sandbox) -> Windows {
    let [windows, data, crowd] = ["windows", "data", "crowd"].map(|stage| sandbox.path("data/runs/p").join(stage));
    Windows::open(&windows, [("data", data.as_path()), ("crowd", crowd.as_path())]).unwrap()
}

fn model(sandbox: &Sandbox, stage: &str) -> Model {
    Model::load(&sandbox.path("data/runs/p").join(stage), &Device::Cpu).unwrap()
}

#[test]
fn a_model_of_five_particles_forecasts_eight_and_a_metric_covers_the_variables_that_it_names() {
    let sandbox = with_charges();
    sandbox.run("p.toml", &[]);
    let layout = Fields::open(&sandbox.path("data/runs/p/data")).unwrap().layout;
    assert_eq!(layout.geometry, Geometry::Particles(5));
    let variables: Vec<_> = layout.variables.iter().map(|one| (one.name.as_str(), one.role, one.vector)).collect();
    assert_eq!(
        variables,
        [("charge", Role::Static, false), ("position", Role::State, true), ("velocity", Role::State, true)]
    );

    let metrics: Vec<MetricRow> = table(&sandbox, "p/evaluate");
    let rows = |metric: &'static str, model: &'static str, split: &'static str| {
        metrics
            .iter()
            .filter(move |row| row.metric == metric && row.model == model && row.split == split && row.lead.is_none())
    };
    for split in ["test", "ood"] {
        let [base, linear, persistence] =
            ["base", "linear", "persistence"].map(|model| rows("places", model, split).next().unwrap().value);
        assert!(base < linear && linear < persistence, "{split}: {base:?} {linear:?} {persistence:?}");
    }
    let of_position = |row: &&MetricRow| row.channel.as_ref().is_some_and(|name| name.starts_with("position"));
    let sum: f64 = rows("mse", "base", "test").filter(of_position).map(|row| row.value.unwrap()).sum();
    assert!((figure(&metrics, "base", "places") / (sum / 3.0) - 1.0).abs() < 1e-9);
    assert_eq!((rows("places", "base", "test").count(), rows("mse", "base", "test").count()), (4, 7));
    sandbox.run("p.toml", &["--set", "evaluate.horizon=3"]);
}

#[test]
fn trained_on_positions_alone_coasting_reaches_its_closed_form() {
    let sandbox = with_charges();
    sandbox.run("p.toml", &["--set", POSITIONS_ONLY]);
    let (windows, model) = (windows(&sandbox), model(&sandbox, "linear"));
    assert_eq!(model.parameters.count(), 1);
    let (network, mut sums) = (model.forecaster().unwrap(), [0.0; 2]);
    for row in windows.of_split("train", None).unwrap() {
        let (sample, truth) = (windows.sample(row).unwrap(), windows.truth(row).unwrap());
        let forecast = network.forecast(std::slice::from_ref(&sample)).unwrap().remove(0);
        for at in (0..truth.len()).filter(|at| at % 6 < 3) {
            assert!(truth[at + 3].is_nan() && forecast[at + 3].is_nan());
            for (sum, after) in sums.iter_mut().zip([truth[at], forecast[at]]) {
                *sum += (after - sample.history[at]) * sample.history[at + 3];
            }
        }
    }
    // Σ Δx·v is τ·Σ|v|², for the best τ and for the model's.
    assert!((sums[1] / sums[0] - 1.0).abs() < 0.03, "{sums:?}");

    for (setting, complaint) in [
        ("evaluate.horizon=2", "`targets` leaves that out"),
        (r#"evaluate.metrics=[{name="mse",variables=["speed"]}]"#, "no `speed` in the state"),
        (r#"evaluate.metrics=["spectrum_mape"]"#, "needs a grid"),
        ("windows.log1p=true", "`log1p` would bend"),
    ] {
        sandbox.flowtune(&["run", "p.toml", "--set", POSITIONS_ONLY, "--set", setting]).exits(1).says(complaint);
    }
}

#[test]
fn forecasts_in_physical_units_follow_a_rigid_motion() {
    // Two frames of history and two leads, and so few runs that some components never change sign.
    let sizes = ["windows.history=2", "windows.horizon=2", "five.runs=3", "five.particles=2", "windows.by=trajectory"];
    let turn = |values: &[f32], shift: f32| -> Vec<f32> {
        let vectors = values.as_chunks::<3>().0.iter().zip([shift, 0.0].into_iter().cycle());
        let turned = |(&[x, y, z], shift): (&[f32; 3], f32)| {
            [2.0 * x - y + 2.0 * z, 2.0 * x + 2.0 * y - z, 2.0 * y + 2.0 * z - x].map(|along| along / 3.0 + shift)
        };
        vectors.flat_map(turned).collect()
    };
    let sandbox = with_charges();
    for name in ["linear", "mpnn", "radial_field", "egnn", "clofnet", "tfn", "se3_transformer"] {
        let choice = format!("base.model={name}");
        let settings =
            sizes.into_iter().chain([choice.as_str(), "base.steps=5"]).flat_map(|setting| ["--set", setting]);
        sandbox.run("p.toml", &settings.chain(["--until", "base"]).collect::<Vec<_>>());
        let (windows, model) = (windows(&sandbox), model(&sandbox, "base"));
        let sample = windows.sample(windows.of_split("ood", Some(1)).unwrap()[0]).unwrap();
        let moved = Sample { history: turn(&sample.history, 4.0), ..sample.clone() };
        let forecasts = model.forecaster().unwrap().forecast(&[sample, moved]).unwrap();
        let errors =
            turn(&forecasts[0], 4.0).into_iter().zip(&forecasts[1]).map(|(expected, found)| (found - expected).abs());
        let size = forecasts[0].iter().fold(0.0, |size, value| value.abs().max(size));
        let error = errors.fold(0.0, f32::max) / size;
        assert!(if name == "mpnn" { error > 1e-3 } else { error < 5e-5 }, "{name}: {error} of {size}");
    }
}

#[test]
fn the_shipped_pipelines_run_at_a_small_size() {
    let (sandbox, folder) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines"));
    let models = ["linear", "mpnn", "radial_field", "egnn", "clofnet", "tfn", "se3_transformer"];
    let settings: Vec<_> =
        models.iter().map(|name| format!("--set={name}.steps=2")).chain(["--set=simulation.runs=30".into()]).collect();
    sandbox.run(&format!("{folder}/nbody-baselines.toml"), &settings.iter().map(String::as_str).collect::<Vec<_>>());
    let metrics = table(&sandbox, "nbody-baselines/evaluate");
    assert!(models.iter().all(|name| figure(&metrics, name, "mse") > 0.0));

    let settings = ["simulation.runs=50", "data.coarsen=8", "base.steps=60", "base.model.width=12"];
    sandbox.run(
        &format!("{folder}/burgers.toml"),
        &settings.into_iter().flat_map(|one| ["--set", one]).collect::<Vec<_>>(),
    );
    let metrics = table(&sandbox, "burgers/evaluate");
    assert!(figure(&metrics, "base", "rel_l2") < 0.5 * figure(&metrics, "persistence", "rel_l2"));
}
