//! Convolutions over `[batch, *cells, channels]` in one to three dimensions, padded with zeros or periodically.
//!
//! A few windows at a time are gathered into rows and multiplied by the weights. The transposed convolution is the
//! adjoint: multiply, then scatter. Kernels of 3 by 3 go through [`super::winograd`] instead.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::dense::{ROWS, zeros_if};
use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product, strided_product};
use crate::tensor::stencil::{self, Channels, Slide, Stencil, gather, scatter};
use crate::tensor::values::blank;
use crate::tensor::winograd::Winograd;
use crate::tensor::{Init, Scope, flops, plain, simd};

/// The same along every axis. There is a window for every `stride` cells, centred on them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel {
    pub size: usize,
    pub stride: usize,
    pub groups: usize,
}

impl Kernel {
    /// Keeps the grid's size.
    pub const fn dense(size: usize) -> Self {
        Self { size, stride: 1, groups: 1 }
    }

    /// Cuts the grid into patches.
    pub const fn patches(size: usize) -> Self {
        Self { size, stride: size, groups: 1 }
    }
}

/// What a convolution and a transposed one both hold.
struct Filter {
    kernel: Kernel,
    periodic: Vec<bool>,
    inputs: usize,
    weight: Tensor,
    bias: Tensor,
}

impl Filter {
    fn new(
        scope: &Scope,
        kernel: Kernel,
        periodic: &[bool],
        [inputs, outputs]: [usize; 2],
        transposed: bool,
    ) -> Result<Self> {
        let Kernel { size, stride, groups } = kernel;
        ensure!(size > 0 && stride > 0, "{kernel:?} is empty");
        let divides = |channels: usize| channels > 0 && channels.is_multiple_of(groups);
        ensure!(divides(inputs) && divides(outputs), "{groups} groups do not divide {inputs} and {outputs} channels");
        let volume = |side: usize| side.pow(periodic.len() as u32);
        let (from, to) = (inputs / groups, outputs / groups);
        let (shape, start) = match transposed {
            false => ([groups, volume(size) * from, to], Init::fan_in(volume(size) * from)),
            true => ([groups, from, volume(size) * to], Init::fan_in(volume(size.div_ceil(stride)) * from)),
        };
        let (weight, bias) = (scope.get("weight", &shape, start)?, scope.get("bias", &[outputs], start)?);
        Ok(Self { kernel, periodic: periodic.to_vec(), inputs, weight, bias })
    }

    /// For the input `x`, with windows over a grid of these `cells`.
    fn product(&self, x: &Tensor, cells: &[usize]) -> Result<Product> {
        let (Kernel { size, stride, groups }, rank) = (self.kernel, self.periodic.len());
        let (batch, _, inputs) = stencil::grid(x)?;
        let fits = inputs == self.inputs && cells.len() == rank && !cells.contains(&0);
        ensure!(fits, "a {rank}D convolution of {} channels was given shape {:?}", self.inputs, x.dims());
        let slides =
            cells.iter().zip(&self.periodic).map(|(&cells, &wraps)| Slide::centred(cells, wraps, size, stride));
        Ok(Product { stencil: Stencil::new(batch, slides), groups, inputs, outputs: self.bias.elem_count() })
    }
}

/// Its weight is `[groups, taps · inputs / groups, outputs / groups]`.
pub struct Conv(Filter);

impl Conv {
    /// `periodic` has an entry for each axis, and `channels` are the inputs and the outputs.
    pub fn new(scope: &Scope, kernel: Kernel, periodic: &[bool], channels: [usize; 2]) -> Result<Self> {
        Filter::new(scope, kernel, periodic, channels, false).map(Self)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Self(filter) = self;
        let product = filter.product(x, stencil::grid(x)?.1)?;
        let (inputs, shape) = ([x, &filter.weight, &filter.bias], product.stencil.window_shape(product.outputs));
        if filter.kernel == Kernel::dense(3) && filter.periodic.len() > 1 && !flops::is_counting() {
            return fused::apply(Winograd::new(product), &inputs, shape);
        }
        fused::apply(product, &inputs, shape)
    }
}

/// Its weight is `[groups, inputs / groups, taps · outputs / groups]`.
pub struct TransposedConv(Filter);

impl TransposedConv {
    pub fn new(scope: &Scope, kernel: Kernel, periodic: &[bool], channels: [usize; 2]) -> Result<Self> {
        Filter::new(scope, kernel, periodic, channels, true).map(Self)
    }

