//! Digests the code behind each kind of stage, so that an edit reruns exactly the stages that it could change.
//!
//! A unit is a top-level module, or one file of `stages`. A kind's digest covers the units that its file reaches
//! through `crate::` and `super::` paths, the files that they include, and the locked versions of the dependencies.
//! Comments, layout and tests are left out. So is the engine, which shapes no result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use sha2::{Digest, Sha256};

#[derive(Default)]
struct Unit {
    code: Sha256,
    reaches: BTreeSet<String>,
}

fn main() {
    println!("cargo::rustc-check-cfg=cfg(reference)");
    println!("cargo::rerun-if-env-changed=FLOWTUNE_REFERENCE");
    if env::var_os("FLOWTUNE_REFERENCE").is_some() {
        println!("cargo::rustc-cfg=reference");
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=Cargo.lock");
    // `init` embeds them, and the compiler alone would not notice a new one.
    println!("cargo::rerun-if-changed=pipelines");

    let mut units: BTreeMap<String, Unit> = BTreeMap::new();
    for file in sources(Path::new("src")) {
        let stem = file.strip_prefix("src").unwrap().with_extension("");
        let module: Vec<&str> = stem.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        // A file that does not even split into tokens is the compiler's to report.
        let tokens = fs::read_to_string(&file).unwrap().parse().unwrap_or_default();
        let unit = units.entry(unit_of(&module)).or_default();
        Reader { file: &file, module: &module, unit }.read(tokens);
    }
    let dependencies = dependencies();
    let digest = |names: &BTreeSet<&str>| {
        let mut hash = Sha256::new_with_prefix(&dependencies);
        names.iter().for_each(|name| hash.update(units[*name].code.clone().finalize()));
        hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    };
    let kinds = units.keys().filter_map(|name| {
        let reached = reached_from(name, &units);
        Some((name.strip_prefix("stages::")?, digest(&reached), reached))
    });
    let rows: Vec<_> = kinds
        .map(|(kind, digest, reached)| format!("({kind:?}, {digest:?}, &{:?})", Vec::from_iter(reached)))
        .collect();
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("code.rs"), format!("[{}]", rows.join(",\n"))).unwrap();
    println!("cargo::rustc-env=FLOWTUNE_SOURCE={}", digest(&units.keys().map(String::as_str).collect()));
}

fn sources(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { BTreeSet::from([path]) });
    let is_test = |path: &Path| path.iter().any(|part| part == "tests" || part == "tests.rs");
    below
        .filter(|path| path.is_file() && path.extension().is_some_and(|extension| extension == "rs") && !is_test(path))
        .collect()
}

fn unit_of(module: &[&str]) -> String {
    module[..module.len().min(if module.first() == Some(&"stages") { 2 } else { 1 })].join("::")
}

/// The name and version of every locked package but this one, whose own version changes no result.
fn dependencies() -> String {
    let lock = fs::read_to_string("Cargo.lock").unwrap().replace('\r', "");
    let packages = lock.split("[[package]]\n").filter(|package| package.contains("\nsource = "));
    packages.flat_map(|package| package.lines().take(2)).collect()
}

fn reached_from<'a>(start: &'a str, units: &'a BTreeMap<String, Unit>) -> BTreeSet<&'a str> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(name) = pending.pop() {
        if matches!(name, "engine" | "cli" | "main") || !reached.insert(name) {
            continue;
        }
        for target in &units[name].reaches {
            match target.as_str() {
                known if units.contains_key(known) => pending.push(known),
                // An item of stages/mod.rs itself.
                item if item.starts_with("stages::") && item != "stages::*" => pending.push("stages"),
                // A glob or an exported macro could be anything.
                _ => pending.extend(units.keys().map(String::as_str)),
            }
        }
    }
    reached
}

struct Reader<'a> {
    file: &'a Path,
    module: &'a [&'a str],
    unit: &'a mut Unit,
}

