//! Differentiable ops and layers.
