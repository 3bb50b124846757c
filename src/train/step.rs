//! The gradient of a loss over a batch.
//!
//! The batch is cut into micro-batches by its shape alone. Threads take whole micro-batches, and their gradients are
//! added in a fixed tree, so the bytes do not depend on the number of threads.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor, Var};
use rayon::prelude::*;

use crate::tensor::{Kernels, Parameters, fused, plain, simd, values};

/// Weights that one thread works on at a time.
pub(super) const CHUNK: usize = 1 << 14;

/// One micro-batch's part of the loss. The parts add up to the batch's, so a mean divides by the whole batch's count.
pub struct Share {
    /// A scalar.
    pub loss: Tensor,
    /// Further numbers to add up over the batch.
    pub logged: Vec<f64>,
}

impl From<Tensor> for Share {
    fn from(loss: Tensor) -> Self {
        Self { loss, logged: Vec::new() }
    }
}

/// A batch's loss and its gradient.
pub struct Gradient {
    pub loss: f64,
    pub logged: Vec<f64>,
    /// By parameter, for those that the loss depends on.
    pub tensors: BTreeMap<String, Tensor>,
}

/// Differentiates the sum of `share` over ranges that cover `0..samples`, each sample having `cells` cells or particles.
pub fn gradient(
    parameters: &Parameters,
    samples: usize,
    cells: usize,
    share: impl Fn(Range<usize>) -> Result<Share> + Sync,
) -> Result<Gradient> {
    ensure!(samples > 0, "a batch needs at least one sample");
    sum(&micro_batches(parameters, samples, cells), &parameters.variables(), &share)
}

/// The ranges of samples that go through a network together. A GPU takes the whole batch.
pub fn micro_batches(parameters: &Parameters, samples: usize, cells: usize) -> Vec<Range<usize>> {
    // Each micro-batch reads every weight and writes a whole gradient, which takes enough cells to be worth it.
    let enough = (parameters.count() / 64).max(256);
    let pieces = if Kernels::fuses_on(parameters.device()) { (samples * cells / enough).max(2) } else { 1 };
    // A power of two shares out evenly among the usual numbers of cores.
    let pieces = pieces.next_power_of_two().min(samples);
    (0..pieces).map(|piece| piece * samples / pieces..(piece + 1) * samples / pieces).collect()
}

fn sum(
    ranges: &[Range<usize>],
    variables: &BTreeMap<String, Var>,
    share: &(impl Fn(Range<usize>) -> Result<Share> + Sync),
) -> Result<Gradient> {
    if let [range] = ranges {
        let Share { loss, logged } = share(range.clone())?;
        let found = variables.keys().zip(fused::gradients(&loss, variables.values())?);
        let tensors = found.filter_map(|(name, tensor)| Some((name.clone(), tensor?))).collect();
        return Ok(Gradient { loss: loss.to_dtype(DType::F64)?.to_scalar()?, logged, tensors });
    }
    let (left, right) = ranges.split_at(ranges.len() / 2);
    let (left, right) = rayon::join(|| sum(left, variables, share), || sum(right, variables, share));
    left?.plus(right?)
}

impl Gradient {
    /// The Euclidean norm over all parameters.
    pub fn norm(&self) -> Result<f64> {
        self.norm_of(|_| true)
    }

    /// The Euclidean norm over the parameters whose names are `chosen`.
    pub fn norm_of(&self, chosen: impl Fn(&str) -> bool) -> Result<f64> {
        let tensors: Vec<_> = self.tensors.iter().filter(|(name, _)| chosen(name)).map(|(_, t)| t.clone()).collect();
        if !tensors.iter().all(Kernels::fuses) {
            let squares = tensors.iter().map(|tensor| plain::total(&tensor.sqr()?));
            let squares = Tensor::stack(&squares.collect::<Result<Vec<_>>>()?, 0)?;
            return Ok(squares.to_dtype(DType::F64)?.sum_all()?.to_scalar::<f64>()?.sqrt());
        }
        values::read(&tensors, |slices| {
            let chunks: Vec<_> = slices.iter().flat_map(|slice| slice.chunks(CHUNK)).collect();
            let squares: Vec<_> = chunks.par_iter().map(|chunk| f64::from(simd::dot(chunk, chunk))).collect();
            squares.iter().sum::<f64>().sqrt()
        })
    }

    /// With `factor` times the other's tensors added. The loss and the logged numbers stay its own.
    pub fn plus_scaled(self, other: Self, factor: f64) -> Result<Self> {
        let scaled = other.tensors.into_iter().map(|(name, tensor)| Ok((name, (tensor * factor)?)));
        let logged = vec![0.0; self.logged.len()];
        self.plus(Self { loss: 0.0, logged, tensors: scaled.collect::<Result<_>>()? })
    }

    fn plus(mut self, other: Self) -> Result<Self> {
        ensure!(self.logged.len() == other.logged.len(), "every micro-batch must log the same numbers");
        self.loss += other.loss;
        self.logged.iter_mut().zip(other.logged).for_each(|(sum, part)| *sum += part);
        for (name, part) in other.tensors {
            match self.tensors.get_mut(&name) {
                Some(sum) if Kernels::fuses(sum) => values::modify(sum, |sum| {
                    values::read(&[part], |part| {
                        let chunks = sum.par_chunks_mut(CHUNK).zip(part[0].par_chunks(CHUNK));
                        chunks.for_each(|(sum, part)| simd::add_to(sum, part));
                    })
                })?,
                Some(sum) => *sum = (&*sum + part)?,
                None => drop(self.tensors.insert(name, part)),
            }
        }
        Ok(self)
    }
}
