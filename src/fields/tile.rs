//! A box of cells within a grid.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tile {
    pub origin: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Tile {
    pub fn whole(shape: &[usize]) -> Self {
        Self { origin: vec![0; shape.len()], shape: shape.to_vec() }
    }

    /// Tiles of `shape`, clipped to the grid, that cover it and overlap by at least half.
    pub fn cover(grid: &[usize], shape: &[usize]) -> Vec<Self> {
        let shape: Vec<usize> = grid.iter().zip(shape).map(|(&size, &wanted)| wanted.min(size)).collect();
        let mut origins = vec![Vec::new()];
        for (&size, &length) in grid.iter().zip(&shape) {
            let slack = size - length;
            let moves = slack.div_ceil(length.div_ceil(2));
            let starts = || (0..=moves).map(|index| index * slack / moves.max(1));
            origins = origins.iter().flat_map(|origin| starts().map(|start| [origin, &[start][..]].concat())).collect();
        }
        origins.into_iter().map(|origin| Self { origin, shape: shape.clone() }).collect()
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().product()
    }

    /// The tile's cells as runs of consecutive cells of the grid, in order.
    pub fn runs(&self, grid: &[usize]) -> Vec<std::ops::Range<usize>> {
        // Trailing axes that the tile spans fully join into one run.
        let last_cut = (0..grid.len()).rfind(|&axis| self.shape[axis] < grid[axis]).unwrap_or(0);
        let stride = |axis: usize| grid[axis + 1..].iter().product::<usize>();
        let mut starts = vec![self.origin[last_cut] * stride(last_cut)];
        for axis in 0..last_cut {
            let offsets = || (0..self.shape[axis]).map(|index| (self.origin[axis] + index) * stride(axis));
            starts = starts.iter().flat_map(|&start| offsets().map(move |offset| start + offset)).collect();
        }
        starts.into_iter().map(|start| start..start + self.shape[last_cut] * stride(last_cut)).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn tiles_cover_random_grids_and_list_their_own_cells_in_order() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        for _ in 0..200 {
            let grid: Vec<usize> = (0..random.random_range(1..=3)).map(|_| random.random_range(1..9)).collect();
            let shape: Vec<usize> = grid.iter().map(|_| random.random_range(1..9)).collect();
            let mut covered = vec![false; grid.iter().product()];
            for tile in Tile::cover(&grid, &shape) {
                let inside = |&cell: &usize| {
                    (0..grid.len()).all(|axis| {
                        let index = cell / grid[axis + 1..].iter().product::<usize>() % grid[axis];
                        (tile.origin[axis]..tile.origin[axis] + tile.shape[axis]).contains(&index)
                    })
                };
                let listed: Vec<usize> = tile.runs(&grid).into_iter().flatten().collect();
                assert_eq!(listed, (0..covered.len()).filter(inside).collect::<Vec<_>>());
                listed.into_iter().for_each(|cell| covered[cell] = true);
            }
            assert!(covered.iter().all(|&cell| cell), "{grid:?} by {shape:?}");
        }
    }
}
