//! `[matrix]`: the axes of a sweep, and how their values reach a stage.
//!
//! An axis is `seed`, or a parameter as `--set` names it, or a free name that stages use as `${matrix.NAME}`.

use std::collections::{BTreeSet, HashSet};

use toml::{Table, Value};

use super::document::{Document, assign, split_stage};
use super::problem::Problem;

const MAX_COMBINATIONS: usize = 10_000;
const MAX_AXES: usize = 16;
const MAX_LABEL: usize = 24;
const OPENING: &str = "${matrix.";

pub struct Axis {
    pub key: String,
    /// Where the file wrote it.
    pub path: Vec<String>,
    /// The stage and the path within it, if the axis names a parameter.
    pub target: Option<(String, Vec<String>)>,
    /// Its name in the names of variants.
    pub label: String,
    values: Vec<Value>,
    pub value_labels: Vec<String>,
}

/// A position on each of some axes, as (axis, value) in the order of the axes.
pub type Point = Vec<(usize, usize)>;

pub struct Matrix {
    pub axes: Vec<Axis>,
}

impl Matrix {
    pub fn read(document: &Document, stages: &Table) -> Result<Matrix, Problem> {
        let mut written = Vec::new();
        if let Some(matrix) = document.table.get("matrix") {
            flatten(matrix, &mut vec!["matrix"], &mut written);
        }
        let mut axes = Vec::<Axis>::new();
        for (path, value) in written {
            let key = path[1..].join(".");
            let mut values = match value {
                Value::Array(values) if !values.is_empty() && path.len() > 1 => values.clone(),
                _ => return Err(document.problem(&path, "an axis of `[matrix]` must be a list of one or more values")),
            };
            let target = split_stage(stages, &key);
            if let (None, Some((stage, _))) = (&target, key.split_once('.')) {
                let problem = document.problem(&path, format!("there is no stage `{stage}`"));
                return Err(problem.suggest(stage, stages.keys().map(String::as_str)));
            }
            // The command line outranks the file, so it pins the axis.
            if target.as_ref().is_some_and(|(stage, rest)| document.is_set(&[&["stages", stage], &rest[..]].concat())) {
                continue;
            }
            if key == "seed" && document.is_set(&["seed"]) {
                values = vec![document.table["seed"].clone()];
            }
            axes.retain(|axis| axis.key != key);
            let combinations = axes.iter().map(|axis| axis.values.len()).fold(values.len(), usize::saturating_mul);
            if combinations > MAX_COMBINATIONS || axes.len() == MAX_AXES {
                let message =
                    format!("the matrix is past the limit of {MAX_COMBINATIONS} combinations on {MAX_AXES} axes");
                return Err(document.problem(&path, message));
            }
            if !all_differ(values.iter().map(Value::to_string)) {
                return Err(document.problem(&path, format!("the axis `{key}` has a value twice")));
            }
            let owned = |path: &[&str]| path.iter().map(|step| step.to_string()).collect();
            axes.push(Axis {
                path: owned(&path),
                target: target.map(|(stage, rest)| (stage.into(), owned(&rest))),
                label: plain(key.rsplit('.').next().unwrap_or_default()),
                value_labels: labels(&values),
                values,
                key,
            });
        }
        if !all_differ(axes.iter().map(|axis| &axis.label)) {
            axes.iter_mut().for_each(|axis| axis.label = plain(&axis.key));
        }
        Ok(Matrix { axes })
    }

    /// The axes that a stage uses itself.
    pub fn used_by(
        &self,
        document: &Document,
        name: &str,
        stage: &Table,
        seeded: bool,
    ) -> Result<BTreeSet<usize>, Problem> {
        let aimed = |axis: &Axis| axis.target.as_ref().is_some_and(|(stage, _)| stage == name);
        let own_seed = stage.contains_key("seed") || self.axes.iter().any(|axis| axis.key == format!("{name}.seed"));
        let reaches = |axis: &Axis| aimed(axis) || (axis.key == "seed" && seeded && !own_seed);
        let mut used: BTreeSet<usize> = (0..self.axes.len()).filter(|&axis| reaches(&self.axes[axis])).collect();
        for (key, value) in stage {
            for mention in mentions(value) {
                used.insert(self.axes.iter().position(|axis| axis.key == mention).ok_or_else(|| {
                    let problem =
                        document.problem(&["stages", name, key], format!("`[matrix]` has no axis `{mention}`"));
                    problem.suggest(mention, self.axes.iter().map(|axis| axis.key.as_str()))
                })?);
            }
        }
        Ok(used)
    }

