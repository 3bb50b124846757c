//! Ops that move values and change none: new shapes, some of the channels, frames and patches.
//!
//! Candle has most of them, but between fused ops these cost one pass over memory where its own cost several.

use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::{D, DType, Tensor};

use crate::tensor::fused::{self, Op};
use crate::tensor::picks::Picks;
use crate::tensor::stencil::{self, Channels, OUTSIDE, Slide, Stencil, gather, scatter};
use crate::tensor::{Kernels, plain, resident};

pub fn reshape(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    ensure!(shape.iter().product::<usize>() == x.elem_count(), "shape {:?} cannot become {shape:?}", x.dims());
    fused::apply(Reshape(shape.to_vec()), &[x], shape)
}

/// Reads `x` as rows of `len` values, and fills `shape` with those that `rows` names, any of them any number of times.
pub fn select(x: &Tensor, len: usize, rows: Vec<usize>, shape: &[usize]) -> Result<Tensor> {
    let whole = Channels { first: 0, count: len, of: len };
    Select { rows, channels: whole, shape: shape.to_vec() }.apply(x)
}

/// For each row of `costs`, the row of `table` whose column costs least, or is `rank` places from that.
pub fn least_of(costs: &Tensor, rank: usize, table: &Tensor) -> Result<Tensor> {
    let ((count, width), mut costs) = (table.dims2()?, costs.detach());
    ensure!(rank < count && costs.dims2()?.1 == count, "shape {:?} has no rank {rank} among {count}", costs.dims());
    // A choice is a row with a single one, so that it need not leave the device. CUDA cannot sort long rows.
    let columns = resident::vector(&Vec::from_iter(0..u32::try_from(count)?), DType::U32, table.device())?;
    let least = |costs: &Tensor| costs.argmin_keepdim(1)?.broadcast_eq(&columns);
    for _ in 0..rank {
        let never = resident::like(&[f32::INFINITY], &costs)?.broadcast_as(costs.shape())?;
        costs = least(&costs)?.where_cond(&never, &costs)?;
    }
    if !Kernels::fuses(table) {
        return plain::matmul(&least(&costs)?.to_dtype(table.dtype())?, table);
    }
    let rows = costs.argmin(1)?.to_vec1::<u32>()?.into_iter().map(|row| row as usize).collect();
    select(table, width, rows, &[costs.dim(0)?, width])
}

/// Some neighbouring channels of every cell.
pub fn channels(x: &Tensor, range: Range<usize>) -> Result<Tensor> {
    let channels = Channels { first: range.start, count: range.len(), of: x.dim(D::Minus1)? };
    let cells = &x.dims()[..x.rank() - 1];
    if !Kernels::fuses(x) && !range.is_empty() {
        return Ok(x.narrow(D::Minus1, range.start, range.len())?.contiguous()?);
    }
    let rows = (0..cells.iter().product()).collect();
    Select { rows, channels, shape: [cells, &[range.len()]].concat() }.apply(x)
}

/// From `[batch, *cells, frames · channels]` to `[batch · frames, *cells, channels]`.
pub fn unfold_frames(x: &Tensor, frames: usize) -> Result<Tensor> {
    let (batch, cells, width) = stencil::grid(x)?;
    ensure!(frames > 0 && width.is_multiple_of(frames), "{width} channels are not {frames} frames");
    let rows = transposed(batch, cells.iter().product(), frames);
    select(x, width / frames, rows, &[&[batch * frames], cells, &[width / frames]].concat())
}

/// The inverse of [`unfold_frames`].
pub fn fold_frames(x: &Tensor, frames: usize) -> Result<Tensor> {
    let (all, cells, width) = stencil::grid(x)?;
    ensure!(frames > 0 && all.is_multiple_of(frames), "{all} frames are not {frames} for each sample");
    let rows = transposed(all / frames, frames, cells.iter().product());
    select(x, width, rows, &[&[all / frames], cells, &[frames * width]].concat())
}

/// The places in `[batch, rows, columns]`, in the order of `[batch, columns, rows]`.
fn transposed(batch: usize, rows: usize, columns: usize) -> Vec<usize> {
    let mut places = Vec::with_capacity(batch * rows * columns);
    for line in 0..batch * columns {
        let first = line / columns * rows * columns + line % columns;
        places.extend((0..rows).map(|row| first + row * columns));
    }
    places
}

