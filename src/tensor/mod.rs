//! Differentiable ops and layers. Channels come last, so that a pointwise layer is one matrix product.

pub mod activation;
pub mod advect;
pub mod attention;
#[cfg(test)]
pub mod check;
pub mod conv;
pub mod dense;
mod device;
pub mod dropout;
pub mod flops;
pub mod fused;
pub mod gates;
pub mod graph;
pub mod hartley;
mod kernels;
pub mod least_squares;
pub mod matrix;
pub mod modes;
pub mod norm;
mod parameters;
pub mod picks;
pub mod plain;
pub mod pointwise;
pub mod random;
pub mod rearrange;
pub mod resample;
pub mod resident;
pub mod separable;
pub mod simd;
pub mod spectral;
pub mod steerable;
pub mod stencil;
pub mod tokens;
pub mod values;
mod winograd;

pub use activation::Activation;
pub use device::Processor;
pub use kernels::Kernels;
pub use parameters::{Init, Parameters, Scope};
