//! A U-Net (Ronneberger et al. 2015) with group norm, GELU, average pooling and nearest upsampling.
//!
//! A block is twice (conv 3 → group norm → GELU). Each level down halves the grid and doubles the width. Each level up
//! joins the upsampled map to the skip of its size. A linear layer ends it.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::unit::Unit;
use crate::tensor::conv::Kernel;
use crate::tensor::dense::Linear;
use crate::tensor::dropout::Dropout;
use crate::tensor::{Activation, Scope, pointwise, resample, stencil};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Unet")]
pub struct Settings {
    /// Channels on the finest grid.
    pub width: usize,
    /// How many times the grid is halved.
    pub depth: usize,
    /// The share of channels dropped in the middle of each block.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, depth: 2, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=512)?;
        within("depth", self.depth, 1..=6)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        ensure!(layout.particles.is_none(), "`unet` needs a grid, and these are particles");
        let block = |side: &str, level: usize, inputs: usize| {
            Block::new(&scope.at(side).at(level), &layout.periodic, [inputs, self.width << level], self.dropout)
        };
        let down = |level| block("down", level, if level == 0 { layout.inputs } else { self.width << (level - 1) });
        Ok(Box::new(Unet {
            down: (0..=self.depth).map(down).collect::<Result<_>>()?,
            up: (0..self.depth).map(|level| block("up", level, 3 * (self.width << level))).collect::<Result<_>>()?,
            project: Linear::new(&scope.at("project"), self.width, layout.outputs)?,
        }))
    }
}

struct Block {
    first: Unit,
    dropout: Dropout,
    second: Unit,
}

impl Block {
    fn new(scope: &Scope, periodic: &[bool], [inputs, width]: [usize; 2], dropout: f64) -> Result<Self> {
        let unit =
            |scope: Scope, inputs| Unit::new(&scope, Kernel::dense(3), periodic, [inputs, width], Activation::Gelu);
        let (first, second) = (unit(scope.at("first"), inputs)?, unit(scope.at("second"), width)?);
        Ok(Self { first, dropout: Dropout::new(scope, dropout), second })
    }

    fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        self.second.forward(&self.dropout.forward(&self.first.forward(x)?, seeds)?)
    }
}

/// Blocks are listed from the finest grid to the coarsest.
struct Unet {
    down: Vec<Block>,
    up: Vec<Block>,
    project: Linear,
}

impl Backbone for Unet {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (mut value, mut skips) = (self.down[0].forward(input, seeds)?, Vec::new());
        for block in &self.down[1..] {
            let coarser = block.forward(&resample::pool(&value, 2)?, seeds)?;
            skips.push(std::mem::replace(&mut value, coarser));
        }
        Ok(Latent { value, context: skips })
    }

    fn decode(&self, latent: &Latent, seeds: Option<&[u64]>) -> Result<Tensor> {
        let mut value = latent.value.clone();
        for (block, skip) in self.up.iter().zip(&latent.context).rev() {
            let joined = pointwise::join(&[&resample::upsample(&value, 2, stencil::grid(skip)?.1)?, skip])?;
            value = block.forward(&joined, seeds)?;
        }
        self.project.forward(&value)
    }

    fn has_fixed_shape(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::testing::{field, noise, randomized};
    use crate::tensor::check::error;

    #[test]
    fn the_finest_detail_passes_by_the_skips() -> Result<()> {
        let (layout, x) = (Layout::grid(&[8, 12], &[true; 2], 1, 1), noise(0, &[1, 8, 12, 1]));
        let (network, _) = randomized(|scope| Settings { width: 4, ..Default::default() }.build(&layout, scope))?;
        let checkered = (&x + field([8, 12], |row, column| (row + column) % 2.0 - 0.5)?)?;
        for skips in [1.0, 0.0] {
            let without_bottleneck = |x| {
                let Latent { value, context } = network.encode(x, None)?;
                let context = context.iter().map(|skip| skip * skips).collect::<Result<_, _>>()?;
                network.decode(&Latent { value: value.zeros_like()?, context }, None)
            };
            let change = error(&without_bottleneck(&checkered)?, &without_bottleneck(&x)?)?;
            assert!(if skips == 0.0 { change == 0.0 } else { change > 1e-2 }, "{change}");
        }
        Ok(())
    }
}
