//! Average pooling and nearest upsampling of `[batch, *cells, channels]`, on grids of any size.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::fused::{self, Op};
use crate::tensor::simd::{Vectors, vectorized};
use crate::tensor::stencil::{self, OUTSIDE, Slide, Stencil};
use crate::tensor::values::blank;

/// The mean of each block of `factor` cells a side. A block at a far edge may be smaller.
pub fn pool(x: &Tensor, factor: usize) -> Result<Tensor> {
    let (batch, cells, channels) = stencil::grid(x)?;
    let blocks = Blocks::new(batch, cells, channels, factor)?;
    let shape = blocks.stencil.window_shape(channels);
    fused::apply(Pool(blocks), &[x], shape)
}

/// Repeats each cell over its block in a grid of these `cells`, which [`pool`] would take to the shape of `x`.
pub fn upsample(x: &Tensor, factor: usize, cells: &[usize]) -> Result<Tensor> {
    let (batch, _, channels) = stencil::grid(x)?;
    let blocks = Blocks::new(batch, cells, channels, factor)?;
    ensure!(x.dims() == blocks.stencil.window_shape(channels), "shape {:?} cannot grow to {cells:?}", x.dims());
    let shape = blocks.stencil.cell_shape(channels);
    fused::apply(Upsample(blocks), &[x], shape)
}

struct Blocks {
    stencil: Stencil,
    channels: usize,
}

impl Blocks {
    fn new(batch: usize, cells: &[usize], channels: usize, factor: usize) -> Result<Self> {
        ensure!(factor > 0 && cells.len() <= 3, "cannot resample a grid of {cells:?} by {factor}");
        let slides = cells.iter().map(|&cells| Slide::centred(cells, false, factor, factor));
        Ok(Self { stencil: Stencil::new(batch, slides), channels })
    }

    /// Each block's sum, or its mean.
    fn collect(&self, fine: &[f32], mean: bool) -> Vec<f32> {
        let (width, mut cells) = (self.channels, Vec::new());
        let mut coarse = blank(self.stencil.windows() * width);
        for windows in self.stencil.blocks(256) {
            self.stencil.cover(windows.clone(), &mut cells);
            vectorized!(simd => for (window, cells) in windows.zip(cells.chunks_exact(self.stencil.taps())) {
                let share = share(cells, mean);
                for at in simd.spans(width) {
                    let mut sum = simd.splat(0.0);
                    for &cell in cells {
                        if cell != OUTSIDE {
                            sum = sum + simd.load(fine, at.after(cell * width));
                        }
                    }
                    (sum * share).store(&mut coarse, at.after(window * width));
                }
            });
        }
        coarse
    }

    /// The adjoint of [`Self::collect`].
    fn spread(&self, coarse: &[f32], mean: bool) -> Vec<f32> {
        let (width, mut cells) = (self.channels, Vec::new());
        let mut fine = blank(self.stencil.cells() * width);
        for windows in self.stencil.blocks(256) {
            self.stencil.cover(windows.clone(), &mut cells);
            vectorized!(simd => for (window, cells) in windows.zip(cells.chunks_exact(self.stencil.taps())) {
                let share = share(cells, mean);
                for at in simd.spans(width) {
                    let value = simd.load(coarse, at.after(window * width)) * share;
                    for &cell in cells {
                        if cell != OUTSIDE {
                            value.store(&mut fine, at.after(cell * width));
                        }
                    }
                }
            });
        }
        fine
    }
}

#[inline(always)]
fn share(cells: &[usize], mean: bool) -> f32 {
    if mean { (cells.iter().filter(|&&cell| cell != OUTSIDE).count() as f32).recip() } else { 1.0 }
}

struct Pool(Blocks);

impl Op for Pool {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (Blocks { stencil, channels }, x) = (&self.0, &inputs[0]);
        let counts = stencil.unfold(&Tensor::ones((stencil.cells(), 1), x.dtype(), x.device())?)?.sum(1)?;
        Ok(stencil.unfold(x)?.sum(1)?.broadcast_div(&counts)?.reshape(stencil.window_shape(*channels))?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (self.0.collect(inputs[0], true), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![self.0.spread(&gradient, true)]
    }
}

struct Upsample(Blocks);

impl Op for Upsample {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let Blocks { stencil, channels } = &self.0;
        let rows = inputs[0].reshape(((), 1, *channels))?;
        stencil.fold(&rows.broadcast_as((stencil.windows(), stencil.taps(), *channels))?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (self.0.spread(inputs[0], false), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![self.0.collect(&gradient, false)]
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::check;

    #[test]
    fn both_match_their_twins() -> Result<()> {
        check::on_random_sizes(8, [3, 5, 15, 40, 21, 3], |[rank, z, y, x, channels, factor]| {
            let cells = &[z, y, x][3 - rank..];
            let fine = [check::noise(0, &[&[2], cells, &[channels]].concat())];
            check::twins(&fine, |x| pool(&x[0], factor))?;
            check::twins(&[pool(&fine[0], factor)?], |x| upsample(&x[0], factor, cells))
        })
    }

    #[test]
    fn a_block_at_the_edge_is_the_mean_of_the_cells_that_it_has() -> Result<()> {
        let x = Tensor::from_slice(&[1f32, 3.0, 8.0], (1, 3, 1), &Device::Cpu)?;
        assert_eq!(upsample(&pool(&x, 2)?, 2, &[3])?.flatten_all()?.to_vec1::<f32>()?, [2.0, 2.0, 8.0]);
        Ok(())
    }
}
