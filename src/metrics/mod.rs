//! Scores of a forecast against the truth.
