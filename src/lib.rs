//! Train forecasters of physical systems, tune them towards what experts judge by, and measure whether it helped.
//!
//! The modules are listed from the top layer down. Each imports only from the groups below its own.

pub mod cli;

pub mod label;
pub mod stages;

pub mod engine;
pub mod report;
pub mod tune;

pub mod train;

pub mod formats;
pub mod metrics;
pub mod models;
pub mod physics;

pub mod fields;
pub mod tables;
pub mod tensor;
