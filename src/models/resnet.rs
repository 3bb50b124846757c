//! A residual network (He et al. 2016) in the form that forecasts (Wang et al. 2020): it never leaves the finest grid.
//!
//! With U = conv 3 → norm → leaky ReLU, a block is U(U(x)) + x. The norm is over each cell's channels, since one over
//! the grid would let every cell feel every other.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::dropout::Dropout;
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::add;
use crate::tensor::{Activation, Scope};

const LEAKY: Activation = Activation::Leaky(0.01);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Resnet")]
pub struct Settings {
    /// Channels in the first stage. Each later stage doubles them.
    pub width: usize,
    /// Blocks in each stage.
    pub blocks: Vec<usize>,
    /// The share of channels dropped in the middle of each block.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 32, blocks: vec![4], dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 4..=512)?;
        ensure!((1..=6).contains(&self.blocks.len()), "`blocks` is {:?}, but must list 1 to 6 stages", self.blocks);
        self.blocks.iter().try_for_each(|&blocks| within("blocks", blocks, 1..=64))?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        ensure!(layout.particles.is_none(), "`resnet` needs a grid, and these are particles");
        let stages = self.blocks.iter().enumerate().flat_map(|(stage, &blocks)| vec![self.width << stage; blocks]);
        let widths: Vec<_> = [layout.inputs].into_iter().chain(stages).collect();
        let block = |index: usize| {
            Block::new(
                &scope.at("blocks").at(index),
                &layout.periodic,
                [widths[index], widths[index + 1]],
                self.dropout,
            )
        };
        let last = [widths[widths.len() - 1], layout.outputs];
        Ok(Box::new(Resnet {
            blocks: (0..widths.len() - 1).map(block).collect::<Result<_>>()?,
            project: Conv::new(&scope.at("project"), Kernel::dense(3), &layout.periodic, last)?,
        }))
    }
}

struct Block {
    first: (Conv, Norm),
    dropout: Dropout,
    second: (Conv, Norm),
    /// Where the width changes.
    skip: Option<Conv>,
}

impl Block {
    fn new(scope: &Scope, periodic: &[bool], [inputs, width]: [usize; 2], dropout: f64) -> Result<Self> {
        let conv = |scope: &Scope, inputs| Conv::new(scope, Kernel::dense(3), periodic, [inputs, width]);
        let unit = |scope: Scope, inputs| {
            anyhow::Ok((conv(&scope.at("conv"), inputs)?, Norm::layer(&scope.at("norm"), width, LEAKY)?))
        };
        Ok(Self {
            first: unit(scope.at("first"), inputs)?,
            dropout: Dropout::new(scope, dropout),
            second: unit(scope.at("second"), width)?,
            skip: (inputs != width).then(|| conv(&scope.at("skip"), inputs)).transpose()?,
        })
    }

    fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let unit = |(conv, norm): &(Conv, Norm), x: &Tensor| norm.forward(&conv.forward(x)?);
        let branch = unit(&self.second, &self.dropout.forward(&unit(&self.first, x)?, seeds)?)?;
        match &self.skip {
            Some(skip) => add(&branch, &LEAKY.forward(&skip.forward(x)?)?),
            None => add(&branch, x),
        }
    }
}

struct Resnet {
    blocks: Vec<Block>,
    project: Conv,
}

impl Backbone for Resnet {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let value = self.blocks.iter().try_fold(input.clone(), |x, block| block.forward(&x, seeds))?;
        Ok(Latent { value, context: Vec::new() })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        self.project.forward(&latent.value)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::testing::{noise, randomized, reach, rectangle};
    use crate::models::unet;
    use crate::tensor::check::error;

    #[test]
    fn a_block_whose_last_norm_is_zero_is_the_identity() -> Result<()> {
        let ((block, parameters), x) =
            (randomized(|scope| Block::new(scope, &[false, true], [4, 4], 0.0))?, noise(0, &[2, 5, 6, 4]));
        assert!(error(&block.forward(&x, None)?, &x)? > 0.1);
        ["second.norm.scale", "second.norm.shift"]
            .iter()
            .try_for_each(|&name| parameters.variables()[name].zero_set())?;
        assert_eq!(error(&block.forward(&x, None)?, &x)?, 0.0);
        Ok(())
    }

    #[test]
    fn two_blocks_reach_five_cells_where_a_unet_reaches_all() -> Result<()> {
        let (layout, x) = (Layout::grid(&[13, 13], &[false; 2], 2, 1), noise(0, &[1, 13, 13, 2]));
        let reached = |settings: &dyn Blueprint| {
            let (network, _) = randomized(|scope| settings.build(&layout, scope))?;
            reach(&x, [6, 6], |x| network.forward(x, None))
        };
        assert_eq!(reached(&Settings { width: 4, blocks: vec![1, 1], dropout: 0.0 })?, rectangle(1..12, 1..12));
        assert_eq!(reached(&unet::Settings { width: 4, ..Default::default() })?, rectangle(0..13, 0..13));
        Ok(())
    }
}
