//! The layers that the tensor field network and the SE(3)-Transformer share.
//!
//! Typed features are a list with a tensor for each type from 0, `[batch, nodes, components × channels]`.

use anyhow::Result;
use candle_core::Tensor;

use crate::models::backbone::{Latent, Layout, Particles};
use crate::models::frames::fixed_map;
use crate::models::passing::Readout;
use crate::models::paths::{self, components};
use crate::models::system::{System, channels, root};
use crate::tensor::dense::Linear;
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::SENDER;
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::add;
use crate::tensor::rearrange::reshape;
use crate::tensor::steerable::Steering;
use crate::tensor::{Activation, Init, Scope};

/// Hidden channels of a radial network.
const RADIAL: usize = 32;

/// The channels of each type in the input. Particles that have no scalar get a constant one.
pub(super) fn input_channels(roles: &Particles) -> Vec<usize> {
    [roles.scalars.len().max(1), roles.velocities.len()].into_iter().filter(|&count| count > 0).collect()
}

pub(super) fn input(system: &System) -> Result<Latent> {
    let value = system.scalars.clone().map_or_else(|| system.input.narrow(2, 0, 1)?.ones_like(), Ok)?;
    let vectors = system.velocities.iter().map(|_| channels(&system.input, &by_component(&system.roles.velocities)));
    Ok(Latent { value, context: vectors.collect::<Result<_>>()? })
}

/// A state's value is its features of type 0, and its context the others.
pub(super) fn features(state: Latent) -> Vec<Tensor> {
    [state.value].into_iter().chain(state.context).collect()
}

pub(super) fn state(mut features: Vec<Tensor>) -> Latent {
    Latent { value: features.remove(0), context: features }
}

fn by_component(vectors: &[Vec<usize>]) -> Vec<usize> {
    (0..3).flat_map(|component| vectors.iter().map(move |vector| vector[component])).collect()
}

/// From a distance to the channels of which each kernel's weights are linear.
pub(super) struct Radial(Vec<(Linear, Norm)>);

impl Radial {
    pub fn new(scope: &Scope) -> Result<Self> {
        let layer = |(index, inputs): (usize, usize)| {
            let (scope, bound) = (scope.at("radial").at(index), (6.0 / inputs as f32).sqrt());
            let linear =
                Linear::starting_at(&scope, inputs, RADIAL, Init::Uniform(-bound, bound), Init::fan_in(inputs))?;
            Ok((linear, Norm::layer(&scope, RADIAL, Activation::RELU)?))
        };
        Ok(Self([1, RADIAL].into_iter().enumerate().map(layer).collect::<Result<_>>()?))
    }

    /// What the messages of one layer are made from.
    pub fn post<'a>(&self, system: &System, geometry: &'a [Tensor], features: &[Tensor]) -> Result<Post<'a>> {
        let radial =
            self.0.iter().try_fold(geometry[0].clone(), |x, (linear, norm)| norm.forward(&linear.forward(&x)?))?;
        let sent = features.iter().map(|features| system.graph.gather(features, SENDER)).collect::<Result<_>>()?;
        Ok(Post { geometry, radial, sent })
    }
}

pub(super) struct Post<'a> {
    geometry: &'a [Tensor],
    radial: Tensor,
    /// The features of each edge's sender.
    sent: Vec<Tensor>,
}

/// A message of one type on each edge, from all the features of its sender.
pub(super) struct Message {
    degree: usize,
    /// For each type of input.
    kernels: Vec<(Steering, Tensor)>,
}

impl Message {
    pub fn new(scope: &Scope, inputs: &[usize], degree: usize, outputs: usize) -> Result<Self> {
        let terms: usize = inputs.iter().enumerate().map(|(from, count)| paths::count(from, degree) * count).sum();
        let bound = (6.0 / (RADIAL * terms) as f32).sqrt();
        let kernel = |(from, &count): (usize, &usize)| {
            let paths = paths::count(from, degree);
            let op = Steering { paths, from: [components(from), count], to: [components(degree), outputs] };
            Ok((op, scope.get(&format!("from_{from}"), &[op.rows(), RADIAL], Init::Uniform(-bound, bound))?))
        };
        Ok(Self { degree, kernels: inputs.iter().enumerate().map(kernel).collect::<Result<_>>()? })
    }

