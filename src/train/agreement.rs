//! Whether a device computes what the CPU's fused kernels do: each op's and backbone's output, its gradients, and the
//! optimiser's steps. All are given the same weights and inputs, of sizes that divide into nothing evenly.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};

use crate::models::{Architecture, Layout};
use crate::tensor::activation::Activation::{self, Gelu, Leaky, Silu, Tanh};
use crate::tensor::attention::{Windows, attention};
use crate::tensor::conv::{Conv, Kernel, TransposedConv};
use crate::tensor::dense::{Linear, Mlp};
use crate::tensor::dropout::Dropout;
use crate::tensor::graph::{DIFFERENCE, EdgeNetwork, Graph};
use crate::tensor::norm::Norm;
use crate::tensor::separable::Separable;
use crate::tensor::spectral::{Axis, Basis, FourierLayer};
use crate::tensor::steerable::Steering;
use crate::tensor::{
    Init, Parameters, Processor, Scope, advect, gates, hartley, modes, pointwise, random, rearrange, resample, tokens,
};
use crate::train::optimizer::{AdamW, Settings};
use crate::train::step::{self, Gradient};
use crate::train::workloads::{Sizes, Workload};

const OP_TOLERANCE: f64 = 1e-3;
/// In a deep network, rounding tips some values over a kink.
const BACKBONE_TOLERANCE: f64 = 2e-2;

const GRID: &[usize] = &[3, 9, 7, 6];
const VOLUME: &[usize] = &[2, 3, 5, 4, 6];
const NODES: &[usize] = &[3, 5, 6];
const EDGES: &[usize] = &[3, 20, 6];
const PERIODIC: &[bool] = &[false, true];

type Op = fn(&Scope) -> Result<Tensor>;

