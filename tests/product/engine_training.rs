//! The engine under real training stages: interruptions, a full disk, divergence, and a sweep with one table.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use flowtune::tables::{self, MetricRow, VerdictRow};
use rustix::process::Signal;

use crate::engine_slurm::{SLURM, job_of, slurm, wait_for_jobs};
use crate::sandbox::{Outcome, Sandbox, wait_until};

const CHAIN: &str = r#"
[stages]
flow = { kind = "simulate", equation = "rayleigh_benard", runs = 7, frames = 8, spin_up = 15.0, rayleigh = 1e5, grid = [16, 32], shape = [8, 32] }
data = { kind = "ingest", needs = ["flow"] }
windows = { kind = "split", needs = ["data"], history = 2, horizon = 1 }
base = { kind = "pretrain", needs = ["windows"], model = { name = "fno", width = 4, layers = 1, head_width = 8 }, steps = 20 }
candidates = { kind = "sample", needs = ["windows", "base"], pairs = 10 }
pairs = { kind = "rank", needs = ["windows", "candidates"], metric = { name = "ssim", size = 5 } }
scorer = { kind = "fit", needs = ["windows", "candidates", "pairs"], steps = 20 }
tuned = { kind = "dpo", needs = ["windows", "base", "scorer"], steps = 5 }
control = { kind = "pretrain", needs = ["windows", "base"], steps = 5 }
evaluate = { kind = "evaluate", needs = ["windows", "base", "tuned", "control"] }
report = { kind = "report", needs = ["evaluate"] }
"#;
const MATRIX: &str = "[matrix]\nseed = [0, 1]\nbase.model.width = [4, 6]\n";

fn chain(more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", format!("{CHAIN}{more}"));
    sandbox
}

fn in_work(sandbox: &Sandbox, pattern: &str) -> impl Iterator<Item = PathBuf> {
    glob::glob(sandbox.path("data/cache/work/*").join(pattern).to_str().unwrap()).unwrap().flatten()
}

/// The step of the latest checkpoint of any stage.
fn checkpointed_step(sandbox: &Sandbox) -> Option<usize> {
    in_work(sandbox, "checkpoint-*/*").filter_map(|path| path.file_name()?.to_str()?.parse().ok()).max()
}

#[test]
fn training_that_is_interrupted_terminated_and_killed_ends_with_the_bytes_of_an_unbroken_run() {
    let longer = ["--set", "base.steps=1000", "--set", "tuned.steps=150"];
    let (unbroken, broken) = (chain(""), chain(""));
    unbroken.run("p.toml", &[&longer[..], &["--until", "tuned", "--threads", "1"]].concat());
    for (before, stage) in [("windows", "base"), ("scorer", "tuned")] {
        broken.run("p.toml", &[&longer[..], &["--until", before]].concat());
        for (signal, threads) in [(Signal::INT, "1"), (Signal::TERM, "3"), (Signal::KILL, "2")] {
            let resumed_from = checkpointed_step(&broken);
            let run = broken.start(&[&["run", "p.toml", "--until", stage, "--threads", threads], &longer[..]].concat());
            wait_until("the stage to begin", || in_work(&broken, "attempt-*").next().is_some());
            // `kill -9` leaves only a periodic checkpoint. Those go by the clock, so a pause brings one on.
            while signal == Signal::KILL && checkpointed_step(&broken) == resumed_from {
                run.signal(Signal::STOP);
                std::thread::sleep(Duration::from_millis(350));
                run.signal(Signal::CONT);
                std::thread::sleep(Duration::from_millis(20));
                assert!(!broken.path(format!("data/runs/p/{stage}")).exists(), "training ended with no checkpoint");
            }
            run.signal_group(signal);
            assert_eq!(run.finish().code, (signal != Signal::KILL).then_some(1));
            assert!(!broken.path(format!("data/runs/p/{stage}")).exists());
        }
        broken.run("p.toml", &[&longer[..], &["--until", stage, "--threads", "1"]].concat());
        let log = broken.flowtune(&["show", "p.toml", stage, "--log"]).stdout;
        assert_eq!(log.matches("resumed after step").count(), 3, "{log}");
    }
    assert!(broken.tree("data/runs/p") == unbroken.tree("data/runs/p"));
}

