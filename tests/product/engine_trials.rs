//! The ways in which a build cache comes to serve stale, partial or damaged results.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::sandbox::{Sandbox, command, wait_until};

/// Tells the test that the stage has begun, and waits for its word.
pub const PAUSE: &str = "touch started; until [ -e go ]; do sleep 0.01; done";
const NONE: [&str; 0] = [];

/// `a` copies a file of 2 MB, `b` takes its start, and `c` copies that.
fn chain() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "abcd".repeat(500_000));
    let stages = [
        command("a", &[], &["in.txt"], "cp in.txt $FLOWTUNE_OUT/x"),
        command("b", &["a"], &[], "head -c 2 $FLOWTUNE_IN_a/x > $FLOWTUNE_OUT/x"),
        command("c", &["b"], &[], "cp $FLOWTUNE_IN_b/x $FLOWTUNE_OUT"),
    ];
    sandbox.write("p.toml", stages.concat());
    assert_eq!(sandbox.run("p.toml", &[]).stages("ran"), ["a", "b", "c"]);
    sandbox
}

/// Replaces a file's content, and leaves its inode, permissions and time as they were.
pub fn edit_quietly(sandbox: &Sandbox, file: &str, content: impl AsRef<[u8]>) {
    let (path, before) = (sandbox.path(file), fs::metadata(sandbox.path(file)).unwrap());
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    fs::write(&path, content).unwrap();
    File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    fs::set_permissions(&path, before.permissions()).unwrap();
}

fn published(sandbox: &Sandbox) -> usize {
    fs::read_dir(sandbox.path("data/cache/results")).unwrap().count()
}

const LONGER: [&str; 2] = ["--set", "b.run=head -c 3 $FLOWTUNE_IN_a/x > $FLOWTUNE_OUT/x"];

#[test]
fn a_parameter_changed_and_changed_back_reuses() {
    let sandbox = chain();
    assert_eq!(sandbox.run("p.toml", &LONGER).stages("ran"), ["b", "c"]);
    assert_eq!(sandbox.read("data/runs/p/c/x"), "abc");
    assert_eq!(sandbox.run("p.toml", &[]).stages("cached"), ["a", "b", "c"]);
    assert_eq!(sandbox.read("data/runs/p/c/x"), "ab");
}

#[test]
fn a_touched_input_or_an_edited_comment_skips() {
    let sandbox = chain();
    File::open(sandbox.path("in.txt")).unwrap().set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    sandbox.write("p.toml", format!("# A comment.\n{}\n[resources]\nmemory = '1G'", sandbox.read("p.toml")));
    assert_eq!(sandbox.run("p.toml", &["--threads", "1", "--seed", "5"]).stages("ran"), NONE);
}

#[test]
fn an_input_edited_with_the_same_size_and_time_reruns() {
    let sandbox = chain();
    edit_quietly(&sandbox, "in.txt", "wxyz".repeat(500_000));
    assert_eq!(sandbox.run("p.toml", &[]).stages("ran"), ["a", "b", "c"]);
    assert_eq!(sandbox.read("data/runs/p/c/x"), "wx");
}

#[test]
fn a_rerun_that_gives_the_same_bytes_stops_there() {
    let sandbox = chain();
    sandbox.write("in.txt", "ab and more");
    assert_eq!(sandbox.run("p.toml", &[]).stages("ran"), ["a", "b"]);
}

#[test]
fn an_input_edited_while_its_stage_runs_publishes_nothing() {
    let edits: [(&[(&str, &str)], &str); 3] = [
        (&[("in/1", "new")], "in/1 was edited"),
        (&[("in/1", "new"), ("in/1", "old")], "in/1 was written to"),
        (&[("in/2", "new")], "in/2 was added"),
    ];
    for (writes, cause) in edits {
        let sandbox = Sandbox::new();
        sandbox.write("in/1", "old");
        sandbox.write("p.toml", command("a", &[], &["in/*"], &format!("{PAUSE}; cat in/* > $FLOWTUNE_OUT/x")));
        let run = sandbox.start(&["run", "p.toml"]);
        sandbox.wait_for("started");
        writes.iter().for_each(|(file, content)| sandbox.write(file, content));
        sandbox.write("go", "");
        run.finish().exits(1).says("changed while the stage ran").says(cause);
        assert_eq!(published(&sandbox), 0);
        assert_eq!(sandbox.run("p.toml", &[]).stages("ran"), ["a"]);
    }
}

