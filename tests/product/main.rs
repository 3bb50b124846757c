//! Tests that drive the real binary, as a user would.

mod backbones;
mod bench;
mod chain;
mod data;
mod download;
mod engine_files;
mod engine_random;
mod engine_slurm;
mod engine_sweeps;
mod engine_training;
mod engine_trials;
mod engine_upkeep;
mod formats;
mod import;
mod particles;
mod perceptual;
mod physics;
mod predict;
mod preferences;
mod published;
mod real_files;
mod report;
mod sandbox;
mod windows;
