//! Which implementation of the ops runs.

use std::cell::Cell;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

/// An implementation of the ops. All give the same results but for rounding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernels {
    /// Fused ops, on the widest vector instructions that the core has.
    Fused,
    /// Fused ops, on nothing wider than AVX2.
    Avx2,
    /// The plain twins, made of Candle's own ops, on whole batches: what a GPU runs.
    Plain,
}

thread_local!(static CURRENT: Cell<Kernels> = const { Cell::new(Kernels::Fused) });

impl Kernels {
    /// Runs `work`, and whatever it gives to rayon, with these kernels. Other threads are not affected.
    pub fn install<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads());
        pool.start_handler(move |_| CURRENT.set(self)).build()?.install(work)
    }

    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Whether ops on this tensor are fused.
    pub fn fuses(tensor: &Tensor) -> bool {
        tensor.dtype() == DType::F32 && Self::fuses_on(tensor.device())
    }

    /// Whether `f32` ops on this device are fused.
    pub fn fuses_on(device: &Device) -> bool {
        device.is_cpu() && Self::current() != Self::Plain
    }
}
