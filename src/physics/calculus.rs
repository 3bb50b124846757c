//! Differentiable derivatives of fields, `[batch, *shape, channels]`: spectral on periodic grids, and by differences
//! between neighbours on any.

use std::f64::consts::TAU;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use crate::fields::Boundary;
use crate::tensor::hartley::hartley;
use crate::tensor::picks::{self, Picks};
use crate::tensor::resident;

#[derive(Clone)]
pub struct Grid {
    pub shape: Vec<usize>,
    pub spacings: Vec<f64>,
    pub boundaries: Vec<Boundary>,
    pub dtype: DType,
    pub device: Device,
}

impl Grid {
    /// A domain of the same length along each axis, on the CPU.
    pub fn even(shape: &[usize], length: f64, boundary: Boundary, dtype: DType) -> Self {
        let spacings = shape.iter().map(|&cells| length / cells as f64).collect();
        Self { shape: shape.to_vec(), spacings, boundaries: vec![boundary; shape.len()], dtype, device: Device::Cpu }
    }

    /// `[1, *shape, 1]`, from each cell's indices.
    pub fn field(&self, mut value: impl FnMut(&[usize]) -> f64) -> Result<Tensor> {
        let (mut index, mut values) = (vec![0; self.shape.len()], Vec::new());
        for cell in 0..self.shape.iter().product() {
            self.shape.iter().zip(&mut index).rev().fold(cell, |rest, (size, place)| {
                *place = rest % size;
                rest / size
            });
            values.push(value(&index));
        }
        Ok(resident::vector(&values, self.dtype, &self.device)?.reshape([&[1], &self.shape[..], &[1]].concat())?)
    }

    /// The signed number of waves that a mode has along an axis.
    pub fn waves(&self, mode: &[usize], axis: usize) -> i64 {
        let (index, size) = (mode[axis] as i64, self.shape[axis] as i64);
        if 2 * index <= size { index } else { index - size }
    }

    fn wavenumber(&self, waves: i64, axis: usize) -> f64 {
        TAU * waves as f64 / (self.spacings[axis] * self.shape[axis] as f64)
    }

    /// |k|², in a mode.
    pub fn squared_wavenumber(&self, mode: &[usize]) -> f64 {
        (0..mode.len()).map(|axis| self.wavenumber(self.waves(mode, axis), axis).powi(2)).sum()
    }

    /// The same domain with enough cells that a product of two fields does not alias into this grid's modes.
    pub fn padded(&self) -> Self {
        let shape: Vec<usize> = self.shape.iter().map(|cells| (3 * cells).div_ceil(2)).collect();
        let spacings = (0..shape.len()).map(|axis| self.spacings[axis] * self.shape[axis] as f64 / shape[axis] as f64);
        Self { spacings: spacings.collect(), shape, ..self.clone() }
    }

    /// From this grid's Hartley modes to those of `target`, a grid of the same domain, differentiated along an axis if
    /// one is given. Modes that either grid cannot tell from their mirror images are dropped.
    pub fn transfer(&self, target: &Self, derivative: Option<usize>) -> Result<Gather> {
        let gain = (target.shape.iter().product::<usize>() as f64 / self.shape.iter().product::<usize>() as f64).sqrt();
        Gather::new(self, target, |mode| {
            let (mut source, mut factor) = (0, gain);
            for (axis, &size) in self.shape.iter().enumerate() {
                let mut waves = target.waves(mode, axis);
                if 2 * waves.unsigned_abs() as usize >= size.min(target.shape[axis]) && waves != 0 {
                    return (picks::NONE as usize, 0.0);
                }
                // The derivative of cos + sin is its mirror image.
                if derivative == Some(axis) {
                    waves = -waves;
                    factor *= self.wavenumber(waves, axis);
                }
                source = source * size + waves.rem_euclid(size as i64) as usize;
            }
            (source, factor)
        })
    }

