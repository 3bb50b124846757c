//! Seeded random histories of edits and kills. Whatever came before, a run must end as one from scratch does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use crate::engine_trials::edit_quietly;
use crate::sandbox::{Sandbox, command};

const STAGES: usize = 6;
const FILES: usize = 3;

/// Few choices everywhere, so that earlier states come back and stages often give equal bytes.
#[derive(Clone)]
struct Stage {
    needs: Vec<usize>,
    file: Option<usize>,
    word: u8,
    /// How much of what it reads reaches its output.
    length: usize,
}

struct Project {
    stages: Vec<Stage>,
    files: [u8; FILES],
}

impl Stage {
    fn random(index: usize, random: &mut ChaCha8Rng) -> Stage {
        Stage {
            needs: (0..index).filter(|_| random.random_bool(0.4)).collect(),
            file: random.random_bool(0.5).then(|| random.random_range(0..FILES)),
            word: random.random_range(0..3),
            length: [2, 5, 1000][random.random_range(0..3)],
        }
    }
}

impl Project {
    fn random(sandbox: &Sandbox, random: &mut ChaCha8Rng) -> Project {
        let project =
            Project { stages: (0..STAGES).map(|index| Stage::random(index, random)).collect(), files: [0; FILES] };
        project.write(sandbox);
        project
    }

    fn write(&self, sandbox: &Sandbox) {
        self.files
            .iter()
            .enumerate()
            .for_each(|(file, content)| sandbox.write(&format!("f{file}"), content.to_string()));
        sandbox.write("p.toml", self.text());
    }

    /// Each stage writes its output in two steps, so that a kill can fall between them.
    fn text(&self) -> String {
        let stage = |(index, stage): (usize, &Stage)| {
            let needs: Vec<_> = stage.needs.iter().map(|need| format!("s{need}")).collect();
            let file = stage.file.map(|file| format!("f{file}"));
            let read: String =
                file.iter().cloned().chain(needs.iter().map(|need| format!(" $FLOWTUNE_IN_{need}/x"))).collect();
            let run = format!(
                "printf {} >> $FLOWTUNE_OUT/x; cat {read} /dev/null | head -c {} >> $FLOWTUNE_OUT/x",
                stage.word, stage.length
            );
            command(
                &format!("s{index}"),
                &Vec::from_iter(needs.iter().map(String::as_str)),
                file.as_deref().as_slice(),
                &run,
            )
        };
        self.stages.iter().enumerate().map(stage).collect()
    }

    /// The right outputs, worked out without the engine.
    fn expected(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut outputs: Vec<String> = Vec::new();
        for stage in &self.stages {
            let read = stage
                .file
                .map(|file| self.files[file].to_string())
                .into_iter()
                .chain(stage.needs.iter().map(|&need| outputs[need].clone()));
            let kept: String = read.collect::<String>().chars().take(stage.length).collect();
            outputs.push(format!("{}{kept}", stage.word));
        }
        outputs.into_iter().enumerate().map(|(index, output)| (format!("s{index}/x").into(), output.into())).collect()
    }

    fn edit(&mut self, sandbox: &Sandbox, random: &mut ChaCha8Rng) {
        let (stage, file) = (random.random_range(0..STAGES), random.random_range(0..FILES));
        match random.random_range(0..4) {
            0 => self.stages[stage] = Stage::random(stage, random),
            1 => self.stages[stage].word = random.random_range(0..3),
            2 => {
                self.files[file] = random.random_range(0..3);
                edit_quietly(sandbox, &format!("f{file}"), self.files[file].to_string());
            }
            _ => {
                let other = random.random_range(0..FILES);
                self.files.swap(file, other);
                for (from, to) in [(file, FILES), (other, file), (FILES, other)].into_iter().filter(|_| file != other) {
                    std::fs::rename(sandbox.path(format!("f{from}")), sandbox.path(format!("f{to}"))).unwrap();
                }
            }
        }
        sandbox.write("p.toml", self.text());
    }
}

fn shown(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    sandbox.tree("data/runs/p").into_iter().filter(|(path, _)| !path.ends_with(".run.json")).collect()
}

#[test]
fn after_random_edits_an_incremental_run_equals_one_from_scratch_and_does_as_planned() {
    for seed in 0..4 {
        let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(seed));
        let mut project = Project::random(&sandbox, &mut random);
        for round in 0..20 {
            let plan = sandbox.flowtune(&["plan", "p.toml", "--json"]).exits(0);
            let run = sandbox.run("p.toml", &[]);
            assert!(
                plan.stages("cached").iter().all(|stage| run.stages("cached").contains(stage)),
                "seed {seed}, round {round}"
            );
            let scratch = Sandbox::new();
            project.write(&scratch);
            scratch.run("p.toml", &[]);
            assert_eq!(shown(&sandbox), shown(&scratch), "seed {seed}, round {round}");
            assert_eq!(shown(&sandbox), project.expected());

            project.edit(&sandbox, &mut random);
            match random.random_range(0..6) {
                0 => edit_quietly(&sandbox, &format!("data/runs/p/s{}/x", random.random_range(0..STAGES)), "?"),
                1 => drop(sandbox.flowtune(&["gc", "--max-size", "0"]).exits(0)),
                _ => {}
            }
        }
    }
}

#[test]
fn a_hundred_kills_at_random_moments_leave_nothing_stale_partial_or_lost() {
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(0));
    let mut project = Project::random(&sandbox, &mut random);
    let start = Instant::now();
    sandbox.run("p.toml", &[]);
    let (mut span, mut kills) = (start.elapsed(), 0);
    while kills < 100 {
        let before = project.expected();
        project.edit(&sandbox, &mut random);
        // New words, so that there is always work to interrupt.
        project.stages.iter_mut().for_each(|stage| stage.word = random.random());
        sandbox.write("p.toml", project.text());
        let run = sandbox.start(&["run", "p.toml", "--json"]);
        std::thread::sleep(span.mul_f64(random.random()));
        if random.random() {
            run.signal(Signal::KILL)
        } else {
            run.signal_group(Signal::KILL)
        }
        let killed = run.finish();
        kills += usize::from(killed.code.is_none());
        // Follow the length of a run, so that kills fall all through it however busy the machine is.
        span = span.mul_f64(if killed.code.is_none() { 1.03 } else { 0.85 });

        let visible = shown(&sandbox);
        assert!(visible == before || visible == project.expected(), "kill {kills} left a mixture");
        let rerun = sandbox.run("p.toml", &[]);
        assert!(
            killed.stages("ran").iter().all(|stage| rerun.stages("cached").contains(stage)),
            "kill {kills} lost a result"
        );
        assert!(!rerun.stderr.contains("damaged"), "kill {kills}: {}", rerun.stderr);
        assert_eq!(shown(&sandbox), project.expected(), "kill {kills}");
    }
    sandbox.flowtune(&["verify"]).exits(0);
    sandbox.flowtune(&["runs", "p.toml"]).exits(0);
}
