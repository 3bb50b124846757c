//! Drops training windows in which nothing happens, such as radar tiles without rain.

use anyhow::Result;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::split::TRAIN;
use super::store::Fields;
use super::tile::Tile;
use super::variable::Role;
use crate::tables::WindowRow;

/// A window is dry unless `share` of its cells are above `above` in the first channel of its last frame of history.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Dry {
    /// In physical units.
    pub above: f64,
    pub share: f64,
}

impl Default for Dry {
    fn default() -> Self {
        Self { above: 0.0, share: 0.01 }
    }
}

impl Dry {
    /// The targets are not looked at: choosing by them would teach a model that rain always comes.
    pub fn drop_from(&self, windows: Vec<WindowRow>, fields: &Fields, history: usize) -> Result<Vec<WindowRow>> {
        let keep = |window: WindowRow| {
            if window.split != TRAIN {
                return Ok(Some(window));
            }
            let tile = Tile { origin: window.origin.clone(), shape: window.shape.clone() };
            let values = fields.read(Role::State, window.trajectory, window.start + history - 1, &tile)?;
            let first = values.iter().step_by(values.len() / tile.cells());
            let wet = first.filter(|&&value| value > self.above as f32).count();
            Ok((wet as f64 >= self.share * tile.cells() as f64).then_some(window))
        };
        windows.into_par_iter().map(keep).filter_map(Result::transpose).collect()
    }
}
