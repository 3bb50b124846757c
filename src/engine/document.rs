//! A pipeline as it was written: the file, those that it extends, and `--set`. It knows where each value came from.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::problem::{Place, Problem};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_EXTENDS: usize = 32;
const MAX_SET_DEPTH: usize = 32;

/// All that a run was asked, as text. A Slurm job reads a copy, so editing the file does not change a queued run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    /// The file that was named, then each that it extends.
    files: Vec<File>,
    sets: Vec<String>,
    pub device: String,
    working_directory: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
struct File {
    name: String,
    /// Absolute. The folder is resolved and the file's own name is not, so a link keeps its stem.
    path: PathBuf,
    text: String,
}

/// The merged pipeline.
pub struct Document {
    pub request: Request,
    pub table: Table,
    /// The table of each of the request's files.
    layers: Vec<Table>,
    /// The path that each `--set` wrote to.
    set_paths: Vec<Vec<String>>,
}

impl Document {
    pub fn read(file: &Path, sets: Vec<String>, device: &str) -> Result<Document, Problem> {
        let working_directory = std::env::current_dir().map_err(|error| Problem::new(error.to_string()))?;
        let (mut files, mut layers) = (vec![File::read(file)?], Vec::new());
        loop {
            let child = &files[layers.len()];
            layers.push(child.parse()?);
            let at_extends =
                |problem| Problem { place: child.locate(&["extends"], None).map(|found| found.1), ..problem };
            let parent = match layers[layers.len() - 1].get("extends") {
                None => break,
                Some(Value::String(parent)) => Path::new(&child.name).with_file_name("").join(parent),
                Some(_) => return Err(at_extends(Problem::new("`extends` must be the path of one file"))),
            };
            let parent = File::read(&parent).map_err(at_extends)?;
            if files.iter().any(|file| file.path == parent.path) {
                let names: Vec<_> = files.iter().chain([&parent]).map(|file| file.name.as_str()).collect();
                return Err(at_extends(Problem::new(format!("`extends` forms a loop: {}", names.join(" → ")))));
            }
            if files.len() > MAX_EXTENDS {
                return Err(at_extends(Problem::new(format!("`extends` goes past the limit of {MAX_EXTENDS} files"))));
            }
            files.push(parent);
        }
        Document::merge(Request { files, sets, device: device.into(), working_directory }, layers)
    }

    pub fn replay(request: Request) -> Result<Document, Problem> {
        let layers = request.files.iter().map(File::parse).collect::<Result<_, _>>()?;
        Document::merge(request, layers)
    }

    fn merge(request: Request, layers: Vec<Table>) -> Result<Document, Problem> {
        let mut table = Table::new();
        for layer in layers.iter().rev() {
            inherit(&mut table, layer.clone(), 0);
        }
        let mut set_paths = Vec::new();
        for set in &request.sets {
            let at_set = |problem| Problem { place: Some(Place::Argument(format!("--set {set}"))), ..problem };
            set_paths.push(apply_set(&mut table, set).map_err(at_set)?);
        }
        Ok(Document { request, table, layers, set_paths })
    }

    /// The absolute path of the file that was named.
    pub fn path(&self) -> &Path {
        &self.request.files[0].path
    }

    /// Whether `--set` wrote this value, or a table that holds it.
    pub fn is_set(&self, path: &[&str]) -> bool {
        self.set_paths.iter().any(|set| set.len() <= path.len() && overlap(set, path))
    }

    /// The folder of the file that wrote a value.
    pub fn folder_of(&self, path: &[&str]) -> &Path {
        let writes = |layer: &Table| {
            let mut steps = path.iter();
            let first = steps.next().and_then(|step| layer.get(*step));
            first.and_then(|value| steps.try_fold(value, |value, step| value.get(step))).is_some()
        };
        let file = &self.request.files[self.layers.iter().position(writes).unwrap_or(0)];
        file.path.parent().expect("an absolute file has a folder")
    }

