//! The stages as the file declares them: their kinds and needs, checked, and put in an order in which they can run.

use std::collections::{HashMap, HashSet, VecDeque};

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use toml::{Table, Value};

use super::document::Document;
use super::kind::{Entry, Need};
use super::problem::Problem;

const MAX_NAME_BYTES: usize = 100;

pub struct Declared<'a> {
    pub name: &'a str,
    pub table: &'a Table,
    pub kind: &'static Entry,
    /// Positions in the same list, each before this one.
    pub needs: Vec<usize>,
}

impl Declared<'_> {
    /// The entry of the kind's `NEEDS` that takes a result of this type.
    pub fn slot(&self, result: &str) -> Option<&'static Need> {
        let needs = self.kind.needs;
        needs
            .iter()
            .find(|need| need.result == Some(result))
            .or_else(|| needs.iter().find(|need| need.result.is_none()))
    }
}

pub fn declare<'a>(
    document: &Document,
    stages: &'a Table,
    kinds: &'static [Entry],
) -> Result<Vec<Declared<'a>>, Problem> {
    let positions: HashMap<&str, usize> = stages.keys().map(String::as_str).zip(0..).collect();
    let read = stages.iter().map(|(name, stage)| read(document, name, stage, kinds, &positions));
    let declared = read.collect::<Result<Vec<_>, _>>()?;
    let order = order(document, &declared)?;
    declared.iter().try_for_each(|stage| check_types(document, stage, &declared))?;
    let mut rank = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &stage)| rank[stage] = position);
    let renumbered =
        |stage: &Declared<'a>| Declared { needs: stage.needs.iter().map(|&need| rank[need]).collect(), ..*stage };
    Ok(order.iter().map(|&stage| renumbered(&declared[stage])).collect())
}

fn read<'a>(
    document: &Document,
    name: &'a str,
    stage: &'a Value,
    kinds: &'static [Entry],
    positions: &HashMap<&str, usize>,
) -> Result<Declared<'a>, Problem> {
    let unfit = |c: char| c.is_control() || c == '/' || c == '@';
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.starts_with('.') || name.contains(unfit) {
        let rule = format!(
            "it names a folder: 1 to {MAX_NAME_BYTES} bytes, with no `/`, `@`, control character or leading dot"
        );
        return Err(document.problem(&["stages", name], format!("{name:?} cannot be a stage's name")).help(rule));
    }
    let table = stage.as_table().ok_or_else(|| {
        document
            .problem(&["stages", name], format!("stage `{name}` must be a table"))
            .help(format!("start it with [stages.{name}]"))
    })?;
    let known = || kinds.iter().map(|kind| kind.name);
    let Some(kind) = table.get("kind") else {
        return Err(match table.keys().find(|key| strsim::damerau_levenshtein(&key.to_lowercase(), "kind") <= 1) {
            Some(key) => document
                .problem(&["stages", name, key], format!("unknown key `{key}` in stage `{name}`"))
                .suggest(key, ["kind"]),
            None => document.problem(&["stages", name], format!("stage `{name}` has no `kind`")).suggest("", known()),
        });
    };
    let kind = kind.as_str().map_or_else(|| kind.to_string(), String::from);
    let kind = kinds.iter().find(|entry| entry.name == kind).ok_or_else(|| {
        document
            .problem(&["stages", name, "kind"], format!("unknown kind `{kind}` in stage `{name}`"))
            .suggest(&kind, known())
    })?;

    let path = ["stages", name, "needs"];
    let not_a_list = || document.problem(&path, "`needs` must be a list of stages' names, such as [\"windows\"]");
    let listed =
        table.get("needs").map_or(Ok(&[][..]), |needs| needs.as_array().map(Vec::as_slice).ok_or_else(not_a_list))?;
    let (mut needs, mut seen) = (Vec::new(), HashSet::new());
    for need in listed {
        let need = need.as_str().ok_or_else(not_a_list)?;
        let at_need = |message| document.problem_at_word(&path, Some(need), message);
        let position = positions.get(need).ok_or_else(|| {
            let mut others: Vec<_> = positions.keys().copied().filter(|other| *other != name).collect();
            others.sort_unstable();
            at_need(format!("stage `{name}` needs `{need}`, and there is no such stage")).suggest(need, others)
        })?;
        if !seen.insert(need) {
            return Err(at_need(format!("stage `{name}` needs `{need}` twice")));
        }
        needs.push(*position);
    }
    Ok(Declared { name, table, kind, needs })
}

