//! The models among an evaluation's needs: which is whose control, and what is said of each.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::needs;
use crate::engine::{Input, Job};
use crate::fields::Windows;
use crate::metrics::{Control, TRUTH};
use crate::models::{Model, Training};
use crate::physics::Law;
use crate::tables::ModelRow;

pub const PERSISTENCE: &str = "persistence";

pub struct Entrant<'a> {
    pub input: &'a Input,
    pub model: Model,
    pub training: Training,
    pub law: Option<Law>,
}

impl<'a> Entrant<'a> {
    pub fn load(job: &Job, input: &'a Input, windows: &Windows) -> Result<Self> {
        ensure!(
            ![PERSISTENCE, TRUTH].contains(&input.name()),
            "the tables keep the name `{}` for themselves: rename that stage",
            input.name()
        );
        let model = needs::model(job, input, windows)?;
        let law = model.card.equation().map(Law::deserialize).transpose()?;
        Ok(Self {
            input,
            law,
            training: model.card.lineage.last().context("the model was never trained")?.clone(),
            model,
        })
    }

    /// Of the models that went on from the same base with MSE alone: in a sweep its own variant, and then the fair one
    /// that trained least.
    pub fn control(&self, all: &'a [Self]) -> Control<'a> {
        let preference = |other: &&Self| {
            (self.distance(other), other.training.shortfall(&self.training).is_some(), other.training.steps)
        };
        let Some(control) =
            all.iter().filter(|other| other.training.is_control_of(&self.training)).min_by_key(preference)
        else {
            return Control::Lacking(
                "it has no control, a `pretrain` stage that goes on from the same base".to_owned(),
            );
        };
        match control.training.shortfall(&self.training) {
            Some(shortfall) => Control::Lacking(format!("{} {shortfall}", control.input.name())),
            None => Control::Fair(control.input.name()),
        }
    }

    /// The best fixed transform of the same base, for the same metric.
    pub fn yardstick(&self, all: &'a [Self]) -> Option<&'a str> {
        let alike = |Training { from, tuned_for, .. }: &Training| {
            (from, tuned_for) == (&self.training.from, &self.training.tuned_for)
        };
        let yardsticks = all.iter().filter(|other| other.training.is_fixed_transform() && alike(&other.training));
        yardsticks.min_by_key(|other| self.distance(other)).map(|other| other.input.name())
    }

    /// In a sweep, the axes along which the other is a variant that this is not.
    fn distance(&self, other: &Self) -> usize {
        other.input.variant().iter().filter(|axis| !self.input.variant().contains(axis)).count()
    }

    pub fn row(&self, all: &[Self], simulated: bool) -> ModelRow {
        let Training { method, steps, batch, ref from, ref form, .. } = self.training;
        ModelRow {
            model: self.input.name().to_owned(),
            architecture: serde_json::json!(self.model.card.architecture)["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            parameters: self.model.parameters.count(),
            method: form.as_ref().map_or(method.name().to_owned(), |form| format!("{} ({form})", method.name())),
            steps,
            batch,
            parent: all.iter().find(|other| other.model.digest == *from).map(|parent| parent.input.name().to_owned()),
            simulated,
        }
    }
}