    /// Every combination of values on these axes, the last axis changing fastest.
    pub fn points(&self, axes: &BTreeSet<usize>) -> Vec<Point> {
        axes.iter().fold(vec![Point::new()], |points, &axis| {
            let values = 0..self.axes[axis].values.len();
            points
                .iter()
                .flat_map(|point| values.clone().map(move |value| [&point[..], &[(axis, value)]].concat()))
                .collect()
        })
    }

    /// Where in [`Matrix::points`] of `axes` those are that agree with `point`.
    pub fn matching(&self, axes: &BTreeSet<usize>, point: &Point) -> Vec<usize> {
        axes.iter().fold(vec![0], |positions, &axis| {
            let count = self.axes[axis].values.len();
            let values = point.iter().find(|on| on.0 == axis).map_or(0..count, |on| on.1..on.1 + 1);
            positions.iter().flat_map(|position| values.clone().map(move |value| position * count + value)).collect()
        })
    }

    pub fn seed(&self, point: &Point) -> Option<&Value> {
        point.iter().find(|on| self.axes[on.0].key == "seed").map(|&(axis, value)| &self.axes[axis].values[value])
    }

    /// A stage's table with the values of one point in it.
    pub fn fill(&self, document: &Document, name: &str, stage: &Table, point: &Point) -> Result<Table, Problem> {
        let mut stage = stage.clone();
        for &(axis, value) in point {
            let (axis, value) = (&self.axes[axis], &self.axes[axis].values[value]);
            let mention = format!("{OPENING}{}}}", axis.key);
            stage.iter_mut().for_each(|(_, slot)| substitute(slot, &mention, value));
            if let Some((_, path)) = axis.target.as_ref().filter(|(stage, _)| stage == name) {
                let at_axis = |message| document.problem(&borrowed(&axis.path), message);
                if matches!(path[0].as_str(), "kind" | "needs") {
                    return Err(at_axis("a sweep cannot change `kind` or `needs`".into()));
                }
                assign(&mut stage, &borrowed(path), value.clone()).map_err(at_axis)?;
            }
        }
        Ok(stage)
    }
}

pub fn borrowed(path: &[String]) -> Vec<&str> {
    path.iter().map(String::as_str).collect()
}

/// TOML reads `base.steps = [...]` as nested tables; this gives each list with its whole path.
fn flatten<'a>(value: &'a Value, path: &mut Vec<&'a str>, found: &mut Vec<(Vec<&'a str>, &'a Value)>) {
    let Value::Table(table) = value else { return found.push((path.clone(), value)) };
    for (key, value) in table {
        path.push(key);
        flatten(value, path, found);
        path.pop();
    }
}

fn mentions(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => text.split(OPENING).skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).collect(),
        Value::Array(array) => array.iter().flat_map(mentions).collect(),
        Value::Table(table) => table.values().flat_map(mentions).collect(),
        _ => Vec::new(),
    }
}

/// A string that is just the mention becomes the value, of whatever type; within a longer one it is spelt out.
fn substitute(slot: &mut Value, mention: &str, value: &Value) {
    match slot {
        Value::String(text) if text == mention => *slot = value.clone(),
        Value::String(text) if text.contains(mention) => *text = text.replace(mention, &spell(value)),
        Value::Array(array) => array.iter_mut().for_each(|slot| substitute(slot, mention, value)),
        Value::Table(table) => table.iter_mut().for_each(|(_, slot)| substitute(slot, mention, value)),
        _ => {}
    }
}

fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Text that is safe in a folder's name.
fn plain(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"._+-".contains(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-")
}

/// Short names for an axis's values: the values themselves, else their `name`s, else their positions.
fn labels(values: &[Value]) -> Vec<String> {
    let spelt: Vec<_> = values.iter().map(|value| plain(&spell(value.get("name").unwrap_or(value)))).collect();
    match all_differ(&spelt) && spelt.iter().all(|label| (1..=MAX_LABEL).contains(&label.len())) {
        true => spelt,
        false => (1..=values.len()).map(|position| format!("no{position}")).collect(),
    }
}

fn all_differ<T: Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}
