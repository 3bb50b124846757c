//! Checks on parameters that several kinds share.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::engine::Invalid;

/// In a window's history, and in its horizon.
pub const MOST_FRAMES: usize = 4096;

pub fn require(key: &str, holds: bool, complaint: impl Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(key, format!("`{key}` {complaint}"))) }
}

pub fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<(), Invalid> {
    let complaint = format_args!("is {value}, but must be from {} to {}", range.start(), range.end());
    require(key, range.contains(&value), complaint)
}

pub fn at_least_one(key: &str, value: usize) -> Result<(), Invalid> {
    require(key, value >= 1, "must be at least 1")
}

/// Places at `key` what a lower layer's own check found.
pub fn at(key: &str, checked: anyhow::Result<()>) -> Result<(), Invalid> {
    checked.map_err(|error| Invalid::new(key, format!("{error:#}")))
}
