//! Which cells each window of a grid covers. Convolutions, pooling and windowed attention in one to three dimensions
//! all find their cells here, so edges and periodic axes are dealt with once.

use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};

use crate::tensor::picks::{self, Picks};
use crate::tensor::simd::{Span, Vectors, prefetch, vectorized};

/// In place of a cell that lies outside the grid.
pub const OUTSIDE: usize = usize::MAX;

/// Windows along one axis.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Slide {
    pub cells: usize,
    pub periodic: bool,
    pub windows: usize,
    pub size: usize,
    pub stride: usize,
    /// How far before the first cell the first window starts.
    pub padding: usize,
}

impl Slide {
    /// A window for every `stride` cells, or part of that, centred on them.
    pub fn centred(cells: usize, periodic: bool, size: usize, stride: usize) -> Self {
        let padding = size.saturating_sub(stride).div_ceil(2);
        // Windows that do not overlap have no use for the far side: they would see its cells a second time.
        Self { cells, periodic: periodic && size > stride, windows: cells.div_ceil(stride), size, stride, padding }
    }

    fn table(&self) -> Vec<usize> {
        let cell = |index: usize| {
            let cell = (index / self.size * self.stride + index % self.size) as isize - self.padding as isize;
            let wrapped = cell.rem_euclid(self.cells as isize);
            if self.periodic || wrapped == cell { wrapped as usize } else { OUTSIDE }
        };
        (0..self.windows * self.size).map(cell).collect()
    }
}

/// Windows over a batch of grids. Both windows and cells are numbered through the whole batch.
pub struct Stencil {
    batch: usize,
    rank: usize,
    /// Led by axes of one cell, to make three.
    slides: [Slide; 3],
    tables: [Vec<usize>; 3],
}

impl Stencil {
    pub fn new(batch: usize, axes: impl IntoIterator<Item = Slide>) -> Self {
        let axes: Vec<_> = axes.into_iter().collect();
        let mut slides = [Slide::centred(1, false, 1, 1); 3];
        slides[3 - axes.len()..].copy_from_slice(&axes);
        Self { batch, rank: axes.len(), slides, tables: slides.map(|slide| slide.table()) }
    }

    pub fn slides(&self) -> &[Slide] {
        &self.slides[3 - self.rank..]
    }

    pub fn batch(&self) -> usize {
        self.batch
    }

    pub fn cells(&self) -> usize {
        self.slides.iter().fold(self.batch, |count, slide| count * slide.cells)
    }

    pub fn windows(&self) -> usize {
        self.slides.iter().fold(self.batch, |count, slide| count * slide.windows)
    }

    /// Places in one window.
    pub fn taps(&self) -> usize {
        self.slides.iter().map(|slide| slide.size).product()
    }

    /// The shape of a tensor with these channels for each cell.
    pub fn cell_shape(&self, channels: usize) -> Vec<usize> {
        [self.batch].into_iter().chain(self.slides().iter().map(|slide| slide.cells)).chain([channels]).collect()
    }

    /// The shape of a tensor with these channels for each window.
    pub fn window_shape(&self, channels: usize) -> Vec<usize> {
        [self.batch].into_iter().chain(self.slides().iter().map(|slide| slide.windows)).chain([channels]).collect()
    }

    /// The windows, `len` at a time.
    pub fn blocks(&self, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let windows = self.windows();
        (0..windows).step_by(len).map(move |first| first..windows.min(first + len))
    }

    /// Fills `cells` with the cell at each tap of some windows, or [`OUTSIDE`].
    pub fn cover(&self, windows: Range<usize>, cells: &mut Vec<usize>) {
        let [deep, high, wide] = &self.slides;
        let along = |axis: usize, window: usize| {
            let size = self.slides[axis].size;
            &self.tables[axis][window * size..][..size]
        };
        cells.clear();
        for window in windows {
            let (line, plane) = (window / wide.windows, window / wide.windows / high.windows);
            for &z in along(0, plane % deep.windows) {
                for &y in along(1, line % high.windows) {
                    let inside = z != OUTSIDE && y != OUTSIDE;
                    let first = inside.then(|| ((plane / deep.windows * deep.cells + z) * high.cells + y) * wide.cells);
                    // Any sum with `OUTSIDE` stays there.
                    let first = first.unwrap_or(OUTSIDE);
                    cells.extend(along(2, window % wide.windows).iter().map(|&x| first.saturating_add(x)));
                }
            }
        }
    }

