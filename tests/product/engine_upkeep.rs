//! A cache over time: past runs, `verify`, `gc`, upgrades, sharing and moving.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::engine_trials::{PAUSE, edit_quietly};
use crate::sandbox::{Outcome, Sandbox, command};

/// `a` writes 100 kB that depend on a file, and `b` takes the start of them.
fn pair() -> Sandbox {
    let sandbox = Sandbox::new();
    let a = command("a", &[], &["in.txt"], "echo working; (cat in.txt; head -c 100000 /dev/zero) > $FLOWTUNE_OUT/x");
    sandbox
        .write("p.toml", a + &command("b", &["a"], &[], "head -c 1 $FLOWTUNE_IN_a/x > $FLOWTUNE_OUT/metrics.parquet"));
    run_on(&sandbox, "1");
    sandbox
}

fn run_on(sandbox: &Sandbox, input: &str) -> Vec<String> {
    sandbox.write("in.txt", input);
    sandbox.run("p.toml", &[]).stages("ran")
}

#[test]
fn show_gives_parameters_inputs_log_and_duration() {
    let sandbox = pair();
    let shown = sandbox.flowtune(&["show", "p.toml", "a"]).exits(0);
    shown.says("echo working;").says("file in.txt").says("log\n  working").says("duration").says("100.0 kB");
    assert_eq!(sandbox.flowtune(&["show", "p.toml", "a", "--log"]).stdout, "working\n");
    sandbox.flowtune(&["show", "p.toml", "aa"]).exits(2).says("did you mean `a`?");
}

#[test]
fn runs_and_diff_say_what_changed() {
    let sandbox = pair();
    run_on(&sandbox, "1");
    run_on(&sandbox, "2");
    let runs = sandbox.flowtune(&["runs", "p.toml"]).exits(0).says("a: file in.txt changed").stdout;
    let ids: Vec<_> = runs.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(ids.len(), 2);
    let diff = sandbox.flowtune(&["diff", &ids[0][..6], "p:2"]).exits(0);
    diff.says("causes\n  a: file in.txt changed\n\nresults\n  a: differs\n  b: differs");
    sandbox.flowtune(&["diff", "p:1", "p:3"]).exits(2).says("no run `p:3`");
}

#[test]
fn verify_sets_damage_aside_for_the_next_run() {
    let sandbox = pair();
    sandbox.flowtune(&["verify"]).exits(0).says("2 results: all intact");
    edit_quietly(&sandbox, "data/runs/p/b/metrics.parquet", "9");
    sandbox.flowtune(&["verify"]).exits(1).says("p/b: metrics.parquet was changed");
    sandbox.flowtune(&["verify"]).exits(0);
    assert_eq!(run_on(&sandbox, "1"), ["b"]);
}

#[test]
fn gc_removes_the_least_recently_used_and_never_what_is_shown_or_recorded() {
    let sandbox = pair();
    let oldest = sandbox.path("data/runs/p/a/..").canonicalize().unwrap();
    run_on(&sandbox, "2");
    run_on(&sandbox, "3");
    sandbox.write("data/labels/p.parquet", "mine");
    let (history, cache) = (sandbox.tree("data/history"), sandbox.tree("data/cache/results"));
    sandbox.flowtune(&["gc"]).exits(0).says("0 items");
    sandbox.flowtune(&["gc", "--max-size", "0", "--dry-run"]).exits(0).says("Would free").says("4 items");
    assert!(sandbox.tree("data/cache/results") == cache);

    let entries = fs::read_dir(&oldest).unwrap().map(|entry| entry.unwrap().path());
    for path in entries.chain([oldest.clone()]) {
        File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(10 * 86400)).unwrap();
    }
    sandbox.flowtune(&["gc", "--older-than", "11d", "--dry-run"]).says("0 items");
    sandbox.flowtune(&["gc", "--older-than", "9d", "--dry-run"]).says("1 item");
    sandbox.flowtune(&["gc", "--max-size", "250kB"]).exits(0).says("1 item");
    assert!(!oldest.exists());
    sandbox.flowtune(&["gc", "--max-size", "0"]).exits(0).says("3 items").says("shown in a run folder");
    assert!(run_on(&sandbox, "3").is_empty() && sandbox.tree("data/history") == history);
    assert_eq!(
        history
            .iter()
            .filter(|(path, _)| path.ends_with("b/metrics.parquet"))
            .map(|file| file.1[0])
            .collect::<Vec<_>>(),
        b"123"
    );
    assert_eq!(sandbox.read("data/labels/p.parquet"), "mine");
}

#[test]
fn gc_during_a_run_takes_nothing_from_it() {
    let sandbox = pair();
    run_on(&sandbox, "2");
    sandbox.write("in.txt", "1");
    let run = sandbox.start(&["run", "p.toml", "--set", &format!("b.run={PAUSE}; cp $FLOWTUNE_IN_a/x $FLOWTUNE_OUT")]);
    sandbox.wait_for("started");
    sandbox.flowtune(&["gc", "--older-than", "0s"]).exits(0).says("1 item");
    sandbox.write("go", "");
    run.finish().exits(0);
    assert!(sandbox.read("data/runs/p/b/x").starts_with('1'));
}

