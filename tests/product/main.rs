//! Tests that drive the real binary, as a user would.

mod data;
mod sandbox;
