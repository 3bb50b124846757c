//! What a set of fields holds, as stored in `fields.json`.

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::geometry::Geometry;
use super::shard::ShardColumn;
use super::variable::{Role, Variable};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub geometry: Geometry,
    pub variables: Vec<Variable>,
    /// Such as `seconds since 1970-01-01`, where known.
    pub time_units: Option<String>,
    /// Whether the data came from one of flowtune's own solvers, which reports must say.
    pub simulated: bool,
}

impl Layout {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(move |variable| variable.role == role)
    }

    pub fn channels(&self, role: Role) -> usize {
        self.with_role(role).map(Variable::channels).sum()
    }

    /// A time for messages: a date, if it is one.
    pub fn spell_time(&self, time: f64) -> String {
        let is_date = self.time_units == Some(Calendar::Standard.units());
        let date = jiff::Timestamp::from_second(time as i64).ok().filter(|_| is_date);
        date.map_or_else(|| time.to_string(), |date| date.to_string())
    }

    /// The variables stored with each frame if `in_time`, else those stored once for a trajectory.
    pub fn stored(&self, in_time: bool) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(move |variable| variable.role.varies_in_time() == in_time)
    }

    /// The spatial shape of one of the variables: none for a parameter.
    pub fn shape_of(&self, variable: &Variable) -> Vec<usize> {
        if variable.role == Role::Parameter { Vec::new() } else { self.geometry.shape() }
    }

    pub(super) fn columns(&self, in_time: bool) -> Vec<ShardColumn> {
        let column = |variable: &Variable| {
            let mut shape = self.shape_of(variable);
            shape.push(variable.channels());
            ShardColumn { name: variable.name.clone(), shape, encoding: variable.encoding }
        };
        self.stored(in_time).map(column).collect()
    }
}

/// What a source says of how a trajectory is to be split.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Given {
    /// The split that the data's authors put it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<String>,
    /// Those of one group share frames, and so must share a split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// The contents of `fields.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub format: u32,
    #[serde(flatten)]
    pub layout: Layout,
    /// How the raw files were read.
    pub settings: serde_json::Value,
    /// Each trajectory's name.
    pub trajectories: Vec<String>,
    /// One for each trajectory.
    pub given: Vec<Given>,
}

impl Description {
    pub const FILE: &str = "fields.json";
    pub const FORMAT: u32 = 1;
}
