//! 3 by 3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), with a quarter of the multiplications.
//!
//! A tile d of 6 by 6 cells and a kernel g give 4 by 4 outputs, Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Over channels, the middle
//! is 36 matrix products. The backward pass is the adjoint of each step. In 3D the taps along the last axis count as
//! further input channels.

use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;
use pulp::Simd;

use crate::tensor::conv::Product;
use crate::tensor::dense::zeros_if;
use crate::tensor::fused::Op;
use crate::tensor::matrix::{Matrix, Onto, strided_product};
use crate::tensor::simd::{self, Lanes, Vectors, vectorized};
use crate::tensor::stencil::{OUTSIDE, Slide, Stencil};
use crate::tensor::values::blank;

/// The point that A adds to all 16 outputs as it is, and so the place for the bias.
const EVERYWHERE: usize = 7;

/// Enough tiles to repay reading the weights, and few enough for the cache.
const TILES: usize = 32;

pub(super) struct Winograd {
    direct: Product,
    reads: Stencil,
    writes: Stencil,
    /// Taps along the last axis of a 3D grid; in 2D, one.
    layers: usize,
}

/// A matrix for each of the 36 points.
struct Points {
    values: Vec<f32>,
    columns: usize,
    step: usize,
    /// Where each matrix starts.
    places: [[usize; 6]; 6],
}

impl Points {
    fn new(rows: usize, columns: usize) -> Self {
        // An odd number of cache lines apart, or a tile's 36 values would all fall in one set of the cache.
        let step = ((rows * columns).div_ceil(16) | 1) * 16;
        Self { values: blank(36 * step), columns, step, places: square(|point| point * step) }
    }

    /// From `[3, 3, rows, columns]`.
    fn of_kernel(kernel: &[f32], rows: usize, columns: usize) -> Self {
        let (mut points, len) = (Self::new(rows, columns), rows * columns);
        transform::<3, 6, KernelIn>(kernel, &square(|tap| tap * len), &mut points.values, &points.places, len);
        points
    }

    fn matrices(&self, rows: usize) -> Matrix<'_> {
        Matrix::strided(&self.values, rows, self.columns, self.columns).repeated(36, self.step)
    }

    fn multiply(&mut self, left: Matrix, right: Matrix, onto: Onto) {
        strided_product(&mut self.values, [self.columns, self.step], left, right, onto);
    }
}

impl Winograd {
    pub fn new(direct: Product) -> Self {
        let tiles = |overlap: usize| {
            let slide = |(axis, slide): (usize, &Slide)| match axis {
                2 => Slide::centred(slide.cells, slide.periodic, 1 + overlap, 1),
                _ => Slide::centred(slide.cells, slide.periodic, 4 + overlap, 4),
            };
            Stencil::new(direct.stencil.batch(), direct.stencil.slides().iter().enumerate().map(slide))
        };
        Self { reads: tiles(2), writes: tiles(0), layers: direct.stencil.taps() / 9, direct }
    }

    /// Tiles taken at a time, so that the last block is not much smaller than the others.
    fn block(&self) -> usize {
        let tiles = self.reads.windows();
        tiles.div_ceil(tiles.div_ceil(TILES)).next_multiple_of(4)
    }

    /// Calls `work` with the places in the input, and the offset among the points, of each tile and layer.
    fn each_input(&self, tiles: Range<usize>, mut work: impl FnMut(&[[usize; 6]; 6], usize)) {
        let (mut cells, width) = (Vec::with_capacity(tiles.len() * self.reads.taps()), self.direct.inputs);
        self.reads.cover(tiles, &mut cells);
        for (tile, cells) in cells.chunks(self.reads.taps()).enumerate() {
            for layer in 0..self.layers {
                let places = square(|tap| cells[tap * self.layers + layer].saturating_mul(width));
                work(&places, (tile * self.layers + layer) * width);
            }
        }
    }

    /// The same for the output.
    fn each_output(&self, tiles: Range<usize>, mut work: impl FnMut(&[[usize; 4]; 4], usize)) {
        let (mut cells, width) = (Vec::with_capacity(tiles.len() * 16), self.direct.outputs);
        self.writes.cover(tiles, &mut cells);
        for (tile, cells) in cells.chunks(16).enumerate() {
            work(&square(|tap| cells[tap].saturating_mul(width)), tile * width);
        }
    }

    fn read(&self, x: &[f32], tiles: Range<usize>, points: &mut Points) {
        self.each_input(tiles, |cells, offset| {
            transform::<6, 6, TileIn>(x, cells, &mut points.values[offset..], &points.places, self.direct.inputs);
        });
    }
}

