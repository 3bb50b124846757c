//! The truth and two forecasts, as they were shown. On disk: a line of JSON, then the three arrays as little-endian
//! f32. A pair's id is a digest of that file, so a choice can never come to mean other forecasts.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{FORMAT, Pick, make_folder, parse, sync_folder};
use crate::fields::{Geometry, Task, Windows};
use crate::tables::WindowRow;
use crate::tune::choices::Choice;

const DIGITS: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    format: u32,
    pub window: i64,
    pub geometry: Geometry,
    pub leads: usize,
    /// Each one's name and units.
    pub channels: Vec<(String, Option<String>)>,
}

/// The arrays are `[cells, leads, channels]`, in physical units.
pub struct Pair {
    pub id: String,
    pub setting: Setting,
    pub truth: Vec<f32>,
    pub left: Vec<f32>,
    pub right: Vec<f32>,
}

impl Setting {
    pub fn new(task: &Task, window: i64, geometry: Geometry) -> Self {
        let channels = task.state.iter().map(|channel| (channel.name.clone(), channel.units.clone())).collect();
        Self { format: FORMAT, window, geometry, leads: task.horizon, channels }
    }

    /// Refuses a task whose scorer could learn nothing from such a pair.
    pub fn suits(&self, task: &Task) -> Result<()> {
        let (own, asked) = (self.outline(), Self::new(task, 0, task.geometry.clone()).outline());
        ensure!(own == asked, "it shows {own}, but the windows have {asked}");
        Ok(())
    }

    fn outline(&self) -> String {
        let channel = |(name, units): &(String, Option<String>)| match units {
            Some(units) => format!("{name} in {units}"),
            None => name.clone(),
        };
        let channels: Vec<_> = self.channels.iter().map(channel).collect();
        format!("a horizon of {} on {} ({})", self.leads, self.geometry.outline(), channels.join(", "))
    }
}

impl Pair {
    pub const EXTENSION: &str = "pair";

    pub fn new(setting: Setting, truth: Vec<f32>, [left, right]: [&[f32]; 2]) -> Result<Self> {
        let pair = Self { id: String::new(), setting, truth, left: left.to_vec(), right: right.to_vec() };
        Ok(Self { id: id_of(&pair.encode()?), ..pair })
    }

    /// Whether the text has the form of an id, and so is safe in a path.
    pub fn is_id(text: &str) -> bool {
        let is_hex = |digits: &str| digits.chars().all(|digit| matches!(digit, '0'..='9' | 'a'..='f'));
        text.strip_prefix('p').is_some_and(|digits| digits.len() == DIGITS && is_hex(digits))
    }

    pub fn path(folder: &Path, id: &str) -> PathBuf {
        folder.join("pairs").join(id).with_extension(Self::EXTENSION)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let end = bytes.iter().position(|&byte| byte == b'\n').context("it is damaged")?;
            let (setting, id): (Setting, _) = (parse(&bytes[..end])?, id_of(&bytes));
            let values: Vec<_> = bytes[end + 1..].as_chunks().0.iter().map(|&one| f32::from_le_bytes(one)).collect();
            let sizes = setting.geometry.shape().into_iter().chain([setting.leads, setting.channels.len()]);
            let length = sizes.fold(1, usize::saturating_mul);
            let whole = length > 0 && values.len() == length.saturating_mul(3);
            ensure!(
                whole && path.file_stem() == Some(id.as_ref()),
                "it is damaged: its content is not what its name says"
            );
            let [truth, left, right] = [0, 1, 2].map(|array| values[array * length..][..length].to_vec());
            Ok(Self { id, setting, truth, left, right })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// When this returns, the pair is on the disk, and whole.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let (path, mut builder) = (Self::path(folder, &self.id), tempfile::Builder::new());
        let mut save = || {
            let pairs = path.with_file_name("");
            make_folder(&pairs)?;
            let mut file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(&pairs)?;
            file.write_all(&self.encode()?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            sync_folder(&pairs)
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Its window, if that is still among these and has the same truth.
    pub fn window<'a>(&self, windows: &'a Windows) -> Result<Option<&'a WindowRow>> {
        let Some(row) = windows.rows.iter().find(|row| row.window == self.setting.window) else { return Ok(None) };
        let same = |(now, then): (&f32, &f32)| now == then || now.is_nan() && then.is_nan();
        let truth = windows.truth(row)?;
        Ok((truth.len() == self.truth.len() && truth.iter().zip(&self.truth).all(same)).then_some(row))
    }

    /// `None` for a tie.
    pub fn choice(self, pick: Pick) -> Option<Choice<'static>> {
        let (winner, loser) = match pick {
            Pick::Left => (self.left.into(), self.right.into()),
            Pick::Right => (self.right.into(), self.left.into()),
            Pick::Tie => return None,
        };
        let Setting { window, geometry, .. } = self.setting;
        Some(Choice { window, shape: geometry.shape(), truth: self.truth, winner, loser })
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec(&self.setting)?;
        bytes.push(b'\n');
        bytes.extend([&self.truth, &self.left, &self.right].into_iter().flatten().flat_map(|one| one.to_le_bytes()));
        Ok(bytes)
    }
}

/// It starts with a letter, so that no spreadsheet takes it for a number.
fn id_of(bytes: &[u8]) -> String {
    format!("p{}", &blake3::hash(bytes).to_hex()[..DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::testing::{grid, task};

    #[test]
    fn a_file_of_format_1_is_read_and_any_damage_to_it_is_noticed() -> Result<()> {
        let head = r#"{"format":1,"window":-7,"geometry":{"grid":[{"name":"x","size":2,"coordinates":null,"boundary":"open"}]},"leads":1,"channels":[["u",null]]}"#;
        let values = [1.0, f32::NAN, 2.0, 3.0, 4.0, 5.0].map(f32::to_le_bytes).concat();
        let (bytes, folder) = ([head.as_bytes(), b"\n", &values].concat(), tempfile::tempdir()?);
        let setting = Setting::new(&task(&[2], 1, 1), -7, grid(&[2]));
        Pair::new(setting, vec![1.0, f32::NAN], [&[2.0, 3.0], &[4.0, 5.0]])?.save(folder.path())?;
        let path = Pair::path(folder.path(), &id_of(&bytes));
        assert_eq!(std::fs::read(&path)?, bytes);
        let choice = Pair::read(&path)?.choice(Pick::Right).unwrap();
        assert_eq!((choice.window, &*choice.winner, &*choice.loser), (-7, &[4.0, 5.0][..], &[2.0, 3.0][..]));

        for place in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped, &bytes[..place]] {
                std::fs::write(&path, damaged)?;
                assert!(Pair::read(&path).is_err(), "{place}");
            }
        }
        Ok(())
    }
}
