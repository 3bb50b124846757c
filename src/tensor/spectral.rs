//! The Fourier layer of Li et al. 2021: act(K v + v·W + b), where K mixes the channels of each low mode.
//!
//! So few modes are kept that the transforms are products with fixed matrices, one axis at a time. They are scaled so
//! that the inverse is the transpose, which then serves the backward pass too.

use std::f64::consts::TAU;
use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::dense::{Affine, Linear, affine, chunks_or_none};
use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product, strided_product};
use crate::tensor::simd::{self, Vectors, vectorized};
use crate::tensor::values::{blank, blank_if};
use crate::tensor::{Activation, Init, Scope, plain};

/// One axis of a grid.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub cells: usize,
    /// Cells of zeros after those, which keep the two ends apart.
    pub padding: usize,
    /// The last axis keeps wavenumbers 0 to `modes - 1`, and the others `-modes` to `modes - 1`, as far as they exist.
    pub modes: usize,
}

/// The transform between a grid, `[*cells, channels]`, and its low modes, `[2, *modes, channels]`, real parts first.
pub struct Basis {
    shape: Vec<usize>,
    /// From the last axis to the first.
    stages: Vec<Stage>,
    modes: usize,
}

/// One axis's transform: a matrix to (part, mode) from its cells or, after the first stage, from (cell, part).
struct Stage {
    values: Vec<f32>,
    tensor: Tensor,
    inputs: usize,
    /// The modes of the axes already done.
    inner: usize,
}

impl Basis {
    pub fn new(scope: &Scope, axes: &[Axis]) -> Result<Arc<Self>> {
        let (mut stages, mut modes) = (Vec::new(), 1);
        for &Axis { cells, padding, modes: wanted } in axes.iter().rev() {
            let (real, period) = (stages.is_empty(), cells + padding);
            let kept = if real { wanted.min(period / 2 + 1) } else { (2 * wanted).min(period) };
            let mut values = Vec::new();
            for (imaginary, mode) in [false, true].into_iter().flat_map(|part| (0..kept).map(move |mode| (part, mode)))
            {
                let wavenumber = if real || mode < kept.div_ceil(2) { mode } else { period - kept + mode };
                // A real field's mode also stands for its mirror image.
                let copies = if real && mode != 0 && 2 * mode != period { 2.0 } else { 1.0 };
                let scale = (copies / period as f64).sqrt();
                for cell in 0..cells {
                    let (sin, cos) = (TAU * (wavenumber * cell % period) as f64 / period as f64).sin_cos();
                    let from_parts = if imaginary { [-sin, cos] } else { [cos, sin] };
                    values.extend(from_parts[..if real { 1 } else { 2 }].iter().map(|value| value * scale));
                }
            }
            let inputs = values.len() / (2 * kept);
            let narrow = values.iter().map(|&value| value as f32).collect();
            stages.push(Stage {
                values: narrow,
                tensor: scope.constant(values, &[2 * kept, inputs])?,
                inputs,
                inner: modes,
            });
            modes *= kept;
        }
        Ok(Arc::new(Self { shape: axes.iter().map(|axis| axis.cells).collect(), stages, modes }))
    }

    /// Values in one line of cells along the last axis, and in that line's transform.
    fn line_lens(&self, width: usize) -> (usize, usize) {
        (self.stages[0].inputs * width, self.stages[0].outputs() * width)
    }

    /// From the transforms of a sample's lines to its modes.
    fn finish_analysis(&self, lines: Vec<f32>, width: usize) -> Vec<f32> {
        self.stages[1..].iter().fold(lines, |values, stage| {
            let mut next = blank(values.len() / stage.inputs * stage.outputs());
            product(&mut next, stage.matrix(), Matrix::stack(&values, stage.inputs, stage.inner * width), Onto::Zero);
            next
        })
    }

