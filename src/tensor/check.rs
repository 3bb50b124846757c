//! For tests: gradients against finite differences, and fused ops against their plain twins.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use rand::Rng;

use crate::tensor::kernels::Kernels;
use crate::tensor::parameters::{Parameters, Scope};
use crate::tensor::{fused, random};

/// Standard normal `f32` values on the CPU.
pub fn noise(seed: u64, shape: &[usize]) -> Tensor {
    random::normal(&mut random::stream(seed, &[]), shape, &Device::Cpu).expect("the values fill the shape")
}

/// The tensors that `tests/fixtures/pytorch.py` wrote under this prefix, without it.
pub fn pytorch(prefix: &str) -> Result<HashMap<String, Tensor>> {
    let all = candle_core::safetensors::load_buffer(
        include_bytes!("../../tests/fixtures/pytorch.safetensors"),
        &Device::Cpu,
    )?;
    let prefix = format!("{prefix}.");
    Ok(all.into_iter().filter_map(|(name, tensor)| Some((name.strip_prefix(&prefix)?.to_string(), tensor))).collect())
}

/// Runs `check` on seeded random sizes, each from 1 to its entry in `most`.
pub fn on_random_sizes<const N: usize>(
    cases: u64,
    most: [usize; N],
    check: impl Fn([usize; N]) -> Result<()>,
) -> Result<()> {
    (0..cases).try_for_each(|case| {
        let mut rng = random::stream(case, &[]);
        let sizes = most.map(|most| rng.random_range(1..=most));
        check(sizes).with_context(|| format!("with sizes {sizes:?}"))
    })
}

/// The largest difference, as a share of the largest value in `expected`. Infinite if either holds a NaN.
pub fn error(found: &Tensor, expected: &Tensor) -> Result<f64> {
    ensure!(found.dims() == expected.dims(), "shape {:?}, expected {:?}", found.dims(), expected.dims());
    let (found, expected) = (numbers(found)?, numbers(expected)?);
    let difference = largest(found.iter().zip(&expected).map(|(found, expected)| found - expected));
    Ok(if difference.is_finite() { difference / largest(expected).max(1e-30) } else { f64::INFINITY })
}

/// Checks the gradient of `op` for each input against central differences along random directions, in the inputs' own
/// type. Each input is also used a second time, which exposes a gradient that is overwritten where it should be added.
pub fn finite_differences(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    let (_, gradients) = differentiate(inputs, &op)?;
    for (index, (input, gradient)) in inputs.iter().zip(&gradients).enumerate() {
        // Candle's slope of GELU has a constant of only six digits.
        let (step, tolerance) = if input.dtype() == DType::F64 { (1e-6, 1e-4) } else { (2e-3, 2e-2) };
        let gradient = numbers(gradient)?;
        // A random direction's slope is about the gradient's norm.
        let scale = gradient.iter().map(|value| value * value).sum::<f64>().sqrt();
        for trial in 0..2 {
            let direction = noise(1000 + trial, input.dims()).to_dtype(input.dtype())?;
            let loss_at = |step: f64| -> Result<f64> {
                let mut moved = inputs.to_vec();
                moved[index] = (input + (&direction * step)?)?;
                Ok(probe(&moved, &op)?.1.to_scalar()?)
            };
            let measured = (loss_at(step)? - loss_at(-step)?) / (2.0 * step);
            let claimed: f64 = gradient.iter().zip(numbers(&direction)?).map(|(slope, along)| slope * along).sum();
            ensure!(
                (measured - claimed).abs() <= tolerance * scale,
                "input {index}: the gradient gives a slope of {claimed}, and differences give {measured}"
            );
        }
    }
    Ok(())
}

