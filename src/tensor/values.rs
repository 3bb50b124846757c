//! A CPU tensor's values as a slice, without a copy.

use std::cell::Cell;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use candle_core::{CpuStorage, InplaceOp1, Layout, Storage, Tensor};

/// Calls `work` with the values of contiguous `f32` tensors.
pub fn read<T>(tensors: &[Tensor], work: impl FnOnce(&[&[f32]]) -> T) -> Result<T> {
    let guards: Vec<_> = tensors.iter().map(Tensor::storage_and_layout).collect();
    let slices = guards.iter().map(|(storage, layout)| match &**storage {
        Storage::Cpu(CpuStorage::F32(values)) => Ok(&values[span(layout)?]),
        _ => bail!("fused ops take f32 tensors on the CPU"),
    });
    Ok(work(&slices.collect::<Result<Vec<_>>>()?))
}

/// Lets `work` change the values of a contiguous `f32` tensor in place.
pub fn modify(tensor: &Tensor, work: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    Ok(tensor.inplace_op1(&Modify(Cell::new(Some(work))))?)
}

fn span(layout: &Layout) -> Result<Range<usize>> {
    let (start, end) = layout.contiguous_offsets().context("fused ops take contiguous tensors")?;
    Ok(start..end)
}

struct Modify<F>(Cell<Option<F>>);

impl<F: FnOnce(&mut [f32]) -> Result<()>> InplaceOp1 for Modify<F> {
    fn name(&self) -> &'static str {
        "modify"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        let (CpuStorage::F32(values), Some(work)) = (storage, self.0.take()) else {
            candle_core::bail!("fused ops take f32 tensors")
        };
        span(layout).and_then(|span| work(&mut values[span])).map_err(candle_core::Error::msg)
    }
}