    /// A field of this periodic grid, on another of the same domain.
    pub fn resample(&self, field: &Tensor, target: &Self) -> Result<Tensor> {
        hartley(&self.transfer(target, None)?.of(&hartley(field)?)?)
    }
}

/// A linear map in which each cell of the result is a multiple of one cell of the source.
pub struct Gather {
    sources: Picks,
    factors: Tensor,
}

impl Gather {
    fn new(from: &Grid, target: &Grid, source_and_factor: impl Fn(&[usize]) -> (usize, f64)) -> Result<Self> {
        let mut sources = Vec::new();
        let factors = target.field(|cell| {
            let (source, factor) = source_and_factor(cell);
            sources.push(source as u32);
            factor
        })?;
        Ok(Self { sources: Picks::of(from.shape.iter().product(), &sources, &target.device)?, factors })
    }

    pub fn of(&self, field: &Tensor) -> Result<Tensor> {
        let (batch, channels) = (field.dim(0)?, field.dim(field.rank() - 1)?);
        let shape = [&[batch], &self.factors.dims()[1..field.rank() - 1], &[channels]].concat();
        let picked = self.sources.take(&field.reshape((batch, (), channels))?, 1)?;
        Ok(picked.reshape(shape)?.broadcast_mul(&self.factors)?)
    }
}

/// Second-order differences. Nothing flows through the end of an axis that is not periodic, or into a missing cell.
pub struct Stencil {
    /// For each axis, the neighbours behind and ahead, and whether each is present.
    neighbours: Vec<[(Gather, Option<Tensor>); 2]>,
    spacings: Vec<f64>,
}

impl Stencil {
    pub fn new(grid: &Grid, present: Option<&Tensor>) -> Result<Self> {
        let neighbour = |along: usize, offset: i64| {
            let gather = Gather::new(grid, grid, |cell| {
                let place = |axis: usize| {
                    let (index, size) =
                        (cell[axis] as i64 + if axis == along { offset } else { 0 }, grid.shape[axis] as i64);
                    if grid.boundaries[axis] == Boundary::Periodic {
                        index.rem_euclid(size)
                    } else {
                        index.clamp(0, size - 1)
                    }
                };
                ((0..cell.len()).fold(0, |flat, axis| flat * grid.shape[axis] + place(axis) as usize), 1.0)
            })?;
            let present = present.map(|present| gather.of(present)).transpose()?;
            anyhow::Ok((gather, present))
        };
        let neighbours = (0..grid.shape.len()).map(|axis| Ok([neighbour(axis, -1)?, neighbour(axis, 1)?]));
        Ok(Self { neighbours: neighbours.collect::<Result<_>>()?, spacings: grid.spacings.clone() })
    }

    /// The slope along each axis, and the Laplacian.
    pub fn derivatives(&self, field: &Tensor) -> Result<(Vec<Tensor>, Tensor)> {
        let (mut slopes, mut laplacian) = (Vec::new(), field.zeros_like()?);
        for ([behind, ahead], spacing) in self.neighbours.iter().zip(&self.spacings) {
            let (behind, ahead) = (rise(field, behind)?, rise(field, ahead)?);
            slopes.push(((&ahead - &behind)? / (2.0 * spacing))?);
            laplacian = (laplacian + ((ahead + behind)? / spacing.powi(2))?)?;
        }
        Ok((slopes, laplacian))
    }

    /// The mean of each cell and its neighbours, along each axis in turn.
    pub fn smooth(&self, field: &Tensor) -> Result<Tensor> {
        self.neighbours.iter().try_fold(field.clone(), |field, [behind, ahead]| {
            Ok((&field + ((rise(&field, behind)? + rise(&field, ahead)?)? / 3.0)?)?)
        })
    }
}

fn rise(field: &Tensor, (neighbour, present): &(Gather, Option<Tensor>)) -> Result<Tensor> {
    let rise = (neighbour.of(field)? - field)?;
    Ok(present.as_ref().map_or_else(|| Ok(rise.clone()), |present| rise.broadcast_mul(present))?)
}
