//! A convolution, group norm and an activation: what the papers build with batch norm.

use anyhow::Result;
use candle_core::Tensor;

use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::norm::Norm;
use crate::tensor::{Activation, Scope};

pub struct Unit {
    conv: Conv,
    norm: Norm,
}

impl Unit {
    pub fn new(
        scope: &Scope,
        kernel: Kernel,
        periodic: &[bool],
        channels: [usize; 2],
        activation: Activation,
    ) -> Result<Self> {
        let conv = Conv::new(&scope.at("conv"), kernel, periodic, channels)?;
        Ok(Self { conv, norm: group_norm(&scope.at("norm"), 8, channels[1], activation)? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.norm.forward(&self.conv.forward(x)?)
    }
}

/// In as many groups as suit the width, up to `most`. A group of one channel would cancel that channel's bias.
pub fn group_norm(scope: &Scope, most: usize, width: usize, activation: Activation) -> Result<Norm> {
    let suits = |&groups: &usize| groups <= most && width.is_multiple_of(groups) && width > groups;
    Norm::group(scope, [8, 4, 2].into_iter().find(suits).unwrap_or(1), width, activation)
}
