//! A fixed choice of rows along one axis, and its adjoint.
//!
//! On CUDA, Candle's `index_add`, which is also the gradient of its `index_select`, walks all the indices in each
//! thread. Here the adjoint picks too: each row gathers the places that chose it, and adds them up.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, Device, Layout, Shape, Tensor};

use crate::tensor::kernels::Kernels;
use crate::tensor::{plain, resident};

/// In place of a row, for zeros. Candle's kernels take it so.
pub const NONE: u32 = u32::MAX;
/// How many times longer than the choice its inverse may be. Each row is padded to the count of the most chosen.
const MOST_PADDING: usize = 8;

/// Cloning is cheap.
#[derive(Clone)]
pub struct Picks(Arc<Choice>);

struct Choice {
    /// Rows to choose from.
    rows: usize,
    chosen: Vec<u32>,
    /// `None` if every row is chosen once, in order.
    indices: Option<Tensor>,
    inverse: OnceLock<Option<Picks>>,
}

impl Picks {
    /// For a choice that is used once.
    pub fn new(rows: usize, chosen: Vec<u32>, device: &Device) -> Result<Self> {
        // On a GPU, a row out of range would end the whole process's use of the card.
        let fits = !chosen.is_empty() && chosen.iter().all(|&row| (row as usize) < rows || row == NONE);
        ensure!(fits, "the rows chosen are not among {rows}");
        plain::check_size(&[rows.max(chosen.len())])?;
        let moves = !chosen.iter().map(|&row| row as usize).eq(0..rows);
        let indices = moves.then(|| Tensor::new(chosen.as_slice(), device)).transpose()?;
        Ok(Self(Arc::new(Choice { rows, chosen, indices, inverse: OnceLock::new() })))
    }

    /// For a choice that comes again, and follows from `key`.
    pub fn kept(key: impl Hash, rows: usize, device: &Device, chosen: impl FnOnce() -> Vec<u32>) -> Result<Self> {
        resident::keep((key, rows), device, || Self::new(rows, chosen(), device))
    }

    /// For a choice that comes again.
    pub fn of(rows: usize, chosen: &[u32], device: &Device) -> Result<Self> {
        Self::kept(("chosen", chosen), rows, device, || chosen.to_vec())
    }

    /// The chosen rows of `x` along `axis`.
    #[expect(clippy::disallowed_methods, reason = "on the CPU its gradient is fast")]
    pub fn take(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let Choice { rows, chosen, indices, .. } = &*self.0;
        ensure!(x.dim(axis)? == *rows, "axis {axis} of shape {:?} does not have {rows} rows", x.dims());
        let Some(indices) = indices else { return Ok(x.clone()) };
        if Kernels::fuses(x) {
            return Ok(x.contiguous()?.index_select(indices, axis)?);
        }
        plain::check_size(&resized(x.dims(), axis, &[chosen.len()]))?;
        Ok(x.contiguous()?.apply_op2(indices, Take { picks: self.clone(), axis })?)
    }

    /// The adjoint of [`Self::take`]: for each row, the sum of the places along `axis` that chose it.
    #[expect(
        clippy::disallowed_methods,
        reason = "on the CPU, or where a few rows are chosen far more often than the rest"
    )]
    pub fn sum(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let Choice { rows, chosen, indices, .. } = &*self.0;
        ensure!(x.dim(axis)? == chosen.len(), "axis {axis} of shape {:?} is not {} long", x.dims(), chosen.len());
        let Some(indices) = indices else { return Ok(x.clone()) };
        let inverse = if Kernels::fuses(x) { None } else { self.inverse(x.device())? };
        let Some(inverse) = inverse else {
            let zeros = Tensor::zeros(resized(x.dims(), axis, &[*rows]), x.dtype(), x.device())?;
            return Ok(zeros.index_add(indices, &x.contiguous()?, axis)?);
        };
        let (taken, each) = (inverse.take(x, axis)?, inverse.0.chosen.len() / rows);
        Ok(if each == 1 { taken } else { taken.reshape(resized(x.dims(), axis, &[*rows, each]))?.sum(axis + 1)? })
    }

    /// For each row in turn, the places that chose it.
    fn inverse(&self, device: &Device) -> Result<Option<Self>> {
        let Choice { rows, chosen, inverse, .. } = &*self.0;
        if let Some(inverse) = inverse.get() {
            return Ok(inverse.clone());
        }
        let places = || (0..).zip(chosen).filter(|&(_, &row)| row != NONE).map(|(place, &row)| (place, row as usize));
        let mut counts = vec![0; *rows];
        places().for_each(|(_, row)| counts[row] += 1);
        let each = counts.iter().copied().fold(1, usize::max);
        let made = (rows * each <= MOST_PADDING * chosen.len().max(*rows)).then(|| {
            let mut table = vec![NONE; rows * each];
            for (place, row) in places() {
                table[(row + 1) * each - counts[row]] = place;
                counts[row] -= 1;
            }
            Self::new(chosen.len(), table, device)
        });
        let made = made.transpose()?;
        Ok(inverse.get_or_init(|| made).clone())
    }
}

