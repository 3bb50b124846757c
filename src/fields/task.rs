//! What is to be forecast from what. It is stored with the windows, and with each model trained on them.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::geometry::Geometry;
use super::layout::Layout;
use super::normalisation::Channel;
use super::split::Stretch;
use super::store::Fields;
use super::variable::{Role, Variable};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub history: usize,
    pub horizon: usize,
    /// That of the first training data.
    pub geometry: Geometry,
    /// The shape of training tiles, if training does not see the whole grid.
    pub tile: Option<Vec<usize>>,
    pub state: Vec<Channel>,
    pub forcing: Vec<Channel>,
    pub statics: Vec<Channel>,
    pub parameters: Vec<Channel>,
    pub source: Origin,
    /// In a model that began on other data, the axes whose position it was built to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position_inputs: Option<Vec<usize>>,
}

/// How the first training data was read and timed, so that a saved model can read new data alike.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Those of `ingest`.
    pub settings: serde_json::Value,
    pub time_units: Option<String>,
    pub time_step: f64,
}

impl Origin {
    /// `stretch` holds a window, and so two frames or more.
    pub fn of(fields: &Fields, stretch: &Stretch) -> Self {
        let frames = &fields.frames[stretch.trajectory][stretch.steps.clone()];
        let time_step = (frames[frames.len() - 1].time - frames[0].time) / (frames.len() - 1) as f64;
        Self { settings: fields.settings.clone(), time_units: fields.layout.time_units.clone(), time_step }
    }
}

impl Task {
    pub fn channels(&self, role: Role) -> &[Channel] {
        match role {
            Role::State => &self.state,
            Role::Forcing => &self.forcing,
            Role::Static => &self.statics,
            Role::Parameter => &self.parameters,
        }
    }

    /// The geometry that the first training data's windows have.
    pub fn training_geometry(&self) -> Geometry {
        match &self.tile {
            Some(shape) => self.geometry.tile(&vec![0; shape.len()], shape),
            None => self.geometry.clone(),
        }
    }

    /// What a file of forecasts holds, where there is no input to say. Its times count from the forecast's start.
    pub fn forecast_layout(&self) -> Layout {
        let variable = |channels: &[Channel]| {
            let Channel { variable: name, units, bounds, .. } = &channels[0];
            let component = |channel: &Channel| channel.name.get(name.len() + 1..).map(str::to_owned);
            let components = channels.iter().filter_map(component).collect();
            Variable { units: units.clone(), bounds: *bounds, components, ..Variable::scalar(name, Role::State) }
        };
        let variables = self.state.chunk_by(|one, next| one.variable == next.variable).map(variable).collect();
        Layout { geometry: self.geometry.clone(), variables, time_units: None, simulated: false }
    }

    /// Makes every state variable but `targets` one that is only read.
    pub fn with_targets(mut self, targets: &[String]) -> Result<Self> {
        let chosen = Channel::chosen(&self.state, targets).context("`targets` is wrong")?;
        self.state.iter_mut().zip(chosen).for_each(|(channel, chosen)| channel.input_only = !chosen);
        Ok(self)
    }

    /// Marks as missing, in frames of `[.., channels]`, the state that is not forecast.
    pub fn hide_input_only(&self, frames: &mut [f32]) {
        for (first, _) in self.state.iter().enumerate().filter(|(_, channel)| channel.input_only) {
            frames[first..].iter_mut().step_by(self.state.len()).for_each(|value| *value = f32::NAN);
        }
    }

    /// Refuses windows that a model trained for this task could not read.
    pub fn accepts(&self, windows: &Self) -> Result<()> {
        let (ours, theirs) = (self.outline(), windows.outline());
        ensure!(ours == theirs, "the model was trained for {ours}, but the windows have {theirs}");
        Ok(())
    }

    /// Refuses windows that a model trained for this task could not go on learning from. Names may differ.
    pub fn transfers_to(&self, windows: &Self) -> Result<()> {
        let counts = |task: &Self| {
            let channels = Role::ALL.map(|role| {
                let names: Vec<_> = task.channels(role).iter().map(|channel| channel.name.as_str()).collect();
                (format!("{} channels", role.name()), names.len(), format!(" [{}]", names.join(", ")))
            });
            let frames = [("frames of history", task.history), ("frames to forecast", task.horizon)];
            frames.map(|(what, count)| (what.to_owned(), count, String::new())).into_iter().chain(channels)
        };
        let (ours, theirs) = (self.geometry.outline(), windows.geometry.outline());
        let mut misfits =
            Vec::from_iter((ours != theirs).then(|| format!("the model is for {ours}, and the windows have {theirs}")));
        for ((what, ours, our_names), (_, theirs, their_names)) in counts(self).zip(counts(windows)) {
            if ours != theirs {
                misfits.push(format!("{what}: the model has {ours}{our_names}, the windows {theirs}{their_names}"));
            }
        }
        ensure!(misfits.is_empty(), "{}", misfits.join("; "));
        Ok(())
    }

    fn outline(&self) -> String {
        let roles = Role::ALL.into_iter().filter(|&role| !self.channels(role).is_empty()).map(|role| {
            let name = |one: &Channel| format!("{}{}", one.name, if one.input_only { " (not forecast)" } else { "" });
            let names: Vec<_> = self.channels(role).iter().map(name).collect();
            format!("{} {}", role.name(), names.join(", "))
        });
        let roles = roles.collect::<Vec<_>>().join("; ");
        format!("history {} and horizon {} on {} ({roles})", self.history, self.horizon, self.geometry.outline())
    }
}
