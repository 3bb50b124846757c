//! Runs a loop with the widest vector instructions that the processor has.

/// Mark the closure, and every function that it calls in the loop, `#[inline(always)]`: only what is inlined here is
/// compiled for the wider instructions. A closure given straight to `dispatch` is called through a shim that is not.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}
