//! A CPU tensor's values as a slice, without a copy, and buffers for new ones.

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

/// A buffer of arbitrary values, for a kernel that writes them all. Zeroing buffers would be a tenth of a step.
pub fn blank(len: usize) -> Vec<f32> {
    // Under test, a value that is read before it is written spoils the result.
    if cfg!(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64")))) {
        return vec![f32::NAN; len];
    }
    let mut values = Box::<[f32]>::new_uninit_slice(len);
    // SAFETY: the assembly is empty, but the compiler must take it to have written the buffer. What lies there is then
    // the buffer's values, and any bits are a valid `f32`.
    unsafe {
        std::arch::asm!("/* {} */", in(reg) values.as_mut_ptr(), options(nostack, preserves_flags));
        values.assume_init().into_vec()
    }
}

/// A [`blank`] if it is wanted, and otherwise nothing.
pub fn blank_if(wanted: bool, len: usize) -> Vec<f32> {
    blank(if wanted { len } else { 0 })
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
