//! The fused ops' matrix kernel beside the `gemm` crate, on the shapes that training meets: `cargo bench --bench products`.

use std::time::Instant;

use anyhow::Result;
use flowtune::tensor::Kernels;
use flowtune::tensor::matrix::{Matrix, Onto, product};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What each is, its rows, depth and columns, and whether its left operand is transposed.
const SHAPES: [(&str, [usize; 3], bool); 11] = [
    ("FNO line, width 16", [64, 16, 16], false),
    ("FNO line, width 32", [64, 32, 32], false),
    ("FNO line's transform", [24, 64, 32], false),
    ("FNO line's weight gradient", [32, 64, 32], true),
    ("FNO mode", [8, 64, 32], false),
    ("FNO head", [96, 128, 8], false),
    ("Winograd point", [32, 64, 64], false),
    ("attention scores", [256, 32, 64], false),
    ("ViT layer", [96, 128, 512], false),
    ("ViT layer back", [96, 512, 128], false),
    ("ViT weight gradient", [128, 96, 512], true),
];

fn gflops(flops: usize, mut work: impl FnMut()) -> f64 {
    let repeats = 200_000_000 / flops;
    let trial = |_| {
        let start = Instant::now();
        (0..repeats).for_each(|_| work());
        (flops * repeats) as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..10).map(trial).fold(0.0, f64::max)
}

pub fn main() -> Result<()> {
    println!("{:28}{:>16}{:>8}{:>8}{:>12}", "GFLOP/s on one core", "shape", "gemm", "ours", "ours, AVX2");
    for (name, [rows, depth, columns], transposed) in SHAPES {
        let (left, right) = (vec![1.0; rows * depth], vec![1.0; depth * columns]);
        let (mut output, flops) = (vec![0.0; rows * columns], 2 * rows * depth * columns);
        let view = if transposed { Matrix::new(&left, rows).t() } else { Matrix::new(&left, depth) };
        let [ours, narrow] = [Kernels::Fused, Kernels::Avx2].map(|kernels| {
            kernels
                .install(|| Ok(gflops(flops, || product(&mut output, view, Matrix::new(&right, columns), Onto::Zero))))
        });
        let (across, down) = if transposed { (rows as isize, 1) } else { (1, depth as isize) };
        let (output, left, right, stride) = (output.as_mut_ptr(), left.as_ptr(), right.as_ptr(), columns as isize);
        // SAFETY: each buffer has exactly the elements that its shape and strides reach.
        let theirs = gflops(flops, || unsafe {
            let serial = gemm::Parallelism::None;
            gemm::gemm(
                rows, columns, depth, output, 1, stride, false, left, across, down, right, 1, stride, 0.0, 1.0, false,
                false, false, serial,
            );
        });
        let shape = format!("{rows}x{depth}x{columns}");
        println!("{name:28}{shape:>16}{theirs:8.0}{:8.0}{:12.0}", ours?, narrow?);
    }
    Ok(())
}