    pub fn forward(&self, post: &Post) -> Result<Tensor> {
        let part = |from: usize| {
            let (op, weight) = &self.kernels[from];
            op.forward(&post.radial, weight, paths::basis(post.geometry, from, self.degree), &post.sent[from])
        };
        (1..self.kernels.len()).try_fold(part(0)?, |sum, from| add(&sum, &part(from)?))
    }
}

/// Mixes a node's own channels within one type.
pub(super) struct Mix(Linear);

impl Mix {
    pub fn new(scope: &Scope, inputs: usize, outputs: usize) -> Result<Self> {
        let weight = scope.get("mix", &[inputs, outputs], Init::Normal((inputs as f32).sqrt().recip()))?;
        Ok(Self(Linear { weight, bias: scope.constant(vec![0.0; outputs], &[outputs])? }))
    }

    pub fn forward(&self, features: &Tensor) -> Result<Tensor> {
        let ((batch, nodes, all), (inputs, outputs)) = (features.dims3()?, self.0.weight.dims2()?);
        let mixed = self.0.forward(&reshape(features, &[batch, nodes, all / inputs, inputs])?)?;
        reshape(&mixed, &[batch, nodes, all / inputs * outputs])
    }
}

/// One type of a convolution's output: the mean of the messages, plus a mix of the node's own features of that type.
pub(super) struct Convolution {
    message: Message,
    own: Option<Mix>,
}

impl Convolution {
    pub fn new(scope: &Scope, inputs: &[usize], degree: usize, outputs: usize) -> Result<Self> {
        let own = inputs.get(degree).map(|&count| Mix::new(scope, count, outputs)).transpose()?;
        Ok(Self { message: Message::new(scope, inputs, degree, outputs)?, own })
    }

    pub fn forward(&self, system: &System, post: &Post, features: &[Tensor]) -> Result<Tensor> {
        let heard = system.mean(&self.message.forward(post)?)?;
        self.own.iter().try_fold(heard, |heard, own| add(&heard, &own.forward(&features[self.message.degree])?))
    }
}

/// The nonlinearity of one type. Each channel keeps its direction, and the lengths ρ become ReLU(LN ρ), or a linear
/// function of that.
pub(super) struct Rescale {
    /// From components to their channels, and back.
    sum: Linear,
    repeat: Linear,
    norm: Norm,
    linear: Option<Linear>,
    dropout: Dropout,
}

impl Rescale {
    pub fn new(scope: &Scope, degree: usize, width: usize, linear: bool, dropout: f64) -> Result<Self> {
        let (all, same) =
            (components(degree) * width, |one: usize, other: usize| f64::from(one % width == other % width));
        Ok(Self {
            sum: fixed_map(scope, [all, width], same)?,
            repeat: fixed_map(scope, [width, all], same)?,
            norm: Norm::layer(&scope.at("norm"), width, Activation::RELU)?,
            linear: linear.then(|| Linear::new(&scope.at("lengths"), width, width)).transpose()?,
            dropout: Dropout::new(scope, dropout),
        })
    }

    pub fn forward(&self, features: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let lengths = root(&self.sum.forward(&features.sqr()?)?)?;
        let wanted = self.linear.iter().try_fold(self.norm.forward(&lengths)?, |x, linear| linear.forward(&x))?;
        Ok((features * self.repeat.forward(&(self.dropout.forward(&wanted, seeds)? / lengths)?)?)?)
    }
}

/// The last convolution, to the output vectors. Scalar outputs are read from the features of type 0.
pub(super) struct Head {
    radial: Radial,
    convolution: Convolution,
    readout: Readout,
}

impl Head {
    pub fn new(scope: &Scope, layout: &Layout, roles: &Particles, inputs: &[usize]) -> Result<Self> {
        let scope = scope.at("head");
        Ok(Self {
            radial: Radial::new(&scope)?,
            convolution: Convolution::new(&scope, inputs, 1, roles.output_vectors.len())?,
            readout: Readout::new(&scope, by_component(&roles.output_vectors), layout.outputs, inputs[0])?,
        })
    }

    pub fn forward(&self, system: &System, geometry: &[Tensor], features: &[Tensor]) -> Result<Tensor> {
        let vectors = self.convolution.forward(system, &self.radial.post(system, geometry, features)?, features)?;
        self.readout.forward(Some(&vectors), &features[0])
    }
}
