//! The Slurm executor, on the real one-node cluster that `make test-slurm` starts.

use std::process::Command;

use crate::engine_sweeps::sweep;
use crate::engine_trials::PAUSE;
use crate::sandbox::{Outcome, Sandbox, command, wait_until};

pub const SLURM: [&str; 2] = ["--executor", "slurm"];

pub fn slurm(program: &str, arguments: &[&str]) -> String {
    Outcome::from(Command::new(program).args(arguments).output().unwrap()).exits(0).stdout
}

pub fn job_of(run: &Outcome, stage: &str) -> String {
    let mut lines = run.stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    lines.find(|line| line["stage"] == stage).unwrap()["job"].as_str().unwrap().into()
}

fn jobs_in_queue(sandbox: &Sandbox) -> usize {
    std::thread::sleep(std::time::Duration::from_millis(200));
    slurm("squeue", &["--noheader", "--format=%Z"])
        .lines()
        .filter(|folder| sandbox.path("") == std::path::Path::new(folder))
        .count()
}

pub fn wait_for_jobs(sandbox: &Sandbox) {
    wait_until("the jobs to leave the queue", || jobs_in_queue(sandbox) == 0);
}

fn logs(sandbox: &Sandbox) -> String {
    let logs = glob::glob(sandbox.path("data/slurm/*/*/*.log").to_str().unwrap()).unwrap();
    logs.map(|log| std::fs::read_to_string(log.unwrap()).unwrap()).collect()
}

#[test]
#[ignore = "needs Slurm: make test-slurm"]
fn a_sweep_with_a_cancelled_job_gives_the_bytes_of_a_local_run() {
    let text = sweep().replace("head -c", &format!("[ ${{matrix.size}} = 1 ] || {{ {PAUSE}; }}; head -c"));
    let (local, cluster) = (Sandbox::new(), Sandbox::new());
    local.write("p.toml", &text);
    local.write("go", "");
    local.run("p.toml", &[]);

    cluster.write("p.toml", &text);
    let first = cluster.run("p.toml", &SLURM);
    assert_eq!(first.stages("submitted").len(), 8);
    cluster.wait_for("started");
    let job = job_of(&first, "sized@size=2");
    let plan = cluster.flowtune(&["plan", "p.toml", "--check"]).exits(3).says(&format!("[job {job} running]"));
    plan.says(&format!("[job {} queued]", job_of(&first, "all")));
    assert_eq!(job_of(&cluster.run("p.toml", &SLURM), "sized@size=2"), job);

    slurm("scancel", &[&job]);
    let second = cluster.run("p.toml", &SLURM);
    assert!(job_of(&second, "sized@size=2") != job && second.stages("cached").contains(&"shared".into()));
    wait_until("the cancelled job to stop", || logs(&cluster).contains("interrupted"));
    cluster.write("go", "");
    wait_for_jobs(&cluster);
    assert!(cluster.tree("data/runs/p") == local.tree("data/runs/p"), "{}", logs(&cluster));
    assert_eq!(cluster.run("p.toml", &SLURM).stages("cached").len(), 8);
}

#[test]
#[ignore = "needs Slurm: make test-slurm"]
fn names_and_paths_reach_a_job_as_text() {
    let sandbox = Sandbox::new();
    let odd = "-it's \"$(touch pwned)\" `touch pwned` $HOME %j; \\n";
    let file = format!("./{odd}/{odd}.toml");
    sandbox.write(&file, command(odd, &[], &[], "echo done > \"$FLOWTUNE_OUT/x\""));
    let mut run = sandbox.command(&["run", &file, "--executor", "slurm"]);
    Outcome::from(run.env("FLOWTUNE_DATA", odd).output().unwrap()).exits(0);
    wait_for_jobs(&sandbox);
    assert_eq!(sandbox.read(&format!("{odd}/runs/{odd}/{odd}/x")), "done\n");
    assert!(!sandbox.tree("").keys().any(|path| path.ends_with("pwned")));
}

#[test]
#[ignore = "needs Slurm: make test-slurm"]
fn a_job_gets_its_resources_and_can_be_cancelled() {
    let sandbox = Sandbox::new();
    let a = command("a", &[], &[], PAUSE) + "resources = { cpus = 2, time = '90m' }\n";
    sandbox.write("p.toml", format!("resources.memory = '100M'\n{a}{}", command("b", &["a"], &[], ":")));
    let job = job_of(&sandbox.run("p.toml", &SLURM), "a");
    sandbox.wait_for("started");
    assert_eq!(slurm("squeue", &["--noheader", "--jobs", &job, "--format=%j %C %m %l"]), "p/a 2 100M 1:30:00\n");
    sandbox.flowtune(&["cancel", "p.toml"]).exits(0).says("Cancelled 2 jobs");
    wait_for_jobs(&sandbox);
    assert!(sandbox.tree("data/cache/results").is_empty());
    let refused = sandbox.flowtune(&["run", "p.toml", "--executor", "slurm", "--set", "resources.partition=absent"]);
    refused.exits(1).says("cannot submit `a`").says("partition");
}

#[test]
#[ignore = "needs Slurm: make test-slurm"]
fn a_job_checks_its_own_needs_and_files() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "old");
    sandbox.write("p.toml", command("a", &[], &[], PAUSE) + &command("b", &["a"], &["in.txt"], "touch ran"));
    let job = job_of(&sandbox.run("p.toml", &SLURM), "b");
    sandbox.wait_for("started");
    // As when Slurm has forgotten the job that this one waits for.
    slurm("scontrol", &["update", &format!("JobId={job}"), "Dependency="]);
    wait_until("the job to refuse", || logs(&sandbox).contains("the cache has no result for `a`"));
    wait_until("it to leave the queue", || jobs_in_queue(&sandbox) == 1);

    sandbox.run("p.toml", &SLURM);
    sandbox.write("in.txt", "new");
    sandbox.write("go", "");
    wait_for_jobs(&sandbox);
    assert!(logs(&sandbox).contains("has changed since run") && !sandbox.path("ran").exists());
}

#[test]
#[ignore = "needs Slurm: make test-slurm"]
fn warned_of_its_time_limit_a_job_checkpoints_and_requeues_itself() {
    let sandbox = Sandbox::new();
    let run = format!(
        "[ -e $FLOWTUNE_CHECKPOINT/x ] || {{ trap 'echo saved > $FLOWTUNE_CHECKPOINT/x; exit' TERM; {PAUSE}; }}; cp $FLOWTUNE_CHECKPOINT/x $FLOWTUNE_OUT"
    );
    sandbox.write(
        "p.toml",
        command("a", &[], &[], &run) + &command("b", &["a"], &[], "cp $FLOWTUNE_IN_a/x $FLOWTUNE_OUT"),
    );
    // Slurm looks at time limits twice a minute, so the warning comes 30 to 75 s into the job.
    sandbox.run("p.toml", &[&SLURM[..], &["--set", "resources.time=1m"]].concat());
    wait_for_jobs(&sandbox);
    assert!(sandbox.path("data/runs/p/b/x").exists(), "{}", logs(&sandbox));
    assert_eq!(sandbox.read("data/runs/p/b/x"), "saved\n");
}