fn resized(dims: &[usize], axis: usize, sizes: &[usize]) -> Vec<usize> {
    [&dims[..axis], sizes, &dims[axis + 1..]].concat()
}

/// Candle's `index_select`, with [`Picks::sum`] for its gradient.
struct Take {
    picks: Picks,
    axis: usize,
}

impl Take {
    fn run<S: BackendStorage>(&self, x: &S, of_x: &Layout, rows: &S, of_rows: &Layout) -> plain::Made<S> {
        let shape = resized(of_x.dims(), self.axis, of_rows.dims());
        Ok((x.index_select(rows, of_x, of_rows, self.axis)?, Shape::from(shape)))
    }
}

impl CustomOp2 for Take {
    fn name(&self) -> &'static str {
        "take"
    }

    fn cpu_fwd(&self, x: &CpuStorage, of_x: &Layout, rows: &CpuStorage, of_rows: &Layout) -> plain::Made<CpuStorage> {
        self.run(x, of_x, rows, of_rows)
    }

    fn cuda_fwd(
        &self,
        x: &CudaStorage,
        of_x: &Layout,
        rows: &CudaStorage,
        of_rows: &Layout,
    ) -> plain::Made<CudaStorage> {
        self.run(x, of_x, rows, of_rows)
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor, gradient: &Tensor) -> plain::Gradients {
        Ok((Some(self.picks.sum(gradient, self.axis).map_err(candle_core::Error::msg)?), None))
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::tensor::check::{self, noise};
    use crate::tensor::random;

    /// The last case chooses one row so often that its inverse is not made.
    #[test]
    fn both_ways_are_products_with_the_matrix_of_the_choice() -> Result<()> {
        check::on_random_sizes(12, [3, 20, 40, 3], |[batch, rows, count, width]| {
            let mut rng = random::stream(0, &[rows as u64]);
            let drawn: Vec<_> = (0..count).map(|_| rng.random_range(0..=rows as u32).wrapping_sub(1)).collect();
            for chosen in [drawn, (0..rows as u32).collect(), vec![0; count]] {
                let picks = Picks::new(rows, chosen.clone(), &Device::Cpu)?;
                let entries = chosen.iter().flat_map(|&row| (0..rows as u32).map(move |at| f32::from(at == row)));
                let matrix = Tensor::from_iter(entries, &Device::Cpu)?.reshape((1, (), rows))?.repeat((batch, 1, 1))?;
                let (x, y) = (noise(0, &[batch, rows, width]), noise(1, &[batch, chosen.len(), width]));
                let (taken, sums) = Kernels::Plain.install(|| Ok((picks.take(&x, 1)?, picks.sum(&y, 1)?)))?;
                ensure!(check::error(&taken, &plain::matmul(&matrix, &x)?)? == 0.0);
                ensure!(check::error(&sums, &plain::matmul(&matrix.t()?, &y)?)? < 1e-5);
                check::twins(&[x], |x| picks.take(&x[0], 1))?;
                check::twins(&[y], |y| picks.sum(&y[0], 1))?;
            }
            Ok(())
        })
    }

    #[test]
    fn a_row_that_does_not_exist_is_refused() {
        assert!(Picks::new(3, vec![0, 3], &Device::Cpu).is_err() && Picks::new(3, Vec::new(), &Device::Cpu).is_err());
    }
}
