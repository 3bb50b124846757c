//! Tuning by preferences: perturbations, pairs, the scorer and the objective.
