//! Small normal equations that may be singular.

use ndarray::{Array1, Array2};

/// Jacobi's method gains digits so fast that a matrix which needs more holds a NaN.
const MOST_SWEEPS: usize = 30;

/// The pseudo-inverse of a symmetric `matrix` times `right`, without the eigenvalues at or below `cutoff` times the largest.
pub fn solve_truncated(matrix: Array2<f64>, right: Array1<f64>, cutoff: f64) -> Array1<f64> {
    // Rotations make the rows orthogonal (Hestenes 1958). Each is then an eigenvector times its eigenvalue.
    let mut rows: Vec<Vec<f64>> = matrix.rows().into_iter().map(|row| row.to_vec()).collect();
    let dot = |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
    let negligible = 1e-14 * rows.iter().map(|row| dot(row, row)).sum::<f64>();
    for _ in 0..MOST_SWEEPS {
        let mut turned = false;
        for second in 1..rows.len() {
            let (earlier, later) = rows.split_at_mut(second);
            for one in earlier {
                let (other, overlap) = (dot(&later[0], &later[0]), dot(one, &later[0]));
                if overlap.abs() > negligible {
                    let (sin, cos) = (0.5 * (2.0 * overlap / (dot(one, one) - other)).atan()).sin_cos();
                    for (a, b) in one.iter_mut().zip(&mut later[0]) {
                        (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
                    }
                    turned = true;
                }
            }
        }
        if !turned {
            break;
        }
    }
    let (right, sizes) = (right.to_vec(), rows.iter().map(|row| dot(row, row).sqrt()).collect::<Vec<_>>());
    let least = cutoff * sizes.iter().copied().fold(0.0, f64::max);
    let kept = rows.into_iter().zip(sizes).filter(|&(_, size)| size > least);
    kept.fold(Array1::zeros(right.len()), |sum, (row, size)| {
        let share = dot(&row, &right) / size.powi(3);
        sum + Array1::from(row) * share
    })
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn weak_directions_are_left_out() {
        let directions = array![[1.0, 2.0, 2.0], [2.0, 1.0, -2.0], [-2.0, 2.0, -1.0]] / 3.0;
        let matrix = directions.t().dot(&Array2::from_diag(&array![4.0, 2.0, 0.01])).dot(&directions);
        for (cutoff, parts) in [(0.0, array![0.25, 0.5, 100.0]), (0.01, array![0.25, 0.5, 0.0])] {
            let found = solve_truncated(matrix.clone(), directions.sum_axis(ndarray::Axis(0)), cutoff);
            assert!((found - parts.dot(&directions)).iter().all(|error| error.abs() < 1e-6));
        }
        assert_eq!(solve_truncated(Array2::zeros((2, 2)), Array1::ones(2), 0.01), array![0.0, 0.0]);
    }
}
