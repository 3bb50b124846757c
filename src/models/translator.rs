//! SimVP's translator (Gao et al. 2022), which mixes frames that are folded into channels.
//!
//! An Inception module narrows its input, and sums grouped convolutions of several sizes. Modules go in and as many come
//! out, each of those but the first also taking the output of its counterpart.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::within;
use crate::models::unit::Unit;
use crate::tensor::conv::Kernel;
use crate::tensor::dense::Linear;
use crate::tensor::dropout::Dropout;
use crate::tensor::pointwise::{add, join};
use crate::tensor::{Activation, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Translator")]
pub struct Settings {
    /// Channels between modules.
    pub width: usize,
    /// Modules on the way in, and again on the way out.
    pub layers: usize,
    /// The sides of each module's kernels.
    pub kernels: Vec<usize>,
    /// Groups of each convolution, where they divide its channels.
    pub groups: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { width: 64, layers: 2, kernels: vec![3, 5], groups: 1 }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        within("translator.width", self.width, 2..=4096)?;
        within("translator.layers", self.layers, 1..=32)?;
        ensure!(
            (1..=8).contains(&self.kernels.len()),
            "`translator.kernels` is {:?}, but must list 1 to 8 sizes",
            self.kernels
        );
        self.kernels.iter().try_for_each(|&size| within("translator.kernels", size, 1..=31))?;
        within("translator.groups", self.groups, 1..=64)
    }
}

struct Inception {
    narrow: Linear,
    dropout: Dropout,
    branches: Vec<Unit>,
}

impl Inception {
    fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let x = self.dropout.forward(&self.narrow.forward(x)?, seeds)?;
        self.branches[1..].iter().try_fold(self.branches[0].forward(&x)?, |sum, branch| add(&sum, &branch.forward(&x)?))
    }
}

pub(super) struct Translator {
    inward: Vec<Inception>,
    outward: Vec<Inception>,
}

impl Translator {
    pub fn new(
        scope: &Scope,
        settings: &Settings,
        periodic: &[bool],
        [inputs, outputs]: [usize; 2],
        dropout: f64,
    ) -> Result<Self> {
        let (Settings { width, layers, groups, .. }, half) = (settings.clone(), settings.width / 2);
        let module = |scope: Scope, inputs, outputs: usize| {
            let groups = if half.is_multiple_of(groups) && outputs.is_multiple_of(groups) { groups } else { 1 };
            let branch = |(index, &size)| {
                Unit::new(
                    &scope.at(index),
                    Kernel { size, stride: 1, groups },
                    periodic,
                    [half, outputs],
                    Activation::Leaky(0.2),
                )
            };
            Ok(Inception {
                narrow: Linear::new(&scope.at("narrow"), inputs, half)?,
                dropout: Dropout::new(&scope, dropout),
                branches: settings.kernels.iter().enumerate().map(branch).collect::<Result<_>>()?,
            })
        };
        let inward = |index| module(scope.at("inward").at(index), if index == 0 { inputs } else { width }, width);
        let outward = |index| {
            let inputs = if index == 0 { width } else { 2 * width };
            module(scope.at("outward").at(index), inputs, if index + 1 == layers { outputs } else { width })
        };
        Ok(Self {
            inward: (0..layers).map(inward).collect::<Result<_>>()?,
            outward: (0..layers).map(outward).collect::<Result<_>>()?,
        })
    }

    pub fn forward(&self, x: &Tensor, seeds: Option<&[u64]>) -> Result<Tensor> {
        let (mut x, mut skips) = (x.clone(), Vec::new());
        for module in &self.inward {
            x = module.forward(&x, seeds)?;
            skips.push(x.clone());
        }
        x = self.outward[0].forward(&x, seeds)?;
        for (module, skip) in self.outward.iter().zip(skips.iter().rev()).skip(1) {
            x = module.forward(&join(&[&x, skip])?, seeds)?;
        }
        Ok(x)
    }
}
