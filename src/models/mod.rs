//! Backbones, and the forecaster built around one.