    /// The folders that a relative path in this value may start from, in the order to try them.
    pub fn bases_of(&self, path: &[&str]) -> Vec<&Path> {
        match self.is_set(path) {
            true => vec![&self.request.working_directory, self.folder_of(&[])],
            false => vec![self.folder_of(path)],
        }
    }

    /// A problem shown at the line that wrote `path`, or at the nearest table that holds it.
    pub fn problem(&self, path: &[&str], message: impl Into<String>) -> Problem {
        self.problem_at_word(path, None, message)
    }

    /// As [`Document::problem`], but at the key or string `word` below `path`, if there is one.
    pub fn problem_at_word(&self, path: &[&str], word: Option<&str>, message: impl Into<String>) -> Problem {
        let wrote_it = |(set, text): &(&Vec<String>, &String)| {
            // A fault somewhere in one parameter is likelier to be in the part that was set.
            let within = word.map_or(path.len() > 2, |word| text.contains(word));
            overlap(set, path) && (set.len() <= path.len() || within)
        };
        let argument = self.set_paths.iter().zip(&self.request.sets).rfind(wrote_it);
        let place = argument.map(|(_, text)| Place::Argument(format!("--set {text}"))).or_else(|| {
            let found = self.request.files.iter().rev().filter_map(|file| file.locate(path, word));
            found.max_by_key(|(depth, _)| *depth).map(|(_, place)| place)
        });
        Problem { place, ..Problem::new(message) }
    }
}

fn overlap(a: &[String], b: &[&str]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b)
}

impl File {
    fn read(path: &Path) -> Result<File, Problem> {
        let name = path.display().to_string();
        let unreadable = |error: std::io::Error| Problem::new(format!("cannot read {name}: {error}"));
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Problem::new(format!(
                "{name} is past the limit of {} MiB for a pipeline file",
                MAX_FILE_BYTES >> 20
            )));
        }
        let text = String::from_utf8(bytes)
            .map_err(|error| Problem::new(format!("{name} must be saved as UTF-8: {error}")))?;
        let folder = Path::new(".").join(path.with_file_name("")).canonicalize().map_err(unreadable)?;
        // TOML would keep a carriage return inside a command of several lines, where the shell takes it for text.
        Ok(File { path: folder.join(path.file_name().unwrap_or_default()), name, text: text.replace("\r\n", "\n") })
    }

    fn parse(&self) -> Result<Table, Problem> {
        self.text.parse().map_err(|error: toml::de::Error| Problem {
            place: Some(Place::at(&self.name, &self.text, error.span().map_or(0, |span| span.start))),
            ..Problem::new(format!("{} is not valid TOML: {}", self.name, error.message()))
        })
    }

    /// How much of `path` this file writes, and where. Only errors come here, so it parses again for the positions.
    fn locate(&self, path: &[&str], word: Option<&str>) -> Option<(usize, Place)> {
        let root = DeTable::parse(&self.text).ok()?;
        let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
        let (mut value, mut depth, mut offset) = (&root, 0, None);
        for step in path {
            let Some((_, start, child)) = children(value).into_iter().find(|child| child.0 == *step) else { break };
            (value, depth, offset) = (child, depth + 1, Some(start));
        }
        if let Some(start) = word.filter(|_| depth == path.len()).and_then(|word| find_word(value, word)) {
            (depth, offset) = (depth + 1, Some(start));
        }
        Some((depth, Place::at(&self.name, &self.text, offset?)))
    }
}

/// The key or index, position and value of all that a table or array holds.
fn children<'a, 'i>(value: &'a Spanned<DeValue<'i>>) -> Vec<(String, usize, &'a Spanned<DeValue<'i>>)> {
    match value.get_ref() {
        DeValue::Table(table) => {
            table.iter().map(|(key, child)| (key.get_ref().to_string(), key.span().start, child)).collect()
        }
        DeValue::Array(array) => {
            array.iter().enumerate().map(|(i, child)| (i.to_string(), child.span().start, child)).collect()
        }
        _ => Vec::new(),
    }
}

