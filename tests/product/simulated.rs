//! The shipped pipelines on simulated fires and waves, at a small size.

use flowtune::fields::{Boundary, Fields};
use flowtune::tables::{MetricRow, StatsRow, VerdictRow};

use crate::chain::{figure, table};
use crate::sandbox::{Outcome, Sandbox};

const SMALL_MODEL: &str = "{name='fno',width=8,layers=2,modes=6}";
const BRIEF: &str = "base.steps=60 candidates.pairs=24 scorer.steps=100 tuned.steps=10 control.steps=10";

/// The arguments for settings that are parted by spaces.
pub fn settings(text: &str) -> Vec<&str> {
    text.split_whitespace().flat_map(|setting| ["--set", setting]).collect()
}

pub fn run_with(sandbox: &Sandbox, file: &str, text: &str) -> Outcome {
    sandbox.flowtune(&[&["run", file][..], &settings(text)].concat())
}

pub fn shipped(name: &str) -> String {
    format!("{}/pipelines/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

fn verdict(sandbox: &Sandbox, name: &str) -> VerdictRow {
    table::<VerdictRow>(sandbox, &format!("{name}/evaluate")).into_iter().find(|row| row.model == "tuned").unwrap()
}

#[test]
fn a_fire_is_forecast_and_judged_by_ssim() {
    let sandbox = Sandbox::new();
    let small = format!("simulation.shape=[12,24] simulation.runs=8 simulation.frames=32 base.model={SMALL_MODEL}");
    run_with(&sandbox, &shipped("fire"), &format!("{small} {BRIEF}")).exits(0);
    let stats = table::<StatsRow>(&sandbox, "fire/data");
    assert_eq!([&*stats[0].variable, &*stats[1].variable], ["temperature", "smoke"]);
    assert!(stats[..2].iter().all(|row| row.min == Some(0.0) && row.shape == [12, 24]));
    let metrics = table(&sandbox, "fire/evaluate");
    assert!(figure(&metrics, "base", "mse") < figure(&metrics, "persistence", "mse"));
    let verdict = verdict(&sandbox, "fire");
    assert_eq!((verdict.control.as_deref(), verdict.metric.as_deref()), (Some("control"), Some("ssim")));

    for (wrong, complaint) in [
        ("scene=forest", "expected one of `pool`, `tunnel`"),
        ("shape=[0,64]", "`shape` must be from 12"),
        ("wind=nan", "`wind` must be from"),
        ("reynolds=1e-9", "steps of the solver"),
    ] {
        run_with(&sandbox, &shipped("fire"), &format!("simulation.{wrong}")).exits(2).says(complaint);
    }
}

#[test]
fn shallow_water_is_forecast_from_one_frame_to_fifty_nine() {
    let sandbox = Sandbox::new();
    let small = format!("simulation.shape=[16,16] simulation.runs=8 base.model={SMALL_MODEL}");
    run_with(&sandbox, &shipped("shallow-water"), &format!("{small} {BRIEF}")).exits(0);
    let layout = Fields::open(&sandbox.path("data/runs/shallow-water/data")).unwrap().layout;
    assert!(layout.geometry.axes().unwrap().iter().map(|axis| axis.boundary).eq([Boundary::Open, Boundary::Periodic]));
    let metrics: Vec<MetricRow> = table(&sandbox, "shallow-water/evaluate");
    assert_eq!(metrics.iter().filter_map(|row| row.lead).max(), Some(59));
    assert_eq!(verdict(&sandbox, "shallow-water").metric.as_deref(), Some("spectrum_mape"));
    run_with(&sandbox, &shipped("shallow-water"), "simulation.amplitude=1").exits(2).says("`amplitude` must be from");
}

#[test]
fn a_pool_fires_model_goes_on_to_tunnels_and_to_convection() {
    let sandbox = Sandbox::new();
    let mut settings = format!(
        "simulation.shape=[12,24] simulation.runs=8 simulation.frames=24 base.steps=10 base.model={SMALL_MODEL}
         tunnel_simulation.shape=[12,36] tunnel_simulation.runs=8 tunnel_simulation.frames=24
         convection_simulation.grid=[32,64] convection_simulation.shape=[16,16] convection_simulation.rayleigh=1e5
         convection_simulation.runs=8 convection_simulation.frames=24"
    );
    for flow in ["tunnel", "convection"] {
        settings += &format!(" {flow}_transferred.steps=3 {flow}_scratch.steps=3 {flow}_scratch.model={SMALL_MODEL}");
    }
    let outcome = run_with(&sandbox, &shipped("transfer"), &settings).exits(0);
    assert!(!format!("{outcome:?}").contains("afresh"));
    let card = sandbox.read("data/runs/transfer/convection_transferred/model.json");
    assert!(card.contains("Rayleigh") && card.contains("periodic") && !card.contains("smoke"));
    let report = sandbox.read("data/runs/transfer/report/report.html");
    for model in ["tunnel_transferred@train_share=0.2", "tunnel_scratch@train_share=0.4", "convection_scratch"] {
        assert!(report.contains(model), "{model}");
    }
}
