//! Matrix products for the fused ops.
//!
//! Their operands are small, skinny and already in the cache, so this kernel mostly reads them where they lie, and starts
//! its sums from a bias or from the output. `benches/products.rs` times it against the `gemm` crate.

use std::hint::black_box;
use std::mem::MaybeUninit;

use pulp::Simd;

use crate::tensor::flops;
use crate::tensor::simd::{Vectors, prefetch, vectorized};
use crate::tensor::values::blank;

/// A view of one matrix, or of several of one shape at even steps.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
    count: usize,
    step: usize,
    ahead: Option<Ahead>,
}

/// Memory to fetch into the cache while a product is busy with arithmetic. It is never read, so it need not exist.
#[derive(Clone, Copy)]
struct Ahead {
    address: usize,
    len: usize,
}

impl<'a> Matrix<'a> {
    /// All of `values`, row after row.
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        Self::strided(values, values.len() / columns, columns, columns)
    }

    /// Rows that start `stride` values apart.
    pub fn strided(values: &'a [f32], rows: usize, columns: usize, stride: usize) -> Self {
        Self { values, rows, columns, row_stride: stride, column_stride: 1, count: 1, step: 0, ahead: None }
    }

    /// All of `values`, as matrices one after another.
    pub fn stack(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns).repeated(values.len() / (rows * columns), rows * columns)
    }

    /// `count` matrices like this one, each `step` values after the last.
    pub fn repeated(self, count: usize, step: usize) -> Self {
        Self { count, step, ..self }
    }

    /// As the left operand, has the product fetch as many values again as `current` holds, from just after it: the
    /// next tile of an array that is being worked through.
    pub fn fetching_after(self, current: &[f32]) -> Self {
        Self { ahead: Some(Ahead { address: current.as_ptr_range().end.addr(), len: current.len() }), ..self }
    }

    /// The transpose, which may be the left operand of a product.
    pub fn t(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, .. } = self;
        Self { rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride, ..self }
    }

    /// A copy of the transpose, row after row, for the right operand of a product.
    pub fn transposed(self) -> Vec<f32> {
        let mut output = blank(self.count * self.rows * self.columns);
        self.transpose_into(&mut output);
        output
    }

    pub fn transpose_into(self, output: &mut [f32]) {
        let Self { rows, columns, row_stride, .. } = self;
        assert!(self.column_stride == 1, "only a matrix of contiguous rows can be copied");
        for (index, output) in output.chunks_exact_mut(rows * columns).take(self.count).enumerate() {
            let values = &self.values[index * self.step..];
            let (done_rows, done_columns) = transpose_blocks(Self { values, ..self }, output);
            for row in if done_columns == columns { done_rows } else { 0 }..rows {
                for column in if row < done_rows { done_columns } else { 0 }..columns {
                    output[column * rows + row] = values[row * row_stride + column];
                }
            }
        }
    }

    /// Whether every element lies within `len` values.
    fn fits(&self, len: usize) -> bool {
        let reach = |count: usize, stride: usize| (count - 1) as u128 * stride as u128;
        let last = reach(self.count, self.step) + reach(self.rows, self.row_stride);
        last + reach(self.columns, self.column_stride) < len as u128
    }
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Onto<'a> {
    Zero,
    /// What the output holds.
    Output,
    /// One row, for all rows.
    Bias(&'a [f32]),
}

/// `output = left · right + onto`, row after row. Where either side is several matrices, so is the output.
pub fn product(output: &mut [f32], left: Matrix, right: Matrix, onto: Onto) {
    strided_product(output, [right.columns, left.rows * right.columns], left, right, onto);
}

