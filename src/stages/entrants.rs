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
            let foreign = other.input.variant().iter().filter(|axis| !self.input.variant().contains(axis)).count();
            (foreign, other.training.shortfall(&self.training).is_some(), other.training.steps)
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