/// Makes one cell of each patch of `size` cells a side, with their channels in turn. Patches that overhang a far edge
/// are padded with zeros.
pub fn to_patches(x: &Tensor, size: usize) -> Result<Tensor> {
    let (batch, cells, width) = stencil::grid(x)?;
    let (stencil, rows) = patches(batch, cells, size)?;
    select(x, width, rows, &stencil.window_shape(stencil.taps() * width))
}

/// The inverse of [`to_patches`], or a pixel shuffle, cropped to a grid of these `cells`.
pub fn from_patches(x: &Tensor, size: usize, cells: &[usize]) -> Result<Tensor> {
    let (batch, _, folded) = stencil::grid(x)?;
    let (stencil, covered) = patches(batch, cells, size)?;
    let width = folded / stencil.taps();
    ensure!(x.dims() == stencil.window_shape(stencil.taps() * width), "shape {:?} cannot grow to {cells:?}", x.dims());
    let mut rows = vec![0; stencil.cells()];
    covered.into_iter().enumerate().filter(|&(_, cell)| cell != OUTSIDE).for_each(|(row, cell)| rows[cell] = row);
    select(x, width, rows, &stencil.cell_shape(width))
}

fn patches(batch: usize, cells: &[usize], size: usize) -> Result<(Stencil, Vec<usize>)> {
    ensure!(size > 0 && cells.len() <= 3, "cannot cut a grid of {cells:?} into patches of {size}");
    let stencil = Stencil::new(batch, cells.iter().map(|&cells| Slide::centred(cells, false, size, size)));
    let mut covered = Vec::new();
    stencil.cover(0..stencil.windows(), &mut covered);
    Ok((stencil, covered))
}

struct Reshape(Vec<usize>);

impl Op for Reshape {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(inputs[0].reshape(self.0.as_slice())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        (inputs[0].to_vec(), ())
    }

    fn backward(&self, _: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        vec![gradient]
    }
}

struct Select {
    /// [`OUTSIDE`] gives zeros.
    rows: Vec<usize>,
    channels: Channels,
    shape: Vec<usize>,
}

impl Select {
    fn apply(self, x: &Tensor) -> Result<Tensor> {
        let (Channels { first, count, of }, shape) = (self.channels, self.shape.clone());
        let fits = count > 0 && first + count <= of && x.elem_count().is_multiple_of(of) && {
            let held = x.elem_count() / of;
            self.rows.iter().all(|&row| row < held || row == OUTSIDE)
        };
        let fills = self.rows.len() * count == shape.iter().product::<usize>();
        ensure!(fits && fills, "the rows chosen of shape {:?} do not make shape {shape:?}", x.dims());
        fused::apply(self, &[x], shape)
    }
}

impl Op for Select {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let Channels { first, count, of } = self.channels;
        let table = inputs[0].reshape(((), of))?.narrow(1, first, count)?;
        let picks = Picks::kept(("select", &self.rows), table.dim(0)?, table.device(), || stencil::chosen(&self.rows))?;
        Ok(picks.take(&table, 0)?.reshape(self.shape.as_slice())?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut output = Vec::new();
        gather(&mut output, inputs[0], &self.rows, self.channels);
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let mut back = vec![0.0; inputs[0].len()];
        scatter(&mut back, &gradient, &self.rows, self.channels);
        vec![back]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn each_matches_its_twin_and_is_undone_by_its_inverse() -> Result<()> {
        check::on_random_sizes(5, [2, 9, 11, 3, 19, 3], |[batch, y, x, frames, width, size]| {
            let values = [noise(0, &[batch, y, x, frames * width])];
            check::twins(&values, |x| {
                reshape(&channels(&x[0], width / 2..width)?, &[x[0].elem_count() / frames / width, width - width / 2])
            })?;
            check::twins(&values, |x| to_patches(&unfold_frames(&x[0], frames)?, size))?;
            let unfolded = unfold_frames(&values[0], frames)?;
            let expected = values[0].reshape((batch, y * x, frames, width))?.transpose(1, 2)?;
            ensure!(check::error(&unfolded, &expected.reshape(unfolded.shape())?)? == 0.0);
            let restored = fold_frames(&from_patches(&to_patches(&unfolded, size)?, size, &[y, x])?, frames)?;
            ensure!(check::error(&restored, &values[0])? == 0.0);
            Ok(())
        })
    }
}