impl Op for Winograd {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.direct.plain(inputs)
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (depth, outputs, block) = (self.layers * self.direct.inputs, self.direct.outputs, self.block());
        let (kernel, biases) = (Points::of_kernel(inputs[1], depth, outputs), inputs[2].repeat(block));
        let (mut before, mut after) = (Points::new(block, depth), Points::new(block, outputs));
        let mut output = blank(self.reads.cells() * outputs);
        for tiles in self.reads.blocks(block) {
            self.read(inputs[0], tiles.clone(), &mut before);
            after.multiply(before.matrices(tiles.len()), kernel.matrices(depth), Onto::Zero);
            simd::add_to(&mut after.values[EVERYWHERE * after.step..][..biases.len()], &biases);
            self.each_output(tiles, |cells, offset| {
                transform::<6, 4, TileOut>(&after.values[offset..], &after.places, &mut output, cells, outputs);
            });
        }
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let (depth, outputs, block) = (self.layers * self.direct.inputs, self.direct.outputs, self.block());
        let transposed = Points::of_kernel(&Matrix::stack(inputs[1], depth, outputs).transposed(), outputs, depth);
        let (mut before, mut after) = (Points::new(block, depth), Points::new(block, outputs));
        let (mut kernel, mut bias) = (Points::new(depth, outputs), vec![0.0; outputs]);
        let mut back = zeros_if(wanted[0], inputs[0].len());
        for tiles in self.reads.blocks(block) {
            self.each_output(tiles.clone(), |cells, offset| {
                transform::<4, 6, TileOutBack>(&gradient, cells, &mut after.values[offset..], &after.places, outputs);
            });
            simd::add_rows(&mut bias, &after.values[EVERYWHERE * after.step..][..tiles.len() * outputs]);
            self.read(inputs[0], tiles.clone(), &mut before);
            let onto = if tiles.start == 0 { Onto::Zero } else { Onto::Output };
            kernel.multiply(before.matrices(tiles.len()).t(), after.matrices(tiles.len()), onto);
            if wanted[0] {
                before.multiply(after.matrices(tiles.len()), transposed.matrices(outputs), Onto::Zero);
                self.each_input(tiles, |cells, offset| {
                    transform::<6, 6, TileInBack>(
                        &before.values[offset..],
                        &before.places,
                        &mut back,
                        cells,
                        self.direct.inputs,
                    );
                });
            }
        }
        let (mut weight, len) = (blank(inputs[1].len()), depth * outputs);
        transform::<6, 3, KernelInBack>(&kernel.values, &kernel.places, &mut weight, &square(|tap| tap * len), len);
        vec![back, weight, bias]
    }
}

fn square<const N: usize>(place: impl Fn(usize) -> usize) -> [[usize; N]; N] {
    std::array::from_fn(|row| std::array::from_fn(|column| place(row * N + column)))
}

/// A matrix of `O` rows and `I` columns, written out so that its zeros and repeats cost nothing.
trait Transform<const I: usize, const O: usize> {
    /// Whether the result is added to what is there.
    const ADDS: bool = false;
    /// Whether the source is a grid, which unlike the points is not yet in the cache.
    const READS_GRID: bool = false;
    /// Whether the target is.
    const WRITES_GRID: bool = false;

    fn of<S: Simd>(line: [Lanes<S>; I]) -> [Lanes<S>; O];
}

/// Repeats `body` for each index below `count`, which is at most 6. The compiler would not unroll such long loops, and
/// would then keep a tile in memory and not in registers.
macro_rules! unrolled {
    ($index:ident < $count:ident => $body:expr) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5)
    };
    ($index:ident, $count:ident, $body:expr, $($each:literal)*) => {{$(
        let $index: usize = $each;
        if $index < $count {
            $body
        }
    )*}};
}

/// Applies `T` down and across a square whose cells, of `width` values each, start at the places `from`.
fn transform<const I: usize, const O: usize, T: Transform<I, O>>(
    source: &[f32],
    from: &[[usize; I]; I],
    target: &mut [f32],
    to: &[[usize; O]; O],
    width: usize,
) {
    let (source_len, target_len, source, target) = (source.len(), target.len(), source.as_ptr(), target.as_mut_ptr());
    // The same cells, two tiles on.
    let ahead = 8 * width;
    vectorized!(simd => {
        assert!(reach(from.as_flattened(), width) <= source_len && reach(to.as_flattened(), width) <= target_len);
        let whole = width - width % simd.lanes();
        // SAFETY: by the assertion, `width` values from each place that is not outside lie within their slice.
        unsafe {
            for start in (0..whole).step_by(simd.lanes()) {
                registers::<_, I, O, T>(simd, source.add(start), from, target.add(start), to, simd.lanes(), ahead);
            }
            if whole < width {
                registers::<_, I, O, T>(simd, source.add(whole), from, target.add(whole), to, width % simd.lanes(), ahead);
            }
        }
    });
}

/// How long a slice must be to hold `width` values from its start, and from each place that is not outside.
#[inline(always)]
fn reach(places: &[usize], width: usize) -> usize {
    let mut last = 0;
    for place in places {
        last = last.max(place.wrapping_add(1));
    }
    last.saturating_sub(1).saturating_add(width)
}