/// [`product`] with the output's rows `stride` values apart, and its matrices `step` apart.
pub fn strided_product(output: &mut [f32], [stride, step]: [usize; 2], left: Matrix, right: Matrix, onto: Onto) {
    let count = left.count.max(right.count);
    flops::add(2 * count * left.rows * left.columns * right.columns);
    let [left, right] = [left, right].map(|side| if side.count == 1 { side.repeated(count, 0) } else { side });
    assert!(left.columns == right.rows && left.count == right.count && right.column_stride == 1);
    assert!(count > 0 && left.rows > 0 && left.columns > 0 && right.columns > 0);
    let shape = Matrix::strided(&[], left.rows, right.columns, stride).repeated(count, step);
    assert!(left.fits(left.values.len()) && right.fits(right.values.len()) && shape.fits(output.len()));
    let output = output.as_mut_ptr();
    let (start, start_stride, start_step) = match onto {
        Onto::Zero => (std::ptr::null(), 0, 0),
        Onto::Output => (output.cast_const(), stride, step),
        Onto::Bias(bias) => (bias[..right.columns].as_ptr(), 0, 0),
    };
    // In a stack, the side with the largest matrices is the one least likely to be in the cache.
    let sides = [(left.values.as_ptr(), left), (output.cast_const(), shape), (right.values.as_ptr(), right)];
    let size = |side: &Matrix| if side.step == 0 { 0 } else { side.rows * side.columns };
    let (first, largest) = sides.into_iter().max_by_key(|(_, side)| size(side)).unwrap_or(sides[0]);
    let next =
        Ahead { address: first.wrapping_add(largest.step).addr(), len: if count > 1 { size(&largest) } else { 0 } };
    let ahead = left.ahead.unwrap_or(next);
    let left_rows = black_box(std::array::from_fn(|row| row * left.row_stride));
    vectorized!(simd => for index in 0..count {
        let mut fetch = std::ptr::without_provenance::<f32>(ahead.address).wrapping_add(index * largest.step);
        let registers = right.columns.div_ceil(simd.lanes());
        let turns = left.rows * left.columns * registers / (8 * registers).min(if simd.lanes() == 16 { 24 } else { 12 });
        let fetch_step = (4 * ahead.len).div_ceil(turns.max(1)).min(64);
        for done in (0..left.columns).step_by(DEPTH) {
            let output = output.wrapping_add(index * step);
            let block = Block {
                output,
                stride,
                start: if done == 0 { start.wrapping_add(index * start_step) } else { output },
                start_stride: if done == 0 { start_stride } else { stride },
                left: left.values.as_ptr().wrapping_add(index * left.step + done * left.column_stride),
                left_strides: [left.row_stride, left.column_stride],
                left_rows: &left_rows,
                fetch_step,
                right: right.values.as_ptr().wrapping_add(index * right.step + done * right.row_stride),
                right_stride: right.row_stride,
                rows: left.rows,
                columns: right.columns,
                depth: DEPTH.min(left.columns - done),
            };
            // SAFETY: the assertions above keep every element of the operands and the output inside their slices.
            unsafe { block.run(simd, &mut fetch) }
        }
    });
}

/// Terms of a sum taken at a time, so that a panel of the right operand stays in the cache.
const DEPTH: usize = 256;
/// Terms this far apart fall into few of the cache's sets and push each other out, so a panel is first copied together.
const CROWDED_STRIDE: usize = 256;
/// The rows of output that repay that copy.
const ROWS_TO_PACK: usize = 64;

/// A product in raw parts. Its methods are sound if every element that these describe may be read, and the output's
/// written. A null `start` stands for zero.
#[derive(Clone, Copy)]
struct Block<'a> {
    output: *mut f32,
    stride: usize,
    start: *const f32,
    start_stride: usize,
    left: *const f32,
    left_strides: [usize; 2],
    /// Where a tile's rows start. Were it to see the pattern, the compiler would find each from the last, in a chain.
    left_rows: &'a [usize; 8],
    /// Bytes by which fetching moves on in each turn.
    fetch_step: usize,
    right: *const f32,
    right_stride: usize,
    rows: usize,
    columns: usize,
    depth: usize,
}

