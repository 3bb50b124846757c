//! Where values live: on a grid of one to three axes, or on particles.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// Coordinates often come as f32, whose rounding shows in the gaps between them.
const EVEN_TOLERANCE: f64 = 1e-2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    Periodic,
    Wall,
    /// The field goes on beyond the grid, or nothing is known.
    Open,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// `z`, `y` or `x`.
    pub name: String,
    pub size: usize,
    /// One for each cell, where the source gives them.
    pub coordinates: Option<Vec<f64>>,
    pub boundary: Boundary,
}

impl Axis {
    pub fn new(name: &str, size: usize, boundary: Boundary) -> Self {
        Self { name: name.to_owned(), size, coordinates: None, boundary }
    }

    /// The mean distance between neighbouring cells; 1 without coordinates.
    pub fn mean_spacing(&self) -> f64 {
        match self.coordinates.as_deref() {
            Some([first, .., last]) => (last - first).abs() / (self.size - 1) as f64,
            _ => 1.0,
        }
    }

    /// Whether it has coordinates, and they rise.
    pub fn rises(&self) -> bool {
        self.coordinates.as_ref().is_some_and(|along| along.first() < along.last())
    }

    /// The distance between neighbouring cells, which spectra and derivatives need to be constant.
    pub fn even_spacing(&self) -> Result<f64> {
        let mean = self.mean_spacing();
        for pair in self.coordinates.iter().flat_map(|coordinates| coordinates.windows(2)) {
            let gap = (pair[1] - pair[0]).abs();
            ensure!(
                mean > 0.0 && (gap - mean).abs() <= EVEN_TOLERANCE * mean,
                "axis {} is unevenly spaced: one gap is {gap:.4} and the mean is {mean:.4}",
                self.name
            );
        }
        Ok(mean)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Geometry {
    /// Axes in z, y, x order; the last varies fastest.
    Grid(Vec<Axis>),
    /// How many particles there are.
    Particles(usize),
}

impl Geometry {
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Grid(axes) => axes.iter().map(|axis| axis.size).collect(),
            Self::Particles(count) => vec![*count],
        }
    }

    pub fn cells(&self) -> usize {
        self.shape().iter().product()
    }

    /// What data must share to go through one model.
    pub fn outline(&self) -> String {
        match self {
            Self::Grid(axes) => format!("a {}D grid", axes.len()),
            Self::Particles(_) => "particles".to_owned(),
        }
    }

    pub fn axes(&self) -> Result<&[Axis]> {
        match self {
            Self::Grid(axes) => Ok(axes),
            Self::Particles(_) => bail!("it needs a grid, and the data is particles"),
        }
    }

    /// The part that starts at `origin`. An axis that is cut loses its boundary.
    pub fn tile(&self, origin: &[usize], shape: &[usize]) -> Self {
        let Self::Grid(axes) = self else { return self.clone() };
        let cut = |(axis, (&start, &size)): (&Axis, (&usize, &usize))| Axis {
            name: axis.name.clone(),
            size,
            coordinates: axis.coordinates.as_ref().map(|all| all[start..start + size].to_vec()),
            boundary: if size == axis.size { axis.boundary } else { Boundary::Open },
        };
        Self::Grid(axes.iter().zip(origin.iter().zip(shape)).map(cut).collect())
    }
}
