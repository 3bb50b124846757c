//! Moves each channel of a 2D grid along a flow of its own: the value at x becomes the one at x − w, sampled bilinearly.
//!
//! A place beyond an edge takes the edge's value, unless the axis is periodic.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

use crate::tensor::fused::{self, Op};
use crate::tensor::resident;

/// `field` is `[batch, rows, columns, channels]`. `flow`, in cells, has twice the channels: those down, then those across.
pub fn advect(field: &Tensor, flow: &Tensor, periodic: &[bool]) -> Result<Tensor> {
    let (batch, rows, columns, channels) = field.dims4()?;
    let fits = flow.dims() == [batch, rows, columns, 2 * channels] && field.elem_count() > 0 && periodic.len() == 2;
    ensure!(fits, "a flow of shape {:?} cannot move a field of shape {:?}", flow.dims(), field.dims());
    fused::apply(
        Advect { cells: [rows, columns], periodic: [periodic[0], periodic[1]], channels },
        &[field, flow],
        field.shape(),
    )
}

struct Advect {
    cells: [usize; 2],
    periodic: [bool; 2],
    channels: usize,
}

/// Where a value comes from, along one axis.
struct Source {
    cells: [usize; 2],
    /// The second cell's share.
    share: f32,
    /// How that changes with the flow.
    slope: f32,
}

impl Advect {
    #[inline]
    fn source(&self, axis: usize, cell: usize, flow: f32) -> Source {
        let (cells, wanted) = (self.cells[axis], cell as f32 - flow);
        let place = if self.periodic[axis] { wanted } else { wanted.clamp(0.0, (cells - 1) as f32) };
        let floor = place as isize - isize::from(place < (place as isize) as f32 && place > isize::MIN as f32);
        let first =
            if (0..cells as isize).contains(&floor) { floor } else { floor.rem_euclid(cells as isize) } as usize;
        let second = if first + 1 < cells {
            first + 1
        } else if self.periodic[axis] {
            0
        } else {
            first
        };
        Source { cells: [first, second], share: place - floor as f32, slope: if place == wanted { -1.0 } else { 0.0 } }
    }

    /// Calls `work` for each value with its place, that of its flow down, the four places that it comes from, and how.
    fn each(&self, flow: &[f32], mut work: impl FnMut(usize, usize, [usize; 4], [Source; 2])) {
        let ([rows, columns], channels) = (self.cells, self.channels);
        for line in 0..flow.len() / (2 * channels * columns) {
            let (top, row) = (line - line % rows, line % rows);
            for column in 0..columns {
                for channel in 0..channels {
                    let first = (line * columns + column) * channels;
                    let place = 2 * first + channel;
                    let (down, across) =
                        (self.source(0, row, flow[place]), self.source(1, column, flow[place + channels]));
                    let corner =
                        |y: usize, x: usize| ((top + down.cells[y]) * columns + across.cells[x]) * channels + channel;
                    work(
                        first + channel,
                        place,
                        [corner(0, 0), corner(0, 1), corner(1, 0), corner(1, 1)],
                        [down, across],
                    );
                }
            }
        }
    }

    /// The plain twin of [`Self::source`]: both cells, and the second's share.
    fn sources(&self, axis: usize, flow: &Tensor) -> Result<([Tensor; 2], Tensor)> {
        let (cells, mut shape) = (self.cells[axis] as f64, [1; 4]);
        shape[axis + 1] = self.cells[axis];
        let own =
            resident::like(&Vec::from_iter((0..self.cells[axis]).map(|cell| cell as f64)), flow)?.reshape(&shape)?;
        let mut place = own.broadcast_sub(&flow.narrow(3, axis * self.channels, self.channels)?)?;
        if !self.periodic[axis] {
            place = place.clamp(0.0, cells - 1.0)?;
        }
        let floor = place.detach().floor()?;
        let inside = |cell: Tensor| match self.periodic[axis] {
            true => &cell - (((&cell + 0.5)? / cells)?.floor()? * cells)?,
            false => cell.minimum(cells - 1.0),
        };
        let first = floor.to_dtype(DType::F64)?;
        Ok(([inside(first.clone())?, inside((first + 1.0)?)?], (place - floor)?))
    }
}

impl Op for Advect {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (field, (batch, rows, columns, channels)) = (&inputs[0], inputs[0].dims4()?);
        let ((ys, down), (xs, across)) = (self.sources(0, &inputs[1])?, self.sources(1, &inputs[1])?);
        let last = resident::vector(&[u32::try_from(rows * columns - 1)?], DType::U32, field.device())?;
        // The gradient's kernel has a thread for each sample and channel, so those keep their own axes.
        let table = field.reshape((batch, rows * columns, channels))?;
        let corner = |y: usize, x: usize| {
            let places = ((&ys[y] * columns as f64)? + &xs[x])?.to_dtype(DType::U32)?;
            // A flow that is not finite casts to any place, and one outside would end the process's use of a GPU.
            let places = places.broadcast_minimum(&last)?.reshape(table.shape())?;
            table.gather(&places, 1)?.reshape(field.shape())
        };
        let between = |first: Tensor, second: Tensor, share: &Tensor| &first + ((second - &first)? * share)?;
        let line = |y| between(corner(y, 0)?, corner(y, 1)?, &across);
        Ok(between(line(0)?, line(1)?, &down)?)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut output = vec![0.0; inputs[0].len()];
        self.each(inputs[1], |place, _, corners, [down, across]| {
            let [a, b, c, d] = corners.map(|corner| inputs[0][corner]);
            let (upper, lower) = (a + (b - a) * across.share, c + (d - c) * across.share);
            output[place] = upper + (lower - upper) * down.share;
        });
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let (mut field, mut flow) = (vec![0.0; inputs[0].len()], vec![0.0; inputs[1].len()]);
        self.each(inputs[1], |place, flow_place, corners, [down, across]| {
            let ([a, b, c, d], slope, (y, x)) =
                (corners.map(|corner| inputs[0][corner]), gradient[place], (down.share, across.share));
            flow[flow_place] = slope * down.slope * ((c - a) * (1.0 - x) + (d - b) * x);
            flow[flow_place + self.channels] = slope * across.slope * ((b - a) * (1.0 - y) + (d - c) * y);
            for (corner, share) in corners.into_iter().zip([(1.0 - y) * (1.0 - x), (1.0 - y) * x, y * (1.0 - x), y * x])
            {
                field[corner] += slope * share;
            }
        });
        vec![field, flow]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn it_matches_its_twin() -> Result<()> {
        check::on_random_sizes(6, [2, 7, 9, 3], |[batch, rows, columns, channels]| {
            let shape = |channels| [batch, rows + 1, columns, channels];
            let inputs = [noise(0, &shape(channels)), (noise(1, &shape(2 * channels)) * 3.0)?];
            check::twins(&inputs, |x| advect(&x[0], &x[1], &[rows % 2 == 0, channels == 2]))
        })
    }
}