#[test]
fn a_full_disk_or_a_diverging_loss_fails_the_stage_with_the_cause_and_publishes_nothing() {
    let sandbox = chain("");
    let published = || fs::read_dir(sandbox.path("data/cache/results")).map_or(0, Iterator::count);
    for (count, stage) in ["flow", "data", "windows", "base"].into_iter().enumerate() {
        // A limit on the size of files refuses writes as a full disk does, and needs no privileges.
        let mut limited = Command::new("sh");
        limited.args([
            "-c",
            "ulimit -f 1; exec \"$@\"",
            "sh",
            env!("CARGO_BIN_EXE_flowtune"),
            "run",
            "p.toml",
            "--json",
            "--until",
            stage,
        ]);
        let run = Outcome::from(limited.current_dir(sandbox.path("")).env_clear().output().unwrap()).exits(1);
        assert_eq!(run.stages("failed"), [stage]);
        let failure = run.stderr.lines().find(|line| line.contains("failed: ")).unwrap();
        assert!(failure.contains("File too large"), "{failure}");
        assert_eq!(published(), count);
        sandbox.run("p.toml", &["--until", stage]);
    }
    let diverged = sandbox.flowtune(&["run", "p.toml", "--set", "base.learning_rate=1e6"]).exits(1);
    diverged.says("training has diverged");
    assert_eq!(published(), 4);
}

#[test]
fn a_sweep_over_seeds_and_a_parameter_has_one_table_and_one_report() {
    let sandbox = chain(MATRIX);
    assert_eq!(sandbox.run("p.toml", &[]).stages("ran").len(), 3 + 6 * 4 + 2);
    let metrics: Vec<MetricRow> = tables::read(&sandbox.path("data/runs/p/evaluate")).unwrap();
    let errors = metrics
        .iter()
        .filter(|row| row.split == "test" && row.metric == "mse" && row.lead.is_none() && row.channel.is_none());
    let bases: BTreeSet<_> =
        errors.filter(|row| row.model.starts_with("base@")).map(|row| row.value.unwrap().to_bits()).collect();
    assert_eq!(bases.len(), 4);
    let verdicts: Vec<VerdictRow> = tables::read(&sandbox.path("data/runs/p/evaluate")).unwrap();
    assert_eq!(verdicts.len(), 4);
    assert!(verdicts.iter().all(|verdict| verdict.statement.contains(&verdict.model.replace("tuned", "control"))));
    assert!(sandbox.read("data/runs/p/report/report.html").contains("tuned@seed=1,width=6"));

    // One point of the sweep, run by itself, has only to be evaluated.
    sandbox.write("one.toml", CHAIN);
    assert_eq!(
        sandbox.run("one.toml", &["--seed", "1", "--set", "base.model.width=6"]).stages("ran"),
        ["evaluate", "report"]
    );
    sandbox.run("one.toml", &["--seed", "1"]);
    sandbox.flowtune(&["gc", "--max-size", "0"]).exits(0);
    let diff = sandbox.flowtune(&["diff", "one:1", "one:2"]).exits(0).says("causes\n  base: model.width 6 → 4\n\n");
    assert!(
        diff.stdout.lines().any(|line| line.split_whitespace().take(3).eq(["tuned", "test", "mse"])),
        "{}",
        diff.stdout
    );
    assert!(!diff.stdout.contains("persistence"));
    let past =
        sandbox.flowtune(&["query", "one.toml", "SELECT DISTINCT model FROM evaluate_metrics", "--run", "one:1"]);
    past.exits(0).says("tuned");
    sandbox.flowtune(&["plan", "one.toml", "--set", "base.model.widht=6"]).exits(2).says("did you mean `width`?");
}

#[test]
#[ignore = "needs Slurm: make test-slurm"]
fn a_sweep_trained_through_slurm_with_a_cancelled_job_gives_the_bytes_of_a_local_run() {
    let (local, cluster) = (chain(MATRIX), chain(MATRIX));
    local.run("p.toml", &[]);
    slurm("scancel", &[&job_of(&cluster.run("p.toml", &SLURM), "base@seed=1,width=4")]);
    wait_for_jobs(&cluster);
    assert!(cluster.path("data/runs/p/tuned@seed=1,width=6").exists() && !cluster.path("data/runs/p/report").exists());
    assert_eq!(cluster.run("p.toml", &SLURM).stages("submitted").len(), 6 + 2);
    wait_for_jobs(&cluster);
    assert!(cluster.tree("data/runs/p") == local.tree("data/runs/p"));
}