    /// From a sample's modes to the transforms of its lines.
    fn start_synthesis(&self, modes: Vec<f32>, width: usize) -> Vec<f32> {
        self.stages[1..].iter().rfold(modes, |values, stage| {
            let mut next = blank(values.len() / stage.outputs() * stage.inputs);
            let values = Matrix::stack(&values, stage.outputs(), stage.inner * width);
            product(&mut next, stage.matrix().t(), values, Onto::Zero);
            next
        })
    }
}

impl Stage {
    fn outputs(&self) -> usize {
        self.values.len() / self.inputs
    }

    fn matrix(&self) -> Matrix<'_> {
        Matrix::new(&self.values, self.inputs)
    }
}

pub struct FourierLayer {
    basis: Arc<Basis>,
    /// `[modes, 2 · width, width]`: each mode's real matrix above its imaginary one.
    mixing: Tensor,
    local: Linear,
    activation: Activation,
}

impl FourierLayer {
    pub fn new(scope: &Scope, basis: &Arc<Basis>, width: usize, activation: Activation) -> Result<Self> {
        let start = Init::Uniform(0.0, ((width * width) as f32).recip());
        let mixing = scope.get("mixing", &[basis.modes, 2 * width, width], start)?;
        Ok(Self { basis: basis.clone(), mixing, local: Linear::new(&scope.at("local"), width, width)?, activation })
    }

    /// From `[batch, *cells, width]` to the same.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (batch, width) = (x.dim(0)?, self.local.bias.elem_count());
        let expected = [&[batch.max(1)], &self.basis.shape[..], &[width]].concat();
        ensure!(x.dims() == expected, "a Fourier layer for shape {expected:?} was given {:?}", x.dims());
        let op = FourierOp { basis: self.basis.clone(), activation: self.activation, batch, width };
        fused::apply(op, &[x, &self.mixing, &self.local.weight, &self.local.bias], expected)
    }
}

struct FourierOp {
    basis: Arc<Basis>,
    activation: Activation,
    batch: usize,
    width: usize,
}

impl FourierOp {
    /// Lays the samples' modes z out as `[modes, batch, 2, 2 · width]`, each row holding z and then `turn`·i·z. A real
    /// product with a real matrix above an imaginary one is then the complex product, or that with the conjugate.
    fn by_mode(&self, spectra: &[Vec<f32>], turn: f32) -> Vec<f32> {
        let (modes, width) = (self.basis.modes, self.width);
        let mut rows = blank(modes * self.batch * 4 * width);
        vectorized!(simd => for (mode, rows) in rows.chunks_exact_mut(self.batch * 4 * width).enumerate() {
            for (spectrum, rows) in spectra.iter().zip(rows.chunks_exact_mut(4 * width)) {
                for at in simd.spans(width) {
                    let real = simd.load(spectrum, at.after(mode * width));
                    let imaginary = simd.load(spectrum, at.after((modes + mode) * width));
                    real.store(rows, at);
                    (imaginary * -turn).store(rows, at.after(width));
                    imaginary.store(rows, at.after(2 * width));
                    (real * turn).store(rows, at.after(3 * width));
                }
            }
        });
        rows
    }

    /// Multiplies the rows of some modes, from `first` on, by their matrices, into `[batch, 2, modes, width]`.
    fn mix(&self, mixed: &mut [f32], first: usize, rows: &[f32], matrices: &[f32]) {
        let width = self.width;
        let (rows, matrices) =
            (Matrix::stack(rows, 2 * self.batch, 2 * width), Matrix::stack(matrices, 2 * width, width));
        strided_product(&mut mixed[first * width..], [self.basis.modes * width, width], rows, matrices, Onto::Zero);
    }
}

