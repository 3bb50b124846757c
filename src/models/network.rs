//! A backbone with all that surrounds it: its features, the last frame that its output is added to, the output head
//! and the bounds. It maps a batch to normalised forecasts, on any grid.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};

use crate::fields::{Batch, Boundary, Geometry, Masked, Sample, Task};
use crate::models::features::Features;
use crate::models::head::{self, Transform};
use crate::models::imported::{FROZEN, Imported};
use crate::models::tiling::Tiling;
use crate::models::{Architecture, Backbone, Card, Frames, Latent, Model, gates, increment};
use crate::tensor::Scope;

/// Changes a backbone's latent before it is decoded.
pub type Alteration<'a> = dyn Fn(&dyn Backbone, Latent) -> Result<Latent> + Sync + 'a;

pub struct Network<'a> {
    card: &'a Card,
    scope: Scope<'a>,
    head: Option<Tensor>,
    gates: Option<Tensor>,
    device: Device,
    /// Built for the shape of the training windows. An imported model has none.
    trained: Option<Arc<dyn Backbone>>,
    imported: Option<&'a Imported>,
    by_shape: Mutex<HashMap<Vec<usize>, Arc<Shaped>>>,
    transforms: Mutex<HashMap<Vec<usize>, Arc<Transform>>>,
}

/// What depends on the grid's shape.
struct Shaped {
    features: Features,
    backbone: Arc<dyn Backbone>,
    tiling: Option<Tiling>,
}

