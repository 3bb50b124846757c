//! The multiwavelet operator (Gupta et al. 2021), with Legendre polynomials.
//!
//! A layer splits the grid again and again into a smooth part s and a detail d, keeping U = A(d) + B(s) and V = C(d) at
//! each level, and merges them on the way back. All levels share A (Fourier), B and C (convolutions).

use anyhow::Result;
use candle_core::Tensor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::models::architecture::{Blueprint, within};
use crate::models::backbone::{Backbone, Latent, Layout};
use crate::models::frames::fixed_map;
use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::modes::{Spectrum, mix};
use crate::tensor::pointwise::{add, join};
use crate::tensor::rearrange::{channels, from_patches, to_patches};
use crate::tensor::{Activation, Init, Scope, stencil};

const RELU: Activation = Activation::RELU;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Mwt")]
pub struct Settings {
    /// Functions in each cell, each of `order`² channels.
    pub functions: usize,
    /// Legendre polynomials along each axis.
    pub order: usize,
    /// Multiwavelet layers.
    pub layers: usize,
    /// Wavenumbers kept by the Fourier operator, as far as each level holds them.
    pub modes: usize,
    /// Hidden channels of the head.
    pub head_width: usize,
    /// The share of channels dropped after each layer.
    pub dropout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { functions: 2, order: 4, layers: 2, modes: 3, head_width: 64, dropout: 0.0 }
    }
}

impl Blueprint for Settings {
    fn check(&self) -> Result<()> {
        within("functions", self.functions, 1..=32)?;
        within("order", self.order, 1..=6)?;
        within("layers", self.layers, 1..=32)?;
        within("modes", self.modes, 1..=256)?;
        within("head_width", self.head_width, 1..=4096)?;
        within("dropout", self.dropout, 0.0..=0.9)
    }

    fn build(&self, layout: &Layout, scope: &Scope) -> Result<Box<dyn Backbone>> {
        let (finest, width) = (layout.plane("mwt")?, self.functions * self.order.pow(2));
        let layer = |index| Layer::new(&scope.at("layers").at(index), self, &layout.periodic, width);
        let levels = finest[0].max(finest[1]).next_power_of_two().ilog2().max(1);
        let spectrum = |level: u32| {
            let cells = finest.map(|cells| cells.div_ceil(1 << level));
            Spectrum::new(scope, cells, cells, [self.modes; 2])
        };
        Ok(Box::new(Mwt {
            lift: Linear::new(&scope.at("lift"), layout.inputs, width)?,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            spectra: (1..=levels).map(spectrum).collect::<Result<_>>()?,
            wavelets: Wavelets::new(scope, self.order, width)?,
            head: Mlp::new(&scope.at("project"), [width, self.head_width, layout.outputs], RELU)?,
        }))
    }
}

/// The rows of [H₀ H₁] and then of [G₀ G₁]: from the coefficients on two halves of an interval to those of the smooth
/// part and of the detail.
fn filters(order: usize) -> Vec<Vec<f64>> {
    let choose = |n: usize, k: usize| (0..k).map(|i| (n - i) as f64 / (i + 1) as f64).product::<f64>();
    // Of xᵐ in the i-th orthonormal polynomial on [0, 1].
    let coefficient = |i: usize, m: usize| {
        (-1.0_f64).powi((i + m) as i32) * choose(i, m) * choose(i + m, m) * ((2 * i + 1) as f64).sqrt()
    };
    let moment = |j: usize, power: usize| (0..=j).map(|m| coefficient(j, m) / (power + m + 1) as f64).sum::<f64>();
    let smooth = |i: usize, place: usize| {
        let (half, j) = ((place / order) as f64, place % order);
        let term = |m: usize| (0..=m).map(|r| choose(m, r) * half.powi((m - r) as i32) * moment(j, r)).sum::<f64>();
        (0..=i).map(|m| coefficient(i, m) * term(m) / f64::from(1 << m)).sum::<f64>() / 2.0_f64.sqrt()
    };
    let mut rows: Vec<Vec<_>> = (0..order).map(|i| (0..2 * order).map(|place| smooth(i, place)).collect()).collect();
    for unit in 0..order {
        let remainder =
            |place: usize| f64::from(place == unit) - rows.iter().map(|row| row[unit] * row[place]).sum::<f64>();
        let length = remainder(unit).sqrt();
        let row = (0..2 * order).map(|place| remainder(place) / length).collect();
        rows.push(row);
    }
    rows
}

/// As its authors' does, it leaves out the details that are smooth along one axis.
struct Wavelets {
    split: Linear,
    merge: Linear,
    width: usize,
}

impl Wavelets {
    fn new(scope: &Scope, order: usize, width: usize) -> Result<Self> {
        let rows = filters(order);
        let weight = |fine: usize, coarse: usize| {
            let (child, from, part, to) = (fine / width, fine % width, coarse / width, coarse % width);
            let along =
                |half: usize, from: usize, to: usize| rows[part * order + to % order][half * order + from % order];
            f64::from(from / order / order == to / order / order)
                * along(child / 2, from / order, to / order)
                * along(child % 2, from, to)
        };
        Ok(Self {
            split: fixed_map(scope, [4 * width, 2 * width], weight)?,
            merge: fixed_map(scope, [2 * width, 4 * width], |coarse, fine| weight(fine, coarse))?,
            width,
        })
    }

    fn split(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        let both = self.split.forward(&to_patches(x, 2)?)?;
        Ok([channels(&both, 0..self.width)?, channels(&both, self.width..2 * self.width)?])
    }

