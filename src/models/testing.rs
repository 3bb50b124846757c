//! For the tests of each backbone's defining property, which run in `f64` with no weight zero or tiny.

use anyhow::Result;
use candle_core::{D, DType, Device, Tensor};

use crate::models::{Frames, Layout};
use crate::tensor::{Parameters, Scope, check};

/// What `build` makes, with its weights as they start.
pub fn fresh<T>(build: impl FnOnce(&Scope) -> Result<T>) -> Result<(T, Parameters)> {
    let parameters = Parameters::from_tensors([], DType::F64, &Device::Cpu)?.with_seed(0);
    Ok((build(&parameters.detached())?, parameters))
}

pub fn randomized<T>(build: impl FnOnce(&Scope) -> Result<T>) -> Result<(T, Parameters)> {
    let (built, parameters) = fresh(build)?;
    check::randomize(&parameters)?;
    Ok((built, parameters))
}

pub fn noise(seed: u64, shape: &[usize]) -> Tensor {
    check::noise(seed, shape).to_dtype(DType::F64).expect("f32 widens")
}

/// `[1, rows, columns, 1]`, from each cell's row and column.
pub fn field([rows, columns]: [usize; 2], value: impl Fn(f64, f64) -> f64) -> Result<Tensor> {
    let values = (0..rows * columns).map(|cell| value((cell / columns) as f64, (cell % columns) as f64));
    Ok(Tensor::from_iter(values, &Device::Cpu)?.reshape((1, rows, columns, 1))?)
}

/// Frames of two channels and one further input, on a grid whose last axis is periodic.
pub fn frames(shape: &[usize], history: usize, horizon: usize) -> Layout {
    let periodic: Vec<_> = (1..=shape.len()).map(|axis| axis == shape.len()).collect();
    let frames = Frames { history, horizon, changes: vec![0.3, 0.7] };
    Layout { frames, ..Layout::grid(shape, &periodic, 2 * history + 1, 2 * horizon) }
}

/// The row and column of each cell of the output that changes with one cell of a 2D input.
pub fn reach(
    x: &Tensor,
    [row, column]: [usize; 2],
    map: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Vec<[usize; 2]>> {
    let (_, rows, columns, channels) = x.dims4()?;
    let spike = field([rows, columns], |y, x| f64::from(y == row as f64 && x == column as f64))?;
    let moved = x.broadcast_add(&spike.broadcast_mul(&noise(7, &[channels]))?)?;
    let changes = (map(&moved)? - map(x)?)?.abs()?.sum(D::Minus1)?.sum(0)?.to_vec2::<f64>()?;
    let cells = changes.iter().enumerate().flat_map(|(y, line)| (0..line.len()).map(move |x| [y, x]));
    Ok(cells.filter(|&[y, x]| changes[y][x] != 0.0).collect())
}

/// The cells of a rectangle, as [`reach`] lists them.
pub fn rectangle(rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Vec<[usize; 2]> {
    rows.flat_map(|row| columns.clone().map(move |column| [row, column])).collect()
}
