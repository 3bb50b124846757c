//! Every command and pipeline in the manual is run or planned, and every link leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use toml::{Table, Value};

use crate::chain::CHAIN;
use crate::sandbox::{Outcome, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Comes before each command. `pipelines/rbc.toml` is tiny here, and is run; what is long, or needs a cluster, a GPU or
/// a person, is planned. Other programs are not ours to test.
const PRELUDE: &str = r#"
flowtune() {
    case "$*" in
    *--executor* | *--device* | label* | bench*) "$FLOWTUNE" "$@" --help >/dev/null ;;
    "run pipelines/rbc.toml"* | "run mine.toml") "$FLOWTUNE" "$@" ;;
    run\ *) shift; FLOWTUNE_DATA=planned "$FLOWTUNE" plan "$@" ;;
    *) "$FLOWTUNE" "$@" ;;
    esac
}
make() {
    command make --dry-run --no-print-directory -C "$ROOT" "$@" >/dev/null
    [ "$1" = pipeline ] || return 0
    shift; ARGS=; export "$@"
    eval "\"\$FLOWTUNE\" plan pipelines/$NAME.toml $ARGS"
}
cargo() { :; }; install() { :; }; pip() { :; }; python() { test -f "$ROOT/$1"; }; source() { :; }
"#;

fn pages() -> Vec<(PathBuf, String)> {
    let pages = glob::glob(&format!("{ROOT}/docs/**/*.md")).unwrap().map(Result::unwrap);
    let pages = [Path::new(ROOT).join("README.md")].into_iter().chain(pages);
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

/// Commands within sentences, but not the mere names of commands, nor those with a placeholder in capitals.
fn inline_commands(page: &str) -> Vec<String> {
    let spans = prose(page).flat_map(|text| text.split('`').skip(1).step_by(2)).map(|span| span.replace('\n', " "));
    let is_placeholder = |word: &str| word.trim_matches('"').chars().all(|letter| letter.is_ascii_uppercase());
    let whole = |span: &String| {
        let words: Vec<_> = span.split(' ').collect();
        matches!(words[..], ["make", _, ..] | ["flowtune", _, _, ..]) && !words.into_iter().any(is_placeholder)
    };
    spans.filter(whole).collect()
}

/// Makes an empty file for each that a pipeline names and that is absent: a plan only hashes them.
pub fn stand_ins(file: &Path) {
    let pipeline: Table = fs::read_to_string(file).unwrap().parse().unwrap();
    let stages = pipeline.get("stages").and_then(Value::as_table).into_iter().flat_map(Table::values);
    for (key, value) in stages.flat_map(|stage| stage.as_table().unwrap()) {
        let names = value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str);
        for name in names.filter(|_| ["path", "files", "weights", "labels", "choices"].contains(&key.as_str())) {
            let mut path = file.with_file_name("").join(name.replace('*', "a"));
            if path.extension().is_none() {
                path.push(if key == "weights" { "model.safetensors" } else { "a.h5" });
            }
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::File::options().create(true).append(true).open(path).unwrap();
        }
    }
}

/// A copy of the checkout's pipelines and examples.
fn checkout() -> Sandbox {
    let sandbox = Sandbox::new();
    let copied =
        Command::new("cp").args(["-r", "pipelines", "examples"]).arg(sandbox.path("")).current_dir(ROOT).status();
    assert!(copied.unwrap().success());
    let files = glob::glob(&format!("{}/**/*.toml", sandbox.path("").display())).unwrap();
    files.map(Result::unwrap).collect::<Vec<_>>().iter().for_each(|file| stand_ins(file));
    sandbox
}