    /// To a grid of these `cells`, which a [`Conv`] of the same kernel would take to the shape of `x`.
    pub fn forward(&self, x: &Tensor, cells: &[usize]) -> Result<Tensor> {
        let Self(filter) = self;
        let product = filter.product(x, cells)?;
        ensure!(
            x.dims() == product.stencil.window_shape(product.inputs),
            "shape {:?} cannot grow to {cells:?}",
            x.dims()
        );
        let shape = product.stencil.cell_shape(product.outputs);
        fused::apply(Transposed(product), &[x, &filter.weight, &filter.bias], shape)
    }
}

/// A convolution as the product of gathered windows and weights.
pub(super) struct Product {
    pub stencil: Stencil,
    groups: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Product {
    fn group(&self, group: usize, of: usize) -> Channels {
        Channels { first: group * (of / self.groups), count: of / self.groups, of }
    }

    /// Calls `work` for each block of windows and each group, with the first window and the cells that they cover.
    fn each_block(&self, mut work: impl FnMut(usize, &[usize], usize)) {
        let mut cells = Vec::new();
        for windows in self.stencil.blocks(ROWS) {
            self.stencil.cover(windows.clone(), &mut cells);
            (0..self.groups).for_each(|group| work(windows.start, &cells, group));
        }
    }

    /// A group's channels in the rows, one for each window, of a block.
    fn rows<'a>(&self, values: &'a [f32], first: usize, cells: &[usize], channels: Channels) -> Matrix<'a> {
        let values = &values[first * channels.of + channels.first..];
        Matrix::strided(values, cells.len() / self.stencil.taps(), channels.count, channels.of)
    }

    /// Where a group's weights lie.
    fn part(&self, group: usize) -> std::ops::Range<usize> {
        let len = self.stencil.taps() * (self.inputs / self.groups) * (self.outputs / self.groups);
        group * len..(group + 1) * len
    }
}

