//! The list of backbones, as a pipeline file names them.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::models::backbone::{Backbone, Layout};
use crate::models::{
    clofnet, cno, convlstm, darts, dit, egnn, fno, linear, lsm, mgn, mpnn, mwt, pastnet, radial_field, resnet,
    se3_transformer, simvp, swin, tfn, unet, uno, vit, warp,
};
use crate::tensor::Scope;

/// A kind of network and its sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Architecture {
    /// Fourier neural operator.
    Fno(fno::Settings),
    /// Convolutions at several scales, joined by skips.
    Unet(unet::Settings),
    /// Vision transformer.
    Vit(vit::Settings),
    /// Residual convolutions on the finest grid.
    Resnet(resnet::Settings),
    /// Transformer of shifted windows, at several scales.
    Swin(swin::Settings),
    /// Convolutional LSTM.
    Convlstm(convlstm::Settings),
    /// Frames encoded alone, and mixed by Inception modules.
    Simvp(simvp::Settings),
    /// A codebook of frames beside a Fourier transformer.
    Pastnet(pastnet::Settings),
    /// Convolutional neural operator.
    Cno(cno::Settings),
    /// U-shaped neural operator.
    Uno(uno::Settings),
    /// Multiwavelet operator.
    Mwt(mwt::Settings),
    /// Latent spectral model.
    Lsm(lsm::Settings),
    /// PRISM's encoder, diffusion transformer and decoder.
    Dit(dit::Settings),
    /// A CNN whose flow moves and blurs the last frame.
    Warp(warp::Settings),
    /// A flow fitted to each window, with no training.
    Darts(darts::Settings),
    /// MeshGraphNet: messages between neighbouring cells.
    Mgn(mgn::Settings),
    /// Particles that coast.
    Linear(linear::Settings),
    /// Messages between particles, with no symmetry built in.
    Mpnn(mpnn::Settings),
    /// Pulls along the lines between particles, by distance alone.
    RadialField(radial_field::Settings),
    /// Equivariant graph network, for particles or a grid.
    Egnn(egnn::Settings),
    /// Equivariant graph network with a complete frame on each edge, for particles in 3D.
    Clofnet(clofnet::Settings),
    /// Tensor field network, for particles in 3D.
    Tfn(tfn::Settings),
    /// A tensor field network with attention, for particles in 3D.
    Se3Transformer(se3_transformer::Settings),
}

impl Default for Architecture {
    fn default() -> Self {
        Self::Fno(fno::Settings::default())
    }
}

impl Architecture {
    fn blueprint(&self) -> &dyn Blueprint {
        match self {
            Self::Fno(settings) => settings,
            Self::Unet(settings) => settings,
            Self::Vit(settings) => settings,
            Self::Resnet(settings) => settings,
            Self::Swin(settings) => settings,
            Self::Convlstm(settings) => settings,
            Self::Simvp(settings) => settings,
            Self::Pastnet(settings) => settings,
            Self::Cno(settings) => settings,
            Self::Uno(settings) => settings,
            Self::Mwt(settings) => settings,
            Self::Lsm(settings) => settings,
            Self::Dit(settings) => settings,
            Self::Warp(settings) => settings,
            Self::Darts(settings) => settings,
            Self::Mgn(settings) => settings,
            Self::Linear(settings) => settings,
            Self::Mpnn(settings) => settings,
            Self::RadialField(settings) => settings,
            Self::Egnn(settings) => settings,
            Self::Clofnet(settings) => settings,
            Self::Tfn(settings) => settings,
            Self::Se3Transformer(settings) => settings,
        }
    }

    /// Every backbone, with its default settings.
    pub fn all() -> Result<Vec<Self>> {
        let schema = schemars::schema_for!(Self);
        let variants = schema.get("oneOf").and_then(Value::as_array).into_iter().flatten();
        variants
            .map(|variant| Ok(Self::deserialize(json!({ "name": variant["properties"]["name"]["const"] }))?))
            .collect()
    }

    /// As a pipeline file gives it.
    pub fn name(&self) -> String {
        json!(self)["name"].as_str().unwrap_or_default().to_owned()
    }

    /// The peak rate that suits a new model.
    pub fn learning_rate(&self) -> f64 {
        self.blueprint().learning_rate()
    }

    /// Refuses settings that are out of range, whatever the data.
    pub fn check(&self) -> Result<()> {
        self.blueprint().check()
    }

    /// The network over the parameters in `scope`, which gains those that it lacks.
    pub fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        self.check()?;
        layout.check()?;
        self.blueprint().build(layout, scope)
    }
}

/// A backbone's settings.
pub(super) trait Blueprint {
    fn check(&self) -> Result<()>;

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>>;

    fn learning_rate(&self) -> f64 {
        5e-3
    }
}

pub(super) fn within<T: PartialOrd + Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "`{name}` is {value}, but must be from {} to {}", range.start(), range.end());
    Ok(())
}

pub(super) fn multiple_of((name, value): (&str, usize), (other, factor): (&str, usize)) -> Result<()> {
    ensure!(
        value.is_multiple_of(factor),
        "`{name}` is {value}, but must be a multiple of `{other}`, which is {factor}"
    );
    Ok(())
}
