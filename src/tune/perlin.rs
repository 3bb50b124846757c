//! Perlin's gradient noise in one to three dimensions: smooth, and periodic over the grid.

use rand::Rng;
use rand_distr::StandardNormal;

/// `[cells, fields]`: independent fields with features about `scale` cells across, of unit root mean square.
pub fn perlin(random: &mut impl Rng, shape: &[usize], scale: f64, fields: usize) -> Vec<f32> {
    let rank = shape.len();
    let nodes: Vec<usize> = shape.iter().map(|&cells| (cells as f64 / scale).round().max(1.0) as usize).collect();
    let count = nodes.iter().product::<usize>() * rank * fields;
    let gradients: Vec<f32> = (0..count).map(|_| random.sample(StandardNormal)).collect();
    // A random shift keeps the lattice's nodes, where the noise is zero, off any fixed cells.
    let shifts: Vec<f32> = shape.iter().map(|_| random.random()).collect();

    let mut noise = vec![0.0; shape.iter().product::<usize>() * fields];
    for (cell, values) in ndarray::indices(shape).into_iter().zip(noise.chunks_exact_mut(fields)) {
        for corner in 0..1 << rank {
            let (mut node, mut weight, mut offsets) = (0, 1.0, [0.0; 3]);
            for axis in 0..rank {
                let place = (cell[axis] * nodes[axis]) as f32 / shape[axis] as f32 + shifts[axis];
                let neighbour = place as usize + (corner >> axis & 1);
                offsets[axis] = place - neighbour as f32;
                weight *= fade(1.0 - offsets[axis].abs());
                node = node * nodes[axis] + neighbour % nodes[axis];
            }
            for (slopes, offset) in gradients[node * rank * fields..].chunks_exact(fields).zip(&offsets[..rank]) {
                values.iter_mut().zip(slopes).for_each(|(value, slope)| *value += weight * offset * slope);
            }
        }
    }
    let size = (noise.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / noise.len() as f64).sqrt();
    noise.iter().map(|value| value / (size as f32).max(f32::MIN_POSITIVE)).collect()
}

fn fade(t: f32) -> f32 {
    t * t * t * (t * (6.0 * t - 15.0) + 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::random;

    #[test]
    fn it_has_unit_size_and_is_smooth_even_across_the_edge() {
        for shape in [&[96][..], &[32, 96], &[16, 16, 96]] {
            let noise = perlin(&mut random::stream(0, &[]), shape, 16.0, 1);
            assert!((noise.iter().map(|value| value * value).sum::<f32>() / noise.len() as f32 - 1.0).abs() < 1e-3);
            let steps = noise.chunks(96).flat_map(|row| (0..96).map(|cell| (row[cell] - row[(cell + 1) % 96]).abs()));
            assert!((0.05..1.0).contains(&steps.fold(0.0, f32::max)), "{shape:?}");
        }
    }
}