    /// The plain twin of [`gather`]: from `[.., channels]` for each cell to `[windows, taps, channels]`.
    pub fn unfold(&self, x: &Tensor) -> Result<Tensor> {
        let channels = x.dim(D::Minus1)?;
        let rows = self.picks(x)?.take(&x.reshape((self.batch, (), channels))?, 1)?;
        Ok(rows.reshape((self.windows(), self.taps(), channels))?)
    }

    /// The plain twin of [`scatter`]: from `[windows, taps, channels]` to the sum in each cell.
    pub fn fold(&self, x: &Tensor) -> Result<Tensor> {
        let channels = x.dim(D::Minus1)?;
        Ok(self.picks(x)?.sum(&x.reshape((self.batch, (), channels))?, 1)?.reshape(self.cell_shape(channels))?)
    }

    /// The cells of one sample's windows.
    fn picks(&self, like: &Tensor) -> Result<Picks> {
        Picks::kept(("stencil", self.slides), self.cells() / self.batch, like.device(), || {
            let mut cells = Vec::new();
            self.cover(0..self.windows() / self.batch, &mut cells);
            chosen(&cells)
        })
    }
}

/// Cells as [`Picks`] takes them.
pub(super) fn chosen(cells: &[usize]) -> Vec<u32> {
    cells.iter().map(|&cell| u32::try_from(cell).unwrap_or(picks::NONE)).collect()
}

/// Splits the shape of `[batch, *cells, channels]`.
pub fn grid(x: &Tensor) -> Result<(usize, &[usize], usize)> {
    let shape = x.dims();
    ensure!((3..=5).contains(&shape.len()) && !shape.contains(&0), "shape {shape:?} is not a batch of 1D to 3D grids");
    Ok((shape[0], &shape[1..shape.len() - 1], shape[shape.len() - 1]))
}

/// Some neighbouring channels of cells that each have `of`.
#[derive(Clone, Copy)]
pub struct Channels {
    pub first: usize,
    pub count: usize,
    pub of: usize,
}

impl Channels {
    /// The core foresees whole cells, but not a few channels from each.
    #[inline(always)]
    fn fetch_ahead(self, grid: &[f32], cell: usize, at: Span) {
        let place = cell.wrapping_add(16).wrapping_mul(self.of);
        prefetch(grid.as_ptr().wrapping_add(place).wrapping_add(self.first + at.start));
    }
}

/// Copies the channels of each of `cells` into a row of `rows`. Those outside are zero.
pub fn gather(rows: &mut Vec<f32>, grid: &[f32], cells: &[usize], channels: Channels) {
    let Channels { first, count, of } = channels;
    rows.resize(cells.len() * count, 0.0);
    vectorized!(simd => for (row, &cell) in rows.chunks_exact_mut(count).zip(cells) {
        for at in simd.spans(count) {
            channels.fetch_ahead(grid, cell, at);
            let values = if cell == OUTSIDE { simd.splat(0.0) } else { simd.load(grid, at.after(cell * of + first)) };
            values.store(row, at);
        }
    });
}

/// The adjoint of [`gather`]: adds each row to its cell's channels.
pub fn scatter(grid: &mut [f32], rows: &[f32], cells: &[usize], channels: Channels) {
    let Channels { first, count, of } = channels;
    vectorized!(simd => for (row, &cell) in rows.chunks_exact(count).zip(cells) {
        if cell != OUTSIDE {
            for at in simd.spans(count) {
                channels.fetch_ahead(grid, cell, at);
                simd.load(row, at).add_into(grid, at.after(cell * of + first));
            }
        }
    });
}
