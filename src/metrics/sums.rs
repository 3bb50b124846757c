//! Sums over the cells of a plane, in f64 and in a fixed order that vector instructions can follow.

use super::sequence::Sequence;
use crate::fields::vectorised;

const LANES: usize = 8;
/// Cells worked on at a time, so that several passes over them stay in the nearest cache.
pub const BLOCK: usize = 256;

/// The [`sums`] of each plane of a forecast and its truth.
pub fn by_plane<const N: usize>(
    forecast: &Sequence,
    truth: &Sequence,
    terms: impl Fn(f64, f64) -> [f64; N] + Copy,
) -> impl Iterator<Item = ([f64; N], usize)> {
    forecast.planes().zip(truth.planes()).map(move |(forecast, truth)| sums(forecast, truth, terms))
}

/// The sum of each of `terms` over the pairs whose second value is not missing, and the number of those pairs.
#[inline(always)]
pub fn sums<T: Copy + Into<f64>, const N: usize>(
    first: &[T],
    second: &[T],
    terms: impl Fn(f64, f64) -> [f64; N],
) -> ([f64; N], usize) {
    let ((firsts, first_rest), (seconds, second_rest)) = (first.as_chunks::<LANES>(), second.as_chunks::<LANES>());
    let (mut totals, mut counts) = ([[0.0; LANES]; N], [0.0; LANES]);
    vectorised(
        #[inline(always)]
        || {
            let (mut own_totals, mut own_counts) = (totals, counts);
            for (first, second) in firsts.iter().zip(seconds) {
                add(&mut own_totals, &mut own_counts, first, second, &terms);
            }
            (totals, counts) = (own_totals, own_counts);
        },
    );
    add(&mut totals, &mut counts, first_rest, second_rest, &terms);
    (totals.map(|lanes| lanes.iter().sum()), counts.iter().sum::<f64>() as usize)
}

#[inline(always)]
fn add<T: Copy + Into<f64>, const N: usize>(
    totals: &mut [[f64; LANES]; N],
    counts: &mut [f64; LANES],
    first: &[T],
    second: &[T],
    terms: &impl Fn(f64, f64) -> [f64; N],
) {
    for lane in 0..second.len() {
        let second: f64 = second[lane].into();
        let (terms, present) = (terms(first[lane].into(), second), !second.is_nan());
        for term in 0..N {
            totals[term][lane] += if present { terms[term] } else { 0.0 };
        }
        counts[lane] += if present { 1.0 } else { 0.0 };
    }
}

/// At each cell, the mean of some planes and the sum of their squared distances from it.
pub fn moments(planes: &[&[f32]]) -> (Vec<f64>, Vec<f64>) {
    let (mut means, mut scatters) = (vec![0.0; planes[0].len()], vec![0.0; planes[0].len()]);
    vectorised(
        #[inline(always)]
        || {
            for (block, (means, scatters)) in means.chunks_mut(BLOCK).zip(scatters.chunks_mut(BLOCK)).enumerate() {
                for plane in planes {
                    for (mean, &value) in means.iter_mut().zip(&plane[block * BLOCK..]) {
                        *mean += f64::from(value);
                    }
                }
                means.iter_mut().for_each(|mean| *mean /= planes.len() as f64);
                for plane in planes {
                    for ((scatter, mean), &value) in scatters.iter_mut().zip(&*means).zip(&plane[block * BLOCK..]) {
                        *scatter += (f64::from(value) - mean) * (f64::from(value) - mean);
                    }
                }
            }
        },
    );
    (means, scatters)
}
