//! Layers that act on each cell, token or node alone: `[.., inputs]` to `[.., outputs]`.

use anyhow::{Result, ensure};
use candle_core::{D, Tensor};

use crate::tensor::fused::{self, Op};
use crate::tensor::matrix::{Matrix, Onto, product};
use crate::tensor::values::{blank, blank_if};
use crate::tensor::{Activation, Init, Scope, plain, simd};

/// Rows taken through a layer at a time: enough to repay reading its weights, and few enough for the cache.
pub const ROWS: usize = 96;

/// x·W + b.
pub struct Linear {
    /// `[inputs, outputs]`.
    pub weight: Tensor,
    pub bias: Tensor,
}

impl Linear {
    pub fn new(scope: &Scope, inputs: usize, outputs: usize) -> Result<Self> {
        Self::starting_at(scope, inputs, outputs, Init::fan_in(inputs), Init::fan_in(inputs))
    }

    pub fn starting_at(scope: &Scope, inputs: usize, outputs: usize, weight: Init, bias: Init) -> Result<Self> {
        Ok(Self {
            weight: scope.get("weight", &[inputs, outputs], weight)?,
            bias: scope.get("bias", &[outputs], bias)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        fused::apply(LinearOp, &[x, &self.weight, &self.bias], self.output_shape(x.dims())?)
    }

    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        let (inputs, outputs) = self.weight.dims2()?;
        ensure!(input.last() == Some(&inputs), "a layer of {inputs} inputs was given shape {input:?}");
        Ok([&input[..input.len() - 1], &[outputs]].concat())
    }
}

/// Linear, an activation, linear.
pub struct Mlp {
    pub first: Linear,
    pub activation: Activation,
    pub second: Linear,
}

impl Mlp {
    pub fn new(scope: &Scope, [inputs, hidden, outputs]: [usize; 3], activation: Activation) -> Result<Self> {
        let first = Linear::new(&scope.at("first"), inputs, hidden)?;
        Ok(Self { first, activation, second: Linear::new(&scope.at("second"), hidden, outputs)? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Self { first, activation, second } = self;
        let shape = second.output_shape(&first.output_shape(x.dims())?)?;
        fused::apply(MlpOp(*activation), &[x, &first.weight, &first.bias, &second.weight, &second.bias], shape)
    }
}

/// The plain twin of a linear layer.
pub fn affine(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let shape = [&x.dims()[..x.rank() - 1], bias.dims()].concat();
    let rows = x.reshape(((), x.dim(D::Minus1)?))?;
    Ok(plain::matmul(&rows, weight)?.broadcast_add(bias)?.reshape(shape)?)
}

/// A linear layer over slices, of which the fused ops are made.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    weight: &'a [f32],
    bias: &'a [f32],
    pub inputs: usize,
    pub outputs: usize,
}

impl<'a> Affine<'a> {
    pub fn new(weight: &'a [f32], bias: &'a [f32]) -> Self {
        Self { weight, bias, inputs: weight.len() / bias.len(), outputs: bias.len() }
    }

    pub fn forward(&self, x: &[f32], output: &mut [f32]) {
        product(
            output,
            Matrix::new(x, self.inputs).fetching_after(x),
            Matrix::new(self.weight, self.outputs),
            Onto::Bias(self.bias),
        );
    }

    pub fn backward(&self) -> AffineBackward {
        let transposed = Matrix::new(self.weight, self.outputs).transposed();
        AffineBackward { transposed, weight: vec![0.0; self.weight.len()], bias: vec![0.0; self.outputs] }
    }
}

/// A linear layer's gradients, summed over the rows that it is shown.
pub struct AffineBackward {
    transposed: Vec<f32>,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl AffineBackward {
    /// Takes some rows of the input and of the output's gradient. Their gradient goes to `back`, unless that is empty.
    pub fn add(&mut self, x: &[f32], gradient: &[f32], back: &mut [f32]) {
        let (inputs, slopes) = (self.weight.len() / self.bias.len(), Matrix::new(gradient, self.bias.len()));
        product(&mut self.weight, Matrix::new(x, inputs).t().fetching_after(x), slopes, Onto::Output);
        simd::add_rows(&mut self.bias, gradient);
        if !back.is_empty() {
            product(back, slopes.fetching_after(gradient), Matrix::new(&self.transposed, inputs), Onto::Zero);
        }
    }
}

/// Zeros if they are wanted, and otherwise nothing.
pub fn zeros_if(wanted: bool, len: usize) -> Vec<f32> {
    vec![0.0; if wanted { len } else { 0 }]
}

/// Successive chunks of `values`, and then empty ones without end, so that values which are not wanted can be zipped.
pub fn chunks_or_none(values: &mut [f32], len: usize) -> impl Iterator<Item = &mut [f32]> {
    values.chunks_mut(len).chain(std::iter::repeat_with(Default::default))
}

struct LinearOp;

impl Op for LinearOp {
    type Saved = ();

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        affine(&inputs[0], &inputs[1], &inputs[2])
    }

