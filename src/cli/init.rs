//! `flowtune init NAME`: a built-in pipeline, written into the working directory.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use include_dir::{Dir, include_dir};

use super::text;
use crate::engine::{Problem, pipeline_schema};
use crate::stages::KINDS;

static PIPELINES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
const SCHEMA: &str = "flowtune.schema.json";

#[derive(Args)]
pub struct Init {
    /// The pipeline, such as rbc [default: list them]
    name: Option<String>,
}

impl Init {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let Some(name) = self.name else {
            let rows: Vec<_> = names().map(|name| Ok([name.to_owned(), summary(name)?])).collect::<Result<_>>()?;
            return Ok(text::columns(out, "", &rows)?);
        };
        let name = name.strip_suffix(".toml").unwrap_or(&name).to_lowercase();
        if !names().any(|known| known == name) {
            bail!(Problem::new(format!("there is no built-in pipeline `{name}`")).suggest(&name, names()));
        }
        let mut absent = Vec::new();
        for (path, text) in with_ancestors(format!("{name}.toml").into())? {
            match std::fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => absent.push((path, text)),
                Ok(there) if there == text.as_bytes() => {}
                _ => bail!(
                    Problem::new(format!("{} is there already, and is not the built-in one", path.display()))
                        .help("nothing was written: move it aside, or work in another folder")
                ),
            }
        }
        absent.push((SCHEMA.into(), format!("{:#}\n", pipeline_schema(KINDS))));
        for (path, text) in absent {
            std::fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| std::fs::write(&path, text))
                .with_context(|| format!("cannot write {}", path.display()))?;
            writeln!(out, "Wrote {}", path.display())?;
        }
        Ok(writeln!(out, "Its comments say what it needs. To start it: flowtune run {name}.toml")?)
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    PIPELINES.files().filter_map(|file| file.path().to_str()?.strip_suffix(".toml"))
}

fn built_in(path: &Path) -> Result<&'static str> {
    let text = PIPELINES.get_file(path).and_then(|file| file.contents_utf8());
    text.with_context(|| format!("{} is not built in", path.display()))
}

/// The first sentence of its opening comment.
fn summary(name: &str) -> Result<String> {
    let lines = built_in(format!("{name}.toml").as_ref())?.lines().map_while(|line| line.strip_prefix("# "));
    let comment = lines.collect::<Vec<_>>().join(" ");
    let end = comment.match_indices(". ").map(|(at, _)| at).find(|&at| !comment[..at].ends_with("et al"));
    Ok(comment[..end.map_or(comment.len(), |at| at + 1)].to_owned())
}

/// A pipeline and those that it extends, as they read outside a checkout, where `data` is beside them.
fn with_ancestors(path: PathBuf) -> Result<Vec<(PathBuf, String)>> {
    let text = built_in(&path)?;
    let parent =
        text.parse::<toml::Table>()?.get("extends").and_then(|parent| Some(path.with_file_name(parent.as_str()?)));
    let up = "../".repeat(path.components().count() - 1);
    let text = format!("#:schema ./{up}{SCHEMA}\n{}", text.replace("\"../", "\""));
    Ok([vec![(path, text)], parent.map(with_ancestors).transpose()?.unwrap_or_default()].concat())
}
