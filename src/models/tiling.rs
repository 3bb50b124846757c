//! Covers a grid with the overlapping tiles that a backbone was trained on, and blends their forecasts. Along an axis
//! that is shorter than a tile, the last cell is repeated.

use std::f64::consts::PI;
use std::sync::Arc;

use anyhow::Result;
use candle_core::{D, DType, Tensor};

use crate::fields::Tile;
use crate::tensor::fused::{self, Op};
use crate::tensor::picks::Picks;
use crate::tensor::resident;

pub struct Tiling {
    shape: Vec<usize>,
    cover: Arc<Cover>,
}

/// Tile after tile, each cell's place in the grid and its weight there. A tile knows least near its edges. The
/// weights of a place add up to one.
struct Cover {
    places: Vec<u32>,
    weights: Vec<f32>,
    cells: usize,
}

impl Tiling {
    pub fn new(grid: &[usize], shape: &[usize]) -> Self {
        let (mut places, mut weights) = (Vec::new(), Vec::new());
        for Tile { origin, .. } in Tile::cover(grid, shape) {
            let mut cells = vec![(0, 1.0)];
            for ((&start, &length), &size) in origin.iter().zip(shape).zip(grid) {
                let height = |at: usize| {
                    if start + at < size { (PI * (at as f64 + 0.5) / length as f64).sin().powi(2) } else { 0.0 }
                };
                let line: Vec<_> = (0..length).map(|at| ((start + at).min(size - 1), height(at) as f32)).collect();
                let crossed = cells.iter().flat_map(|&(place, weight)| {
                    line.iter().map(move |(at, height)| (place * size + at, weight * height))
                });
                cells = crossed.collect();
            }
            places.extend(cells.iter().map(|cell| cell.0 as u32));
            weights.extend(cells.iter().map(|cell| cell.1));
        }
        let mut totals = vec![0.0_f32; grid.iter().product()];
        places.iter().zip(&weights).for_each(|(&place, weight)| totals[place as usize] += weight);
        weights.iter_mut().zip(&places).for_each(|(weight, &place)| *weight /= totals[place as usize]);
        Self { shape: shape.to_vec(), cover: Arc::new(Cover { places, weights, cells: totals.len() }) }
    }

    /// From `[batch, *grid, inputs]` to `[batch, *grid, outputs]`, by `forward` on each tile. A tile in which `mask`, of
    /// `[batch, *grid, any]`, has nothing present gives zeros: most of a radar's grid can be out of its reach.
    pub fn apply(
        &self,
        input: &Tensor,
        mask: Option<&Tensor>,
        forward: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (batch, inputs) = (input.dim(0)?, input.dim(D::Minus1)?);
        let flat = input.reshape((batch, (), inputs))?;
        let of_tile = |places: &[u32]| {
            let tile = Picks::of(self.cover.cells, places, input.device())?.take(&flat, 1)?;
            forward(&tile.reshape([&[batch], &self.shape[..], &[inputs]].concat())?)
        };
        let by_cell = |mask: &Tensor| {
            mask.reshape((batch, self.cover.cells, ()))?.sum(2)?.sum(0)?.to_dtype(DType::F32)?.to_vec1()
        };
        let present: Option<Vec<f32>> = mask.map(by_cell).transpose()?;
        let is_blank =
            |places: &[u32]| present.as_ref().is_some_and(|counts| places.iter().all(|&at| counts[at as usize] == 0.0));
        let mut each = self.cover.places.chunks(self.shape.iter().product());
        // The first is never skipped, since it tells the shape of the others.
        let mut tiles = Vec::from_iter(each.next().map(of_tile).transpose()?);
        let zeros = tiles[0].zeros_like()?;
        for places in each {
            tiles.push(if is_blank(places) { zeros.clone() } else { of_tile(places)? });
        }
        let channels = tiles[0].dim(D::Minus1)?;
        let dims = [&input.dims()[..input.rank() - 1], &[channels]].concat();
        let blend = Blend { cover: self.cover.clone(), dims: dims.clone(), channels };
        fused::apply(blend, &tiles.iter().collect::<Vec<_>>(), dims)
    }
}