/// One register of each cell.
///
/// # Safety
/// `len` values at each place that is not outside must be readable from `source`, or writable from `target`.
#[inline(always)]
unsafe fn registers<S: Simd, const I: usize, const O: usize, T: Transform<I, O>>(
    simd: S,
    source: *const f32,
    from: &[[usize; I]; I],
    target: *mut f32,
    to: &[[usize; O]; O],
    len: usize,
    ahead: usize,
) {
    let zero = simd.splat(0.0);
    let (mut half, mut line) = ([[zero; O]; I], [zero; I]);
    // SAFETY: the caller vouches for every place that is used.
    unsafe {
        unrolled!(row < I => {
            unrolled!(column < I => {
                let place = from[row][column];
                if T::READS_GRID && column < 4 { simd::prefetch(source.wrapping_add(place).wrapping_add(ahead)); }
                line[column] = if place == OUTSIDE { zero } else { simd.read(source.add(place), len) };
            });
            half[row] = T::of(line);
        });
        unrolled!(column < O => {
            unrolled!(row < I => line[row] = half[row][column]);
            let values = T::of(line);
            unrolled!(row < O => if to[row][column] != OUTSIDE {
                let place = target.add(to[row][column]);
                if T::WRITES_GRID && column < 4 { simd::prefetch(place.wrapping_add(ahead)); }
                (if T::ADDS { values[row] + simd.read(place, len) } else { values[row] }).write(place, len);
            });
        });
    }
}

/// Bᵀ.
struct TileIn;

impl Transform<6, 6> for TileIn {
    const READS_GRID: bool = true;
    #[inline(always)]
    fn of<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 6] {
        let (even, odd, near, far) = (c.mul_add(-4.0, e), b.mul_add(-4.0, d), e - c, d - b);
        let (first, last) = (a.mul_add(4.0, c.mul_add(-5.0, e)), b.mul_add(4.0, d.mul_add(-5.0, f)));
        [first, even + odd, even - odd, far.mul_add(2.0, near), far.mul_add(-2.0, near), last]
    }
}

/// B. Tiles overlap, so their gradients add up.
struct TileInBack;

impl Transform<6, 6> for TileInBack {
    const WRITES_GRID: bool = true;
    const ADDS: bool = true;

    #[inline(always)]
    fn of<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 6] {
        let (even, odd, near, far) = (b + c, b - c, d + e, d - e);
        let (second, third) = ((f - odd).mul_add(4.0, far * -2.0), a.mul_add(-5.0, even.mul_add(-4.0, -near)));
        [a * 4.0, second, third, f.mul_add(-5.0, far.mul_add(2.0, odd)), a + even + near, f]
    }
}

/// Aᵀ.
struct TileOut;

impl Transform<6, 4> for TileOut {
    const WRITES_GRID: bool = true;
    #[inline(always)]
    fn of<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 4] {
        let (even, odd, near, far) = (b + c, b - c, d + e, d - e);
        [a + even + near, far.mul_add(2.0, odd), near.mul_add(4.0, even), far.mul_add(8.0, odd + f)]
    }
}

/// A.
struct TileOutBack;

impl Transform<4, 6> for TileOutBack {
    const READS_GRID: bool = true;
    #[inline(always)]
    fn of<S: Simd>([a, b, c, d]: [Lanes<S>; 4]) -> [Lanes<S>; 6] {
        let (even, odd, near, far) = (a + c, b + d, c.mul_add(4.0, a), d.mul_add(4.0, b));
        [a, even + odd, even - odd, far.mul_add(2.0, near), far.mul_add(-2.0, near), d]
    }
}

/// G.
struct KernelIn;

impl Transform<3, 6> for KernelIn {
    #[inline(always)]
    fn of<S: Simd>([a, b, c]: [Lanes<S>; 3]) -> [Lanes<S>; 6] {
        let (even, near) = ((a + c) * (-1.0 / 6.0), a.mul_add(1.0 / 24.0, c * (1.0 / 6.0)));
        let [second, third] = [b.mul_add(-1.0 / 6.0, even), b.mul_add(1.0 / 6.0, even)];
        [a * 0.25, second, third, b.mul_add(1.0 / 12.0, near), b.mul_add(-1.0 / 12.0, near), c]
    }
}

/// Gᵀ.
struct KernelInBack;

impl Transform<6, 3> for KernelInBack {
    #[inline(always)]
    fn of<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 3] {
        let (even, near) = ((b + c) * (-1.0 / 6.0), d + e);
        let middle = (c - b).mul_add(1.0 / 6.0, (d - e) * (1.0 / 12.0));
        [a.mul_add(0.25, near.mul_add(1.0 / 24.0, even)), middle, near.mul_add(1.0 / 6.0, even + f)]
    }
}
