//! Covers a grid with the overlapping tiles that a backbone was trained on, and blends their forecasts.

use anyhow::Result;
use candle_core::{D, Tensor};

use crate::fields::Tile;
use crate::tensor::Scope;

pub struct Tiling {
    shape: Vec<usize>,
    /// Each tile's cells in the grid.
    tiles: Vec<Tensor>,
    /// `[tiles × cells, 1]`. A tile knows least near its edges. Each cell's weights add up to one.
    weights: Tensor,
}

impl Tiling {
    pub fn new(grid: &[usize], shape: &[usize], scope: &Scope) -> Result<Self> {
        let height = |at: ndarray::IxDyn| -> f64 {
            let along =
                |axis: usize| (std::f64::consts::PI * (at[axis] as f64 + 0.5) / shape[axis] as f64).sin().powi(2);
            (0..shape.len()).map(along).product()
        };
        let taper: Vec<f64> = ndarray::indices(shape).into_iter().map(height).collect();
        let cells: Vec<usize> = Tile::cover(grid, shape).iter().flat_map(|tile| tile.runs(grid)).flatten().collect();
        let mut totals = vec![0.0; grid.iter().product()];
        cells.iter().zip(taper.iter().cycle()).for_each(|(&cell, height)| totals[cell] += height);
        let weights = cells.iter().zip(taper.iter().cycle()).map(|(&cell, height)| height / totals[cell]);
        let weights = scope.constant(weights.collect(), &[cells.len(), 1])?;
        let indices = |cells: &[usize]| Tensor::from_iter(cells.iter().map(|&cell| cell as u32), weights.device());
        Ok(Self {
            shape: shape.to_vec(),
            tiles: cells.chunks(taper.len()).map(indices).collect::<Result<_, _>>()?,
            weights,
        })
    }

    /// From `[batch, *grid, inputs]` to `[batch, *grid, outputs]`, by `forward` on each tile.
    pub fn apply(&self, input: &Tensor, forward: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let (batch, inputs) = (input.dim(0)?, input.dim(D::Minus1)?);
        let flat = input.reshape((batch, (), inputs))?;
        let of_tile = |cells: &Tensor| {
            let tile = flat.index_select(cells, 1)?.reshape([&[batch], &self.shape[..], &[inputs]].concat())?;
            Ok(forward(&tile)?.flatten(1, self.shape.len())?)
        };
        let pieces = Tensor::cat(&self.tiles.iter().map(of_tile).collect::<Result<Vec<_>>>()?, 1)?;
        let outputs = pieces.dim(2)?;
        let blank = Tensor::zeros((batch, flat.dim(1)?, outputs), input.dtype(), input.device())?;
        let blended = blank.index_add(&Tensor::cat(&self.tiles, 0)?, &pieces.broadcast_mul(&self.weights)?, 1)?;
        Ok(blended.reshape([&input.dims()[..input.rank() - 1], &[outputs]].concat())?)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::Parameters;
    use crate::tensor::check::{self, noise};

    #[test]
    fn tiles_of_a_pointwise_map_blend_to_the_whole() -> Result<()> {
        let tiling = Tiling::new(&[11, 19], &[4, 8], &Parameters::new(0, &Device::Cpu).detached())?;
        let input = noise(0, &[2, 11, 19, 3]);
        let squared = |x: &[Tensor]| tiling.apply(&x[0], |tile| Ok(tile.sqr()?));
        assert!(check::error(&squared(std::slice::from_ref(&input))?, &input.sqr()?)? < 1e-6);
        check::finite_differences(&[input], squared)
    }
}
