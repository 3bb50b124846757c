//! A module imports only from the rows below its own.

use std::path::Path;

/// From the bottom up.
const ROWS: &[&[&str]] = &[
    &["tables"],
    &["tensor", "fields"],
    &["models", "metrics", "physics", "formats"],
    &["train"],
    &["engine", "tune", "report"],
    &["stages", "label"],
    &["cli"],
];

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

/// The top-level modules that a file names, whether from the crate's root or by climbing up to it.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    let code = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let climb = "super::".repeat(depth);
    let paths = code.flat_map(|line| {
        let climbed = line
            .split(&*climb)
            .skip(1)
            .filter(|path| ROWS.concat().iter().any(|one| path.starts_with(&format!("{one}::"))));
        line.split("crate::").skip(1).chain(climbed).collect::<Vec<_>>()
    });
    paths.map(|path| path.split(|letter: char| !letter.is_alphanumeric()).next().unwrap()).collect()
}

#[test]
fn every_import_points_down() {
    let (source, mut checked) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), 0);
    for file in glob::glob(&format!("{}/*/**/*.rs", source.display())).unwrap().map(Result::unwrap) {
        let relative = file.strip_prefix(&source).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap();
        let depth = relative.iter().filter(|part| *part != "mod.rs").count();
        let own = row(module).unwrap_or_else(|| panic!("give `{module}` a row, here and in docs/architecture.md"));
        for import in imports(&std::fs::read_to_string(&file).unwrap(), depth) {
            let allowed = import == module || module != "engine" && row(import).is_some_and(|row| row < own);
            assert!(allowed, "{} imports `{import}`; write one `use crate::` for each module", relative.display());
            checked += 1;
        }
    }
    assert!(checked > 500);
}

#[test]
fn the_search_finds_each_way_to_name_a_module() {
    let code = "use crate::tune::x;\n// crate::cli\nlet y = super::super::report::z(crate::{a, b});";
    assert_eq!(imports(code, 2), ["tune", "", "report"]);
}