impl Op for Product {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (windows, groups) = (self.stencil.windows(), self.groups);
        let rows = self.stencil.unfold(&inputs[0])?.reshape((windows, self.stencil.taps(), groups, ()))?;
        let rows = rows.permute((2, 0, 1, 3))?.reshape((groups, windows, ()))?;
        let output =
            plain::matmul(&rows, &inputs[1])?.transpose(0, 1)?.reshape(self.stencil.window_shape(self.outputs))?;
        Ok(output.broadcast_add(&inputs[2])?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (mut output, mut rows) = (blank(self.stencil.windows() * self.outputs), Vec::new());
        self.each_block(|first, cells, group| {
            let (from, to) = (self.group(group, self.inputs), self.group(group, self.outputs));
            gather(&mut rows, inputs[0], cells, from);
            let rows = Matrix::new(&rows, self.stencil.taps() * from.count);
            let (weight, bias) = (Matrix::new(&inputs[1][self.part(group)], to.count), &inputs[2][to.first..]);
            strided_product(&mut output[first * to.of + to.first..], [to.of, 0], rows, weight, Onto::Bias(bias));
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let depth = self.stencil.taps() * self.inputs / self.groups;
        let transposed = Matrix::stack(inputs[1], depth, self.outputs / self.groups).transposed();
        let (mut back, mut weight) = (zeros_if(wanted[0], inputs[0].len()), vec![0.0; inputs[1].len()]);
        let (mut bias, mut rows) = (vec![0.0; self.outputs], Vec::new());
        self.each_block(|first, cells, group| {
            let from = self.group(group, self.inputs);
            let slopes = self.rows(&gradient, first, cells, self.group(group, self.outputs));
            gather(&mut rows, inputs[0], cells, from);
            product(&mut weight[self.part(group)], Matrix::new(&rows, depth).t(), slopes, Onto::Output);
            if wanted[0] {
                product(&mut rows, slopes, Matrix::new(&transposed[self.part(group)], depth), Onto::Zero);
                scatter(&mut back, &rows, cells, from);
            }
        });
        simd::add_rows(&mut bias, &gradient);
        vec![back, weight, bias]
    }
}

struct Transposed(Product);

impl Op for Transposed {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let Product { stencil, groups, outputs, .. } = &self.0;
        let (windows, taps) = (stencil.windows(), stencil.taps());
        let rows = plain::matmul(&inputs[0].reshape((windows, *groups, ()))?.transpose(0, 1)?, &inputs[1])?;
        let rows = rows.reshape((*groups, windows, taps, ()))?.permute((1, 2, 0, 3))?;
        Ok(stencil.fold(&rows.reshape((windows, taps, *outputs))?)?.broadcast_add(&inputs[2])?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let Self(conv) = self;
        let (mut output, mut rows) = (inputs[2].repeat(conv.stencil.cells()), Vec::new());
        conv.each_block(|first, cells, group| {
            let (from, to) = (conv.group(group, conv.inputs), conv.group(group, conv.outputs));
            let weight = Matrix::new(&inputs[1][conv.part(group)], conv.stencil.taps() * to.count);
            rows.resize(cells.len() * to.count, 0.0);
            product(&mut rows, conv.rows(inputs[0], first, cells, from), weight, Onto::Zero);
            scatter(&mut output, &rows, cells, to);
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let Self(conv) = self;
        let depth = conv.stencil.taps() * conv.outputs / conv.groups;
        let transposed = Matrix::stack(inputs[1], conv.inputs / conv.groups, depth).transposed();
        let (mut back, mut weight) = (vec![0.0; inputs[0].len()], vec![0.0; inputs[1].len()]);
        let (mut bias, mut rows) = (vec![0.0; conv.outputs], Vec::new());
        conv.each_block(|first, cells, group| {
            let (from, part) = (conv.group(group, conv.inputs), conv.part(group));
            gather(&mut rows, &gradient, cells, conv.group(group, conv.outputs));
            let (slopes, transposed) = (Matrix::new(&rows, depth), Matrix::new(&transposed[part.clone()], from.count));
            product(&mut weight[part], conv.rows(inputs[0], first, cells, from).t(), slopes, Onto::Output);
            strided_product(&mut back[first * from.of + from.first..], [from.of, 0], slopes, transposed, Onto::Zero);
        });
        simd::add_rows(&mut bias, &gradient);
        vec![back, weight, bias]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::{Parameters, check};

    #[test]
    fn convolutions_match_their_twins() -> Result<()> {
        check::on_random_sizes(16, [3, 4, 7, 23, 5, 3, 3, 9, 20], |[rank, z, y, x, size, stride, groups, from, to]| {
            let (cells, periodic) = (&[z, y, x][3 - rank..], &[z % 2 == 0, y % 2 == 0, from % 2 == 0][3 - rank..]);
            let (kernel, channels) = (Kernel { size, stride, groups }, [groups * from, groups * to]);
            let input = |cells: &[usize]| [check::noise(0, &[&[2], cells, &channels[..1]].concat())];
            check::layer(&input(cells), |scope, x| Conv::new(scope, kernel, periodic, channels)?.forward(&x[0]))?;
            let coarse: Vec<_> = cells.iter().map(|cells| cells.div_ceil(stride)).collect();
            check::layer(&input(&coarse), |scope, x| {
                TransposedConv::new(scope, kernel, periodic, channels)?.forward(&x[0], cells)
            })
        })
    }

    #[test]
    fn winograd_matches_the_direct_twin() -> Result<()> {
        check::on_random_sizes(10, [2, 3, 5, 14, 19, 37, 35], |[rank, batch, z, y, x, from, to]| {
            let (cells, periodic) = (&[z, y, x][2 - rank..], &[z % 2 == 0, to % 2 == 0, from % 2 == 0][2 - rank..]);
            check::layer(&[check::noise(0, &[&[batch], cells, &[from]].concat())], |scope, x| {
                Conv::new(scope, Kernel::dense(3), periodic, [from, to])?.forward(&x[0])
            })
        })
    }

    #[test]
    fn each_axis_has_its_own_padding() -> Result<()> {
        let parameters = Parameters::new(0, &Device::Cpu);
        let scope = parameters.detached();
        let mut conv = Conv::new(&scope, Kernel::dense(3), &[false, true], [1, 1])?;
        // The first tap alone, which looks one cell up and one to the left.
        conv.0.weight = scope.constant([vec![1.0], vec![0.0; 8]].concat(), &[1, 9, 1])?;
        conv.0.bias = scope.constant(vec![10.0], &[1])?;
        let found = conv.forward(&scope.constant(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[1, 2, 3, 1])?)?;
        let expected = scope.constant(vec![10.0, 10.0, 10.0, 13.0, 11.0, 12.0], &[1, 2, 3, 1])?;
        assert!(check::error(&found, &expected)? < 1e-6);
        Ok(())
    }
}