/// Every stage after its needs, and otherwise in the file's order.
fn order(document: &Document, stages: &[Declared]) -> Result<Vec<usize>, Problem> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: Vec<NodeIndex> = stages.iter().map(|_| graph.add_node(())).collect();
    for (stage, &node) in stages.iter().zip(&nodes) {
        graph.extend_with_edges(stage.needs.iter().map(|&need| (node, nodes[need])));
    }
    let mut walk = petgraph::visit::DfsPostOrder::empty(&graph);
    let (mut order, mut placed) = (Vec::new(), vec![false; stages.len()]);
    for &start in &nodes {
        walk.move_to(start);
        while let Some(node) = walk.next(&graph) {
            let stage = &stages[node.index()];
            // A walk finishes a stage before one of its needs only if that need leads back to the stage.
            if let Some(&need) = stage.needs.iter().find(|&&need| !placed[need]) {
                let names: Vec<_> =
                    cycle(&graph, node, nodes[need]).iter().map(|node| stages[node.index()].name).collect();
                let shown = match names.len() {
                    ..=12 => names.join(" → "),
                    count => format!("{} → … → {}", names[..8].join(" → "), names[count - 2..].join(" → ")),
                };
                let path = ["stages", stage.name, "needs"];
                return Err(document.problem_at_word(
                    &path,
                    Some(stages[need].name),
                    format!("the needs form a cycle: {shown}"),
                ));
            }
            placed[node.index()] = true;
            order.push(node.index());
        }
    }
    Ok(order)
}

/// The shortest way from `stage` through its `need` back to itself.
fn cycle(graph: &DiGraph<(), ()>, stage: NodeIndex, need: NodeIndex) -> Vec<NodeIndex> {
    let (mut next, mut queue) = (HashMap::new(), VecDeque::from([stage]));
    while let Some(node) = queue.pop_front() {
        for dependent in graph.neighbors_directed(node, Incoming).filter(|&dependent| dependent != stage) {
            next.entry(dependent).or_insert_with(|| {
                queue.push_back(dependent);
                node
            });
        }
    }
    [stage].into_iter().chain(std::iter::successors(Some(need), |node| next.get(node).copied())).collect()
}

fn check_types(document: &Document, stage: &Declared, all: &[Declared]) -> Result<(), Problem> {
    let (name, path) = (stage.name, ["stages", stage.name, "needs"]);
    let takes = || {
        let each = stage.kind.needs.iter().map(|need| {
            let count = match (need.required, need.many) {
                (true, false) => "one",
                (true, true) => "one or more",
                (false, false) => "at most one",
                (false, true) => "any number",
            };
            format!("{count} of {}", need.result.map_or("any type".into(), |result| format!("type {result}")))
        });
        let each = each.collect::<Vec<_>>().join(", and ");
        format!("the needs of `{}`: {}", stage.kind.name, if each.is_empty() { "none" } else { &each })
    };
    let mut filled = HashSet::new();
    for need in stage.needs.iter().map(|&need| &all[need]) {
        let result = need.kind.produces;
        let fault = match stage.slot(result) {
            None => format!("stage `{name}` cannot use `{}`, whose result has the type {result}", need.name),
            Some(slot) if !filled.insert(slot.result) && !slot.many => {
                format!("`{}` is a second need of type {result} in stage `{name}`", need.name)
            }
            Some(_) => continue,
        };
        return Err(document.problem_at_word(&path, Some(need.name), fault).help(takes()));
    }
    let Some(missing) = stage.kind.needs.iter().find(|need| need.required && !filled.contains(&need.result)) else {
        return Ok(());
    };
    Err(
        match stage
            .table
            .keys()
            .find(|key| *key != "needs" && strsim::damerau_levenshtein(&key.to_lowercase(), "needs") <= 1)
        {
            Some(key) => document
                .problem(&["stages", name, key], format!("unknown key `{key}` in stage `{name}`"))
                .suggest(key, ["needs"]),
            None => document
                .problem(&path, format!("stage `{name}` lacks a need of type {}", missing.result.unwrap_or("any")))
                .help(takes()),
        },
    )
}