#[test]
fn a_stage_that_writes_into_its_need_publishes_nothing() {
    let sandbox = chain();
    let vandal = "c.run=chmod u+w $FLOWTUNE_IN_b/x; echo more >> $FLOWTUNE_IN_b/x";
    sandbox.flowtune(&["run", "p.toml", "--set", vandal]).exits(1).says("the result of `b` was damaged");
    assert_eq!(sandbox.run("p.toml", &[]).stages("ran"), ["b"]);
}

#[test]
fn a_plan_after_a_change_in_the_middle_is_true() {
    let sandbox = chain();
    sandbox.flowtune(&["plan", "p.toml", "--check"]).exits(0).says("3 cached");
    let plan = sandbox.flowtune(&[&["plan", "p.toml", "--check"], &LONGER[..]].concat()).exits(3);
    plan.says("a: cached").says("b: run head -c 2").says("→ head -c 3").says("c: runs if b changes");
    sandbox.write("in.txt", "other");
    let plan = sandbox.flowtune(&["plan", "p.toml", "--set", "c.run=exit 0"]).exits(0);
    plan.says("a: file in.txt changed (runs)").says("b: runs if a changes").says("→ exit 0 (runs)");
    sandbox.flowtune(&["plan", "p.toml", "--graph"]).exits(0).says("s0[\"a\"]:::runs").says("s0 --> s1");
    assert_eq!(published(&sandbox), 3);
}

#[test]
fn killing_everything_leaves_no_partial_output() {
    let sandbox = Sandbox::new();
    let run = format!("echo $$ > pid; echo first >> $FLOWTUNE_OUT/x; {PAUSE}; echo second >> $FLOWTUNE_OUT/x");
    sandbox.write("p.toml", command("a", &[], &[], &run));
    let run = sandbox.start(&["run", "p.toml"]);
    sandbox.wait_for("started");
    run.signal_group(Signal::KILL);
    assert_eq!(run.finish().code, None);
    let stage = format!("/proc/{}/cmdline", sandbox.read("pid").trim());
    wait_until("the stage to die with the engine", || fs::read(&stage).unwrap_or_default().is_empty());
    assert!(published(&sandbox) == 0 && !sandbox.path("data/runs/p/a").exists());
    sandbox.write("go", "");
    sandbox.run("p.toml", &[]);
    assert_eq!(sandbox.read("data/runs/p/a/x"), "first\nsecond\n");
    assert!(sandbox.tree("data/cache/work").is_empty());
}

#[test]
fn an_orphan_cannot_reach_the_rerun() {
    let sandbox = Sandbox::new();
    // The first attempt leaves a writer in a session of its own, where no signal to its group arrives.
    let writer = "touch started; for i in $(seq 6000); do [ -e go ] && break; sleep 0.01; done; mkdir -p $FLOWTUNE_OUT; echo orphan >> $FLOWTUNE_OUT/x; touch wrote";
    let run = format!(
        "[ -e started ] || setsid -w sh -c '{writer}'; touch go; until [ -e wrote ]; do sleep 0.01; done; echo own >> $FLOWTUNE_OUT/x"
    );
    sandbox.write("p.toml", command("a", &[], &[], &run));
    let run = sandbox.start(&["run", "p.toml"]);
    sandbox.wait_for("started");
    run.signal(Signal::KILL);
    run.finish();
    sandbox.run("p.toml", &[]);
    assert_eq!(sandbox.read("data/runs/p/a/x"), "own\n");
}

#[test]
fn runs_at_once_wait_and_share_the_work() {
    let sandbox = Sandbox::new();
    let stages = [
        command("a", &[], &[], &format!("echo a >> ran; {PAUSE}")),
        command("b", &[], &[], "echo b >> ran; touch helped"),
    ];
    sandbox.write("p.toml", stages.concat());
    let start = || sandbox.start(&["run", "p.toml", "--json", "--threads", "1"]);
    let first = start();
    sandbox.wait_for("started");
    let others = [start(), start(), start()];
    sandbox.wait_for("helped");
    sandbox.write("go", "");
    assert_eq!(first.finish().exits(0).stages("ran"), ["a"]);
    let others = others.map(|run| run.finish().exits(0));
    assert!(others.iter().any(|other| other.stderr.contains("another run is making it")));
    assert_eq!(sandbox.read("ran"), "a\nb\n");
}

