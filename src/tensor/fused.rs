//! How an op written over slices joins Candle's graph.
//!
//! Candle's custom ops take three tensors at most, and its backward pass allocates zeros and adds to them for every
//! edge. So a fused op enters the graph as scalars, which only fix the order of the backward pass:
//!
//! ```text
//! input ─ Link ─ … ─ Link ─ Hub ─ Output ─ Candle's ops
//!                            └─── Link of a later fused op
//! ```
//!
//! Between fused ops, and from them to the parameters, gradients travel beside the graph and are moved, not copied.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result};
use candle_core::{CpuStorage, CustomOp1, CustomOp2, DType, Device, Layout, Shape, Tensor, TensorId, Var};

use crate::tensor::kernels::Kernels;
use crate::tensor::{simd, values};

/// A differentiable op in two forms. Whoever makes one has checked the shapes of its inputs.
pub trait Op: Send + Sync + 'static {
    /// What the forward pass leaves for the backward pass, beside the inputs.
    type Saved: Any + Send + Sync;

    /// The definition, in Candle's sound ops, for any device and type.
    fn plain(&self, inputs: &[Tensor]) -> Result<Tensor>;

    /// The output's values. Unless `training`, no backward pass follows and nothing need be saved.
    fn forward(&self, inputs: &[&[f32]], training: bool) -> (Vec<f32>, Self::Saved);

    /// Each input's gradient from the output's. One that is not `wanted` may be left empty.
    fn backward(&self, inputs: &[&[f32]], saved: &Self::Saved, gradient: Vec<f32>, wanted: &[bool]) -> Vec<Vec<f32>>;
}

/// Runs `op`, whose output has this shape: fused where it can be, and otherwise as its plain twin.
pub fn apply(op: impl Op, inputs: &[&Tensor], shape: impl Into<Shape>) -> Result<Tensor> {
    if !inputs.iter().all(|input| Kernels::fuses(input)) {
        return op.plain(&inputs.iter().map(|&input| input.clone()).collect::<Vec<_>>());
    }
    let held = inputs.iter().map(|input| input.detach().contiguous()).collect::<Result<Vec<_>, _>>()?;
    let training = inputs.iter().any(|input| input.track_op());
    let (output, saved) = values::read(&held, |slices| op.forward(slices, training))?;
    if !training {
        return Ok(Tensor::from_vec(output, shape.into(), &Device::Cpu)?);
    }
    let mut chain = zero()?;
    let mut targets = Vec::new();
    for &input in inputs {
        let source = input.track_op().then(|| hubs().get(&input.id()).unwrap_or(input).clone());
        if let Some(source) = &source {
            chain = chain.apply_op2(source, Link { to_hub: source.id() != input.id() })?;
        }
        targets.push(source.map(|source| source.id()));
    }
    let hub = chain.apply_op1(Hub { op, inputs: held, saved, targets })?;
    let id = Arc::new(OnceLock::new());
    let output = hub.apply_op1(Output { values: Mutex::new(output), shape: shape.into(), id: id.clone() })?;
    hubs().insert(*id.get_or_init(|| output.id()), hub);
    Ok(output)
}

/// The gradient of `loss` for each variable that it depends on: `loss.backward()`, with fewer copies.
pub fn gradients<'a>(loss: &Tensor, variables: impl IntoIterator<Item = &'a Var>) -> Result<Vec<Option<Tensor>>> {
    // A thread that waits inside rayon may start another backward pass, so each has a state of its own.
    let outer = PASS.replace(Pass { keeps_variables: true, ..Pass::default() });
    let store = loss.backward();
    let mut pending = PASS.replace(outer).pending;
    let mut store = store?;
    let gradient = |variable: &Var| {
        let beside = pending.remove(&variable.id());
        let beside = beside.map(|values| Tensor::from_vec(values, variable.shape(), &Device::Cpu)).transpose()?;
        Ok(match (beside, store.remove(variable)) {
            (Some(beside), Some(through)) => Some((beside + through.detach())?),
            (beside, through) => beside.or(through.map(|through| through.detach())),
        })
    };
    variables.into_iter().map(gradient).collect()
}

/// The backward pass that this thread is in.
#[derive(Default)]
struct Pass {
    /// Gradients on their way, by the hub or the tensor that they are for.
    pending: HashMap<TensorId, Vec<f32>>,
    /// Whether the variables' gradients stay here, for [`gradients`] to collect.
    keeps_variables: bool,
}

thread_local!(static PASS: RefCell<Pass> = RefCell::default());

fn send(target: TensorId, gradient: Vec<f32>) {
    PASS.with_borrow_mut(|pass| match pass.pending.entry(target) {
        Entry::Occupied(mut sum) => simd::add_to(sum.get_mut(), &gradient),
        Entry::Vacant(place) => drop(place.insert(gradient)),
    });
}

fn receive(target: &Tensor) -> Option<Vec<f32>> {
    PASS.with_borrow_mut(|pass| pass.pending.remove(&target.id()))
}

