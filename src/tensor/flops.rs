//! Counts the floating-point operations of the fused ops' matrix products.

use std::cell::Cell;

use anyhow::Result;

thread_local!(static COUNT: Cell<Option<usize>> = const { Cell::new(None) });

/// Runs `work` on one thread, and returns its count.
pub fn count(work: impl FnOnce() -> Result<()> + Send) -> Result<usize> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(|| {
        COUNT.set(Some(0));
        work()?;
        Ok(COUNT.take().unwrap_or(0))
    })
}

/// Convolutions are direct meanwhile, as that is how everybody counts them.
pub(super) fn is_counting() -> bool {
    COUNT.get().is_some()
}

pub(super) fn add(operations: usize) {
    COUNT.set(COUNT.get().map(|count| count + operations));
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::Parameters;
    use crate::tensor::check::noise;
    use crate::tensor::conv::{Conv, Kernel};

    #[test]
    fn a_convolution_counts_two_for_each_weight_in_each_cell() -> Result<()> {
        let conv = Conv::new(&Parameters::new(0, &Device::Cpu).detached(), Kernel::dense(3), &[false; 2], [3, 5])?;
        assert_eq!(count(|| conv.forward(&noise(0, &[2, 7, 11, 3])).map(drop))?, 2 * (9 * 3 * 5) * (2 * 7 * 11));
        Ok(())
    }
}