#[test]
fn a_damaged_result_is_noticed_set_aside_and_rebuilt() {
    type Damage = fn(&Sandbox);
    let damages: [(Damage, &str); 4] = [
        (|sandbox| edit_quietly(sandbox, "data/runs/p/b/x", "zz"), "x was changed"),
        (|sandbox| fs::remove_file(sandbox.path("data/runs/p/b/x")).unwrap(), "x was removed"),
        (|sandbox| sandbox.write("data/runs/p/b/more", ""), "more was added"),
        (|sandbox| edit_quietly(sandbox, "data/runs/p/b/../manifest.json", "{"), "manifest.json"),
    ];
    let sandbox = chain();
    assert!(fs::metadata(sandbox.path("data/runs/p/b/x")).unwrap().permissions().readonly());
    for (count, (damage, cause)) in damages.into_iter().enumerate() {
        damage(&sandbox);
        sandbox.flowtune(&["plan", "p.toml"]).says("b: its cached result is damaged");
        sandbox.flowtune(&["show", "p.toml", "b"]).exits(1).says(cause);
        assert_eq!(sandbox.run("p.toml", &[]).says(cause).stages("ran"), ["b"]);
        assert_eq!(sandbox.read("data/runs/p/b/x"), "ab");
        assert_eq!(fs::read_dir(sandbox.path("data/cache/aside")).unwrap().count(), count + 1);
    }
}

#[test]
fn a_misspelt_key_is_refused_with_its_line_and_a_suggestion() {
    let sandbox = Sandbox::new();
    sandbox
        .write("p.toml", command("a", &[], &[], "touch ran") + "[stages.b]\nkind = 'command'\nrun = ':'\nfilse = []\n");
    let refusal = sandbox.flowtune(&["run", "p.toml"]).exits(2);
    assert_eq!(
        refusal.stderr,
        "error: unknown key `filse` in stage `b`\n  ┌─ p.toml:9:1\n 9│ filse = []\n  = did you mean `files`?\n"
    );
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn links_in_a_result_become_copies() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "old");
    sandbox
        .write("p.toml", command("a", &[], &[], "ln in.txt $FLOWTUNE_OUT/hard; ln -s $PWD/in.txt $FLOWTUNE_OUT/soft"));
    sandbox.run("p.toml", &[]);
    assert!(!fs::metadata(sandbox.path("in.txt")).unwrap().permissions().readonly());
    sandbox.write("in.txt", "new");
    assert_eq!([sandbox.read("data/runs/p/a/hard"), sandbox.read("data/runs/p/a/soft")], ["old", "old"]);
}

#[test]
fn a_private_output_stays_private() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("data/cache")).unwrap();
    fs::set_permissions(sandbox.path("data/cache"), Permissions::from_mode(0o755)).unwrap();
    sandbox.write("p.toml", command("a", &[], &[], "umask 077; touch $FLOWTUNE_OUT/x"));
    sandbox.run("p.toml", &[]);
    assert_eq!(fs::metadata(sandbox.path("data/runs/p/a/x")).unwrap().permissions().mode() & 0o777, 0o400);
}

#[test]
fn an_interrupted_command_publishes_nothing_and_keeps_its_checkpoint() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = Sandbox::new();
        let run = format!(
            "trap 'exit 0' TERM; echo attempt >> $FLOWTUNE_CHECKPOINT/x; {PAUSE}; cp $FLOWTUNE_CHECKPOINT/x $FLOWTUNE_OUT"
        );
        sandbox.write("p.toml", command("a", &[], &[], &run) + &command("b", &["a"], &[], ":"));
        let run = sandbox.start(&["run", "p.toml", "--json"]);
        sandbox.wait_for("started");
        run.signal_group(signal);
        assert_eq!(run.finish().exits(1).says("Interrupted").stages("skipped"), ["b"]);
        sandbox.flowtune(&["plan", "p.toml"]).says("resumes from a checkpoint");
        sandbox.write("go", "");
        sandbox.run("p.toml", &[]);
        assert_eq!(sandbox.read("data/runs/p/a/x"), "attempt\nattempt\n");
    }
}