#[test]
fn every_command_runs_or_plans() {
    let sandbox = checkout();
    fs::rename(sandbox.path("pipelines/rbc.toml"), sandbox.path("pipelines/full.toml")).unwrap();
    sandbox.write("pipelines/rbc.toml", fs::read_to_string(CHAIN).unwrap().replace("../pipelines/rbc", "full"));
    sandbox.run("pipelines/rbc.toml", &["--set", "tuned.steps=20"]);
    sandbox.run("pipelines/rbc.toml", &[]);
    sandbox.write("p.toml", "extends = 'pipelines/radar.toml'");
    let simulation = fs::read(sandbox.path("data/runs/rbc/simulation/rayleigh_benard.hdf5")).unwrap();
    ["my/a.nc", "my-data.nc", "radar/a.h5"].iter().for_each(|name| sandbox.write(name, &simulation));

    let mut count = 0;
    for (page, text) in pages() {
        for commands in blocks(&text, "sh").map(String::from).chain(inline_commands(&text)) {
            let mut shell = Command::new("bash");
            shell.args(["-ec", &format!("{PRELUDE}{commands}")]).current_dir(sandbox.path(""));
            shell.env("FLOWTUNE", env!("CARGO_BIN_EXE_flowtune")).env("ROOT", ROOT).env("HOME", sandbox.path(""));
            let outcome =
                Outcome::from(shell.env_remove("FLOWTUNE_DATA").env_remove("FLOWTUNE_CACHE").output().unwrap());
            assert_eq!(outcome.code, Some(0), "{}:\n{commands}\n{}", page.display(), outcome.stderr);
            count += 1;
        }
    }
    assert!(count > 25, "{count}");
}

/// A fragment is planned among the stages of `rbc`. One with a `kind` replaces its namesake, and others add to theirs.
#[test]
fn every_pipeline_plans() {
    let (sandbox, mut count) = (checkout(), 0);
    let mut context: Table = sandbox.read("pipelines/rbc.toml").parse().unwrap();
    context["stages"]
        .as_table_mut()
        .unwrap()
        .insert("hotter".into(), toml::toml! { kind = "ingest" needs = ["simulation"] }.into());
    for (page, text) in pages() {
        for block in blocks(&text, "toml") {
            let mut pipeline: Table = block.parse().unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            if !pipeline.contains_key("extends") {
                let mut stages = context["stages"].as_table().unwrap().clone();
                for (name, own) in pipeline.get("stages").and_then(Value::as_table).into_iter().flatten() {
                    match stages.get_mut(name).filter(|_| own.get("kind").is_none()) {
                        Some(stage) => stage.as_table_mut().unwrap().extend(own.as_table().unwrap().clone()),
                        None => drop(stages.insert(name.clone(), own.clone())),
                    }
                }
                pipeline.insert("stages".into(), stages.into());
            }
            sandbox.write("pipelines/fragment.toml", pipeline.to_string());
            stand_ins(&sandbox.path("pipelines/fragment.toml"));
            let outcome = sandbox.flowtune(&["plan", "pipelines/fragment.toml"]);
            assert_eq!(outcome.code, Some(0), "{}:\n{block}\n{}", page.display(), outcome.stderr);
            count += 1;
        }
    }
    assert!(count > 12, "{count}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept =
            heading.trim_start_matches('#').trim().replace(|c: char| !c.is_alphanumeric() && !"_- ".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = prose(&text).flat_map(|text| text.split("](").skip(1)).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            assert!(target.exists(), "{}: {link}", page.display());
            let has = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(heading.is_empty() || has(fs::read_to_string(target).unwrap()), "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_schemas_and_reference_pages_are_current() {
    for (file, arguments) in [
        ("schemas/pipeline.json", &["schema", "pipeline"][..]),
        ("schemas/tables.json", &["schema", "tables"]),
        ("docs/reference/stages.md", &["schema", "pipeline", "--markdown"]),
        ("docs/reference/tables.md", &["schema", "tables", "--markdown"]),
    ] {
        let committed = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
        assert!(Sandbox::new().flowtune(arguments).exits(0).stdout == committed, "{file} is stale: run `make schemas`");
    }
}
