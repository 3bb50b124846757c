//! Tuning by physics rewards, guided forecasts and ensembles, at a tiny size.

use flowtune::tables::{BlendRow, HistoryRow, MetricRow, ResidualRow, RobustnessRow, VerdictRow};

use crate::chain::{figure, table, wave, write_own};
use crate::sandbox::Sandbox;

const PIPELINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines");

fn shrunk(name: &str, stages: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", format!("extends = {:?}\n[stages]\n{stages}", format!("{PIPELINES}/{name}.toml")));
    sandbox
}

fn flow() -> Sandbox {
    shrunk(
        "navier-stokes",
        "simulation = { runs = 8, frames = 12, shape = [16, 16], solver_step = 0.25 }
        thick_simulation = { runs = 3, frames = 12, shape = [16, 16], solver_step = 0.25 }
        thin_simulation = { runs = 1, frames = 6, shape = [16, 16], solver_step = 0.25 }
        base = { steps = 300, model = { name = 'fno', width = 8, layers = 2, modes = 5, head_width = 16 } }
        tuned = { steps = 300 }
        control = { steps = 300 }
        evaluate = { horizon = 4, beams = 2, max_windows = 9 }",
    )
}

fn on_ood(metrics: &[MetricRow], model: &str, metric: &str) -> f64 {
    let ood =
        metrics.iter().filter(|row| row.split == "ood").map(|row| MetricRow { split: "test".into(), ..row.clone() });
    figure(&ood.collect::<Vec<_>>(), model, metric)
}

#[test]
fn the_equation_alone_teaches_a_viscosity_that_was_never_seen() {
    let sandbox = flow();
    sandbox.run("p.toml", &["--threads", "1"]);
    let metrics = table(&sandbox, "p/evaluate");
    let error = |model| on_ood(&metrics, model, "nrmse_std");
    assert!(error("tuned") < 0.5 * error("control"), "{} {}", error("tuned"), error("control"));
    assert!(error("tuned+corrected") < 0.8 * error("tuned") && error("tuned+search") < 1.02 * error("tuned"));
    let residuals = table::<ResidualRow>(&sandbox, "p/tuned");
    assert!(
        residuals[0].residual < 0.3 * residuals[1].residual,
        "the solver's output obeys the equation: {residuals:?}"
    );
    assert!(sandbox.read("data/runs/p/report/report.html").contains("ppo (local)"));

    let (model, input) = ("data/runs/p/tuned", "data/runs/p/thick_simulation/navier_stokes.hdf5");
    let predict = |model, more: &[&str]| {
        sandbox.flowtune(&[&["predict", model, input, "-o", "out.h5", "--horizon", "3"], more].concat())
    };
    let forecasts = [&[][..], &["--corrections", "1"], &["--beams", "2"]].map(|more| {
        predict(model, more).exits(0);
        std::fs::read(sandbox.path("out.h5")).unwrap()
    });
    assert!(forecasts[0] != forecasts[1] && forecasts[0] != forecasts[2]);
    predict("data/runs/p/control", &["--beams", "2"]).exits(2).says("tuned by an equation");

    let other = flow();
    other.run(
        "p.toml",
        &["--threads", "3", "--set", "thick_simulation.seed=7", "--set", "thick_simulation.viscosity=0.1"],
    );
    assert_ne!(on_ood(&table(&other, "p/evaluate"), "tuned", "nrmse_std"), error("tuned"));
    assert!(other.tree(model) == sandbox.tree(model), "neither `ood` frames nor the threads reach the model");
}

#[test]
fn every_gradient_and_reward_runs_and_none_leaves_the_budget() {
    let sandbox = flow();
    for settings in [
        &["tuned.gradient=direct"][..],
        &["tuned.gradient=published", "tuned.learning_rate=0.3"],
        &["tuned.rewards={ robustness = 1, uncertainty = 0.1 }", "base.model.dropout=0.1"],
    ] {
        let sets = settings.iter().chain(&["tuned.steps=20"]).flat_map(|setting| ["--set", setting]);
        sandbox.run("p.toml", &sets.chain(["--until", "tuned"]).collect::<Vec<_>>());
        let kept = table::<BlendRow>(&sandbox, "p/tuned").into_iter().find(|row| row.kept).unwrap();
        assert!(kept.mse_ratio <= 1.3, "{settings:?}");
    }
    let logged = table::<HistoryRow>(&sandbox, "p/tuned").remove(19);
    assert!([logged.consistency, logged.robustness, logged.uncertainty].iter().all(Option::is_some));

    for (setting, status, complaint) in [
        ("tuned.rewards.uncertainty=1", 1, "needs dropout"),
        ("tuned.equation={ name = 'navier_stokes', viscosity = 'nu' }", 1, "no `nu`: give a number, or one of its"),
        ("tuned.equation=nbody", 1, "but was given vorticity"),
        ("tuned.equation=navier_stoke", 2, "did you mean `navier_stokes`"),
        ("tuned.inputs.split=ood", 2, "must start with `unlabelled`"),
    ] {
        sandbox.flowtune(&["run", "p.toml", "--until", "tuned", "--set", setting]).exits(status).says(complaint);
    }
}

