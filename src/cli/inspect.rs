//! `flowtune show PATH`: what raw files hold, and an `ingest` stage that reads them.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::text;
use crate::engine::{Problem, expand};
use crate::fields::{Geometry, Layout};
use crate::formats::{self, Collection, NamedFile, Suggestion};

const MAX_ARRAYS: usize = 40;

/// All but the stage is printed as comments, so that the whole output is a pipeline file.
pub fn inspect(out: &mut dyn Write, path: &Path) -> Result<()> {
    let mistake = |error: anyhow::Error| Problem::new(format!("{error:#}"));
    let pattern = path.to_str().context("the path is not UTF-8").map_err(mistake)?;
    let (files, Suggestion { listing, request, guessed }) = look(pattern).map_err(mistake)?;
    let rows =
        listing.iter().take(MAX_ARRAYS).map(|one| [plain(&one.name), format!("{:?}", one.shape), plain(&one.kind)]);
    if !listing.is_empty() {
        writeln!(out, "# {} holds", plain(&files[0].name))?;
        text::columns(out, "#   ", &rows.collect::<Vec<_>>())?;
        writeln!(out, "{}#", if listing.len() > MAX_ARRAYS { "#   and more\n" } else { "" })?;
    }
    let collection = Collection::survey(files, &request).map_err(mistake)?;
    let (frames, runs) = (text::count(collection.frames(), "frame"), collection.trajectories());
    let runs = if runs == 1 { "1 trajectory".to_owned() } else { format!("{runs} trajectories") };
    writeln!(
        out,
        "# As {}, the stage below reads {frames} in {runs}, on {}:",
        collection.format(),
        place(collection.layout())
    )?;
    let variables = collection.layout().variables.iter().map(|variable| {
        let units = variable.units.iter().map(|units| format!(" in {}", plain(units)));
        [plain(&variable.channel_names().join(", ")), variable.role.name().to_owned() + &units.collect::<String>()]
    });
    text::columns(out, "#   ", &variables.collect::<Vec<_>>())?;
    collection.notes().iter().try_for_each(|note| writeln!(out, "# Note: {}", plain(note)))?;

    // Absolute, so that the stage works wherever its pipeline file is.
    let path = if pattern.starts_with("~/") { path.to_owned() } else { std::path::absolute(path)? };
    writeln!(out, "\n[stages.data]\nkind = \"ingest\"\npath = {}", toml::Value::from(&*path.to_string_lossy()))?;
    let defaults = toml::Table::try_from(formats::Request::default())?;
    for (key, value) in toml::Table::try_from(request)?.iter().filter(|(key, value)| defaults.get(*key) != Some(value))
    {
        let doubt = match key.as_str() {
            "axes" if guessed => "  # a guess from the shape: check it",
            "missing" => "  # a guess from the values: check it",
            _ => "",
        };
        writeln!(out, "{key} = {value}{doubt}")?;
    }
    Ok(())
}

fn look(pattern: &str) -> Result<(Vec<NamedFile>, Suggestion)> {
    let matches = expand(&std::env::current_dir()?, pattern, false)?;
    ensure!(!matches.is_empty(), "no file matches `{pattern}`");
    let is_pipeline = matches[0].path.extension().is_some_and(|extension| extension == "toml");
    ensure!(!is_pipeline, "name the stage to show: flowtune show {pattern} STAGE");
    let files =
        formats::with_catalog(matches.into_iter().map(|file| NamedFile { name: file.name, path: file.path }).collect());
    let suggestion = formats::suggest(&files)?;
    Ok((files, suggestion))
}

fn place(layout: &Layout) -> String {
    match &layout.geometry {
        Geometry::Particles(count) => text::count(*count, "particle"),
        Geometry::Grid(axes) => {
            let lengths: Vec<_> = axes.iter().map(|axis| format!("{} = {}", axis.name, axis.size)).collect();
            format!("a grid of {}", lengths.join(", "))
        }
    }
}

/// A file's own text cannot end a comment, or steer the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
