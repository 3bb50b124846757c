//! The list of backbones, as a pipeline file names them.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::backbone::{Backbone, Layout};
use crate::models::{egnn, fno, unet, vit};
use crate::tensor::Scope;

/// A kind of network and its sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Architecture {
    /// Fourier neural operator.
    Fno(fno::Settings),
    /// Convolutions at several scales, joined by skips.
    Unet(unet::Settings),
    /// Vision transformer.
    Vit(vit::Settings),
    /// Equivariant graph network, for particles.
    Egnn(egnn::Settings),
}

impl Default for Architecture {
    fn default() -> Self {
        Self::Fno(fno::Settings::default())
    }
}

impl Architecture {
    fn blueprint(&self) -> &dyn Blueprint {
        match self {
            Self::Fno(settings) => settings,
            Self::Unet(settings) => settings,
            Self::Vit(settings) => settings,
            Self::Egnn(settings) => settings,
        }
    }

    /// Refuses settings that are out of range, whatever the data.
    pub fn check(&self) -> Result<()> {
        self.blueprint().check()
    }

    /// The network over the parameters in `scope`, which gains those that it lacks.
    pub fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        self.check()?;
        layout.check()?;
        self.blueprint().build(layout, scope)
    }
}

/// A backbone's settings.
pub(super) trait Blueprint {
    fn check(&self) -> Result<()>;

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>>;
}

pub(super) fn within<T: PartialOrd + Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "`{name}` is {value}, but must be from {} to {}", range.start(), range.end());
    Ok(())
}
