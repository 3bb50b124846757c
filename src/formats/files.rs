//! Which of the files that the user points at hold data, and which others are opened with them.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::blastnet::Info;
use super::catalog::Catalog;
use super::nbody;
use super::request::Request;
use crate::fields::{TEST, TRAIN, VALIDATION};

/// A catalog, and the file that it was read from.
type PlacedCatalog = (PathBuf, Catalog);

const CATALOG: &str = "CATALOG.csv";
/// SEVIR keeps an event file at `data/vil/2019/` below its catalog.
const FOLDERS_TO_CATALOG: usize = 4;
/// What lies beside the data in a published folder.
const NOT_DATA: [&str; 6] = ["md", "txt", "yaml", "yml", "py", "ipynb"];

/// Files that are never looked into for a catalog or an index, which would cost every run a read of each.
const BINARY: [&str; 8] = ["h5", "hdf5", "nc", "mat", "npy", "npz", "pt", "dat"];

#[derive(Clone)]
pub struct NamedFile {
    pub path: PathBuf,
    /// What the tables and messages call it.
    pub name: String,
}

impl NamedFile {
    pub(super) fn failure(&self) -> String {
        format!("cannot ingest {}", self.name)
    }

    /// The split that a word in its name or folders says it belongs to.
    pub(super) fn named_split(&self) -> Option<&'static str> {
        self.name.split(|letter: char| !letter.is_alphabetic()).find_map(|word| match word.to_lowercase().as_str() {
            "train" | "training" => Some(TRAIN),
            "val" | "valid" | "validation" => Some(VALIDATION),
            "test" | "testing" => Some(TEST),
            _ => None,
        })
    }
}

/// The other files that reading `path` may open, some of which may be absent.
pub fn companions(path: &Path, request: &Request) -> Vec<PathBuf> {
    match extension(path).as_str() {
        _ if request.axes.is_some() => Vec::new(),
        "npy" => nbody::siblings(path),
        "h5" => catalog_above(path).into_iter().collect(),

        _ if Catalog::recognises(path) => match Catalog::read(path) {
            Ok(catalog) => event_files(&catalog, path).into_iter().map(|file| file.path).collect(),
            Err(_) => Vec::new(),
        },
        // What is wrong with a file is told when it is read.
        _ => Info::read(path).ok().flatten().map(|info| info.files()).unwrap_or_default(),
    }
}

/// The user's own files, and the catalog that lies above them unless one is among them.
pub fn with_catalog(mut files: Vec<NamedFile>) -> Vec<NamedFile> {
    let above = files.first().and_then(|first| catalog_above(&first.path)).filter(|path| Catalog::recognises(path));
    let named = || files.iter().any(|file| extension(&file.path) == "csv");
    files.extend(above.filter(|_| !named()).map(|path| NamedFile { path, name: CATALOG.into() }));
    files
}

/// The catalog of the SEVIR tree in which a file lies.
fn catalog_above(path: &Path) -> Option<PathBuf> {
    let places = path.ancestors().skip(1).take(FOLDERS_TO_CATALOG).map(|folder| folder.join(CATALOG));
    places.filter(|_| extension(path) == "h5").find(|place| place.is_file())
}

/// Sets apart the files that only serve others: a catalog, which alone stands for all that it lists; BLASTNet's
/// arrays; the velocities and charges of particles; and notes.
pub(super) fn sort_out(
    mut files: Vec<NamedFile>,
    request: &Request,
) -> Result<(Vec<NamedFile>, Option<PlacedCatalog>)> {
    let is_note = |file: &NamedFile| NOT_DATA.contains(&extension(&file.path).as_str());
    if !files.iter().all(is_note) {
        files.retain(|file| !is_note(file));
    }
    if request.axes.is_some() {
        return Ok((files, None));
    }
    let serving: HashSet<_> = files.iter().flat_map(|file| nbody::siblings(&file.path)).collect();
    let is_info =
        |file: &NamedFile| extension(&file.path) == "json" && matches!(Info::read(&file.path), Ok(Some(_)) | Err(_));
    let cases: Vec<_> = files.iter().filter(|file| is_info(file)).map(|file| file.path.with_file_name("")).collect();
    files.retain(|file| {
        !serving.contains(&file.path) && (!cases.iter().any(|case| file.path.starts_with(case)) || is_info(file))
    });

    let is_catalog = |file: &mut NamedFile| Catalog::recognises(&file.path);
    let catalogs: Vec<_> = files.extract_if(.., is_catalog).collect();
    let Some(own) = catalogs.first() else { return Ok((files, None)) };
    ensure!(catalogs.len() == 1, "{} and {} are both catalogs: choose one", own.name, catalogs[1].name);
    let catalog = Catalog::read(&own.path).with_context(|| own.failure())?;
    if files.is_empty() {
        files = event_files(&catalog, &own.path);
        let first =
            catalog.radar_files().first().copied().with_context(|| format!("{} lists no radar files", own.name))?;
        ensure!(
            !files.is_empty(),
            "{}: it is SEVIR's catalog, and none of its radar files, such as data/{first}, is beside it",
            own.failure()
        );
    }
    Ok((files, Some((own.path.clone(), catalog))))
}

/// The radar files that lie where the catalog says, or beside it.
fn event_files(catalog: &Catalog, path: &Path) -> Vec<NamedFile> {
    let find = |name: &str| {
        let places = [format!("data/{name}"), name.to_owned(), name.rsplit('/').next()?.to_owned()];
        let file = |name: String| Some(NamedFile { path: below(path.parent()?, &name).ok()?, name });
        places.into_iter().filter_map(file).find(|file| file.path.is_file())
    };
    catalog.radar_files().into_iter().filter_map(find).collect()
}

/// The file that another names, which must lie within its folder.
pub(super) fn below(folder: &Path, name: &str) -> Result<PathBuf> {
    let name = name.trim().replace('\\', "/");
    let parts: PathBuf = Path::new(&name).components().filter(|part| *part != Component::CurDir).collect();
    ensure!(parts.components().all(|part| matches!(part, Component::Normal(_))), "{name} is outside its folder");
    Ok(folder.join(parts))
}

pub(super) fn may_be_text(path: &Path) -> bool {
    !BINARY.contains(&extension(path).as_str())
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