struct Blend {
    cover: Arc<Cover>,
    /// The output's.
    dims: Vec<usize>,
    channels: usize,
}

impl Blend {
    /// Calls `visit` with the start of each of a tile's cells in that tile, its start in the output, and its weight.
    fn each_cell(&self, tile: usize, tiles: usize, mut visit: impl FnMut(usize, usize, f32)) {
        let Cover { places, weights, cells } = &*self.cover;
        let length = places.len() / tiles;
        for sample in 0..self.dims[0] {
            for (cell, (&place, &weight)) in
                places[tile * length..][..length].iter().zip(&weights[tile * length..]).enumerate()
            {
                visit(
                    (sample * length + cell) * self.channels,
                    (sample * cells + place as usize) * self.channels,
                    weight,
                );
            }
        }
    }
}

impl Op for Blend {
    type Saved = ();

    fn plain(&self, tiles: &[Tensor]) -> Result<Tensor> {
        let (Cover { places, weights, cells }, device) = (&*self.cover, tiles[0].device());
        let flat = tiles.iter().map(|tile| tile.reshape((self.dims[0], (), self.channels)));
        let pieces = Tensor::cat(&flat.collect::<Result<Vec<_>, _>>()?, 1)?;
        let weighed = pieces.broadcast_mul(&resident::like(weights, &pieces)?.unsqueeze(1)?)?;
        let blended = Picks::of(*cells, places, device)?.sum(&weighed, 1)?;
        Ok(blended.reshape(self.dims.as_slice())?)
    }

    fn forward(&self, tiles: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let mut blended = vec![0.0; self.dims.iter().product()];
        for (number, tile) in tiles.iter().enumerate() {
            self.each_cell(number, tiles.len(), |own, whole, weight| {
                let cell = blended[whole..][..self.channels].iter_mut().zip(&tile[own..]);
                cell.for_each(|(sum, value)| *sum += weight * value);
            });
        }
        (blended, ())
    }

    fn backward(&self, tiles: &[&[f32]], _: &(), gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        let of_tile = |number: usize| {
            let mut slopes = vec![0.0; tiles[number].len()];
            self.each_cell(number, tiles.len(), |own, whole, weight| {
                let cell = slopes[own..][..self.channels].iter_mut().zip(&gradient[whole..]);
                cell.for_each(|(slope, along)| *slope = weight * along);
            });
            slopes
        };
        (0..tiles.len()).map(of_tile).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn tiles_of_a_pointwise_map_blend_to_the_whole() -> Result<()> {
        check::on_random_sizes(8, [14, 20, 9, 9], |[rows, columns, height, width]| {
            let (tiling, input) = (Tiling::new(&[rows, columns], &[height, width]), noise(0, &[2, rows, columns, 3]));
            let squared = |x: &[Tensor]| {
                tiling.apply(&x[0], None, |tile| {
                    assert_eq!(tile.dims(), [2, height, width, 3]);
                    Ok(tile.sqr()?)
                })
            };
            assert!(check::error(&squared(std::slice::from_ref(&input))?, &input.sqr()?)? < 1e-6);
            check::twins(&[input], squared)
        })
    }

    #[test]
    fn tiles_with_nothing_present_are_skipped_and_change_no_present_cell() -> Result<()> {
        let (tiling, input, calls) = (Tiling::new(&[20], &[4]), noise(0, &[2, 20, 3]), std::cell::Cell::new(0));
        // Cell 9 of the first sample and cell 19 of the second, which lie in two tiles and in one.
        let mask = (0..40).map(|cell| f32::from(cell == 9 || cell == 39));
        let mask = Tensor::from_iter(mask, input.device())?.reshape((2, 20, 1))?;
        let forward = |tile: &Tensor| {
            calls.set(calls.get() + 1);
            Ok(tile.broadcast_add(&tile.sum_keepdim(1)?)?)
        };
        let sparing = tiling.apply(&input, Some(&mask), forward)?.broadcast_mul(&mask)?;
        assert_eq!(calls.get(), 1 + 3);
        assert_eq!(check::error(&sparing, &tiling.apply(&input, None, forward)?.broadcast_mul(&mask)?)?, 0.0);
        Ok(())
    }
}
