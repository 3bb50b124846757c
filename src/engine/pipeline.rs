//! The checked pipeline: every variant of every stage, with its parameters and files. Past here nothing is misspelt.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Value;

use super::document::{Document, Request};
use super::graph::{Declared, declare};
use super::kind::{Action, Entry};
use super::matrix::{Matrix, Point, borrowed};
use super::problem::Problem;
use super::resources::Resources;
use super::sources::{Finder, Sources};

const MAX_STAGES: usize = 100_000;
const MAX_EDGES: usize = 1_000_000;
const MAX_FOLDER_NAME: usize = 255;
const TOP_LEVEL_KEYS: [&str; 5] = ["stages", "seed", "extends", "matrix", "resources"];

pub struct Pipeline {
    pub request: Request,
    /// The absolute path of its file.
    pub path: PathBuf,
    /// Each after its needs.
    pub stages: Vec<Stage>,
}

pub struct Stage {
    /// Unique: the declared name, and in a sweep the variant, as in `base@seed=1,width=8`.
    pub name: String,
    pub declared: String,
    pub variant: Vec<(String, String)>,
    pub kind: &'static Entry,
    /// Positions in [`Pipeline::stages`].
    pub needs: Vec<usize>,
    pub resources: Resources,
    pub(super) action: Box<dyn Action>,
    /// With defaults filled in, and without those that name files.
    pub(super) parameters: serde_json::Value,
    pub(super) seed: Option<u64>,
    pub(super) sources: Arc<Sources>,
    pub(super) folder: PathBuf,
}

impl Stage {
    /// The path that a parameter spells, if it names files.
    pub fn place_of(&self, key: &str) -> Option<&Path> {
        self.sources.place_of(key)
    }
}

impl Pipeline {
    pub fn check(document: Document, kinds: &'static [Entry]) -> Result<Pipeline, Problem> {
        if let Some(key) = document.table.keys().find(|key| !TOP_LEVEL_KEYS.contains(&key.as_str())) {
            return Err(document.problem(&[key], format!("unknown key `{key}`")).suggest(key, TOP_LEVEL_KEYS));
        }
        let tables = document.table.get("stages").and_then(Value::as_table).filter(|stages| !stages.is_empty());
        let tables = tables.ok_or_else(|| {
            document.problem(&["stages"], "the pipeline has no stages").help("start each with [stages.NAME]")
        })?;
        let matrix = Matrix::read(&document, tables)?;
        let declared = declare(&document, tables, kinds)?;
        let resources = read(&document, &["resources"], document.table.get("resources"))?.unwrap_or_default();
        let seed = read(&document, &["seed"], document.table.get("seed"))?.unwrap_or(0);
        let mut builder = Builder {
            document: &document,
            matrix: &matrix,
            declared: &declared,
            resources,
            seed,
            finder: Finder::default(),
        };
        let stages = builder.expand()?;
        Ok(Pipeline { path: document.path().into(), stages, request: document.request })
    }

    /// The file's name without its extension, which names the run folder.
    pub fn stem(&self) -> String {
        super::store::stem(&self.path)
    }

    /// The stage of this name, or all of its variants.
    pub fn find(&self, name: &str) -> Result<Vec<usize>, Problem> {
        let named = |&index: &usize| self.stages[index].name == name || self.stages[index].declared == name;
        let found: Vec<usize> = (0..self.stages.len()).filter(named).collect();
        if found.is_empty() {
            let names = self.stages.iter().map(|stage| stage.name.as_str());
            return Err(Problem::new(format!("there is no stage `{name}`")).suggest(name, names));
        }
        Ok(found)
    }

    /// For each stage, whether it is `until` or leads to it. With no `until`, all are.
    pub fn select(&self, until: Option<&str>) -> Result<Vec<bool>, Problem> {
        let mut selected = vec![until.is_none(); self.stages.len()];
        until.map(|name| self.find(name)).transpose()?.into_iter().flatten().for_each(|index| selected[index] = true);
        for (index, stage) in self.stages.iter().enumerate().rev() {
            if selected[index] {
                stage.needs.iter().for_each(|&need| selected[need] = true);
            }
        }
        Ok(selected)
    }
}

struct Builder<'a> {
    document: &'a Document,
    matrix: &'a Matrix,
    declared: &'a [Declared<'a>],
    resources: Resources,
    seed: u64,
    finder: Finder,
}

