//! A physical variable: its name, role, units and bounds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::encoding::Encoding;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Forecast.
    State,
    /// Varies in time and is known ahead.
    Forcing,
    /// One field for a trajectory, such as terrain.
    Static,
    /// One number for a trajectory, such as viscosity.
    Parameter,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::State, Self::Forcing, Self::Static, Self::Parameter];

    pub fn name(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Forcing => "forcing",
            Self::Static => "static",
            Self::Parameter => "parameter",
        }
    }

    pub fn varies_in_time(self) -> bool {
        matches!(self, Self::State | Self::Forcing)
    }
}

/// The values that are physically possible.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub role: Role,
    pub units: Option<String>,
    pub bounds: Bounds,
    /// Empty for a scalar. Components vary fastest; a vector's are named after the axes that they point along.
    pub components: Vec<String>,
    /// Whether the components are those of one vector or tensor, which share a scale, or unrelated channels.
    pub vector: bool,
    pub encoding: Encoding,
}

impl Variable {
    /// A scalar stored as f32, of which nothing else is known.
    pub fn scalar(name: &str, role: Role) -> Self {
        Self {
            name: name.to_owned(),
            role,
            units: None,
            bounds: Bounds::default(),
            components: Vec::new(),
            vector: false,
            encoding: Encoding::PLAIN,
        }
    }

    pub fn channels(&self) -> usize {
        self.components.len().max(1)
    }

    pub fn channel_names(&self) -> Vec<String> {
        if self.components.is_empty() {
            return vec![self.name.clone()];
        }
        self.components.iter().map(|component| format!("{}_{component}", self.name)).collect()
    }
}