/// Checks that `op` passes finite differences in `f64`, where its plain twin runs, and that in `f32` every kind of
/// kernel gives that twin's output and gradients, and the same output when no gradient is asked for.
pub fn twins(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Result<Tensor> + Sync) -> Result<()> {
    let exact = inputs.iter().map(|input| input.to_dtype(DType::F64)).collect::<Result<Vec<_>, _>>()?;
    finite_differences(&exact, &op)?;
    let (output, gradients) = differentiate(&exact, &op)?;
    for kernels in [Kernels::Fused, Kernels::Avx2, Kernels::Plain] {
        let ((found, found_gradients), untracked) =
            kernels.install(|| Ok((differentiate(inputs, &op)?, op(inputs)?)))?;
        for (name, found) in [("output", found), ("output without gradients", untracked)] {
            let error = error(&found, &output)?;
            ensure!(error < 1e-4, "{kernels:?}: the {name} is off by {error:e}");
        }
        for (index, (found, expected)) in found_gradients.iter().zip(&gradients).enumerate() {
            let error = error(found, expected)?;
            ensure!(error < 5e-4, "{kernels:?}: the gradient of input {index} is off by {error:e}");
        }
    }
    Ok(())
}

/// [`twins`] for a layer or a network, over its inputs and then its weights, which are all drawn afresh.
pub fn layer(inputs: &[Tensor], run: impl Fn(&Scope, &[Tensor]) -> Result<Tensor> + Sync) -> Result<()> {
    let parameters = Parameters::new(0, &Device::Cpu);
    run(&parameters.detached(), inputs)?;
    randomize(&parameters)?;
    let (names, weights): (Vec<_>, Vec<_>) = parameters.variables().into_iter().unzip();
    let all: Vec<_> = inputs.iter().cloned().chain(weights.iter().map(Var::as_detached_tensor)).collect();
    let with_weights = |all: &[Tensor]| {
        let (inputs, weights) = all.split_at(inputs.len());
        // A variable made from a variable is that same one, so the layer's gradients reach the checker.
        let tracked = weights.iter().any(Tensor::is_variable);
        let parameters = Parameters::sharing(names.iter().cloned().zip(weights.iter().cloned()))?;
        run(&if tracked { parameters.tracked() } else { parameters.detached() }, inputs)
    };
    twins(&all, with_weights).with_context(|| format!("after {} inputs come {names:?}", inputs.len()))
}

/// Adds noise to every weight: those that start at zero or tiny would pass most checks trivially.
pub fn randomize(parameters: &Parameters) -> Result<()> {
    for (name, variable) in parameters.variables() {
        let noise = noise(random::key(&name), variable.dims()).to_dtype(variable.dtype())?;
        variable.set(&(variable.as_tensor() + (noise * 0.1)?)?)?;
    }
    Ok(())
}

/// The output, and a loss in `f64` that weighs each of its values differently and uses the inputs before and after.
fn probe(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<(Tensor, Tensor)> {
    let weighed = |tensor: &Tensor, scale: f64| -> Result<Tensor> {
        let weights = (noise(999, tensor.dims()).to_dtype(DType::F64)? * scale)?;
        Ok((tensor.to_dtype(DType::F64)? * weights)?.sum_all()?)
    };
    let output = op(inputs)?;
    let mut loss = weighed(&output, 1.0)?;
    for input in inputs {
        loss = ((weighed(input, 0.05)? + loss)? + weighed(input, 0.05)?)?;
    }
    Ok((output, loss))
}

fn differentiate(inputs: &[Tensor], op: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<(Tensor, Vec<Tensor>)> {
    let variables = inputs.iter().map(|input| Var::from_tensor(&input.detach())).collect::<Result<Vec<_>, _>>()?;
    let tracked: Vec<_> = variables.iter().map(|variable| variable.as_tensor().clone()).collect();
    let (output, loss) = probe(&tracked, op)?;
    let gradients = fused::gradients(&loss, &variables)?.into_iter().collect::<Option<_>>();
    Ok((output, gradients.context("an input has no gradient")?))
}

fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(tensor.to_dtype(DType::F64)?.flatten_all()?.to_vec1()?)
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

#[test]
fn a_cut_graph_fails_the_check() {
    let inputs = [noise(0, &[3, 4])];
    assert!(finite_differences(&inputs, |x| Ok((&x[0] * &x[0])?)).is_ok());
    assert!(finite_differences(&inputs, |x| Ok((&x[0] * x[0].detach())?)).is_err());
}