impl Reader<'_> {
    fn read(&mut self, stream: TokenStream) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let mut rest = &tokens[..];
        while let Some(token) = rest.first() {
            if let Some(count) = self.ignored(rest) {
                rest = &rest[count..];
                continue;
            }
            if let TokenTree::Group(group) = token {
                self.unit.code.update(format!("{:?} ", group.delimiter()));
                self.read(group.stream());
                self.unit.code.update("end ");
            } else {
                let word = token.to_string();
                self.unit.code.update(format!("{word} "));
                match (word.as_str(), rest.get(2)) {
                    ("include_str" | "include_bytes" | "include", Some(TokenTree::Group(path))) => {
                        self.include(path.stream())
                    }
                    ("crate" | "super", _) if is(rest, 1, ":") => {
                        self.follow(self.module.iter().map(|part| part.to_string()).collect(), rest)
                    }
                    // In stages/mod.rs, a path can start with a stage's module.
                    (_, _) if self.module == ["stages"] && is(rest, 1, ":") => {
                        self.unit.reaches.insert(format!("stages::{word}"));
                    }
                    _ => {}
                }
                // The later words of `super::super::` are not paths of their own.
                while word == "super" && is(rest, 3, "super") {
                    rest = &rest[3..];
                }
            }
            rest = &rest[1..];
        }
    }

    /// How many tokens at the start are a doc comment, a test item, or the list of kinds.
    fn ignored(&self, tokens: &[TokenTree]) -> Option<usize> {
        let item_length = || {
            let ends = |token: &TokenTree| match token {
                TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
                other => other.to_string() == ";",
            };
            tokens.iter().position(ends).map(|end| end + 1)
        };
        let lists_kinds = |at| is(tokens, at, "mod") || (is(tokens, at, "const") && is(tokens, at + 1, "KINDS"));
        if self.module == ["stages"] && (lists_kinds(0) || (is(tokens, 0, "pub") && lists_kinds(1))) {
            return item_length();
        }
        let attribute = is(tokens, 0, "#").then(|| 1 + usize::from(is(tokens, 1, "!")))?;
        let TokenTree::Group(group) = tokens.get(attribute)? else { return None };
        let text = group.stream().to_string().replace(' ', "");
        // On a field or a statement the end is harder to find, and keeping too much is the safe side.
        let is_item = ["mod", "use", "fn", "impl"]
            .iter()
            .any(|word| is(tokens, 2, word) || (is(tokens, 2, "pub") && is(tokens, 3, word)));
        if text == "cfg(test)" && is_item { item_length() } else { text.starts_with("doc=").then_some(attribute + 1) }
    }

    /// Notes the units that a path, or a tree of them in braces, leads to from the module `at`.
    fn follow(&mut self, mut at: Vec<String>, path: &[TokenTree]) {
        match path.first() {
            Some(TokenTree::Group(tree)) => {
                let branches: Vec<TokenTree> = tree.stream().into_iter().collect();
                let branches = branches.split(|token| token.to_string() == ",").filter(|branch| !branch.is_empty());
                return branches.for_each(|branch| self.follow(at.clone(), branch));
            }
            Some(word) => match word.to_string().as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => at.extend((at == ["stages"]).then(|| "*".into())),
                name => at.push(name.into()),
            },
            None => return,
        }
        if is(path, 1, ":") && path.len() > 3 {
            return self.follow(at, &path[3..]);
        }
        // Under a bare `stages`, any stage can be named later.
        at.extend((at == ["stages"]).then(|| "*".into()));
        self.unit.reaches.insert(unit_of(&at.iter().map(String::as_str).collect::<Vec<_>>()));
    }

    fn include(&mut self, argument: TokenStream) {
        let literal = argument.to_string();
        let Some(relative) = literal.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
            return assert!(
                self.module[0] == "engine",
                "{}: include a plain relative path, so that it can be digested",
                self.file.display()
            );
        };
        let path = self.file.with_file_name(relative);
        println!("cargo::rerun-if-changed={}", path.display());
        self.unit.code.update(fs::read(path).unwrap_or_default());
    }
}

fn is(tokens: &[TokenTree], index: usize, text: &str) -> bool {
    match tokens.get(index) {
        Some(TokenTree::Ident(word)) => word == text,
        Some(TokenTree::Punct(mark)) => text.chars().eq([mark.as_char()]),
        _ => false,
    }
}
