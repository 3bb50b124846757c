//! Copies between arrays whose axes are in different orders.

use arrow_buffer::{Buffer, MutableBuffer};

/// A piece of this many values fits the first-level cache on both sides.
const PIECE: usize = 4096;

/// An axis of a copy: its length, and how many values apart its steps are in the source and in the target.
#[derive(Clone, Copy)]
pub struct Stride {
    pub length: usize,
    pub from: usize,
    pub to: usize,
}

impl Stride {
    pub fn zip(lengths: &[usize], from: &[usize], to: &[usize]) -> Vec<Self> {
        lengths.iter().zip(from).zip(to).map(|((&length, &from), &to)| Self { length, from, to }).collect()
    }
}

/// The offset of every index of a box, last axis fastest.
pub fn offsets<'a>(shape: &'a [usize], strides: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    (0..shape.iter().product()).map(move |index: usize| {
        let step =
            |(rest, offset), (length, stride): (&usize, &usize)| (rest / length, offset + rest % length * stride);
        shape.iter().zip(strides).rev().fold((index, 0), step).1
    })
}

/// How many values apart the steps along each axis are, when the last is the fastest.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The array whose axes have these lengths and, in `source`, these strides. A stride of 0 repeats values.
pub fn gather(source: Buffer, width: usize, axes: &[(usize, usize)]) -> Buffer {
    let shape: Vec<_> = axes.iter().map(|&(length, _)| length).collect();
    let axes: Vec<_> =
        axes.iter().zip(strides(&shape)).map(|(&(length, from), to)| Stride { length, from, to }).collect();
    if axes.iter().all(|axis| axis.length == 1 || axis.from == axis.to) {
        return source.slice_with_length(0, shape.iter().product::<usize>() * width);
    }
    let mut target = MutableBuffer::from_len_zeroed(shape.iter().product::<usize>() * width);
    copy(&source, &mut target, width, &axes);
    target.into()
}

/// Copies values of `width` bytes.
pub fn copy(source: &[u8], target: &mut [u8], width: usize, axes: &[Stride]) {
    fn of<const WIDTH: usize>(source: &[u8], target: &mut [u8], axes: &mut [Stride]) {
        copy_halves::<[u8; WIDTH]>(source.as_chunks().0, target.as_chunks_mut().0, axes);
    }
    let mut merged: Vec<Stride> = Vec::new();
    for &axis in axes.iter().filter(|axis| axis.length != 1) {
        match merged.last_mut() {
            Some(outer) if outer.from == axis.from * axis.length && outer.to == axis.to * axis.length => {
                *outer = Stride { length: outer.length * axis.length, ..axis };
            }
            _ => merged.push(axis),
        }
    }
    // A copy of one value has no axis left.
    merged.insert(0, Stride { length: 1, from: 0, to: 0 });
    match width {
        1 => of::<1>(source, target, &mut merged),
        2 => of::<2>(source, target, &mut merged),
        4 => of::<4>(source, target, &mut merged),
        8 => of::<8>(source, target, &mut merged),
        _ => unreachable!("no number is {width} bytes wide"),
    }
}

/// Halves the box until it fits the cache, first along the axes that are slow on both sides.
fn copy_halves<T: Copy>(source: &[T], target: &mut [T], axes: &mut [Stride]) {
    let last = axes[axes.len() - 1];
    let in_long_runs = last.from == 1 && last.to == 1 && last.length >= 16;
    if in_long_runs || axes.iter().map(|axis| axis.length).product::<usize>() <= PIECE {
        let inner = (0..axes.len()).max_by_key(|&axis| axes[axis].length).filter(|_| !in_long_runs);
        let (inner, last) = (inner.unwrap_or(axes.len() - 1), axes.len() - 1);
        axes.swap(inner, last);
        copy_lines(source, target, axes);
        return axes.swap(inner, last);
    }
    let reach = |axis: &Stride| (axis.length - 1) * axis.from.min(axis.to).max(1);
    let widest = (0..axes.len()).max_by_key(|&axis| reach(&axes[axis])).unwrap_or(0);
    let Stride { length, from, to } = axes[widest];
    for (start, end) in [(0, length / 2), (length / 2, length)] {
        axes[widest].length = end - start;
        copy_halves(&source[start * from..], &mut target[start * to..], axes);
    }
    axes[widest].length = length;
}

fn copy_lines<T: Copy>(source: &[T], target: &mut [T], axes: &[Stride]) {
    match *axes {
        [] => {}
        [Stride { length, from: 1, to: 1 }] => target[..length].copy_from_slice(&source[..length]),
        [Stride { length, from, to }] => (0..length).for_each(|step| target[step * to] = source[step * from]),
        [Stride { length, from, to }, ref inner @ ..] => {
            (0..length).for_each(|step| copy_lines(&source[step * from..], &mut target[step * to..], inner));
        }
    }
}
