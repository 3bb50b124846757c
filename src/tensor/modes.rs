//! The parts of a Fourier layer, for networks that put them together in other ways than [`super::spectral`] does: the
//! transform of a 2D grid, the way back to any other grid, and complex matrices between them.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};

use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product, strided_product};
use crate::tensor::separable::{AxisMap, Separable};
use crate::tensor::simd::{Vectors, vectorized};
use crate::tensor::{Scope, plain};

/// Modes are `[batch, 2, modes, channels]`, real parts first. Those that either grid cannot hold are zero, so their
/// number and order follow from the wavenumbers asked for alone.
#[derive(Clone)]
pub struct Spectrum {
    /// Orthonormal.
    pub analysis: Separable,
    /// Gives each wave the amplitude that it had.
    pub synthesis: Separable,
}

impl Spectrum {
    /// Keeps wavenumbers `-rows` to `rows - 1` down the grid, and 0 to `columns - 1` across it.
    pub fn new(scope: &Scope, from: [usize; 2], to: [usize; 2], [rows, columns]: [usize; 2]) -> Result<Self> {
        // The real and imaginary part of e^(-iθ) for each cell, over the root of the first grid's length.
        let wave = |axis: usize, cells: usize, wavenumber: isize, cell: usize| {
            let (shorter, twice) = (from[axis].min(to[axis]), 2 * wavenumber.unsigned_abs());
            let is_last = twice == shorter && from[axis] == to[axis] && (axis == 1 || wavenumber < 0);
            // A real field's mode also stands for its mirror image.
            let copies = if axis == 1 && wavenumber != 0 && !is_last { 2.0 } else { 1.0 };
            let size = if twice < shorter || is_last { (copies / from[axis] as f64).sqrt() } else { 0.0 };
            let (sin, cos) = (TAU * wavenumber as f64 * (cell as f64 + 0.5) / cells as f64).sin_cos();
            [size * cos, -size * sin]
        };
        let maps = |[high, wide]: [usize; 2]| {
            let across = AxisMap::new(2 * columns, wide, |mode, cell| {
                wave(1, wide, (mode % columns) as isize, cell)[mode / columns]
            });
            let down = AxisMap::new(4 * rows, 2 * high, |mode, place| {
                let [real, imaginary] = wave(0, high, (mode % (2 * rows)) as isize - rows as isize, place / 2);
                [[real, -imaginary], [imaginary, real]][mode / (2 * rows)][place % 2]
            });
            (across, down)
        };
        let ((across, down), (back_across, back_down), modes) = (maps(from), maps(to), [2, 2 * rows * columns]);
        Ok(Self {
            analysis: Separable::chain(scope, &from, &modes, [(across, 1), (down, columns)])?,
            synthesis: Separable::chain(
                scope,
                &modes,
                &to,
                [(back_down.transposed(), columns), (back_across.transposed(), 1)],
            )?,
        })
    }
}

/// Complex products. `matrices` is `[count, inputs, 2 · outputs]`, each row's real parts first. `x` is
/// `[batch, 2, .., channels]`, and its stretches of `inputs` values take the matrices in turn: there may be one for each
/// mode, or one for each group of channels.
pub fn mix(x: &Tensor, matrices: &Tensor) -> Result<Tensor> {
    let ((count, inputs, both), batch, channels) = (matrices.dims3()?, x.dim(0)?, x.dim(D::Minus1)?);
    let fits = x.rank() > 2 && x.dim(1)? == 2 && x.elem_count() * both > 0 && both.is_multiple_of(2);
    let divides = channels.is_multiple_of(inputs) && x.elem_count().is_multiple_of(2 * batch * count * inputs);
    ensure!(fits && divides, "matrices of shape {:?} cannot mix modes of shape {:?}", matrices.dims(), x.dims());
    let shape = [&x.dims()[..x.rank() - 1], &[channels / inputs * both / 2]].concat();
    fused::apply(Mix { batch, count, inputs, outputs: both / 2, shape: shape.clone() }, &[x, matrices], shape)
}

struct Mix {
    batch: usize,
    count: usize,
    inputs: usize,
    outputs: usize,
    shape: Vec<usize>,
}

impl Mix {
    /// For each matrix, the stretches of `len` values that it takes.
    fn rows<'a>(&self, values: &'a [f32], len: usize) -> Matrix<'a> {
        Matrix::strided(values, values.len() / (self.count * len), len, self.count * len).repeated(self.count, len)
    }
}

