//! `rank` on groups, with filters, and by a command's scores.

use flowtune::tables::{PreferenceRow, ScoreRow};

use crate::chain::{table, wave, write_own};
use crate::sandbox::Sandbox;

const GROUPS: &str = r#"
[stages]
data = { kind = "ingest", path = "own.h5", variables = ["u"], axes = ["trajectory", "time", "y", "x"] }
windows = { kind = "split", needs = ["data"], history = 2, horizon = 2 }
base = { kind = "pretrain", needs = ["windows"], steps = 1, model = { name = "fno", width = 8, layers = 2, modes = 6 } }
candidates = { kind = "sample", needs = ["windows", "base"], pairs = 6, candidates = 4 }
"#;

fn sandbox(stages: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    write_own(&sandbox, wave);
    sandbox.write("own.toml", format!("{GROUPS}{stages}"));
    sandbox
}

fn preferred(sandbox: &Sandbox) -> Vec<(usize, usize)> {
    let mut pairs: Vec<_> = table::<PreferenceRow>(sandbox, "own/pairs")
        .iter()
        .map(|row| (row.winner.unwrap(), row.loser.unwrap()))
        .collect();
    pairs.sort_unstable();
    pairs
}

fn values(sandbox: &Sandbox, metric: &str) -> Vec<f64> {
    let scores = table::<ScoreRow>(sandbox, "own/pairs");
    scores.iter().filter(|row| row.metric == metric).map(|row| row.value.unwrap()).collect()
}

/// The pairs within each group of four for which `wins` holds.
fn expected(wins: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
    (0..24).flat_map(|a| (0..24).map(move |b| (a, b))).filter(|&(a, b)| a / 4 == b / 4 && wins(a, b)).collect()
}

#[test]
fn groups_give_their_extremes_or_all_their_pairs() {
    let sandbox = sandbox(r#"pairs = { kind = "rank", needs = ["windows", "candidates"], metric = "mse" }"#);
    sandbox.run("own.toml", &[]);
    let mse = values(&sandbox, "mse");
    let spans = |a: usize, b: usize| mse[a / 4 * 4..][..4].iter().all(|value| (mse[a]..=mse[b]).contains(value));
    assert_eq!((preferred(&sandbox).len(), preferred(&sandbox)), (6, expected(spans)));
    sandbox.run("own.toml", &["--set", "pairs.pairing=all"]);
    assert_eq!((preferred(&sandbox).len(), preferred(&sandbox)), (36, expected(|a, b| mse[a] < mse[b])));
}

#[test]
fn physical_filters_overrule_the_metric() {
    let sandbox = sandbox(
        r#"
[stages.pairs]
kind = "rank"
needs = ["windows", "candidates"]
metric = "mse"
pairing = "all"
filters = [
    { metric = { name = "bounds", min = -1, max = 1 }, max = 0.002 },
    { metric = { name = "kinetic_energy", variables = ["u"] }, max = 0.3 },
]"#,
    );
    let outcome = sandbox.run("own.toml", &[]);
    let [mse, outside, energy] = ["mse", "bounds", "kinetic_energy"].map(|metric| values(&sandbox, metric));
    let passes = |one: usize| outside[one] <= 0.002 && energy[one] <= 0.3;
    assert_eq!(preferred(&sandbox), expected(|a, b| passes(a) && (!passes(b) || mse[a] < mse[b])));
    assert!(preferred(&sandbox).iter().any(|&(winner, loser)| mse[winner] > mse[loser]));
    let within = outside.iter().filter(|&&share| share <= 0.002).count();
    outcome.says(&format!("{within} of 24 candidates pass the filter on `bounds`"));

    for (filter, status, complaint) in [
        (r#"{ metric = "mse", max = -1 }"#, 1, "0 of 24 candidates pass the filter on `mse`, which runs from"),
        (r#"{ metric = "divergence", max = 1 }"#, 1, "no variable is a vector"),
        (r#"{ metric = "mse" }"#, 2, "needs a `min` or a `max`"),
        (r#"{ metric = "mse", min = 2, max = 1 }"#, 2, "no value of `mse` lies between"),
    ] {
        sandbox
            .flowtune(&["run", "own.toml", "--set", &format!("pairs.filters=[{filter}]")])
            .exits(status)
            .says(complaint);
    }
}

#[test]
fn a_commands_scores_rank_the_candidates_and_a_faulty_table_is_named() {
    let sandbox = sandbox(
        r#"
own = { kind = "command", files = ["scores.csv"], run = "cp scores.csv $FLOWTUNE_OUT" }
pairs = { kind = "rank", needs = ["windows", "candidates", "own"], scores = { column = "skill", better = "higher" } }"#,
    );
    // Backwards, and with no score for the last of each group.
    let row = |one: usize| format!("{one};{}\r\n", if one % 4 == 3 { "NA".to_owned() } else { format!("{one},5") });
    let clean = format!("Candidate;Skill\r\n{}", (0..24).rev().map(row).collect::<String>());
    sandbox.write("scores.csv", &clean);
    sandbox.run("own.toml", &[]);
    assert_eq!(preferred(&sandbox), expected(|a, b| a % 4 == 2 && b % 4 == 0));
    assert_eq!(table::<PreferenceRow>(&sandbox, "own/pairs")[0].winner_score, Some(2.5));

    for (table, complaint) in [
        (clean.replace("\n5;5,5\r", ""), "candidate 5 has no row"),
        (format!("{clean}23;1\n"), "candidate 23 is scored twice, in line 2 and line 26"),
        (format!("{clean}24;1\n"), "line 26: `candidate` must be a whole number from 0 to 23"),
        (clean.replace("22,5", "good"), "line 3: `good` is not a number"),
    ] {
        sandbox.write("scores.csv", table);
        sandbox.flowtune(&["run", "own.toml"]).exits(1).says(complaint);
    }
    sandbox.flowtune(&["run", "own.toml", "--set", "pairs.metric=mse"]).exits(2).says("takes the place of `metric`");
}
