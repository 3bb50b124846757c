//! The files that a stage's needs made.

use anyhow::{Context, Result, bail, ensure};

use crate::engine::{Input, Invalid};
use crate::formats::NamedFile;

/// Refuses a stage that has both a `path` and needs that make files, or neither, and a `select` that is no glob in them.
pub fn check(path: Option<&str>, select: Option<&str>, needs: &[&str]) -> Result<(), Invalid> {
    if path.is_some() == needs.contains(&"files") {
        return Err(Invalid::new("path", "this stage takes either a `path` or needs that make files"));
    }
    let Some(select) = select else { return Ok(()) };
    if path.is_some() {
        return Err(Invalid::new("select", "`select` is for a need's files: put the glob in `path`"));
    }
    glob::Pattern::new(select).map_err(|error| Invalid::new("select", error.to_string()))?;
    if select.split('/').any(|part| part == "..") {
        return Err(Invalid::new("select", "`select` cannot leave the need's folder"));
    }
    Ok(())
}

/// Those that match a glob, in natural order.
pub fn files(needs: &[&Input], select: &str) -> Result<Vec<NamedFile>> {
    let mut files = Vec::new();
    for folder in needs.iter().map(|need| need.path()) {
        let root = glob::Pattern::escape(folder.to_str().context("the path of the need's result is not UTF-8")?);
        for path in glob::glob(&format!("{root}/{select}"))? {
            let path = path?;
            if path.is_file() {
                files.push(NamedFile { name: path.strip_prefix(folder)?.to_string_lossy().into_owned(), path });
            }
        }
    }
    ensure!(!files.is_empty(), "no need has a file that matches `{select}`");
    files.sort_by(|a, b| natord::compare(&a.name, &b.name));
    if let Some(pair) = files.windows(2).find(|pair| pair[0].name == pair[1].name) {
        bail!("two needs have a file called {}: give them different names", pair[0].name);
    }
    Ok(files)
}