impl Op for Mix {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let rows = inputs[0].reshape(((), self.count, self.inputs))?.transpose(0, 1)?;
        let products =
            plain::matmul(&rows, &inputs[1])?.transpose(0, 1)?.reshape((self.batch, 2, (), 2, self.outputs))?;
        let part = |of_x, of_matrix| products.narrow(1, of_x, 1)?.narrow(3, of_matrix, 1);
        let parts = [(part(0, 0)? - part(1, 1)?)?, (part(0, 1)? + part(1, 0)?)?];
        Ok(Tensor::cat(&parts, 1)?.reshape(self.shape.as_slice())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (width, len) = (self.outputs, inputs[0].len() / self.inputs * self.outputs);
        let (mut products, mut output) = (vec![0.0; 2 * len], vec![0.0; len]);
        let (rows, matrices) = (self.rows(inputs[0], self.inputs), Matrix::stack(inputs[1], self.inputs, 2 * width));
        strided_product(&mut products, [2 * self.count * width, 2 * width], rows, matrices, Onto::Zero);
        let half = len / self.batch / 2;
        vectorized!(simd => for (output, products) in output.chunks_exact_mut(2 * half).zip(products.chunks_exact(4 * half)) {
            for first in (0..half).step_by(width) {
                for at in simd.spans(width) {
                    let (real, imaginary) = (at.after(2 * first), at.after(2 * (half + first)));
                    (simd.load(products, real) - simd.load(products, imaginary.after(width))).store(output, at.after(first));
                    (simd.load(products, real.after(width)) + simd.load(products, imaginary)).store(output, at.after(half + first));
                }
            }
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (width, half, mut products) =
            (self.outputs, gradient.len() / self.batch / 2, vec![0.0; 2 * gradient.len()]);
        vectorized!(simd => for (slopes, products) in gradient.chunks_exact(2 * half).zip(products.chunks_exact_mut(4 * half)) {
            for first in (0..half).step_by(width) {
                for at in simd.spans(width) {
                    let (real, imaginary) = (simd.load(slopes, at.after(first)), simd.load(slopes, at.after(half + first)));
                    real.store(products, at.after(2 * first));
                    imaginary.store(products, at.after(2 * first + width));
                    imaginary.store(products, at.after(2 * (half + first)));
                    (-real).store(products, at.after(2 * (half + first) + width));
                }
            }
        });
        let (mut back, mut matrices) = (vec![0.0; inputs[0].len()], vec![0.0; inputs[1].len()]);
        let (slopes, transposed) =
            (self.rows(&products, 2 * width), Matrix::stack(inputs[1], self.inputs, 2 * width).transposed());
        product(&mut matrices, self.rows(inputs[0], self.inputs).t(), slopes, Onto::Zero);
        let transposed = Matrix::stack(&transposed, 2 * width, self.inputs);
        strided_product(&mut back, [self.count * self.inputs, self.inputs], slopes, transposed, Onto::Zero);
        vec![back, matrices]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::Parameters;
    use crate::tensor::check::{self, noise};

    #[test]
    fn mixing_matches_its_twin() -> Result<()> {
        check::on_random_sizes(5, [3, 4, 5, 19, 21], |[batch, modes, groups, inputs, outputs]| {
            let x = noise(0, &[batch, 2, modes, groups * inputs]);
            [groups, modes * groups].into_iter().try_for_each(|count| {
                check::twins(&[x.clone(), noise(1, &[count, inputs, 2 * outputs])], |x| mix(&x[0], &x[1]))
            })
        })
    }

    #[test]
    fn all_the_modes_give_back_the_grid_and_a_weight_of_i_turns_a_cosine_into_minus_the_sine() -> Result<()> {
        let parameters = Parameters::new(0, &Device::Cpu);
        let scope = parameters.detached();
        for cells in [[6, 8], [7, 5], [1, 2]] {
            let (spectrum, x) = (Spectrum::new(&scope, cells, cells, [5, 6])?, noise(0, &[2, cells[0], cells[1], 3]));
            assert!(check::error(&spectrum.synthesis.forward(&spectrum.analysis.forward(&x)?)?, &x)? < 1e-5);
        }
        let wave = |shape: fn(f64) -> f64| {
            let values = (0..48).map(|cell| shape(TAU * (f64::from(cell % 8) / 4.0 - f64::from(cell / 8) / 6.0)));
            scope.constant(values.collect(), &[1, 6, 8, 1])
        };
        let spectrum = Spectrum::new(&scope, [6, 8], [6, 8], [2, 3])?;
        let turned = mix(&spectrum.analysis.forward(&wave(f64::cos)?)?, &scope.constant(vec![0.0, 1.0], &[1, 1, 2])?)?;
        assert!(check::error(&spectrum.synthesis.forward(&turned)?, &wave(f64::sin)?.neg()?)? < 1e-5);
        Ok(())
    }
}
