//! Parts of the plain twins, in forms that Candle's CUDA kernels take and run in parallel.

use anyhow::{Result, ensure};
use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, D, Layout, Shape, Tensor};

/// CUDA's kernels count values in 32 bits and cuBLAS its sizes in 31, and neither says when they wrap.
const MOST_VALUES: usize = i32::MAX as usize;

pub(super) type Made<S> = candle_core::Result<(S, Shape)>;
pub(super) type Gradients = candle_core::Result<(Option<Tensor>, Option<Tensor>)>;

/// The products of matrices, with the same one or two axes before them or with none.
///
/// The CPU takes any strides, but cuBLAS only whole matrices and their transposes. Candle's own `matmul` also
/// differentiates a constant operand, which is a third of the work.
pub fn matmul(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let (ours, theirs, rank) = (left.dims(), right.dims(), left.rank());
    let ranked = (2..=4).contains(&rank) && right.rank() == rank;
    let fits = ranked && ours[..rank - 2] == theirs[..rank - 2] && ours[rank - 1] == theirs[rank - 2];
    ensure!(fits && !ours.contains(&0) && !theirs.contains(&0), "cannot multiply shapes {ours:?} and {theirs:?}");
    check_size(&product_shape(ours, theirs))?;
    let whole = |x: &Tensor| if x.t()?.is_contiguous() { Ok(x.clone()) } else { x.contiguous() };
    Ok(whole(left)?.apply_op2(&whole(right)?, Matmul)?)
}

/// The sum of all values, in two rounds: CUDA gives each sum a single block of threads.
pub fn total(x: &Tensor) -> Result<Tensor> {
    let parts = 1 << x.elem_count().trailing_zeros().min(8);
    Ok(if x.elem_count() < 1 << 14 { x.sum_all()? } else { x.reshape((parts, ()))?.sum(1)?.sum_all()? })
}

/// softmax(`scores`)·`values`. It divides last, so that the backward pass holds fewer tensors of the scores' size.
pub fn attend(scores: &Tensor, values: &Tensor) -> Result<Tensor> {
    let weights = scores.broadcast_sub(&scores.detach().max_keepdim(D::Minus1)?)?.exp()?;
    Ok(matmul(&weights, values)?.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?)
}

pub(super) fn check_size(shape: &[usize]) -> Result<()> {
    let values = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    ensure!(
        values <= MOST_VALUES,
        "a tensor of shape {shape:?} has over {MOST_VALUES} values: lower `batch` or `tile`"
    );
    Ok(())
}

fn product_shape(left: &[usize], right: &[usize]) -> Vec<usize> {
    [&left[..left.len() - 1], &right[right.len() - 1..]].concat()
}

struct Matmul;

impl Matmul {
    fn run<S: BackendStorage>(left: &S, of_left: &Layout, right: &S, of_right: &Layout) -> Made<S> {
        let shape = product_shape(of_left.dims(), of_right.dims());
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        let sizes = (batch.iter().product(), matrix[0], matrix[1], of_right.dims()[batch.len()]);
        Ok((left.matmul(right, sizes, of_left, of_right)?, shape.into()))
    }
}

impl CustomOp2 for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn cpu_fwd(&self, left: &CpuStorage, of_left: &Layout, right: &CpuStorage, of_right: &Layout) -> Made<CpuStorage> {
        Self::run(left, of_left, right, of_right)
    }

    fn cuda_fwd(
        &self,
        left: &CudaStorage,
        of_left: &Layout,
        right: &CudaStorage,
        of_right: &Layout,
    ) -> Made<CudaStorage> {
        Self::run(left, of_left, right, of_right)
    }

    fn bwd(&self, left: &Tensor, right: &Tensor, _: &Tensor, gradient: &Tensor) -> Gradients {
        let to_left = left.track_op().then(|| matmul(gradient, &right.detach().t()?));
        let to_right = right.track_op().then(|| matmul(&left.detach().t()?, gradient));
        to_left.transpose().and_then(|to_left| Ok((to_left, to_right.transpose()?))).map_err(candle_core::Error::msg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn a_product_of_any_strides_is_the_sum_of_its_terms() -> Result<()> {
        check::on_random_sizes(12, [3, 3, 4, 4, 4], |[outer, inner, rows, terms, columns]| {
            let inputs = [noise(0, &[rows, outer, inner, terms + 1]), noise(1, &[outer, inner, columns, terms])];
            let operands = |x: &[Tensor]| anyhow::Ok((x[0].permute((1, 2, 0, 3))?.narrow(3, 1, terms)?, x[1].t()?));
            let (left, right) = operands(&inputs)?;
            let expected = left.unsqueeze(4)?.broadcast_mul(&right.unsqueeze(2)?)?.sum(3)?;
            ensure!(check::error(&matmul(&left, &right)?, &expected)? < 1e-5);
            check::twins(&inputs, |x| operands(x).and_then(|(left, right)| matmul(&left, &right)))
        })
    }

    #[test]
    fn a_total_counts_every_value_once() -> Result<()> {
        for count in [1, 20_001, 3 << 13, 5 << 20] {
            let ones = Tensor::ones(count, candle_core::DType::F32, &candle_core::Device::Cpu)?;
            assert_eq!(total(&ones)?.to_scalar::<f32>()?, count as f32);
        }
        Ok(())
    }

    #[test]
    fn a_product_too_large_to_index_is_refused() -> Result<()> {
        let column = noise(0, &[1 << 16, 1]);
        assert!(matmul(&column, &column.t()?).unwrap_err().to_string().contains("lower `batch`"));
        Ok(())
    }
}