impl Builder<'_> {
    /// Repeats each stage along the axes that it uses, or that reach it through its needs.
    fn expand(&mut self) -> Result<Vec<Stage>, Problem> {
        let (document, matrix) = (self.document, self.matrix);
        let (mut stages, mut edges) = (Vec::new(), 0);
        // For each declared stage, its axes and the position of its first variant.
        let mut placed: Vec<(BTreeSet<usize>, usize)> = Vec::new();
        for stage in self.declared {
            let mut axes = matrix.used_by(document, stage.name, stage.table, stage.kind.seeded)?;
            let swept = stage.needs.iter().any(|&need| !placed[need].0.is_empty());
            let gathers =
                swept && self.build(stage, &axes.iter().map(|&axis| (axis, 0)).collect())?.action.takes_every_variant();
            for &need in &stage.needs {
                if !(gathers && stage.slot(self.declared[need].kind.produces).is_some_and(|slot| slot.many)) {
                    axes.extend(&placed[need].0);
                }
            }
            let first = stages.len();
            for point in matrix.points(&axes) {
                let variants = |&need: &usize| {
                    let (axes, first) = &placed[need];
                    matrix.matching(axes, &point).into_iter().map(move |offset| first + offset)
                };
                let needs: Vec<usize> = stage.needs.iter().flat_map(variants).collect();
                edges += needs.len();
                if stages.len() == MAX_STAGES || edges > MAX_EDGES {
                    let message = format!(
                        "the pipeline is past the limit of {MAX_STAGES} stages with {MAX_EDGES} needs, variants included"
                    );
                    return Err(document.problem(&["stages", stage.name], message));
                }
                stages.push(Stage { needs, ..self.build(stage, &point)? });
            }
            placed.push((axes, first));
        }
        match matrix.axes.iter().enumerate().find(|(axis, _)| !placed.iter().any(|(axes, _)| axes.contains(axis))) {
            Some((_, axis)) => Err(document
                .problem(&borrowed(&axis.path), format!("no stage uses the axis `{}`", axis.key))
                .help(format!("name a parameter as STAGE.KEY, or write \"${{matrix.{}}}\" in a stage", axis.key))),
            None => Ok(stages),
        }
    }

    /// One variant, still without its needs.
    fn build(&mut self, stage: &Declared, point: &Point) -> Result<Stage, Problem> {
        let (document, matrix, name, kind) = (self.document, self.matrix, stage.name, stage.kind);
        let mut table = matrix.fill(document, name, stage.table, point)?;
        table.remove("kind");
        table.remove("needs");
        let resources: Option<Resources> =
            read(document, &["stages", name, "resources"], table.remove("resources").as_ref())?;
        let mut seed = None;
        if kind.seeded {
            let own = read(document, &["stages", name, "seed"], table.remove("seed").as_ref())?;
            seed = own.or(read(document, &["matrix", "seed"], matrix.seed(point))?).or(Some(self.seed));
        }
        // JSON has no infinity or NaN, and the key must tell them from a value that was left out.
        let mut not_finite = serde_json::Map::new();
        table.iter().for_each(|(key, value)| find_not_finite(key, value, &mut not_finite));

        let mut action = (kind.parse)(table).map_err(|error| self.misread(stage, &error))?;
        let types: Vec<&str> = stage.needs.iter().map(|&need| self.declared[need].kind.produces).collect();
        action.validate(&types).map_err(|invalid| {
            let within: Vec<&str> = invalid.key.split('.').collect();
            document.problem(&self.place(name, &within, None), format!("in stage `{name}`: {}", invalid.message))
        })?;
        let mut parameters =
            action.parameters().map_err(|error| document.problem(&["stages", name], error.to_string()))?;
        let patterns = action.patterns();
        if let Some(parameters) = parameters.as_object_mut() {
            // An unused option is left out, so that a release can add one to `command` without changing any key.
            parameters.retain(|key, value| !value.is_null() && patterns.iter().all(|pattern| pattern.key != key));
            parameters.append(&mut not_finite);
        }
        parameters.sort_all_objects();

        let label = |&(axis, value): &(usize, usize)| {
            (matrix.axes[axis].label.clone(), matrix.axes[axis].value_labels[value].clone())
        };
        let variant: Vec<(String, String)> = point.iter().map(label).collect();
        let suffix: Vec<String> = variant.iter().map(|(axis, value)| format!("{axis}={value}")).collect();
        let full_name = if suffix.is_empty() { name.into() } else { format!("{name}@{}", suffix.join(",")) };
        if full_name.len() > MAX_FOLDER_NAME {
            return Err(document.problem(
                &["stages", name],
                format!("`{full_name}` is past the limit of {MAX_FOLDER_NAME} bytes for a name"),
            ));
        }
        let bases = |key: &str| document.bases_of(&self.place(name, &[key], None));
        let searches = patterns.iter().map(|pattern| (pattern.clone(), bases(pattern.key))).collect();
        let sources = self.finder.find(kind, &*action, searches).map_err(|(pattern, error)| {
            let path = self.place(name, &[pattern.key], None);
            document.problem_at_word(&path, Some(&pattern.text), format!("in stage `{name}`: {error:#}"))
        })?;
        Ok(Stage {
            name: full_name,
            declared: name.into(),
            variant,
            kind,
            needs: Vec::new(),
            resources: resources.unwrap_or_default().or(&self.resources),
            action,
            parameters,
            seed,
            sources,
            folder: document.folder_of(&["stages", name, "kind"]).into(),
        })
    }

    /// Where a stage's parameter was written: in the matrix if an axis sets it, and otherwise in the stage.
    fn place<'s>(&'s self, name: &'s str, within: &[&'s str], word: Option<&str>) -> Vec<&'s str> {
        let sets_it = |(stage, path): &(String, Vec<String>)| {
            let related = stage == name && path.iter().zip(within).all(|(a, b)| a == b);
            related && (path.len() <= within.len() || path.iter().any(|step| Some(step.as_str()) == word))
        };
        match self.matrix.axes.iter().find(|axis| axis.target.as_ref().is_some_and(sets_it)) {
            Some(axis) => borrowed(&axis.path),
            None => [&["stages", name], within].concat(),
        }
    }

    fn misread(&self, stage: &Declared, error: &SerdeError) -> Problem {
        let (within, message) = (steps(error), error.inner().message());
        let path = self.place(stage.name, &borrowed(&within), unknown(message).map(|unknown| unknown.1));
        let engine_keys = &["kind", "needs", "resources", "seed"][..3 + usize::from(stage.kind.seeded)];
        let at_top = within.len() <= 1
            && unknown(message).is_some_and(|(what, word, _)| what == "key" && within.iter().all(|step| step == word));
        explain(self.document, &path, error, &format!("stage `{}`", stage.name), if at_top { engine_keys } else { &[] })
    }
}

