//! The convolutional neural operator (Raonić et al. 2023), in its authors' simplified form.
//!
//! It is a U-Net whose activation works on a grid twice as fine and is filtered on its way to the next one, so that
//! less of what it adds is aliased. All changes of size happen there. A block is conv 3 → group norm → that activation.

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::unit::Unit;
use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::dropout::Dropout;
use crate::tensor::pointwise::{add, join};
use crate::tensor::separable::Separable;
use crate::tensor::{Activation, Scope};

const LEAKY: Activation = Activation::Leaky(0.01);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Cno")]
pub struct Settings {
    /// Channels on the finest grid. Each coarser one doubles them.
    pub width: usize,
    /// How many times the grid is halved.
    pub depth: usize,
    /// Residual blocks on each skip.
    pub skip_blocks: usize,
    /// Residual blocks on the coarsest grid.
    pub neck_blocks: usize,
    /// Hidden channels of the lift and of the head.
    pub head_width: usize,
    /// The share of channels dropped in the middle of each residual block.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 16, depth: 2, skip_blocks: 1, neck_blocks: 1, head_width: 16, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("width", self.width, 2..=512)?;
        within("depth", self.depth, 1..=6)?;
        within("skip_blocks", self.skip_blocks, 0..=32)?;
        within("neck_blocks", self.neck_blocks, 1..=32)?;
        within("head_width", self.head_width, 1..=1024)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let (finest, periodic, depth) = (layout.plane("cno")?, &layout.periodic, self.depth);
        let (cells, width) =
            (|level: usize| finest.map(|cells| cells.div_ceil(1 << level)), |level| self.width << level);
        let filtered = |from, to| Filtered::new(scope, cells(from), cells(to), periodic);
        let same = (0..=depth).map(|level| filtered(level, level)).collect::<Result<Vec<_>>>()?;
        let unit =
            |scope: Scope, channels| Unit::new(&scope, Kernel::dense(3), periodic, channels, Activation::Identity);
        let block = |scope: Scope, channels, activation| anyhow::Ok(Block { unit: unit(scope, channels)?, activation });
        let chain = |scope: Scope, level: usize, blocks| {
            let channels = [width(level); 2];
            let residual = |index| {
                let scope = scope.at(index);
                let first = block(scope.at("first"), channels, same[level].clone())?;
                Ok((first, Dropout::new(&scope, self.dropout), unit(scope.at("second"), channels)?))
            };
            let last = block(scope.at("last"), channels, same[level].clone())?;
            anyhow::Ok(Chain { residuals: (0..blocks).map(residual).collect::<Result<_>>()?, last })
        };
        let level = |level: usize| {
            let (scope, below) =
                (scope.at("levels").at(level), width(level + 1) * if level + 1 == depth { 1 } else { 2 });
            Ok(Level {
                skip: chain(scope.at("skip"), level, self.skip_blocks)?,
                down: block(scope.at("down"), [width(level), width(level + 1)], filtered(level, level + 1)?)?,
                up: block(scope.at("up"), [below, width(level)], filtered(level + 1, level)?)?,
            })
        };
        let end = |scope: Scope, inputs, outputs| {
            let conv = |name, channels| Conv::new(&scope.at(name), Kernel::dense(3), periodic, channels);
            anyhow::Ok(End(
                conv("first", [inputs, self.head_width])?,
                same[0].clone(),
                conv("second", [self.head_width, outputs])?,
            ))
        };
        Ok(Box::new(Cno {
            lift: end(scope.at("lift"), layout.inputs, self.width)?,
            levels: (0..depth).map(level).collect::<Result<_>>()?,
            neck: chain(scope.at("neck"), depth, self.neck_blocks)?,
            project: end(scope.at("project"), 2 * self.width, layout.outputs)?,
        }))
    }
}

/// The activation, from one grid to another.
#[derive(Clone)]
struct Filtered {
    finer: Separable,
    onward: Separable,
}

impl Filtered {
    fn new(scope: &Scope, from: [usize; 2], to: [usize; 2], periodic: &[bool]) -> Result<Self> {
        let fine = from.map(|cells| 2 * cells);
        Ok(Self {
            finer: Separable::bicubic(scope, from, fine, periodic)?,
            onward: Separable::bicubic(scope, fine, to, periodic)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.onward.forward(&self.finer.activated(x, LEAKY)?)
    }
}

struct Block {
    unit: Unit,
    activation: Filtered,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.activation.forward(&self.unit.forward(x)?)
    }
}

/// Residual blocks and then a plain one, all on one grid.
struct Chain {
    residuals: Vec<(Block, Dropout, Unit)>,
    last: Block,
}

impl Chain {
    fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let residual = |x: Tensor, (first, dropout, second): &(Block, Dropout, Unit)| {
            add(&x, &second.forward(&dropout.forward(&first.forward(&x)?, seeds)?)?)
        };
        self.last.forward(&self.residuals.iter().try_fold(x.clone(), residual)?)
    }
}

/// The lift or the head.
struct End(Conv, Filtered, Conv);

impl End {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.2.forward(&self.1.forward(&self.0.forward(x)?)?)
    }
}

struct Level {
    skip: Chain,
    down: Block,
    up: Block,
}

struct Cno {
    lift: End,
    levels: Vec<Level>,
    neck: Chain,
    project: End,
}

impl Backbone for Cno {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let (mut x, mut skips) = (self.lift.forward(input)?, Vec::new());
        for level in &self.levels {
            skips.push(level.skip.forward(&x, seeds)?);
            x = level.down.forward(&x)?;
        }
        Ok(Latent { value: self.neck.forward(&x, seeds)?, context: skips })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        let mut levels = self.levels.iter().zip(&latent.context).rev();
        self.project
            .forward(&levels.try_fold(latent.value.clone(), |x, (level, skip)| join(&[&level.up.forward(&x)?, skip]))?)
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::models::testing::{field, fresh};

    /// On 64 cells the second harmonic of wavenumber 20 folds onto 24. The figures are those of PyTorch's resampling.
    #[test]
    fn the_filtered_activation_aliases_less_than_the_plain_one() -> Result<()> {
        let wave = field([1, 64], |_, x| (TAU * 20.0 * (x + 0.5) / 64.0 + 0.3).sin())?;
        let amplitude = |values: &Tensor, wavenumber: f64| {
            let part = |shape: fn(f64) -> f64| {
                anyhow::Ok(
                    (values * field([1, 64], |_, x| shape(TAU * wavenumber * x / 64.0))?)?
                        .sum_all()?
                        .to_scalar::<f64>()?,
                )
            };
            anyhow::Ok(part(f64::cos)?.hypot(part(f64::sin)?) / 32.0)
        };
        let (filtered, _) = fresh(|scope| Filtered::new(scope, [1, 64], [1, 64], &[false; 2]))?;
        for (values, expected) in [(LEAKY.forward(&wave)?, [0.209, 0.505]), (filtered.forward(&wave)?, [0.087, 0.391])]
        {
            let found = [amplitude(&values, 24.0)?, amplitude(&values, 20.0)?];
            assert!((found[0] - expected[0]).abs() + (found[1] - expected[1]).abs() < 2e-3, "{found:?}");
        }
        Ok(())
    }
}
