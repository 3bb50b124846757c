//! Equations and their solvers.