/// The hub behind each living output of a fused op.
fn hubs() -> MutexGuard<'static, HashMap<TensorId, Tensor>> {
    static HUBS: LazyLock<Mutex<HashMap<TensorId, Tensor>>> = LazyLock::new(Mutex::default);
    HUBS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn zero() -> candle_core::Result<Tensor> {
    Tensor::zeros((), DType::F32, &Device::Cpu)
}

fn scalar() -> candle_core::Result<(CpuStorage, Shape)> {
    Ok((CpuStorage::F32(vec![0.0]), Shape::from(())))
}

/// Ties one input to a hub, and hands its gradient to Candle if Candle made that input.
struct Link {
    to_hub: bool,
}

impl CustomOp2 for Link {
    fn name(&self) -> &'static str {
        "fused link"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> candle_core::Result<(CpuStorage, Shape)> {
        scalar()
    }

    fn bwd(
        &self,
        _: &Tensor,
        source: &Tensor,
        _: &Tensor,
        token: &Tensor,
    ) -> candle_core::Result<(Option<Tensor>, Option<Tensor>)> {
        let gradient = if self.to_hub {
            Some(token.clone())
        } else if source.is_variable() && PASS.with_borrow(|pass| pass.keeps_variables) {
            None
        } else {
            // Where a tensor has several links, the first to run hands over all that has arrived.
            receive(source).map(|values| Tensor::from_vec(values, source.shape(), &Device::Cpu)).transpose()?
        };
        Ok((Some(token.clone()), gradient))
    }
}

/// Runs an op's backward pass, which Candle orders after those of all that use its output.
struct Hub<O: Op> {
    op: O,
    inputs: Vec<Tensor>,
    saved: O::Saved,
    /// Where each input's gradient goes, if anywhere.
    targets: Vec<Option<TensorId>>,
}

impl<O: Op> Hub<O> {
    fn backward(&self, hub: &Tensor) -> Result<()> {
        let gradient = receive(hub).context("no gradient reached a fused op")?;
        let wanted: Vec<bool> = self.targets.iter().map(Option::is_some).collect();
        let gradients = values::read(&self.inputs, |inputs| self.op.backward(inputs, &self.saved, gradient, &wanted))?;
        for (target, gradient) in self.targets.iter().zip(gradients) {
            if let Some(target) = target {
                send(*target, gradient);
            }
        }
        Ok(())
    }
}

impl<O: Op> CustomOp1 for Hub<O> {
    fn name(&self) -> &'static str {
        std::any::type_name::<O>()
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        scalar()
    }

    fn bwd(&self, _: &Tensor, hub: &Tensor, token: &Tensor) -> candle_core::Result<Option<Tensor>> {
        self.backward(hub).map_err(candle_core::Error::msg)?;
        Ok(Some(token.clone()))
    }
}

/// Gives an op's values to Candle, and takes the gradient of Candle's uses of them.
struct Output {
    values: Mutex<Vec<f32>>,
    shape: Shape,
    id: Arc<OnceLock<TensorId>>,
}

impl CustomOp1 for Output {
    fn name(&self) -> &'static str {
        "fused output"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        let values = std::mem::take(&mut *self.values.lock().unwrap_or_else(PoisonError::into_inner));
        assert_eq!(values.len(), self.shape.elem_count(), "a fused op's output does not fill its shape");
        Ok((CpuStorage::F32(values), self.shape.clone()))
    }

    fn bwd(&self, hub: &Tensor, _: &Tensor, gradient: &Tensor) -> candle_core::Result<Option<Tensor>> {
        send(hub.id(), gradient.flatten_all()?.to_vec1()?);
        zero().map(Some)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // Dropping a hub can drop other outputs, so it must outlive the lock.
        let hub = self.id.get().and_then(|id| hubs().remove(id));
        drop(hub);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::check::{self, noise};
    use crate::tensor::pointwise::{add, small_products};

    /// Every kind of edge: each value is used by fused ops and by Candle's, and more than once.
    fn tangle(x: &[Tensor]) -> Result<Tensor> {
        let (fused, plain) = (small_products(&x[0], &x[1], 2)?, x[1].sin()?);
        let mixed = small_products(&add(&fused, &plain)?, &add(&plain, &fused.t()?.tanh()?)?, 2)?;
        Ok(((add(&mixed, &fused)? * &fused)? + add(&x[0], &x[0])?)?)
    }

    #[test]
    fn gradients_pass_between_fused_ops_and_plain_ones() -> Result<()> {
        check::twins(&[noise(0, &[4, 4]), noise(1, &[4, 4])], tangle)
    }

    #[test]
    fn a_graph_can_be_differentiated_twice_and_is_freed_afterwards() -> Result<()> {
        let x = Var::from_tensor(&noise(0, &[4, 4]))?;
        let inner = add(&x, &x)?;
        let (id, loss) = (inner.id(), tangle(&[inner, noise(1, &[4, 4])])?.sum_all()?);
        let collected = gradients(&loss, [&x])?.remove(0).context("no gradient")?;
        assert!(check::error(loss.backward()?.get(&x).context("no gradient")?, &collected)? < 1e-6);
        drop(loss);
        assert!(!hubs().contains_key(&id) && PASS.with_borrow(|pass| pass.pending.is_empty()));
        Ok(())
    }
}