type SerdeError = serde_path_to_error::Error<toml::de::Error>;

/// Reads one of the engine's own values.
fn read<T: DeserializeOwned>(document: &Document, path: &[&str], value: Option<&Value>) -> Result<Option<T>, Problem> {
    value.map(|value| serde_path_to_error::deserialize(value.clone())).transpose().map_err(|error| {
        let within = steps(&error);
        explain(document, &[path, &borrowed(&within)].concat(), &error, &format!("`{}`", path.join(".")), &[])
    })
}

fn steps(error: &SerdeError) -> Vec<String> {
    let step = |segment: &serde_path_to_error::Segment| match segment {
        serde_path_to_error::Segment::Seq { index } => index.to_string(),
        other => other.to_string(),
    };
    error.path().iter().map(step).collect()
}

/// What serde did not know, its spelling, and the rest of the message, which lists what it expected.
fn unknown(message: &str) -> Option<(&'static str, &str, &str)> {
    [("unknown field `", "key"), ("unknown variant `", "name")].into_iter().find_map(|(opening, what)| {
        let (word, expected) = message.split_once(opening)?.1.split_once('`')?;
        Some((what, word, expected))
    })
}

fn explain(document: &Document, path: &[&str], error: &SerdeError, owner: &str, also_known: &[&str]) -> Problem {
    let message = error.inner().message();
    if let Some((what, word, expected)) = unknown(message) {
        let known = expected.split('`').skip(1).step_by(2).chain(also_known.iter().copied());
        return document
            .problem_at_word(path, Some(word), format!("unknown {what} `{word}` in {owner}"))
            .suggest(word, known);
    }
    let mut message = message.replace("missing field", "missing key");
    let types = [
        ("a whole number, 0 or more", &["usize", "u64", "u32", "u16", "u8"][..]),
        ("a number", &["f64", "f32"]),
        ("a list", &["a sequence"]),
    ];
    for (plain, names) in types {
        names
            .iter()
            .for_each(|name| message = message.replace(&format!("expected {name}"), &format!("expected {plain}")));
    }
    // Inside a tagged table serde loses the path, so a kind may start its message with the key.
    let key = message.strip_prefix('`').and_then(|rest| rest.split('`').next());
    match error.path().iter().len() {
        0 => document.problem_at_word(path, key, format!("in {owner}: {message}")),
        _ => document.problem_at_word(path, key, format!("in `{}` of {owner}: {message}", error.path())),
    }
}

fn find_not_finite(path: &str, value: &Value, found: &mut serde_json::Map<String, serde_json::Value>) {
    match value {
        Value::Float(number) if !number.is_finite() => drop(found.insert(path.into(), number.to_string().into())),
        Value::Array(array) => {
            array.iter().enumerate().for_each(|(i, value)| find_not_finite(&format!("{path}.{i}"), value, found))
        }
        Value::Table(table) => {
            table.iter().for_each(|(key, value)| find_not_finite(&format!("{path}.{key}"), value, found))
        }
        _ => {}
    }
}
