//! Plots and pages, from tables.