    fn forward(&self, inputs: &[&[f32]], _: bool) -> (Vec<f32>, ()) {
        let (x, layer) = (inputs[0], Affine::new(inputs[1], inputs[2]));
        let mut output = blank(x.len() / layer.inputs * layer.outputs);
        for (x, output) in x.chunks(ROWS * layer.inputs).zip(output.chunks_mut(ROWS * layer.outputs)) {
            layer.forward(x, output);
        }
        (output, ())
    }

    fn backward(&self, inputs: &[&[f32]], _: &(), gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let (x, layer) = (inputs[0], Affine::new(inputs[1], inputs[2]));
        let (mut sums, mut back) = (layer.backward(), blank_if(wanted[0], x.len()));
        let tiles = x.chunks(ROWS * layer.inputs).zip(gradient.chunks(ROWS * layer.outputs));
        for ((x, gradient), back) in tiles.zip(chunks_or_none(&mut back, ROWS * layer.inputs)) {
            sums.add(x, gradient, back);
        }
        vec![back, sums.weight, sums.bias]
    }
}

struct MlpOp(Activation);

impl MlpOp {
    /// A tile's hidden values, followed by their slopes if those are wanted.
    fn hidden(&self, first: Affine, x: &[f32], with_slopes: bool, buffer: &mut Vec<f32>) {
        let len = x.len() / first.inputs * first.outputs;
        *buffer = blank(if with_slopes { 2 * len } else { len });
        let (values, slopes) = buffer.split_at_mut(len);
        first.forward(x, values);
        self.0.apply(values, slopes);
    }
}

impl Op for MlpOp {
    /// Each tile's hidden values and slopes, unless there are so few inputs that making them again is faster.
    type Saved = Vec<Vec<f32>>;

    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        affine(&self.0.plain(&affine(&inputs[0], &inputs[1], &inputs[2])?)?, &inputs[3], &inputs[4])
    }

    fn forward(&self, inputs: &[&[f32]], training: bool) -> (Vec<f32>, Self::Saved) {
        let (x, first, second) = (inputs[0], Affine::new(inputs[1], inputs[2]), Affine::new(inputs[3], inputs[4]));
        let mut output = blank(x.len() / first.inputs * second.outputs);
        let (keep, mut saved, mut hidden) = (training && first.inputs > 32, Vec::new(), Vec::new());
        for (x, output) in x.chunks(ROWS * first.inputs).zip(output.chunks_mut(ROWS * second.outputs)) {
            self.hidden(first, x, keep, &mut hidden);
            second.forward(&hidden[..x.len() / first.inputs * first.outputs], output);
            if keep {
                saved.push(std::mem::take(&mut hidden));
            }
        }
        (output, saved)
    }

    fn backward(&self, inputs: &[&[f32]], saved: &Self::Saved, gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>> {
        let (x, first, second) = (inputs[0], Affine::new(inputs[1], inputs[2]), Affine::new(inputs[3], inputs[4]));
        let (mut first_sums, mut second_sums) = (first.backward(), second.backward());
        let (mut back, mut remade) = (blank_if(wanted[0], x.len()), Vec::new());
        let tiles = x.chunks(ROWS * first.inputs).zip(gradient.chunks(ROWS * second.outputs));
        for (tile, ((x, gradient), back)) in tiles.zip(chunks_or_none(&mut back, ROWS * first.inputs)).enumerate() {
            if saved.is_empty() {
                self.hidden(first, x, true, &mut remade);
            }
            let hidden = saved.get(tile).unwrap_or(&remade);
            let (values, slopes) = hidden.split_at(hidden.len() / 2);
            let mut middle = blank(values.len());
            second_sums.add(values, gradient, &mut middle);
            simd::multiply(&mut middle, slopes);
            first_sums.add(x, &middle, back);
        }
        vec![back, first_sums.weight, first_sums.bias, second_sums.weight, second_sums.bias]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check;

    #[test]
    fn layers_match_their_twins() -> Result<()> {
        check::on_random_sizes(8, [3, 120, 50, 70, 20], |[batch, rows, inputs, hidden, outputs]| {
            let x = [check::noise(0, &[batch, rows, inputs])];
            check::layer(&x, |scope, x| Linear::new(scope, inputs, outputs)?.forward(&x[0]))?;
            let activation = if rows % 2 == 0 { Activation::Gelu } else { Activation::Silu };
            check::layer(&x, |scope, x| Mlp::new(scope, [inputs, hidden, outputs], activation)?.forward(&x[0]))
        })
    }
}