impl Block<'_> {
    /// Cuts the columns into panels of a few registers, each with as many rows at a time as the other registers hold.
    #[inline(always)]
    unsafe fn run<S: Simd>(self, simd: S, fetch: &mut *const f32) {
        let roomy = S::REGISTER_COUNT >= 32;
        let mut column = 0;
        while column < self.columns {
            let remaining = (self.columns - column).div_ceil(S::F32_LANES);
            let registers = match (roomy, remaining) {
                (true, 5 | 6) | (false, 3) => 3,
                (true, _) => remaining.min(4),
                (false, _) => remaining.min(2),
            };
            let columns = (registers * S::F32_LANES).min(self.columns - column);
            // SAFETY: the panel's columns are among the block's.
            unsafe {
                match registers {
                    4 => self.panel::<S, 6, 4>(simd, fetch, column, columns),
                    3 if roomy => self.panel::<S, 8, 3>(simd, fetch, column, columns),
                    3 => self.panel::<S, 4, 3>(simd, fetch, column, columns),
                    2 if roomy => self.panel::<S, 8, 2>(simd, fetch, column, columns),
                    2 => self.panel::<S, 6, 2>(simd, fetch, column, columns),
                    _ => self.panel::<S, 8, 1>(simd, fetch, column, columns),
                }
            }
            column += columns;
        }
    }

    #[inline(always)]
    unsafe fn panel<S: Simd, const ROWS: usize, const WIDE: usize>(
        mut self,
        simd: S,
        fetch: &mut *const f32,
        column: usize,
        columns: usize,
    ) {
        let last = columns - (WIDE - 1) * S::F32_LANES;
        let mut packed = [[MaybeUninit::<S::f32s>::uninit(); WIDE]; DEPTH];
        let mut right = self.right.wrapping_add(column);
        let crowded = self.right_stride.max(self.left_strides[1]) >= CROWDED_STRIDE;
        if crowded && self.rows >= ROWS_TO_PACK && last == S::F32_LANES {
            for (term, registers) in packed[..self.depth].iter_mut().enumerate() {
                for (across, register) in registers.iter_mut().enumerate() {
                    // SAFETY: the panel's columns fill whole registers, and are among the block's.
                    register.write(unsafe { simd.read(right.add(term * self.right_stride + across * last), last).1 });
                }
            }
            (right, self.right_stride) = (packed.as_ptr().cast(), columns);
        }
        // From here on, `right` is the panel alone.
        self.right = right;
        // SAFETY: as for the caller. The two calls differ in that the first has no mask in its loop.
        unsafe {
            if last == S::F32_LANES {
                self.tiles::<S, ROWS, WIDE>(simd, fetch, column, S::F32_LANES);
            } else {
                self.tiles::<S, ROWS, WIDE>(simd, fetch, column, last.min(S::F32_LANES - 1));
            }
        }
    }

    #[inline(always)]
    unsafe fn tiles<S: Simd, const ROWS: usize, const WIDE: usize>(
        self,
        simd: S,
        fetch: &mut *const f32,
        column: usize,
        last: usize,
    ) {
        let mut row = 0;
        while row < self.rows {
            // SAFETY: each tile has no more rows than remain.
            row += unsafe {
                match self.rows - row {
                    // Two tiles of four are faster than one of six and one of two.
                    8 if ROWS == 6 => self.tile::<S, 4, WIDE>(simd, fetch, row, column, last),
                    remaining if remaining >= ROWS => self.tile::<S, ROWS, WIDE>(simd, fetch, row, column, last),
                    4.. => self.tile::<S, 4, WIDE>(simd, fetch, row, column, last),
                    2.. => self.tile::<S, 2, WIDE>(simd, fetch, row, column, last),
                    _ => self.tile::<S, 1, WIDE>(simd, fetch, row, column, last),
                }
            };
        }
    }

    /// Sums `ROWS` rows of `WIDE` registers, the last of which has `last` lanes in use. Returns `ROWS`.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const WIDE: usize>(
        self,
        simd: S,
        fetch: &mut *const f32,
        row: usize,
        column: usize,
        last: usize,
    ) -> usize {
        let mut lens = [S::F32_LANES; WIDE];
        lens[WIDE - 1] = last;
        let mut sums = [[simd.splat(0.0); WIDE]; ROWS];
        // SAFETY: the caller keeps the tile's rows and columns inside the block, and terms stay below its depth.
        unsafe {
            if !self.start.is_null() {
                for (down, sums) in sums.iter_mut().enumerate() {
                    let start = self.start.add((row + down) * self.start_stride + column);
                    for (across, sum) in sums.iter_mut().enumerate() {
                        *sum = simd.read(start.add(across * S::F32_LANES), lens[across]);
                    }
                }
            }
            let (mut left, mut right) = (self.left.add(row * self.left_strides[0]), self.right);
            for _ in 0..self.depth {
                prefetch(*fetch);
                *fetch = fetch.wrapping_byte_add(self.fetch_step);
                let mut factors = [simd.splat(0.0); WIDE];
                for (across, factor) in factors.iter_mut().enumerate() {
                    *factor = simd.read(right.add(across * S::F32_LANES), lens[across]);
                }
                for (down, sums) in sums.iter_mut().enumerate() {
                    let value = simd.splat(*left.add(self.left_rows[down]));
                    for (across, sum) in sums.iter_mut().enumerate() {
                        *sum = value.mul_add(factors[across], *sum);
                    }
                }
                (left, right) = (left.wrapping_add(self.left_strides[1]), right.wrapping_add(self.right_stride));
            }
            for (down, sums) in sums.iter().enumerate() {
                let output = self.output.add((row + down) * self.stride + column);
                for (across, sum) in sums.iter().enumerate() {
                    sum.write(output.add(across * S::F32_LANES), lens[across]);
                }
            }
        }
        ROWS
    }
}