#[test]
fn a_project_or_its_data_folder_can_be_moved() {
    let (old, new) = (pair(), Sandbox::new());
    assert!(Command::new("cp").arg("-R").arg(old.path(".")).arg(new.path("")).status().unwrap().success());
    drop(old);
    assert_eq!(new.read("data/runs/p/b/metrics.parquet"), "1");
    assert!(run_on(&new, "1").is_empty());
    fs::create_dir(new.path("far")).unwrap();
    fs::rename(new.path("data"), new.path("far/away")).unwrap();
    let moved =
        Outcome::from(new.command(&["run", "p.toml", "--json"]).env("FLOWTUNE_DATA", "far/away").output().unwrap());
    assert_eq!(moved.exits(0).stages("cached"), ["a", "b"]);
}

#[test]
fn checkouts_share_a_cache_and_respect_each_others_results() {
    let (mine, theirs, shared) = (pair(), pair(), Sandbox::new());
    fs::set_permissions(shared.path(""), Permissions::from_mode(0o770)).unwrap();
    let sharing = |sandbox: &Sandbox, arguments: &[&str]| {
        Outcome::from(sandbox.command(arguments).env("FLOWTUNE_CACHE", shared.path("")).output().unwrap()).exits(0)
    };
    assert_eq!(sharing(&mine, &["run", "p.toml", "--json"]).stages("ran"), ["a", "b"]);
    assert_eq!(sharing(&theirs, &["run", "p.toml", "--json"]).stages("cached"), ["a", "b"]);
    let mode = |path| fs::metadata(theirs.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("data/runs/p/a/x"), mode("data/runs/p/a/.."), mode("data/runs/p/a/../..")], [0o440, 0o770, 0o770]);
    mine.write("in.txt", "2");
    sharing(&mine, &["run", "p.toml"]);
    sharing(&mine, &["gc", "--max-size", "0"]).says("0 items");
    drop(theirs);
    sharing(&mine, &["gc", "--max-size", "0"]).says("2 items");
}

#[test]
fn after_an_upgrade_plan_names_the_new_code_and_keep_accepts_the_old_result() {
    let sandbox = Sandbox::new();
    let flow = "[stages.flow]\nkind = 'simulate'\nequation = 'rayleigh_benard'\nruns = 1\nframes = 2\nspin_up = 0.0\n";
    sandbox.write(
        "p.toml",
        format!("{flow}{}", command("after", &["flow"], &[], "ls $FLOWTUNE_IN_flow > $FLOWTUNE_OUT/x")),
    );
    sandbox.run("p.toml", &[]);
    let manifest: serde_json::Value = serde_json::from_str(&sandbox.read("data/runs/p/flow/../manifest.json")).unwrap();
    let code = manifest["recipe"]["code"].as_str().unwrap();

    // The same binary with another digest for this kind's code is what an upgrade looks like to the cache.
    let patch = format!("LC_ALL=C sed 's/{code}/{}/g' \"$0\" > upgraded && chmod +x upgraded", "0".repeat(code.len()));
    assert!(
        Command::new("sh")
            .args(["-c", &patch, env!("CARGO_BIN_EXE_flowtune")])
            .current_dir(sandbox.path(""))
            .status()
            .unwrap()
            .success()
    );
    let upgraded = |arguments: &[&str]| {
        let mut binary = Command::new(sandbox.path("upgraded"));
        Outcome::from(binary.args(arguments).current_dir(sandbox.path("")).env_clear().output().unwrap()).exits(0)
    };
    upgraded(&["plan", "p.toml"]).says("flow: flowtune's code for it changed").says("after: runs if flow changes");
    upgraded(&["keep", "p.toml", "--set", "flow.frames=3"]).says("Kept 0 results");
    upgraded(&["keep", "p.toml"]).says("flow: kept");
    assert_eq!(upgraded(&["run", "p.toml", "--json"]).stages("cached"), ["after", "flow"]);
    upgraded(&["show", "p.toml", "flow"]).says(&format!("made by the code {code}, accepted"));
    upgraded(&["gc", "--max-size", "0"]).says("1 item");
    upgraded(&["verify"]).says("2 results: all intact");
}

/// The fixture is what the first release wrote. It must never be regenerated.
#[test]
fn a_data_folder_of_format_1_still_opens_and_a_later_format_is_refused() {
    let (sandbox, fixture) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/."));
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(sandbox.path("")).status().unwrap().success());
    fs::rename(sandbox.path("stored"), sandbox.path("data")).unwrap();
    sandbox.flowtune(&["verify"]).exits(0).says("2 results");
    sandbox.flowtune(&["runs", "p.toml"]).exits(0).says("2 ran");
    assert_eq!(sandbox.run("p.toml", &[]).stages("cached"), ["a", "b"]);
    sandbox.write("data/cache/format", "99");
    sandbox.flowtune(&["run", "p.toml"]).exits(1).says("from a later flowtune");
}
