//! What is kept from training on purpose, to test on what a model has never seen: a range of a parameter, or a region.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::split::{Division, Splitter, Stretch, TEST, TRAIN};
use super::store::Fields;
use super::tile::Tile;
use super::variable::Role;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a need's name, { parameter = \"name\", min = 1, max = 2 }, or { region = { x = [0, 64] } }")]
pub enum HoldOut {
    /// All of one need.
    Need(String),
    /// The trajectories whose parameter is from `min` to `max`, both included. Either may be left out.
    Parameter { parameter: String, min: Option<f64>, max: Option<f64> },
    /// The cells from `[first, one past the last]` along some axes, in the test frames.
    Region { region: BTreeMap<String, [usize; 2]> },
}

impl Splitter<'_> {
    /// Sets apart what is held out, by the names of the splits, and divides the rest.
    pub fn split(&self, division: &Division, held: &BTreeMap<String, HoldOut>) -> Result<Vec<Stretch>> {
        let (mut rest, mut apart) = (self.whole(TRAIN)?, Vec::new());
        for (split, rule) in held {
            let mut taken = Vec::new();
            for stretch in std::mem::take(&mut rest) {
                let takes = rule.takes(self, stretch.trajectory).with_context(|| format!("in `hold_out.{split}`"))?;
                if takes { &mut taken } else { &mut rest }.push(stretch);
            }
            apart.extend(taken.into_iter().map(|stretch| Stretch { split: split.clone(), ..stretch }));
        }
        let mut usable: Vec<_> = rest.iter().map(|stretch| stretch.trajectory).collect();
        usable.dedup();
        let mut stretches = if usable.is_empty() { Vec::new() } else { self.divide(usable, division)? };

        let mut area = Tile::whole(&self.fields.layout.geometry.shape());
        for (split, rule) in held {
            let HoldOut::Region { region } = rule else { continue };
            let region = tile(self.fields, region).with_context(|| format!("in `hold_out.{split}`"))?;
            area = beside(&area, &region).with_context(|| format!("`hold_out.{split}` leaves no cells to train on"))?;
            let tested = stretches.iter().filter(|stretch| stretch.split == TEST);
            apart.extend(tested.map(|test| Stretch { split: split.clone(), area: region.clone(), ..test.clone() }));
        }
        stretches.iter_mut().for_each(|stretch| stretch.area = area.clone());
        stretches.extend(apart);
        Ok(stretches)
    }
}

impl HoldOut {
    fn takes(&self, splitter: &Splitter, trajectory: usize) -> Result<bool> {
        match self {
            Self::Need(need) => Ok(need == splitter.data),
            Self::Region { .. } => Ok(false),
            Self::Parameter { parameter, min, max } => {
                let variables = splitter.fields.layout.with_role(Role::Parameter);
                let names: Vec<_> = variables.flat_map(|variable| variable.channel_names()).collect();
                let place = names.iter().position(|name| name == parameter).with_context(|| {
                    format!("`{}` has no parameter `{parameter}`, only [{}]", splitter.data, names.join(", "))
                })?;
                // In f32, as parameters are stored, so that 0.1 is within a range that ends at 0.1.
                let value = splitter.fields.read(Role::Parameter, trajectory, 0, &Tile::whole(&[1]))?[place];
                Ok(min.is_none_or(|min| value >= min as f32) && max.is_none_or(|max| value <= max as f32))
            }
        }
    }
}

fn tile(fields: &Fields, region: &BTreeMap<String, [usize; 2]>) -> Result<Tile> {
    let axes = fields.layout.geometry.axes()?;
    let mut tile = Tile::whole(&fields.layout.geometry.shape());
    for (name, &[start, end]) in region {
        let axis =
            axes.iter().position(|axis| axis.name == *name).with_context(|| format!("there is no axis `{name}`"))?;
        let size = axes[axis].size;
        ensure!(start < end && end <= size, "{name} = [{start}, {end}] is not a part of an axis of length {size}");
        (tile.origin[axis], tile.shape[axis]) = (start, end - start);
    }
    Ok(tile)
}

/// The largest box within `area` that has no cell of `region`.
fn beside(area: &Tile, region: &Tile) -> Option<Tile> {
    let sides = (0..area.shape.len()).flat_map(|axis| {
        let (start, end) = (area.origin[axis], area.origin[axis] + area.shape[axis]);
        [start..end.min(region.origin[axis]), start.max(region.origin[axis] + region.shape[axis])..end].map(|side| {
            let mut tile = area.clone();
            (tile.origin[axis], tile.shape[axis]) = (side.start, side.len());
            tile
        })
    });
    sides.filter(|tile| tile.cells() > 0).max_by_key(Tile::cells)
}