/// Transposes whole blocks of 8 by 8 with AVX's shuffles, which pulp has in no portable form. Returns the rows and
/// columns that it covered.
#[cfg(target_arch = "x86_64")]
fn transpose_blocks(matrix: Matrix, output: &mut [f32]) -> (usize, usize) {
    use std::arch::x86_64::__m256;

    let Some(simd) = pulp::x86::V3::try_new() else { return (0, 0) };
    let (avx, rows, columns) = (simd.avx, matrix.rows / 8 * 8, matrix.columns / 8 * 8);
    simd.vectorize(crate::tensor::simd::once(
        #[inline(always)]
        || {
            for top in (0..rows).step_by(8) {
                for left in (0..columns).step_by(8) {
                    let mut block: [__m256; 8] = [avx._mm256_setzero_ps(); 8];
                    for (down, line) in block.iter_mut().enumerate() {
                        let values = &matrix.values[(top + down) * matrix.row_stride + left..][..8];
                        *line = bytemuck::pod_read_unaligned(bytemuck::cast_slice(values));
                    }
                    // Two rounds of interleaving transpose each quarter; the quarters then trade places.
                    for _ in 0..2 {
                        let old = block;
                        for (pair, first) in [0, 1, 4, 5].into_iter().enumerate() {
                            block[2 * pair] = avx._mm256_unpacklo_ps(old[first], old[first + 2]);
                            block[2 * pair + 1] = avx._mm256_unpackhi_ps(old[first], old[first + 2]);
                        }
                    }
                    for across in 0..4 {
                        let low = avx._mm256_permute2f128_ps::<0x20>(block[across], block[across + 4]);
                        let high = avx._mm256_permute2f128_ps::<0x31>(block[across], block[across + 4]);
                        for (column, line) in [(left + across, low), (left + across + 4, high)] {
                            let line: [f32; 8] = bytemuck::cast(line);
                            output[column * matrix.rows + top..][..8].copy_from_slice(&line);
                        }
                    }
                }
            }
        },
    ));
    (rows, columns)
}

#[cfg(not(target_arch = "x86_64"))]
fn transpose_blocks(_: Matrix, _: &mut [f32]) -> (usize, usize) {
    (0, 0)
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::tensor::{Kernels, random};

    /// Small whole numbers, whose sums are exact in any order.
    fn whole(rng: &mut impl Rng, count: usize) -> Vec<f32> {
        (0..count).map(|_| rng.random_range(-4..=4) as f32).collect()
    }

    fn compare(seed: u64) {
        let rng = &mut random::stream(seed, &[]);
        let most = if seed % 10 == 1 { [2, 100, 400, 3] } else { [3, 21, 100, 3] };
        let [count, rows, columns, gap] = most.map(|most| rng.random_range(1..=most));
        let depth = rng.random_range(1..=if seed.is_multiple_of(10) { 600 } else { 20 });
        let (left, right) = (whole(rng, count * rows * depth), whole(rng, depth * columns));
        let (bias, stride) = (whole(rng, columns), columns + gap);
        let before = whole(rng, count * rows * stride);
        let flipped = Matrix::stack(&left, rows, depth).transposed();
        for onto in [Onto::Zero, Onto::Output, Onto::Bias(&bias)] {
            let mut expected = before.clone();
            for (row, values) in expected.chunks_mut(stride).enumerate() {
                for (column, value) in values[..columns].iter_mut().enumerate() {
                    let sum: f32 = (0..depth).map(|k| left[row * depth + k] * right[k * columns + column]).sum();
                    *value = match onto {
                        Onto::Zero => sum,
                        Onto::Output => sum + *value,
                        Onto::Bias(bias) => sum + bias[column],
                    };
                }
            }
            for left in [Matrix::stack(&left, rows, depth), Matrix::stack(&flipped, depth, rows).t()] {
                let mut found = before.clone();
                strided_product(&mut found, [stride, rows * stride], left, Matrix::new(&right, columns), onto);
                assert_eq!(found, expected, "{count} of {rows}x{depth} by {depth}x{columns}");
            }
        }
    }

    #[test]
    fn products_and_transposes_of_any_shape_are_exact_and_touch_nothing_else() -> anyhow::Result<()> {
        for kernels in [Kernels::Fused, Kernels::Avx2] {
            kernels.install(|| {
                (0..200).for_each(compare);
                Ok(())
            })?;
        }
        Ok(())
    }

    #[test]
    #[should_panic(expected = "fits")]
    fn a_view_past_its_slice_is_refused() {
        product(&mut [0.0; 4], Matrix::strided(&[0.0; 4], 2, 2, 3), Matrix::new(&[0.0; 4], 2), Onto::Zero);
    }
}
