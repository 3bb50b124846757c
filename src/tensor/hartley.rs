//! The orthonormal Hartley transform along each spatial axis: Hₖ = Σⱼ xⱼ·(cos + sin)(2πjk/n) / √n.
//!
//! It is real, and is its own inverse and its own transpose. For anything that is even in each wavenumber, as a
//! filter by |k| or the energy in a band is, it gives what the Fourier transform gives without complex numbers.

use std::cell::RefCell;
use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

use crate::tensor::fused::{self, Op};
use crate::tensor::{plain, resident};

/// Transforms `[batch, *shape, channels]` along the axes of `shape`.
pub fn hartley(x: &Tensor) -> Result<Tensor> {
    ensure!(x.rank() >= 3 && x.elem_count() > 0, "cannot transform shape {:?}", x.dims());
    fused::apply(Hartley { dims: x.dims().to_vec() }, &[x], x.shape())
}

struct Hartley {
    dims: Vec<usize>,
}

impl Hartley {
    /// Each spatial axis's length and stride.
    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        (1..self.dims.len() - 1).map(|axis| (self.dims[axis], self.dims[axis + 1..].iter().product()))
    }

    fn transform(&self, mut values: Vec<f32>) -> Vec<f32> {
        self.axes().for_each(|(length, stride)| transform_axis(&mut values, length, stride));
        values
    }
}

impl Op for Hartley {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let mut x = inputs[0].clone();
        for (length, stride) in self.axes() {
            let angle = |entry: usize| TAU * (entry / length * (entry % length) % length) as f64 / length as f64;
            let entries =
                (0..length * length).map(|entry| (angle(entry).cos() + angle(entry).sin()) / (length as f64).sqrt());
            let made = || Ok(Tensor::from_iter(entries, x.device())?.to_dtype(x.dtype())?.reshape((length, length))?);
            let matrix = resident::keep(("hartley", length, x.dtype()), x.device(), made)?;
            let lines = x.reshape(((), length, stride))?.transpose(1, 2)?.reshape(((), length))?;
            x = plain::matmul(&lines, &matrix)?.reshape(((), stride, length))?.transpose(1, 2)?.contiguous()?;
        }
        Ok(x.reshape(self.dims.as_slice())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (self.transform(inputs[0].to_vec()), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![self.transform(gradient)]
    }
}

/// Transforms the middle axis of `[_, length, stride]`. Two real lines go through each complex transform.
fn transform_axis(values: &mut [f32], length: usize, stride: usize) {
    thread_local!(static PLANNER: RefCell<FftPlanner<f32>> = RefCell::new(FftPlanner::new()));
    let fft = PLANNER.with_borrow_mut(|planner| planner.plan_fft_forward(length));
    let mut lines = vec![0.0; values.len().next_multiple_of(2 * length)];
    for (block, lines) in values.chunks_exact(length * stride).zip(lines.chunks_exact_mut(length * stride)) {
        transpose::transpose(block, lines, stride, length);
    }
    let mut pairs = Vec::with_capacity(lines.len() / 2);
    for (first, second) in lines.chunks_exact(2 * length).map(|two| two.split_at(length)) {
        pairs.extend(first.iter().zip(second).map(|(&real, &imaginary)| Complex32::new(real, imaginary)));
    }
    fft.process(&mut pairs);
    let scale = 0.5 / (length as f32).sqrt();
    for (two, modes) in lines.chunks_exact_mut(2 * length).zip(pairs.chunks_exact(length)) {
        let (first, second) = two.split_at_mut(length);
        (first[0], second[0]) = (2.0 * scale * modes[0].re, 2.0 * scale * modes[0].im);
        let mirrored = modes[1..].iter().zip(modes[1..].iter().rev());
        for ((first, second), (mode, mirror)) in first[1..].iter_mut().zip(&mut second[1..]).zip(mirrored) {
            *first = scale * (mode.re + mirror.re - mode.im + mirror.im);
            *second = scale * (mode.im + mirror.im + mode.re - mirror.re);
        }
    }
    for (block, lines) in values.chunks_exact_mut(length * stride).zip(lines.chunks_exact(length * stride)) {
        transpose::transpose(lines, block, length, stride);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn it_matches_its_twin_and_undoes_itself_in_one_to_three_dimensions() -> Result<()> {
        check::on_random_sizes(6, [2, 5, 13, 17, 3], |[batch, z, y, x, channels]| {
            for shape in [&[batch, x, channels][..], &[batch, y, x, channels], &[batch, z, y, x, channels]] {
                let values = noise(0, shape);
                check::twins(std::slice::from_ref(&values), |x| hartley(&x[0]))?;
                ensure!(check::error(&hartley(&hartley(&values)?)?, &values)? < 1e-5);
            }
            Ok(())
        })
    }
}