fn find_word(value: &Spanned<DeValue>, word: &str) -> Option<usize> {
    if value.get_ref().as_str() == Some(word) {
        return Some(value.span().start);
    }
    let children = children(value);
    let key = children.iter().find(|child| child.0 == word).map(|child| child.1);
    key.or_else(|| children.iter().find_map(|child| find_word(child.2, word)))
}

/// Tables merge key by key. One that changes its `kind` or `name` starts afresh, as the old keys would not fit it.
fn inherit(parent: &mut Table, child: Table, depth: usize) {
    for (key, value) in child {
        let retagged = |old: &Table, new: &Table| {
            let differs = |tag| old.get(tag).zip(new.get(tag)).is_some_and(|(old, new)| old != new);
            (depth == 1 && differs("kind")) || (depth > 1 && differs("name"))
        };
        match (parent.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) if !retagged(old, &new) => inherit(old, new, depth + 1),
            (_, value) => drop(parent.insert(key, value)),
        }
    }
}

/// Applies one `--set`, and returns the path that it wrote to.
fn apply_set(table: &mut Table, set: &str) -> Result<Vec<String>, Problem> {
    let (key, text) = set.split_once('=').ok_or_else(|| Problem::new("expected STAGE.KEY=VALUE"))?;
    let (key, value) = (key.trim(), text.trim().parse().unwrap_or_else(|_| Value::String(text.into())));
    let stages = table.get("stages").and_then(Value::as_table);
    let path: Vec<&str> = match (stages.and_then(|stages| split_stage(stages, key)), key.split_once('.')) {
        (Some((stage, rest)), _) => ["stages", stage].into_iter().chain(rest).collect(),
        (None, Some((table @ ("matrix" | "resources"), key))) => vec![table, key],
        (None, None) if key == "seed" => vec![key],
        (None, None) => return Err(Problem::new("expected STAGE.KEY=VALUE")),
        (None, Some((stage, _))) => {
            let names = stages.into_iter().flat_map(Table::keys).map(String::as_str);
            return Err(Problem::new(format!("there is no stage `{stage}`")).suggest(stage, names));
        }
    };
    assign(table, &path, value).map_err(Problem::new)?;
    Ok(path.into_iter().map(String::from).collect())
}

/// Splits `base.model.width` into a stage's name, which may itself hold dots, and the path within it.
pub fn split_stage<'a>(stages: &Table, key: &'a str) -> Option<(&'a str, Vec<&'a str>)> {
    let (dot, _) = key.rmatch_indices('.').find(|(dot, _)| stages.contains_key(&key[..*dot]))?;
    Some((&key[..dot], key[dot + 1..].split('.').collect()))
}

/// Writes a value at a path of keys and array positions, making the tables on the way.
pub fn assign(table: &mut Table, path: &[&str], value: Value) -> Result<(), String> {
    if path.len() > MAX_SET_DEPTH {
        return Err(format!("the key is past the limit of {MAX_SET_DEPTH} levels"));
    }
    let empty = || Value::Table(Table::new());
    let mut slot = table.entry(path[0]).or_insert_with(empty);
    for (parent, step) in path.iter().zip(&path[1..]) {
        // `"fno"` is short for `{ name = "fno" }`.
        if slot.is_str() {
            *slot = Value::Table(Table::from_iter([("name".to_string(), slot.clone())]));
        }
        slot = match slot {
            Value::Table(table) => table.entry(*step).or_insert_with(empty),
            Value::Array(array) => {
                let wrong = format!("`{parent}` is a list of {}, counted from 0, and has no `{step}`", array.len());
                step.parse().ok().and_then(|index: usize| array.get_mut(index)).ok_or(wrong)?
            }
            _ => return Err(format!("`{parent}` is not a table, so it has no `{step}`")),
        };
    }
    *slot = value;
    Ok(())
}
