//! Fixed linear maps of a grid that act on one axis at a time: resampling, blurs, differences and Fourier transforms.
//!
//! Each is a matrix, of which only the stretches that hold something are multiplied. So a narrow filter's cost grows
//! as the grid does.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};

use crate::tensor::dense::zeros_if;
use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, strided_product};
use crate::tensor::{Activation, Scope, plain, simd};

/// Outputs made at a time: as many as the product's kernel keeps in registers.
const BLOCK: usize = 8;

/// A matrix along one axis.
pub struct AxisMap {
    outputs: usize,
    inputs: usize,
    weights: Vec<f64>,
}

impl AxisMap {
    /// From the weight in each output of each input.
    pub fn new(outputs: usize, inputs: usize, weight: impl Fn(usize, usize) -> f64) -> Self {
        let weights = (0..outputs * inputs).map(|place| weight(place / inputs, place % inputs)).collect();
        Self { outputs, inputs, weights }
    }

    /// Weighs cells by `kernel` of their distance, which is zero past `reach`. Each output's weights add up to one.
    pub fn filter(outputs: usize, inputs: usize, periodic: bool, reach: f64, kernel: impl Fn(f64) -> f64) -> Self {
        let mut weights = vec![0.0; outputs * inputs];
        for (output, row) in weights.chunks_mut(inputs).enumerate() {
            let centre = (output as f64 + 0.5) * inputs as f64 / outputs as f64 - 0.5;
            let cells = (centre - reach).ceil() as isize..=(centre + reach).floor() as isize;
            for cell in cells.filter(|cell| periodic || (0..inputs as isize).contains(cell)) {
                row[cell.rem_euclid(inputs as isize) as usize] += kernel((cell as f64 - centre).abs());
            }
            let sum: f64 = row.iter().sum();
            row.iter_mut().for_each(|weight| *weight /= sum);
        }
        Self { outputs, inputs, weights }
    }

    /// Bicubic resampling that, on the way to a coarser grid, removes what that cannot hold.
    pub fn bicubic(outputs: usize, inputs: usize, periodic: bool) -> Self {
        let width = (inputs as f64 / outputs as f64).max(1.0);
        Self::filter(outputs, inputs, periodic, 2.0 * width, |distance| match distance / width {
            t if t < 1.0 => (1.5 * t - 2.5) * t * t + 1.0,
            t => ((-0.5 * t + 2.5) * t - 4.0) * t + 2.0,
        })
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.inputs, self.outputs, |input, output| self.weights[output * self.inputs + input])
    }
}

/// A map from `[batch, *from, channels]` to `[batch, *to, channels]`. Cloning is cheap.
#[derive(Clone)]
pub struct Separable {
    from: Vec<usize>,
    to: Vec<usize>,
    stages: Arc<[Stage]>,
}

struct Stage {
    there: Banded,
    back: Banded,
    tensor: Tensor,
    /// Cells between one step along the axis and the next.
    stride: usize,
}

impl Separable {
    pub fn new(scope: &Scope, [down, across]: [AxisMap; 2]) -> Result<Self> {
        let (from, to) = ([down.inputs, across.inputs], [down.outputs, across.outputs]);
        // The last axis has the shortest rows, so it is done on the smaller of the two grids.
        let stages = if to[0] > from[0] { [(across, 1), (down, to[1])] } else { [(down, from[1]), (across, 1)] };
        Self::chain(scope, &from, &to, stages)
    }

    pub fn bicubic(scope: &Scope, from: [usize; 2], to: [usize; 2], periodic: &[bool]) -> Result<Self> {
        Self::new(scope, [0, 1].map(|axis| AxisMap::bicubic(to[axis], from[axis], periodic[axis])))
    }

