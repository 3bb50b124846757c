//! `[matrix]`, stages that run at once, and failures among them.

use crate::sandbox::{Sandbox, command};

/// `shared` → `sized` (by size) → `tagged` (by size and tag) → `all`, which gathers.
pub fn sweep() -> String {
    let stages = [
        command("shared", &[], &[], "printf abcdef > \"$FLOWTUNE_OUT/x\""),
        command("sized", &["shared"], &[], "head -c ${matrix.size} \"$FLOWTUNE_IN_shared/x\" > \"$FLOWTUNE_OUT/x\""),
        command("tagged", &["sized"], &[], "echo $(cat \"$FLOWTUNE_IN_sized/x\")-${matrix.tag} > \"$FLOWTUNE_OUT/x\""),
        command("all", &["tagged"], &[], "cat $FLOWTUNE_IN_tagged/tagged@size=*/x > $FLOWTUNE_OUT/x"),
    ];
    format!("[matrix]\nsize = [1, 2]\ntag = ['p', 'q']\n{}gather = true\n", stages.concat())
}

#[test]
fn a_sweep_repeats_what_varies_and_shares_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", sweep());
    assert_eq!(sandbox.run("p.toml", &[]).stages("ran").len(), 1 + 2 + 4 + 1);
    assert_eq!(sandbox.read("data/runs/p/all/x"), "a-p\na-q\nab-p\nab-q\n");
    assert_eq!(sandbox.read("data/runs/p/tagged@size=2,tag=p/x"), "ab-p\n");
    let wider = sandbox.run("p.toml", &["--set", "matrix.size=[1, 2, 3]"]).stages("ran");
    assert_eq!(wider, ["all", "sized@size=3", "tagged@size=3,tag=p", "tagged@size=3,tag=q"]);
}

#[test]
fn a_sweep_over_a_parameter_shares_results_with_plain_runs() {
    let sandbox = Sandbox::new();
    let plain = command("a", &[], &[], "echo 1 > $FLOWTUNE_OUT/x")
        + &command("b", &["a"], &[], "cp $FLOWTUNE_IN_a/x $FLOWTUNE_OUT");
    sandbox.write("plain.toml", plain);
    sandbox.run("plain.toml", &[]);
    sandbox.write(
        "p.toml",
        "extends = 'plain.toml'\n[matrix]\na.run = ['echo 1 > $FLOWTUNE_OUT/x', 'touch $FLOWTUNE_OUT/x']",
    );
    let run = sandbox.run("p.toml", &[]);
    assert_eq!((run.stages("cached").len(), run.stages("ran").len()), (2, 2));
    assert_eq!(sandbox.run("p.toml", &["--set", "a.run=touch $FLOWTUNE_OUT/x"]).stages("cached"), ["a", "b"]);
}

#[test]
fn a_failure_stops_only_what_depends_on_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.toml",
        sweep().replace("head -c", "[ ${matrix.size} = 2 ] || { echo too small >&2; exit 7; }; head -c"),
    );
    let run = sandbox
        .flowtune(&["run", "p.toml", "--json", "--threads", "1"])
        .exits(1)
        .says("exit status: 7")
        .says("  too small");
    assert_eq!(run.stages("failed"), ["sized@size=1"]);
    assert_eq!(run.stages("skipped"), ["all", "tagged@size=1,tag=p", "tagged@size=1,tag=q"]);
    assert_eq!(sandbox.read("data/runs/p/tagged@size=2,tag=q/x"), "ab-q\n");
    sandbox.flowtune(&["plan", "p.toml"]).says("sized@size=1: it did not finish last time");
}

#[test]
fn independent_stages_fill_the_thread_budget_and_no_more() {
    for (threads, cpus, most) in [(1, 1, 1), (3, 1, 3), (4, 2, 2), (2, 8, 1)] {
        let sandbox = Sandbox::new();
        // Each waits until as many have begun as should fit, so too few at once would hang.
        let run = format!(
            "echo + >> trace; until [ $(grep -c + trace) -ge {most} ]; do sleep 0.01; done; sleep 0.02; echo - >> trace # ${{matrix.n}}"
        );
        sandbox.write(
            "p.toml",
            format!("matrix.n = [1, 2, 3, 4, 5]\nresources.cpus = {cpus}\n{}", command("a", &[], &[], &run)),
        );
        let running = sandbox.start(&["run", "p.toml", "--threads", &threads.to_string()]);
        sandbox.wait_for("data/runs/p");
        running.finish().exits(0);
        let (mut now, mut peak) = (0, 0);
        for line in sandbox.read("trace").lines() {
            now += if line == "+" { 1 } else { -1 };
            peak = peak.max(now);
        }
        assert_eq!(peak, most);
    }
}
