//! The tensor field network (Thomas et al. 2018), in the form that Satorras et al. 2021 compare with.
//!
//! Scalars enter as features of type 0 and velocities as type 1. Each layer is a convolution, whose kernels are the
//! [paths](super::paths) between types times learnt functions of distance, and a nonlinearity on each channel's length.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::passing::{self, Given, Passing};
use crate::models::paths::Paths;
use crate::models::system::System;
use crate::models::typed::{self, Convolution, Head, Radial, Rescale};
use crate::tensor::Scope;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Tfn")]
pub struct Settings {
    /// Channels of each type.
    pub width: usize,
    /// Convolutions before the last.
    pub layers: usize,
    /// The highest type of hidden feature: 1 for vectors, 2 for traceless symmetric matrices.
    pub degree: usize,
    /// The share of channels dropped after each layer.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, layers: 3, degree: 1, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=128)?;
        within("layers", self.layers, 1..=64)?;
        within("degree", self.degree, 1..=2)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let roles = passing::particles_in_3d("tfn", layout)?;
        let (first, hidden) = (typed::input_channels(roles), vec![self.width; self.degree + 1]);
        let layer = |index: usize| {
            let (scope, inputs) = (scope.at("layers").at(index), if index == 0 { &first } else { &hidden });
            let of_type = |degree: usize| {
                let scope = scope.at(degree);
                let convolution = Convolution::new(&scope, inputs, degree, self.width)?;
                Ok((convolution, Rescale::new(&scope, degree, self.width, true, self.dropout)?))
            };
            Ok(Layer { radial: Radial::new(&scope)?, types: (0..=self.degree).map(of_type).collect::<Result<_>>()? })
        };
        let network = Tfn {
            paths: Paths::new(scope, self.degree)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            head: Head::new(scope, layout, roles, &hidden)?,
        };
        Ok(network.into_backbone(roles, None))
    }
}

struct Layer {
    radial: Radial,
    types: Vec<(Convolution, Rescale)>,
}

struct Tfn {
    paths: Paths,
    layers: Vec<Layer>,
    head: Head,
}

impl Passing for Tfn {
    fn edges(&self, system: &System) -> Result<Vec<Tensor>> {
        self.paths.geometry(system)
    }

    fn edge_features(&self) -> usize {
        self.paths.tensors()
    }

    fn start(&self, system: &System) -> Result<Latent> {
        typed::input(system)
    }

    fn rounds(&self) -> usize {
        self.layers.len()
    }

    fn round(&self, index: usize, (system, geometry, seeds): Given, state: Latent) -> Result<Latent> {
        let (Layer { radial, types }, features) = (&self.layers[index], typed::features(state));
        let post = radial.post(system, geometry, &features)?;
        let of_type = |(convolution, rescale): &(Convolution, Rescale)| {
            rescale.forward(&convolution.forward(system, &post, &features)?, seeds)
        };
        Ok(typed::state(types.iter().map(of_type).collect::<Result<_>>()?))
    }

    fn finish(&self, (system, geometry, _): Given, state: Latent) -> Result<Tensor> {
        self.head.forward(system, geometry, &typed::features(state))
    }
}