#[rustfmt::skip]
const OPS: &[(&str, Op)] = &[
    ("activations", |s| {
        let each = [Gelu, Silu, Leaky(0.2), Tanh].map(|activation: Activation| activation.forward(&x(s, GRID)?));
        pointwise::join(&each.into_iter().collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>())
    }),
    ("add", |s| pointwise::add(&x(s, GRID)?, &y(s, &GRID[2..])?)),
    ("advect", |s| advect::advect(&x(s, GRID)?, &y(s, &[3, 9, 7, 12])?, PERIODIC)),
    ("attention", |s| attention(&x(s, &[3, 9, 7, 12])?, 2, None, None)),
    ("attention in windows", |s| {
        let windows = Windows { size: 4, shift: 2, periodic: PERIODIC.to_vec() };
        attention(&x(s, &[3, 9, 8, 12])?, 2, Some(&windows), Some(&y(s, &[2, 16, 16])?))
    }),
    ("channels", |s| rearrange::channels(&x(s, GRID)?, 1..4)),
    ("convolution", |s| Conv::new(s, Kernel::dense(3), PERIODIC, [6, 5])?.forward(&x(s, GRID)?)),
    ("convolution in 3D", |s| Conv::new(s, Kernel::dense(3), &[true, false, true], [6, 5])?.forward(&x(s, VOLUME)?)),
    ("convolution in groups", |s| {
        Conv::new(s, Kernel { size: 7, stride: 1, groups: 2 }, PERIODIC, [6, 4])?.forward(&x(s, GRID)?)
    }),
    ("convolution, transposed", |s| {
        TransposedConv::new(s, Kernel { size: 3, stride: 2, groups: 2 }, PERIODIC, [6, 4])?.forward(&x(s, GRID)?, &[17, 14])
    }),
    ("cross attention", |s| tokens::cross_attention(&x(s, NODES)?, &y(s, EDGES)?, &y(&s.at("values"), EDGES)?, 2)),
    ("dropout", |s| Dropout::new(s, 0.4).forward(&x(s, GRID)?, Some(&[1, 2, 3]))),
    ("edge network", |s| EdgeNetwork::new(s, [6, 6, 7, 5], Silu)?.forward(&Graph::complete(5)?, &x(s, NODES)?, &y(s, EDGES)?)),
    ("fourier layer", |s| {
        let basis = Basis::new(s, &[9, 7].map(|cells| Axis { cells, padding: 2, modes: 3 }))?;
        FourierLayer::new(s, &basis, 6, Gelu)?.forward(&x(s, GRID)?)
    }),
    ("frames", |s| rearrange::fold_frames(&rearrange::unfold_frames(&x(s, GRID)?, 2)?, 3)),
    ("gather", |s| Graph::complete(5)?.gather(&x(s, NODES)?, DIFFERENCE)),
    ("group norm", |s| Norm::group(s, 2, 6, Gelu)?.forward(&x(s, GRID)?)),
    ("hartley", |s| hartley::hartley(&x(s, VOLUME)?)),
    ("layer norm", |s| Norm::layer(s, 6, Activation::Identity)?.forward(&x(s, GRID)?)),
    ("linear layer", |s| Linear::new(s, 6, 1)?.forward(&x(s, GRID)?)),
    ("lstm", |s| gates::lstm(&x(s, &[3, 5, 12])?, &y(s, NODES)?)),
    ("mix", |s| modes::mix(&x(s, &[3, 2, 5, 6])?, &y(s, &[5, 6, 8])?)),
    ("mlp", |s| Mlp::new(s, [6, 11, 5], Gelu)?.forward(&x(s, GRID)?)),
    ("modulate", |s| gates::modulate(&x(s, NODES)?, 1.0, &y(s, &[3, 6])?, &x(s, NODES)?)),
    ("nearest rows", |s| rearrange::least_of(&x(s, NODES)?.flatten_to(1)?, 1, &y(s, &[6, 4])?)),
    ("patches", |s| rearrange::from_patches(&rearrange::to_patches(&x(s, GRID)?, 4)?, 2, &[5, 4])),
    ("pool", |s| resample::pool(&x(s, GRID)?, 2)),
    ("resample", |s| Separable::bicubic(s, [9, 7], [5, 12], PERIODIC)?.activated(&x(s, GRID)?, Gelu)),
    ("scatter", |s| Graph::complete(5)?.scatter(&x(s, EDGES)?, [0.5, -2.0])),
    ("series", |s| tokens::series(&x(s, NODES)?, &y(s, &[5, 6])?)),
    ("small products", |s| pointwise::small_products(&x(s, NODES)?, &y(s, NODES)?, 3)),
    ("squared error", |s| {
        let shape = &[6, 64, 50];
        pointwise::squared_error(&x(s, shape)?, &y(s, shape)?, Some(&y(s, shape)?.abs()?))
    }),
    ("steering", |s| {
        let (steering, basis) = (Steering { paths: 2, from: [3, 2], to: [3, 4] }, x(&s.at("basis"), &[3, 20, 18])?);
        steering.forward(&x(s, EDGES)?, &y(s, &[16, 6])?, &basis, &x(&s.at("features"), EDGES)?)
    }),
    ("upsample", |s| resample::upsample(&x(s, GRID)?, 2, &[17, 14])),
];

/// An input. It is a parameter, so that its gradient is compared too.
fn x(scope: &Scope, shape: &[usize]) -> Result<Tensor> {
    scope.get("x", shape, Init::Normal(1.0))
}

fn y(scope: &Scope, shape: &[usize]) -> Result<Tensor> {
    x(&scope.at("y"), shape)
}

type Output = Box<dyn Fn(&Scope) -> Result<Tensor> + Sync>;

pub struct Case {
    pub name: String,
    pub tolerance: f64,
    output: Output,
}

/// Every op, and then every backbone.
pub fn cases() -> Result<Vec<Case>> {
    let op = |&(name, op): &(&str, Op)| Case { name: name.into(), tolerance: OP_TOLERANCE, output: Box::new(op) };
    let backbone = |architecture: Architecture| {
        let sizes = Sizes { shape: Some(vec![9, 10]), batch: Some(3), width: None };
        let Workload { architecture, layout, batch } = Workload::of(architecture, &sizes);
        let name = architecture.name();
        let output = Box::new(move |scope: &Scope| forecast(&architecture, &layout, batch, scope));
        Case { name, tolerance: BACKBONE_TOLERANCE, output }
    };
    Ok(OPS.iter().map(op).chain(Architecture::all()?.into_iter().map(backbone)).collect())
}

