//! People's choices between forecasts. They live in a folder of the user's, and depend on nothing in the cache:
//! `pairs/<id>.pair` holds what was shown, and `<judge>.jsonl` what one judge chose.

pub mod agreement;
mod log;
mod pair;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use log::Log;
pub use pair::{Pair, Setting};

/// The version of both kinds of file. A release reads every version up to its own.
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pick {
    Left,
    Right,
    Tie,
}

impl Pick {
    pub const ALL: [Self; 3] = [Self::Left, Self::Tie, Self::Right];

    pub fn name(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Right => "right",
            Self::Tie => "tie",
        }
    }

    /// From its name or its initial, in either case.
    pub fn parse(text: &str) -> Option<Self> {
        let names = |pick: &Self| [pick.name(), &pick.name()[..1]].iter().any(|name| name.eq_ignore_ascii_case(text));
        Self::ALL.into_iter().find(names)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Label {
    pub judge: String,
    pub pair: String,
    pub pick: Pick,
}

/// One judge is one name, however it is capitalised or spaced.
pub fn judge_name(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// Reads JSON that states its `format`, which is checked first: a later one may have other fields.
fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(json)?;
    ensure!(format <= FORMAT, "it has format {format}, from a later flowtune; this one reads up to {FORMAT}");
    Ok(serde_json::from_slice(json)?)
}

/// Makes a folder, and those above it, so that they outlast a power cut.
fn make_folder(folder: &Path) -> Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir() && !folder.as_os_str().is_empty()) else {
        return Ok(());
    };
    make_folder(parent)?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    sync_folder(parent)
}

fn sync_folder(folder: &Path) -> Result<()> {
    Ok(File::open(Path::new(".").join(folder))?.sync_all()?)
}