impl Op for FourierOp {
    /// The input's modes, and the activation's slopes.
    type Saved = (Vec<f32>, Vec<f32>);

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (x, (batch, width), Basis { stages, modes, .. }) = (&inputs[0], (self.batch, self.width), &*self.basis);
        let along = |x: Tensor, matrix: Tensor, inner: usize| -> Result<Tensor> {
            // One product over all lines: Candle would copy the matrix for each member of a batch.
            let lines = x.reshape(((), matrix.dim(1)?, inner * width))?.transpose(0, 1)?;
            let product = plain::matmul(&matrix, &lines.reshape((matrix.dim(1)?, ()))?)?;
            Ok(product.reshape((matrix.dim(0)?, (), inner * width))?.transpose(0, 1)?)
        };
        let spectra = stages.iter().try_fold(x.clone(), |x, stage| along(x, stage.tensor.clone(), stage.inner))?;
        let spectra = spectra.reshape((batch, 2, *modes, width))?.permute((2, 0, 1, 3))?;
        let turned = Tensor::cat(&[spectra.narrow(2, 1, 1)?.neg()?, spectra.narrow(2, 0, 1)?], 2)?;
        let rows = Tensor::cat(&[spectra, turned], 3)?.reshape((*modes, 2 * batch, 2 * width))?;
        let mixed = plain::matmul(&rows, &inputs[1])?.transpose(0, 1)?;
        let global = stages.iter().try_rfold(mixed, |x, stage| along(x, stage.tensor.t()?, stage.inner))?;
        self.activation.plain(&(global.reshape(x.shape())? + affine(x, &inputs[2], &inputs[3])?)?)
    }

    fn forward(&self, inputs: &[&[f32]], training: bool) -> (Vec<f32>, Self::Saved) {
        let (x, local, basis, width) = (inputs[0], Affine::new(inputs[2], inputs[3]), &self.basis, self.width);
        let (sample, (line, short), last) = (x.len() / self.batch, basis.line_lens(width), &basis.stages[0]);
        let analyse = |x: &[f32]| {
            let mut lines = blank(sample / line * short);
            product(&mut lines, last.matrix(), Matrix::stack(x, last.inputs, width), Onto::Zero);
            basis.finish_analysis(lines, width)
        };
        let rows = self.by_mode(&x.chunks(sample).map(analyse).collect::<Vec<_>>(), 1.0);
        let mut mixed = blank(rows.len() / 2);
        self.mix(&mut mixed, 0, &rows, inputs[1]);

        let (mut output, mut slopes) = (blank(x.len()), blank_if(training && self.activation.bends(), x.len()));
        let mut lines = x.chunks(line).zip(output.chunks_mut(line)).zip(chunks_or_none(&mut slopes, line));
        for modes in mixed.chunks(2 * basis.modes * width) {
            let transforms = basis.start_synthesis(modes.to_vec(), width);
            for (transform, ((x, output), slopes)) in transforms.chunks(short).zip(&mut lines) {
                local.forward(x, output);
                let synthesis = last.matrix().t().fetching_after(output);
                product(output, synthesis, Matrix::new(transform, width), Onto::Output);
                self.activation.apply(output, slopes);
            }
        }
        drop(lines);
        (output, (rows, slopes))
    }

    fn backward(&self, inputs: &[&[f32]], saved: &Self::Saved, mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (x, (rows, slopes), basis, width) = (inputs[0], saved, &self.basis, self.width);
        let (sample, (line, short), last) = (x.len() / self.batch, basis.line_lens(width), &basis.stages[0]);
        let (mut local, mut back) = (Affine::new(inputs[2], inputs[3]).backward(), vec![0.0; line]);
        let mut lines = x.chunks(line).zip(gradient.chunks_mut(line)).enumerate();
        let mut spectra = Vec::new();
        for _ in 0..self.batch {
            let mut transforms = blank(sample / line * short);
            for (transform, (index, (x, gradient))) in transforms.chunks_mut(short).zip(&mut lines) {
                let slopes = slopes.get(index * line..(index + 1) * line).unwrap_or_default();
                if self.activation.bends() {
                    simd::multiply(gradient, slopes);
                }
                product(transform, last.matrix().fetching_after(slopes), Matrix::new(gradient, width), Onto::Zero);
                local.add(x, gradient, &mut back);
                gradient.copy_from_slice(&back);
            }
            spectra.push(basis.finish_analysis(transforms, width));
        }

        // A few modes at a time, so that their transposed matrices stay in the cache.
        const MODES: usize = 4;
        let (turned, per_mode, matrix) = (self.by_mode(&spectra, -1.0), 4 * self.batch * width, 2 * width * width);
        let (mut mixed, mut transposed) = (blank(turned.len() / 2), vec![0.0; MODES * matrix]);
        for (index, (turned, matrices)) in
            turned.chunks(MODES * per_mode).zip(inputs[1].chunks(MODES * matrix)).enumerate()
        {
            Matrix::stack(matrices, width, width).transpose_into(&mut transposed);
            self.mix(&mut mixed, index * MODES, turned, &transposed[..matrices.len()]);
        }
        let mut mixing = blank(inputs[1].len());
        let slopes = Matrix::strided(&turned, 2 * self.batch, width, 2 * width).repeated(basis.modes, per_mode);
        product(&mut mixing, Matrix::stack(rows, 2 * self.batch, 2 * width).t(), slopes, Onto::Zero);

        for (modes, gradient) in mixed.chunks(2 * basis.modes * width).zip(gradient.chunks_mut(sample)) {
            let transforms = basis.start_synthesis(modes.to_vec(), width);
            product(gradient, last.matrix().t(), Matrix::stack(&transforms, last.outputs(), width), Onto::Output);
        }
        vec![gradient, mixing, local.weight, local.bias]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::{Parameters, check};

    #[test]
    fn the_layer_matches_its_twin_in_one_to_three_dimensions() -> Result<()> {
        check::on_random_sizes(12, [3, 3, 5, 9, 14, 6, 21, 3], |[rank, batch, z, y, x, modes, width, padding]| {
            let shape = &[z, y, x][3 - rank..];
            let axes: Vec<_> = shape.iter().map(|&cells| Axis { cells, padding: padding - 1, modes }).collect();
            let activation = if modes % 3 == 0 { Activation::Identity } else { Activation::Gelu };
            check::layer(&[check::noise(0, &[&[batch], shape, &[width]].concat())], |scope, x| {
                FourierLayer::new(scope, &Basis::new(scope, &axes)?, width, activation)?.forward(&x[0])
            })
        })
    }

    /// With every mode's weight i, a cosine becomes minus the sine on any grid, unless its mode is not kept.
    #[test]
    fn a_kept_wave_is_turned_by_its_weight_and_a_higher_one_is_removed() -> Result<()> {
        for (rows, columns) in [(12, 16), (25, 33)] {
            let parameters = Parameters::new(0, &Device::Cpu);
            let scope = parameters.detached();
            let axes = [rows, columns].map(|cells| Axis { cells, padding: 0, modes: 3 });
            let mut layer = FourierLayer::new(&scope, &Basis::new(&scope, &axes)?, 1, Activation::Identity)?;
            layer.mixing = scope.constant([0.0, 1.0].repeat(18), &[18, 2, 1])?;
            layer.local = Linear::starting_at(&scope.at("zero"), 1, 1, Init::Constant(0.0), Init::Constant(0.0))?;
            let wave = |down: f64, across: f64, shape: fn(f64) -> f64| {
                let angle = |y, x| TAU * (down * y as f64 / rows as f64 + across * x as f64 / columns as f64);
                let values = (0..rows * columns).map(|cell| shape(angle(cell / columns, cell % columns)));
                scope.constant(values.collect(), &[1, rows, columns, 1])
            };
            let input = ((wave(-3.0, 2.0, f64::cos)? + wave(3.0, 1.0, f64::cos)?)? + wave(1.0, 3.0, f64::cos)?)?;
            assert!(check::error(&layer.forward(&input)?, &wave(-3.0, 2.0, f64::sin)?.neg()?)? < 1e-5);
        }
        Ok(())
    }
}