    /// From matrices in turn, each with the stride of its axis.
    pub(super) fn chain(scope: &Scope, from: &[usize], to: &[usize], stages: [(AxisMap, usize); 2]) -> Result<Self> {
        let stage = |(map, stride): (AxisMap, usize)| {
            let (there, back) = (Banded::new(&map), Banded::new(&map.transposed()));
            Ok(Stage { there, back, tensor: scope.constant(map.weights, &[map.outputs, map.inputs])?, stride })
        };
        Ok(Self { from: from.to_vec(), to: to.to_vec(), stages: stages.into_iter().map(stage).collect::<Result<_>>()? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.activated(x, Activation::Identity)
    }

    /// The map and then an activation.
    pub fn activated(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let (batch, width) = (x.dim(0)?, x.dim(D::Minus1)?);
        let shape = |cells: &[usize]| [&[batch.max(1)], cells, &[width.max(1)]].concat();
        ensure!(x.dims() == shape(&self.from), "a map of a grid of {:?} was given shape {:?}", self.from, x.dims());
        let op = Apply { stages: self.stages.clone(), activation, width, shape: shape(&self.to) };
        fused::apply(op, &[x], shape(&self.to))
    }
}

struct Banded {
    inputs: usize,
    weights: Vec<f32>,
    /// Outputs, and inputs that weigh in them.
    pieces: Vec<(Range<usize>, Range<usize>)>,
}

impl Banded {
    fn new(map: &AxisMap) -> Self {
        let (weights, mut pieces) = (map.weights.iter().map(|&weight| weight as f32).collect::<Vec<_>>(), Vec::new());
        for first in (0..map.outputs).step_by(BLOCK) {
            let rows = first..map.outputs.min(first + BLOCK);
            let used = |&input: &usize| rows.clone().any(|row| weights[row * map.inputs + input] != 0.0);
            let used: Vec<_> = (0..map.inputs).filter(used).collect();
            let runs = used.chunk_by(|one, next| next - one <= BLOCK);
            pieces.extend(runs.map(|run| (rows.clone(), run[0]..run[run.len() - 1] + 1)));
        }
        Self { inputs: map.inputs, weights, pieces }
    }

    /// Maps the middle axis of `[_, inputs, len]`.
    fn apply(&self, values: &[f32], len: usize) -> Vec<f32> {
        let (lines, outputs) = (values.len() / (self.inputs * len), self.weights.len() / self.inputs);
        let mut output = vec![0.0; lines * outputs * len];
        for (rows, columns) in &self.pieces {
            let weights = &self.weights[rows.start * self.inputs + columns.start..];
            let left = Matrix::strided(weights, rows.len(), columns.len(), self.inputs);
            let right = Matrix::strided(&values[columns.start * len..], columns.len(), len, len);
            let right = right.repeated(lines, self.inputs * len);
            strided_product(&mut output[rows.start * len..], [len, outputs * len], left, right, Onto::Output);
        }
        output
    }
}

struct Apply {
    stages: Arc<[Stage]>,
    activation: Activation,
    width: usize,
    shape: Vec<usize>,
}

impl Op for Apply {
    /// The activation's slopes.
    type Saved = Vec<f32>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let mut x = inputs[0].clone();
        for Stage { tensor, stride, .. } in self.stages.iter() {
            let ((outputs, inputs), len) = (tensor.dims2()?, stride * self.width);
            let lines = x.reshape(((), inputs, len))?.transpose(0, 1)?.reshape((inputs, ()))?;
            x = plain::matmul(tensor, &lines)?.reshape((outputs, (), len))?.transpose(0, 1)?;
        }
        self.activation.plain(&x.reshape(self.shape.as_slice())?)
    }

    fn forward(&self, inputs: &[&[f32]], training: bool) -> (Vec<f32>, Vec<f32>) {
        let step = |values: &[f32], stage: &Stage| stage.there.apply(values, stage.stride * self.width);
        let mut output = step(&step(inputs[0], &self.stages[0]), &self.stages[1]);
        let mut slopes = zeros_if(training && self.activation.bends(), output.len());
        self.activation.apply(&mut output, &mut slopes);
        (output, slopes)
    }

    fn backward(&self, _: &[&[f32]], slopes: &Vec<f32>, mut gradient: Vec<f32>, _: &[bool]) -> Vec<Vec<f32>> {
        if self.activation.bends() {
            simd::multiply(&mut gradient, slopes);
        }
        vec![self.stages.iter().rfold(gradient, |values, stage| stage.back.apply(&values, stage.stride * self.width))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};

    #[test]
    fn resampling_matches_its_twin() -> Result<()> {
        check::on_random_sizes(6, [2, 20, 40, 20, 40, 19], |[batch, y, x, rows, columns, width]| {
            check::twins(&[noise(0, &[batch, y, x, width])], |values| {
                let store = crate::tensor::Parameters::from_tensors([], values[0].dtype(), values[0].device())?;
                let map = Separable::bicubic(&store.detached(), [y, x], [rows, columns], &[y % 2 == 0, true])?;
                map.activated(&values[0], Activation::Gelu)
            })
        })
    }

    /// The weights of `torch.nn.functional.interpolate(mode="bicubic", antialias=True)` away from an edge.
    #[test]
    fn halving_has_the_weights_of_the_stretched_cubic() {
        let expected = [-3.0, -9.0, 29.0, 111.0, 111.0, 29.0, -9.0, -3.0].map(|weight| weight / 256.0);
        assert_eq!(AxisMap::bicubic(8, 16, false).weights[2 * 16 + 1..][..8], expected);
        assert_eq!(AxisMap::bicubic(8, 16, true).weights[13..16], expected[..3]);
    }
}