fn forecast(architecture: &Architecture, layout: &Layout, batch: usize, scope: &Scope) -> Result<Tensor> {
    let network = architecture.build(layout, scope)?;
    let latent =
        network.encode(&noise(0, &[&[batch], &layout.shape[..], &[layout.inputs]].concat(), scope.device())?, None)?;
    let output = network.decode(&latent, None)?;
    Ok(network.penalty(&latent)?.map_or(Ok(output.clone()), |penalty| output.broadcast_add(&penalty))?)
}

fn noise(seed: u64, shape: &[usize], device: &Device) -> Result<Tensor> {
    random::normal(&mut random::stream(seed, &[]), shape, device)
}

impl Case {
    /// The largest difference from the CPU, as a share of the largest value of its tensor.
    pub fn error(&self, processor: Processor) -> Result<f64> {
        let start = Parameters::new(0, &Device::Cpu);
        (self.output)(&start.detached())?;
        // Weights that start at zero would hide what comes before them.
        for (name, weights) in start.variables() {
            weights.set(&(weights.as_tensor() + (noise(random::key(&name), weights.dims(), &Device::Cpu)? * 0.1)?)?)?;
        }
        let expected = self.results(&start, &Device::Cpu).context("on the CPU")?;
        let found = processor.run("the load on it", || self.results(&start, &processor.open()?))?;
        ensure!(found.len() == expected.len(), "other parameters have a gradient than on the CPU");
        let largest =
            |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0);
        let error = |(found, expected): (&Vec<f32>, &Vec<f32>)| {
            let difference = largest(&mut found.iter().zip(expected).map(|(found, expected)| found - expected));
            difference / largest(&mut expected.iter().copied()).max(1e-30)
        };
        Ok(largest(&mut found.iter().zip(&expected).map(error)).into())
    }

    /// The output, each parameter's gradient, and each parameter after two steps.
    fn results(&self, start: &Parameters, device: &Device) -> Result<Vec<Vec<f32>>> {
        let weights = start.variables().into_iter().map(|(name, weights)| (name, weights.as_detached_tensor()));
        let parameters = Parameters::from_tensors(weights, DType::F32, device)?;
        let output = (self.output)(&parameters.detached())?;
        let loss = |_| {
            Ok(((self.output)(&parameters.tracked())? * noise(1, output.dims(), device)?)?
                .flatten_all()?
                .sum_all()?
                .into())
        };
        let mut results = vec![numbers(&output)?];
        for gradient in step::gradient(&parameters, 1, 1, loss)?.tensors.values() {
            results.push(numbers(gradient)?);
        }
        // Adam would magnify the rounding of a gradient that is nearly zero, so it is given the same ones.
        let mut optimizer = AdamW::new(&parameters, Settings { weight_decay: 0.1, ..Settings::default() }, |_| 1.0)?;
        for seed in [2, 3] {
            let slopes = parameters
                .variables()
                .into_iter()
                .map(|(name, weights)| Ok((name, noise(seed, weights.dims(), device)?)));
            optimizer
                .step(&Gradient { loss: 0.0, logged: Vec::new(), tensors: slopes.collect::<Result<_>>()? }, 0.5)?;
        }
        for weights in parameters.variables().values() {
            results.push(numbers(weights)?);
        }
        Ok(results)
    }
}

fn numbers(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Kernels;

    #[test]
    fn a_wrong_gradient_or_a_nan_is_a_disagreement() -> Result<()> {
        let cut = |scope: &Scope| {
            let x = x(scope, NODES)?;
            Ok((if Kernels::fuses(&x) { x.clone() } else { x.detach() } * &x)?)
        };
        let spoilt =
            |scope: &Scope| Ok((x(scope, NODES)? + if Kernels::fuses_on(&Device::Cpu) { 0.0 } else { f64::NAN })?);
        for op in [cut, spoilt] as [Op; 2] {
            let case = Case { name: String::new(), tolerance: OP_TOLERANCE, output: Box::new(op) };
            let error = case.error(Processor::CpuPlain)?;
            assert!(case.error(Processor::Cpu)? == 0.0 && (error.is_nan() || error > 0.1), "{error}");
        }
        Ok(())
    }
}