impl<'a> Network<'a> {
    /// The head takes its settings from a scope of its own, so that it can learn alone.
    pub(super) fn new(model: &'a Model, [scope, heads]: [Scope<'a>; 2]) -> Result<Self> {
        let (card, weights) = (&model.card, model.parameters.variables());
        let build = |architecture| build(architecture, &card.task, &card.task.training_geometry(), &scope);
        let gates = weights.contains_key(gates::PARAMETER).then(|| gates::gates(&card.task.parameters, &scope));
        Ok(Self {
            card,
            head: weights.contains_key(head::PARAMETER).then(|| head::settings(&heads)).transpose()?,
            gates: gates.transpose()?,
            device: model.parameters.device().clone(),
            trained: card.architecture.as_ref().map(build).transpose()?,
            imported: model.imported.as_ref(),
            scope,
            by_shape: Mutex::default(),
            transforms: Mutex::default(),
        })
    }

    pub fn task(&self) -> &Task {
        &self.card.task
    }

    pub fn has_dropout(&self) -> bool {
        serde_json::json!(self.card.architecture)["dropout"].as_f64().is_some_and(|share| share > 0.0)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn batch(&self, samples: &[Sample]) -> Result<Batch> {
        let mut batch = Batch::new(samples, self.task(), &self.device)?;
        if let Some(imported) = self.imported {
            let forecasts = samples.iter().map(|sample| imported.forecast(sample)).collect::<Result<Vec<_>>>()?;
            batch.given =
                Some(Masked::new(forecasts, &batch.geometry.shape(), &self.task().state, &self.device)?.values);
        }
        Ok(batch)
    }

    /// The forecasts of an imported model that has no head, which are its own to the last bit.
    pub(super) fn untouched(&self) -> Option<&Imported> {
        self.imported.filter(|_| self.head.is_none())
    }

    /// Applies the head to a forecast of the whole grid that comes from elsewhere. Both are in physical units.
    pub fn retouch(&self, mut forecast: Vec<f32>) -> Result<Vec<f32>> {
        let (Some(settings), Task { geometry, state, .. }) = (&self.head, self.task()) else { return Ok(forecast) };
        let normalised = Masked::new([forecast.as_slice()], &geometry.shape(), state, &self.device)?.values;
        let transformed: Vec<f32> = self.filter(geometry, &normalised, settings)?.flatten_all()?.to_vec1()?;
        let each = forecast.iter_mut().zip(transformed).zip(state.iter().cycle());
        each.filter(|((value, _), _)| !value.is_nan())
            .for_each(|((value, new), channel)| *value = channel.restore(new));
        Ok(forecast)
    }

    /// `[batch, *shape, horizon × channels]`. `dropout` holds a seed for each sample; `None` turns dropout off.
    pub fn predict(&self, batch: &Batch, dropout: Option<&[u64]>) -> Result<Tensor> {
        Ok(self.attempt(batch, dropout)?.0)
    }

    /// The forecasts of [`Self::predict`] and the backbone's auxiliary loss, if any, added up over the samples.
    pub fn attempt(&self, batch: &Batch, dropout: Option<&[u64]>) -> Result<(Tensor, Option<Tensor>)> {
        let (forecast, penalty) = match &batch.given {
            Some(given) => (given.clone(), None),
            None => self.run(batch, dropout, &|_, latent| Ok(latent))?,
        };
        Ok((self.through_head(batch, forecast)?, penalty))
    }

    pub fn predict_altered(&self, batch: &Batch, alter: &Alteration) -> Result<Tensor> {
        self.through_head(batch, self.run(batch, None, alter)?.0)
    }

    fn run(&self, batch: &Batch, dropout: Option<&[u64]>, alter: &Alteration) -> Result<(Tensor, Option<Tensor>)> {
        let Shaped { features, backbone, tiling } = &*self.shaped(&batch.geometry)?;
        let whole = batch.history.mask.is_none() || batch.geometry.axes().is_ok();
        ensure!(whole, "a particle is missing from a window's history, and would be taken to be at the origin");
        let gated = |parameters| gates::apply(&self.task().parameters, parameters, self.gates.as_ref());
        let parameters = batch.parameters.as_ref().map(gated).transpose()?;
        let input = features.of(&Batch { parameters, ..batch.clone() })?;
        let encode = |input: &Tensor| alter(&**backbone, backbone.encode(input, dropout)?);
        let (change, penalty) = match tiling {
            Some(tiling) => (
                tiling.apply(&input, batch.history.mask.as_ref(), |tile| backbone.decode(&encode(tile)?, dropout))?,
                None,
            ),
            None => {
                let latent = encode(&input)?;
                (backbone.decode(&latent, dropout)?, backbone.penalty(&latent)?)
            }
        };
        let penalty = penalty.map(|penalty| penalty * Frames::of(self.task()).mean_square_unit()).transpose()?;
        let forecast = increment::advance(self.task(), &batch.history.values, &change)?;
        Ok((increment::bound(&self.task().state, &forecast)?, penalty))
    }

    fn through_head(&self, batch: &Batch, forecast: Tensor) -> Result<Tensor> {
        self.head.as_ref().map_or(Ok(forecast.clone()), |settings| self.transform(batch, &forecast, settings))
    }

    /// The output transform of a batch's forecasts, with any settings.
    pub fn transform(&self, batch: &Batch, forecast: &Tensor, settings: &Tensor) -> Result<Tensor> {
        // No loss holds a missing cell's forecast in check, and a filter would spread it to its neighbours.
        let known =
            if batch.history.mask.is_some() { (forecast * batch.known(self.task())?)? } else { forecast.clone() };
        self.filter(&batch.geometry, &known, settings)
    }

    fn filter(&self, geometry: &Geometry, forecast: &Tensor, settings: &Tensor) -> Result<Tensor> {
        geometry.axes().context("the output transform filters by wavelength")?;
        let (state, shape) = (&self.task().state, geometry.shape());
        let transform = match self.transforms.lock().unwrap_or_else(PoisonError::into_inner).entry(shape.clone()) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(place) => place.insert(Arc::new(Transform::new(&shape, state.len(), &self.scope)?)).clone(),
        };
        increment::bound(state, &transform.apply(forecast, settings)?)
    }

    fn shaped(&self, geometry: &Geometry) -> Result<Arc<Shaped>> {
        let (task, shape) = (self.task(), geometry.shape());
        let mut by_shape = self.by_shape.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shaped) = by_shape.get(&shape) {
            return Ok(shaped.clone());
        }
        let trained = task.training_geometry().shape();
        let (architecture, mut backbone) = self.card.architecture.as_ref().zip(self.trained.clone()).context(FROZEN)?;
        let mut tiling = None;
        if shape != trained && backbone.has_fixed_shape() {
            if task.tile.is_some() || is_other_extent(&task.geometry, geometry) {
                tiling = Some(Tiling::new(&shape, &trained));
            } else {
                let refusal = || format!("a model trained on a grid of {trained:?} cannot take one of {shape:?}");
                backbone = build(architecture, task, geometry, &self.scope).with_context(refusal)?;
            }
        }
        let features = Features::new(task, &shape, &self.scope)?;
        Ok(by_shape.entry(shape).or_insert(Arc::new(Shaped { features, backbone, tiling })).clone())
    }
}

fn build(architecture: &Architecture, task: &Task, geometry: &Geometry, scope: &Scope) -> Result<Arc<dyn Backbone>> {
    Ok(architecture.build(&Features::layout(task, geometry)?, &scope.at("backbone"))?.into())
}

/// Whether a grid is more or less of the same cells, to be tiled, and not the same domain at another resolution.
fn is_other_extent(trained: &Geometry, given: &Geometry) -> bool {
    let (Geometry::Grid(trained), Geometry::Grid(given)) = (trained, given) else { return false };
    trained.iter().zip(given).all(|(own, other)| {
        let same_cells = (other.mean_spacing() / own.mean_spacing() - 1.0).abs() < 0.01;
        // Part of a periodic axis is not periodic, so such an axis can only have been refined.
        same_cells && (own.size == other.size || own.boundary != Boundary::Periodic)
    })
}