#[test]
fn newtons_law_helps_with_more_particles_and_equivariance_needs_no_equation() {
    let sandbox = shrunk(
        "nbody",
        "simulation = { runs = 60, frames = 12 }
        crowded_simulation = { runs = 20, frames = 12 }
        base = { steps = 100, batch = 32, model = { name = 'egnn', width = 16, layers = 1 } }
        tuned = { steps = 150, batch = 16, states = 8 }
        control = { steps = 150, batch = 24 }
        huber = { steps = 10 }
        mpnn = { kind = 'pretrain', needs = ['windows'], steps = 100, model = { name = 'mpnn', width = 16, layers = 1 } }
        turned = { kind = 'ppo', needs = ['windows', 'mpnn'], steps = 60, gradient = 'direct', mse_budget = 9 }",
    );
    sandbox.run("p.toml", &[]);
    let metrics = table(&sandbox, "p/evaluate");
    assert!(on_ood(&metrics, "tuned", "mse") < 0.9 * on_ood(&metrics, "control", "mse"));
    assert!(table::<VerdictRow>(&sandbox, "p/evaluate").iter().all(|row| row.control.as_deref() == Some("control")));
    let blends = table::<BlendRow>(&sandbox, "p/turned");
    assert!(blends[blends.len() - 1].score > blends[0].score + 0.3, "the error of equivariance falls: {blends:?}");
}

#[test]
fn ensembles_have_spread_and_noise_on_the_input_costs_accuracy() {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    sandbox.write(
        "p.toml",
        "extends = 'own.toml'
        [stages]
        other = { kind = 'pretrain', needs = ['windows'], steps = 60, model = { name = 'fno', width = 8, dropout = 0.2 } }
        [stages.evaluate]
        needs = ['windows', 'base', 'other']
        metrics = ['mse', 'crps', 'spread_skill', 'regression_ece', 'auroc']
        ensembles = { deep = ['base', 'other'] }
        noise = [0, 0.5]",
    );
    sandbox.run("p.toml", &["--until", "evaluate"]);
    let metrics = table(&sandbox, "p/evaluate");
    let of = |model, metric| figure(&metrics, model, metric);
    assert!(of("base", "spread") == 0.0 && of("other", "spread") > 0.0 && of("other", "regression_ece") < 0.5);
    // Of two members, the mean's error is the mean of their errors less half their variance.
    let expected = (of("base", "mse") + of("other", "mse")) / 2.0 - of("deep", "variance") / 2.0;
    assert!((of("deep", "mse") / expected - 1.0).abs() < 1e-4);
    let noisy = table::<RobustnessRow>(&sandbox, "p/evaluate");
    let at = |noise| noisy.iter().find(|row| row.model == "persistence" && row.noise == noise).unwrap().mse.unwrap();
    // The data's variance is a quarter, so noise of half its deviation adds a sixteenth.
    assert!((at(0.0) - of("persistence", "mse")).abs() < 1e-12 && (at(0.5) - at(0.0) - 0.0625).abs() < 0.01);
}

#[test]
fn the_studies_plan_cleanly() {
    for name in ["phyrl-study", "phyrl-baselines"] {
        Sandbox::new().flowtune(&["plan", &format!("{PIPELINES}/{name}.toml")]).says("report");
    }
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn pdebenchs_own_output_obeys_its_equation_and_the_sea_does_not() {
    let data = format!("{}/data", std::env::var("FLOWTUNE_REFERENCE").unwrap());
    let path = format!("data.path = '{data}/netcdf/ostia_monthly.nc'");
    let sandbox = shrunk("sst", &format!("{path}\nbase.steps = 100\ntuned.steps = 6\ncontrol.steps = 6"));
    sandbox.run("p.toml", &[]);
    assert!(sandbox.read("data/runs/p/report/report.html").contains("no better than the model already does"));
    assert!(table::<MetricRow>(&sandbox, "p/evaluate").iter().all(|row| row.split != "unlabelled"));

    let pipeline = format!(
        "[stages]
        data = {{ kind = 'ingest', path = '{data}/upstream_writers/pdebench_diff_react_24x16.h5' }}
        windows = {{ kind = 'split', needs = ['data'], history = 1, horizon = 1 }}
        base = {{ kind = 'pretrain', needs = ['windows'], steps = 1 }}
        tuned = {{ kind = 'ppo', needs = ['windows', 'base'], steps = 2, equation = 'diffusion_reaction' }}"
    );
    sandbox.write("q.toml", pipeline);
    sandbox.run("q.toml", &[]);
    let residuals = table::<ResidualRow>(&sandbox, "q/tuned");
    assert!(residuals[0].residual < 0.01 * residuals[1].residual, "{residuals:?}");
}
