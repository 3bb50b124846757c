//! Sorts the members of many cells at once, by a fixed network of comparisons that vector instructions can follow.

/// The pairs of places to put in order, one after another, to sort `count` values: Batcher's odd-even merge sort.
pub fn comparisons(count: usize) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for sorted in (0..).map(|power| 1 << power).take_while(|&sorted| sorted < count) {
        for gap in std::iter::successors(Some(sorted), |&gap: &usize| (gap > 1).then_some(gap / 2)) {
            let lows =
                (gap % sorted..count - gap).step_by(2 * gap).flat_map(|start| start..(start + gap).min(count - gap));
            pairs.extend(
                lows.map(|low| (low, low + gap)).filter(|(low, high)| low / (2 * sorted) == high / (2 * sorted)),
            );
        }
    }
    pairs
}

/// Sorts each column.
#[inline(always)]
pub fn sort<const CELLS: usize>(rows: &mut [[f32; CELLS]], comparisons: &[(usize, usize)]) {
    for &(low, high) in comparisons {
        let (lower, higher) = rows.split_at_mut(high);
        for (low, high) in lower[low].iter_mut().zip(&mut higher[0]) {
            (*low, *high) = (if *low < *high { *low } else { *high }, if *low > *high { *low } else { *high });
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_sorts_any_number_of_members() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        for count in (1..40).chain([255, 256]) {
            let mut rows: Vec<[f32; 32]> = (0..count).map(|_| random.random()).collect();
            let column = |rows: &[[f32; 32]], cell: usize| rows.iter().map(|row| row[cell]).collect::<Vec<_>>();
            let unsorted = rows.clone();
            sort(&mut rows, &comparisons(count));
            for cell in 0..32 {
                let mut expected = column(&unsorted, cell);
                expected.sort_by(f32::total_cmp);
                assert_eq!(column(&rows, cell), expected);
            }
        }
    }
}
