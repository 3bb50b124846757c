//! The user's own files that a stage reads: finding them, hashing them, and noticing when they change.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;

use super::digest::{Digest, Stamp};
use super::disk;
use super::job::SourceFile;
use super::kind::{Action, Entry, Pattern};

const MAX_FILES: usize = 1_000_000;

#[derive(Default)]
pub struct Sources {
    /// Each pattern, and the folder that it starts from.
    patterns: Vec<(PathBuf, String)>,
    /// The parameter that holds each pattern, and the path that it spells.
    places: Vec<(&'static str, PathBuf)>,
    /// The matches, then their companions.
    files: Vec<SourceFile>,
    matches: usize,
}

/// A file's content, and the stamp that it had when it was hashed.
pub type Hashed = (Stamp, Digest);

/// Finds stages' files, once for all the stages that name the same ones.
#[derive(Default)]
pub struct Finder {
    found: HashMap<Digest, Arc<Sources>>,
}

impl Finder {
    /// Each pattern comes with the folders that it may start from; the first in which it matches is taken.
    pub fn find(
        &mut self,
        kind: &Entry,
        action: &dyn Action,
        searches: Vec<(Pattern, Vec<&Path>)>,
    ) -> Result<Arc<Sources>, (Pattern, anyhow::Error)> {
        if searches.is_empty() {
            return Ok(Arc::default());
        }
        // Which companions a file has may depend on the parameters.
        let parameters = action.parameters().ok().filter(|_| !kind.external);
        let texts: Vec<_> = searches.iter().map(|(pattern, bases)| (&pattern.text, format!("{bases:?}"))).collect();
        let search = Digest::of(&(kind.name, parameters, texts));
        if let Some(sources) = self.found.get(&search) {
            return Ok(sources.clone());
        }
        let (mut sources, mut companions, mut seen) = (Sources::default(), Vec::new(), HashSet::new());
        for (pattern, bases) in searches {
            let mut add = || -> Result<()> {
                let (base, files) = first_match(&bases, &pattern, kind.external)?;
                let (root, rest) = start(base, &pattern.text)?;
                sources.places.push((pattern.key, root.join(rest)));
                sources.patterns.push((base.into(), pattern.text.clone()));
                for file in files.into_iter().filter(|file| seen.insert(file.path.clone())) {
                    for path in action.opens(&file.path)? {
                        ensure!(path.is_file(), "{} needs {}, which is missing", file.name, path.display());
                        let name =
                            Path::new(&file.name).with_file_name(disk::relative(&file.path.with_file_name(""), &path));
                        companions.push(SourceFile { name: name.to_string_lossy().into(), path });
                    }
                    sources.files.push(file);
                }
                Ok(())
            };
            add().map_err(|error| (pattern.clone(), error))?;
        }
        tell_apart(&mut sources.files);
        sources.matches = sources.files.len();
        sources.files.extend(companions.into_iter().filter(|file| seen.insert(file.path.clone())));
        Ok(self.found.entry(search).or_insert(Arc::new(sources)).clone())
    }
}

fn first_match<'a>(bases: &[&'a Path], pattern: &Pattern, hidden: bool) -> Result<(&'a Path, Vec<SourceFile>)> {
    let (optional, pattern) = (pattern.optional, &pattern.text);
    for base in bases {
        let files = expand(base, pattern, hidden)?;
        if !files.is_empty() {
            return Ok((base, files));
        }
    }
    if let Some(base) = bases.last().filter(|_| optional) {
        return Ok((base, Vec::new()));
    }
    let mut folders: Vec<_> = bases.iter().map(|base| base.display().to_string()).collect();
    folders.dedup();
    let from = if pattern.starts_with(['/', '~']) { String::new() } else { format!(" in {}", folders.join(" or ")) };
    bail!("no file matches `{pattern}`{from}")
}

/// The folder that a pattern starts from, and the rest of it.
fn start<'a>(base: &Path, pattern: &'a str) -> Result<(PathBuf, &'a Path)> {
    Ok(match pattern.strip_prefix("~/") {
        Some(rest) => (std::env::home_dir().context("there is no home folder for `~`")?, Path::new(rest)),
        None => (base.to_owned(), Path::new(pattern)),
    })
}

