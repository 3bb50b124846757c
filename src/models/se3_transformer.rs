//! The SE(3)-Transformer (Fuchs et al. 2020), in the form that Satorras et al. 2021 compare with: one head, and no skip
//! around the attention.
//!
//! Keys and values are a tensor field network's messages, and a query is a mix of a particle's own channels. The inner
//! product of a query and a key, over all their types, does not change under a rotation, so neither do the weights.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::passing::{self, Given, Passing};
use crate::models::paths::Paths;
use crate::models::system::{System, joined};
use crate::models::typed::{self, Head, Message, Mix, Post, Radial, Rescale};
use crate::tensor::graph::RECEIVER;
use crate::tensor::pointwise::small_products;
use crate::tensor::{Init, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Se3Transformer")]
pub struct Settings {
    /// Channels of each type.
    pub width: usize,
    /// Attention layers.
    pub layers: usize,
    /// The highest type of hidden feature: 1 for vectors, 2 for traceless symmetric matrices.
    pub degree: usize,
    /// The share of channels dropped after each layer.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 8, layers: 4, degree: 2, dropout: 0.0 }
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
        let roles = passing::particles_in_3d("se3_transformer", layout)?;
        let (first, hidden) = (typed::input_channels(roles), vec![self.width; self.degree + 1]);
        let layer = |index| Layer::new(&scope.at("layers").at(index), self, if index == 0 { &first } else { &hidden });
        let network = Se3Transformer {
            paths: Paths::new(scope, self.degree)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            head: Head::new(scope, layout, roles, &hidden)?,
            gain: scope.get("gain", &[1], Init::Constant(0.01))?,
        };
        Ok(network.into_backbone(roles, None))
    }
}

struct Layer {
    radial: Radial,
    /// For each type of input.
    queries: Vec<Mix>,
    keys: Vec<Message>,
    /// For each type of output.
    values: Vec<(Message, Rescale)>,
}

impl Layer {
    fn new(scope: &Scope, settings: &Settings, inputs: &[usize]) -> Result<Self> {
        let query = |degree: usize| Mix::new(&scope.at("queries").at(degree), inputs[degree], settings.width);
        let key = |degree| Message::new(&scope.at("keys").at(degree), inputs, degree, settings.width);
        let value = |degree| {
            let scope = scope.at("values").at(degree);
            let message = Message::new(&scope, inputs, degree, settings.width)?;
            Ok((message, Rescale::new(&scope, degree, settings.width, false, settings.dropout)?))
        };
        Ok(Self {
            radial: Radial::new(scope)?,
            queries: (0..inputs.len()).map(query).collect::<Result<_>>()?,
            keys: (0..inputs.len()).map(key).collect::<Result<_>>()?,
            values: (0..=settings.degree).map(value).collect::<Result<_>>()?,
        })
    }

    /// `[batch, edges, 1]`: the softmax over each particle's edges, which lie together.
    fn weights(&self, system: &System, post: &Post, features: &[Tensor]) -> Result<Tensor> {
        let queries = self.queries.iter().zip(features).map(|(query, own)| query.forward(own));
        let queries = system.graph.gather(&joined(&queries.collect::<Result<Vec<_>>>()?)?, RECEIVER)?;
        let keys = joined(&self.keys.iter().map(|key| key.forward(post)).collect::<Result<Vec<_>>>()?)?;
        let (batch, edges, terms) = keys.dims3()?;
        let scores =
            (small_products(&queries, &keys, terms)? / (terms as f64).sqrt())?.reshape(((), system.neighbours))?;
        let powers = scores.broadcast_sub(&scores.detach().max_keepdim(1)?)?.exp()?;
        Ok(powers.broadcast_div(&powers.sum_keepdim(1)?)?.reshape((batch, edges, 1))?)
    }
}

struct Se3Transformer {
    paths: Paths,
    layers: Vec<Layer>,
    head: Head,
    gain: Tensor,
}

impl Passing for Se3Transformer {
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
        let (layer, features) = (&self.layers[index], typed::features(state));
        let post = layer.radial.post(system, geometry, &features)?;
        let weights = layer.weights(system, &post, &features)?;
        let of_type = |(value, rescale): &(Message, Rescale)| {
            rescale
                .forward(&system.graph.scatter(&small_products(&weights, &value.forward(&post)?, 1)?, RECEIVER)?, seeds)
        };
        Ok(typed::state(layer.values.iter().map(of_type).collect::<Result<_>>()?))
    }

    fn finish(&self, (system, geometry, _): Given, state: Latent) -> Result<Tensor> {
        Ok(self.head.forward(system, geometry, &typed::features(state))?.broadcast_mul(&self.gain)?)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::models::particle_tests::{ROTATION, layout, moved};
    use crate::tensor::Parameters;
    use crate::tensor::check::{self, error, noise};

    #[test]
    fn the_weights_add_up_to_one_and_ignore_a_rigid_motion_but_not_a_stretch() -> Result<()> {
        let (parameters, layout) = (Parameters::new(0, &Device::Cpu), layout(5, false));
        let (scope, roles) = (parameters.detached(), passing::particles("", &layout)?);
        let (layer, paths) = (Layer::new(&scope, &Settings::default(), &[1, 1])?, Paths::new(&scope, 2)?);
        check::randomize(&parameters)?;
        let weights = |x: &Tensor| {
            let system = System::new(x, roles, None)?;
            let (geometry, features) = (paths.geometry(&system)?, typed::features(typed::input(&system)?));
            layer.weights(&system, &layer.radial.post(&system, &geometry, &features)?, &features)
        };
        let x = noise(0, &[2, 5, 7]);
        let sums = System::new(&x, roles, None)?.graph.scatter(&weights(&x)?, RECEIVER)?;
        assert!(error(&sums, &sums.ones_like()?)? < 1e-6);
        assert!(error(&weights(&moved(&x, ROTATION, 1.0)?)?, &weights(&x)?)? < 1e-4);
        assert!(error(&weights(&moved(&x, ROTATION, 2.0)?)?, &weights(&x)?)? > 1e-2);
        Ok(())
    }
}
