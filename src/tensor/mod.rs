//! Differentiable ops and layers. Channels come last, so that a pointwise layer is one matrix product.

pub mod activation;
#[cfg(test)]
pub mod check;
pub mod dense;
pub mod dropout;
pub mod fused;
pub mod hartley;
mod kernels;
pub mod matrix;
mod parameters;
pub mod pointwise;
pub mod random;
pub mod simd;
pub mod spectral;
pub mod values;

pub use activation::Activation;
pub use kernels::Kernels;
pub use parameters::{Init, Parameters, Scope};