/// The files that a path, folder or glob stands for, in natural order. `hidden` takes a folder's dot files too.
pub fn expand(base: &Path, pattern: &str, hidden: bool) -> Result<Vec<SourceFile>> {
    ensure!(!pattern.is_empty(), "the path is empty");
    let (mut root, pattern) = start(base, pattern)?;
    let mut pending = vec![root.join(pattern)];
    if pending[0].exists() {
        root = if pending[0].is_dir() { pending[0].clone() } else { pending[0].with_file_name("") };
    } else {
        let is_fixed = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
        let fixed: PathBuf = pattern.components().take_while(is_fixed).collect();
        root.push(&fixed);
        let glob = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(pattern.strip_prefix(&fixed)?);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches =
            glob::glob_with(&glob.to_string_lossy(), options).map_err(|error| anyhow!("bad glob: {}", error.msg))?;
        pending = matches.take(MAX_FILES + 1).collect::<Result<_, _>>()?;
    }
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        if file.is_dir() {
            let shown = |entry: &PathBuf| hidden || !disk::name(entry).starts_with('.');
            pending.extend(disk::list(&path)?.into_iter().filter(shown));
        } else {
            ensure!(file.is_file(), "{} is not an ordinary file", path.display());
            files.push(SourceFile { name: disk::relative(&root, &path).to_string_lossy().into(), path });
        }
        ensure!(files.len() + pending.len() <= MAX_FILES, "it is past the limit of {MAX_FILES} files");
    }
    // This cheap order is nearly natural for numbered files, which spares the slow comparison most of its work.
    files.sort_unstable_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    files.sort_by(|a, b| natord::compare(&a.name, &b.name).then_with(|| a.name.cmp(&b.name)));
    Ok(files)
}

/// If two patterns gave two files one name, names all from the folder that they share.
fn tell_apart(files: &mut [SourceFile]) {
    if files.iter().map(|file| &file.name).collect::<HashSet<_>>().len() < files.len() {
        let shared = files[0].path.ancestors().find(|folder| files.iter().all(|file| file.path.starts_with(folder)));
        let shared = shared.unwrap_or(Path::new("/")).to_owned();
        files.iter_mut().for_each(|file| file.name = disk::relative(&shared, &file.path).to_string_lossy().into());
    }
}

impl Sources {
    pub fn matches(&self) -> &[SourceFile] {
        &self.files[..self.matches]
    }

    pub fn place_of(&self, key: &str) -> Option<&Path> {
        self.places.iter().find(|place| place.0 == key).map(|place| place.1.as_path())
    }

    pub fn all(&self) -> &[SourceFile] {
        &self.files
    }

    /// Names the place where digests of these files are remembered between runs.
    pub fn identity(&self) -> Digest {
        Digest::of(&format!("{:?}", self.patterns))
    }

    /// Hashes the files whose stamps are not among the known ones.
    pub fn hash(&self, known: &[Hashed]) -> Result<Vec<Hashed>> {
        let stamps = self.files.iter().map(|file| Stamp::read(&file.path)).collect::<Result<Vec<_>>>()?;
        if stamps.iter().eq(known.iter().map(|hashed| &hashed.0)) {
            return Ok(known.to_vec());
        }
        let known: HashMap<Stamp, Digest> = known.iter().copied().collect();
        let new = stamps.iter().filter(|stamp| !known.contains_key(stamp));
        std::thread::sleep(new.map(Stamp::unsettled_for).max().unwrap_or_default());
        let hash = |(file, &stamp): (&SourceFile, &Stamp)| {
            if let Some(&digest) = known.get(&stamp) {
                return Ok((stamp, digest));
            }
            ensure!(!super::interrupt::arrived(), "interrupted");
            let digest = Digest::of_file(&file.path)?;
            ensure!(
                Stamp::read(&file.path)?.written == stamp.written,
                "{} changed while it was being read",
                file.path.display()
            );
            Ok((stamp, digest))
        };
        self.files.par_iter().zip(&stamps).map(hash).collect()
    }

    /// A file that the patterns match now and did not at first, which another program's own glob would find.
    pub fn newcomer(&self) -> Result<Option<PathBuf>> {
        let known: HashSet<&Path> = self.files.iter().map(|file| file.path.as_path()).collect();
        for (base, pattern) in &self.patterns {
            if let Some(file) =
                expand(base, pattern, true)?.into_iter().find(|file| !known.contains(file.path.as_path()))
            {
                return Ok(Some(file.path));
            }
        }
        Ok(None)
    }
}
