//! The models among an evaluation's needs: which is whose control, and what is said of each.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::needs;
use crate::engine::{Input, Job};
use crate::fields::Windows;
use crate::metrics::{Control, TRUTH};
use crate::models::{Architecture, Model, Training};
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
    /// that trained least. An imported model cannot be trained, and so is its own control.
    pub fn control(&self, all: &'a [Self]) -> Control<'a> {
        if self.model.card.imported.is_some() {
            let parent = all.iter().find(|other| other.model.digest == self.training.from);
            let lacking =
                || Control::Lacking("the imported model that it was tuned from is not among the needs".to_owned());
            return parent.map_or_else(lacking, |parent| Control::Fair(parent.input.name()));
        }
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
            architecture: self.model.card.architecture.as_ref().map_or("imported".to_owned(), Architecture::name),
            parameters: self.model.parameters.count(),
            method: form.as_ref().map_or(method.name().to_owned(), |form| format!("{} ({form})", method.name())),
            steps,
            batch,
            parent: all.iter().find(|other| other.model.digest == *from).map(|parent| parent.input.name().to_owned()),
            simulated,
        }
    }
}
