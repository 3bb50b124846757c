//! A model's weights and card, and the folder that holds them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use rand::Rng;

use crate::fields::Task;
use crate::models::imported::{FROZEN, Imported};
use crate::models::{Architecture, Card, Forecasts, Network, Training, features, gates, head};
use crate::tensor::{Parameters, random};

const WEIGHTS_FILE: &str = "model.safetensors";
const CARD_FILE: &str = "model.json";
const FORMAT: u32 = 1;

pub struct Model {
    pub card: Card,
    pub parameters: Parameters,
    /// Of the weights as they were loaded; `None` for a new model.
    pub digest: Option<String>,
    pub(super) imported: Option<Imported>,
}

impl Model {
    pub fn new(architecture: Architecture, task: Task, seed: u64, device: &Device) -> Result<Self> {
        let card = Card { format: FORMAT, architecture: Some(architecture), imported: None, task, lineage: Vec::new() };
        let model = Self { card, parameters: Parameters::new(seed, device), digest: None, imported: None };
        // Building the network is what creates its weights.
        model.forecaster()?;
        Ok(model)
    }

    /// To be saved in the folder that an [`Importer`](super::imported::Importer) has filled.
    pub fn imported(forecasts: Forecasts, task: Task) -> Self {
        let card = Card { format: FORMAT, architecture: None, imported: Some(forecasts), task, lineage: Vec::new() };
        Self { card, parameters: Parameters::new(0, &Device::Cpu), digest: None, imported: None }
    }

    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let load = || {
            let card: Card = serde_json::from_slice(&std::fs::read(folder.join(CARD_FILE))?)?;
            ensure!(card.format <= FORMAT, "a newer flowtune wrote it");
            let weights = folder.join(WEIGHTS_FILE);
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(std::fs::File::open(&weights)?)?;
            hasher.update(card.imported.as_ref().map_or(&[], |forecasts| forecasts.digest.as_bytes()));
            let imported = card.imported.as_ref().map(|_| Imported::open(folder)).transpose()?;
            let (parameters, digest) = (Parameters::load(&weights, device)?, Some(hasher.finalize().to_string()));
            Ok(Self { card, parameters, digest, imported })
        };
        load().with_context(|| format!("cannot read the model in {}", folder.display()))
    }

    /// Saves it as trained by `training`.
    pub fn save(mut self, training: Training, folder: &Path) -> Result<()> {
        self.card.lineage.push(training);
        self.imported.iter().try_for_each(|imported| imported.copy_to(folder))?;
        self.parameters.save(&folder.join(WEIGHTS_FILE))?;
        std::fs::write(folder.join(CARD_FILE), serde_json::to_vec_pretty(&self.card)?)
            .context("cannot write model.json")
    }

    /// Makes it a model of other data, to be trained on; channels correspond by their order. The backbone's inputs stay
    /// the ones that it has. Weights that need another shape on this data start afresh, and their names are returned.
    pub fn transferred(self, data: &Task, seed: u64) -> Result<(Self, Vec<String>)> {
        let (Self { card, parameters, digest, .. }, mut task) = (self, data.clone());
        card.task.transfers_to(data)?;
        task.state.iter_mut().zip(&card.task.state).for_each(|(new, own)| new.has_missing = own.has_missing);
        let positions = features::position_inputs(&card.task);
        task.position_inputs = (positions != features::position_inputs(data)).then_some(positions);

        let fresh = Self::new(card.architecture.context(FROZEN)?, task, seed, parameters.device())?;
        let (mut weights, mut restarted) = (parameters.variables(), Vec::new());
        let needed = fresh.parameters.variables();
        weights.retain(|name, _| needed.contains_key(name) || [head::PARAMETER, gates::PARAMETER].contains(&&**name));
        for (name, start) in needed {
            if weights.get(&name).is_none_or(|own| own.shape() != start.shape()) {
                restarted.push(name.clone());
                weights.insert(name, start);
            }
        }
        let tensors = weights.into_iter().map(|(name, weight)| (name, weight.into_inner()));
        let parameters = Parameters::from_tensors(tensors, DType::F32, parameters.device())?;
        Ok((Self { card: Card { lineage: card.lineage, ..fresh.card }, parameters, digest, imported: None }, restarted))
    }

    /// Gives it an output head, unless it has one. A new head changes no forecast.
    pub fn with_head(self) -> Result<Self> {
        let parameters = self.parameters.with_seed(0);
        head::settings(&parameters.detached())?;
        Ok(Self { parameters, ..self })
    }

    /// Lets it learn from parameters that never varied in training. New gates change no forecast.
    pub fn with_gates(self) -> Result<Self> {
        let (parameters, channels) = (self.parameters.with_seed(0), &self.card.task.parameters);
        if channels.iter().any(|channel| channel.range == 0.0) {
            gates::gates(channels, &parameters.detached())?;
        }
        Ok(Self { parameters, ..self })
    }

    /// The seed of its next stage of training: not that of its last, and the same for a tuned model and its control.
    pub fn training_seed(&self, seed: u64) -> u64 {
        random::stream(seed, &[self.card.lineage.len() as u64]).random()
    }

    /// The network, recording what gradients need.
    pub fn trainee(&self) -> Result<Network<'_>> {
        Network::new(self, [self.parameters.tracked(), self.parameters.tracked()])
    }

    /// The network, recording only what its head's gradient needs.
    pub fn head_trainee(&self) -> Result<Network<'_>> {
        Network::new(self, [self.parameters.detached(), self.parameters.tracked()])
    }

    /// The network, keeping no activations. It sees every update to the weights.
    pub fn forecaster(&self) -> Result<Network<'_>> {
        Network::new(self, [self.parameters.detached(), self.parameters.detached()])
    }
}