    fn merge(&self, smooth: &Tensor, detail: &Tensor, cells: &[usize]) -> Result<Tensor> {
        from_patches(&self.merge.forward(&join(&[smooth, detail])?)?, 2, cells)
    }
}

struct Layer {
    a: (Tensor, Linear),
    b: (Conv, Linear),
    c: (Conv, Linear),
    coarsest: Linear,
    dropout: Dropout,
}

impl Layer {
    fn new(scope: &Scope, settings: &Settings, periodic: &[bool], width: usize) -> Result<Self> {
        let (modes, linear) =
            (2 * settings.modes.pow(2), |scope: Scope| Linear::new(&scope.at("linear"), width, width));
        let conv = |scope: Scope| {
            anyhow::Ok((Conv::new(&scope.at("conv"), Kernel::dense(3), periodic, [width; 2])?, linear(scope)?))
        };
        let start = Init::Normal(((modes * width) as f32).sqrt().recip());
        Ok(Self {
            a: (scope.at("a").get("mixing", &[modes, width, 2 * width], start)?, linear(scope.at("a"))?),
            b: conv(scope.at("b"))?,
            c: conv(scope.at("c"))?,
            coarsest: linear(scope.at("coarsest"))?,
            dropout: Dropout::new(scope, settings.dropout),
        })
    }

    /// `spectra` has one for each level that is left.
    fn forward(&self, x: &Tensor, wavelets: &Wavelets, spectra: &[Spectrum]) -> Result<Tensor> {
        let [spectrum, coarser @ ..] = spectra else { return self.coarsest.forward(x) };
        let local = |(conv, linear): &(Conv, Linear), x| linear.forward(&RELU.forward(&conv.forward(x)?)?);
        let [smooth, detail] = wavelets.split(x)?;
        let global = spectrum.synthesis.activated(&mix(&spectrum.analysis.forward(&detail)?, &self.a.0)?, RELU)?;
        let u = add(&self.a.1.forward(&global)?, &local(&self.b, &smooth)?)?;
        let below = add(&self.forward(&smooth, wavelets, coarser)?, &local(&self.c, &detail)?)?;
        wavelets.merge(&below, &u, stencil::grid(x)?.1)
    }
}

struct Mwt {
    lift: Linear,
    layers: Vec<Layer>,
    spectra: Vec<Spectrum>,
    wavelets: Wavelets,
    head: Mlp,
}

impl Backbone for Mwt {
    fn encode(&self, input: &Tensor, seeds: Option<&[u64]>) -> Result<Latent> {
        let mut value = self.lift.forward(input)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let x = if index == 0 { value } else { RELU.forward(&value)? };
            value = layer.dropout.forward(&layer.forward(&x, &self.wavelets, &self.spectra)?, seeds)?;
        }
        Ok(Latent { value, context: Vec::new() })
    }

    fn decode(&self, latent: &Latent, _: Option<&[u64]>) -> Result<Tensor> {
        self.head.forward(&latent.value)
    }

    fn has_fixed_shape(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::testing::{frames, fresh, noise};
    use crate::models::vit;
    use crate::tensor::check::error;

    fn dot(one: &[f64], other: &[f64]) -> f64 {
        one.iter().zip(other).map(|(a, b)| a * b).sum()
    }

    #[test]
    fn the_filters_are_orthogonal_and_those_of_the_authors() {
        for rows in (1..=6).map(filters) {
            for (i, j) in (0..rows.len()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                assert!((dot(&rows[i], &rows[j]) - f64::from(i == j)).abs() < 1e-6, "{rows:?}");
            }
        }
        let expected = [7071, 0, 7071, 0, -6124, 3536, 6124, 3536, 3536, 6124, -3536, 6124, 0, 7071, 0, -7071];
        assert_eq!(
            filters(2).concat().iter().map(|weight| (weight * 1e4).round() as i32).collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn a_parabola_has_no_detail_at_order_three_but_has_at_order_two() {
        // x² on [0, 1] and on [1, 2], in the orthonormal polynomials of each.
        let halves = [0.5_f64, 1.5]
            .map(|centre| [centre * centre + 1.0 / 12.0, centre / 3.0_f64.sqrt(), 1.0 / 180.0_f64.sqrt()]);
        for (order, vanishes) in [(3, true), (2, false)] {
            let coefficients = [&halves[0][..order], &halves[1][..order]].concat();
            assert_eq!(filters(order)[order..].iter().all(|row| dot(row, &coefficients).abs() < 1e-12), vanishes);
        }
    }

    #[test]
    fn splitting_undoes_merging_and_the_weights_do_not_depend_on_the_grid() -> Result<()> {
        let ((wavelets, _), parts) =
            (fresh(|scope| Wavelets::new(scope, 3, 18))?, [0, 1].map(|seed| noise(seed, &[2, 3, 4, 18])));
        let found = wavelets.split(&wavelets.merge(&parts[0], &parts[1], &[6, 8])?)?;
        assert!(error(&found[0], &parts[0])? + error(&found[1], &parts[1])? < 1e-12);
        let count = |settings: &dyn Blueprint, side| {
            anyhow::Ok(fresh(|scope| settings.build(&frames(&[side; 2], 1, 1), scope))?.1.count())
        };
        assert_eq!(count(&Settings::default(), 5)?, count(&Settings::default(), 64)?);
        assert_ne!(count(&vit::Settings::default(), 5)?, count(&vit::Settings::default(), 64)?);
        Ok(())
    }
}
