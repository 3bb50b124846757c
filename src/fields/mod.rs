//! Frames, windows and normalisation.
