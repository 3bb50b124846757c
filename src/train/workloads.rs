//! The training steps that `flowtune bench` times. `benches/train_step.py` has the same ones in PyTorch.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::{Device, IndexOp, Tensor};

use crate::models::{Architecture, Backbone, Frames, Layout, Particles, egnn, fno, unet, vit};
use crate::tensor::{Parameters, flops, pointwise, random};
use crate::train::optimizer::{AdamW, Settings};
use crate::train::step::{self, Gradient};

const WARM_UP: usize = 3;
const MOST_CELLS: usize = 1 << 24;

/// A network and the shape of its batch.
pub struct Workload {
    pub architecture: Architecture,
    pub layout: Layout,
    pub batch: usize,
}

/// Changes to a workload's usual sizes.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    /// The grid, or the number of particles.
    pub shape: Option<Vec<usize>>,
    pub width: Option<usize>,
    pub batch: Option<usize>,
}

impl Sizes {
    fn grid(&self, periodic: bool) -> Layout {
        let shape = self.shape.as_deref().unwrap_or(&[64, 64]);
        Layout::grid(shape, &vec![periodic; shape.len()], 8, 8)
    }
}

impl Workload {
    pub fn fno(sizes: &Sizes) -> Self {
        let (width, modes) = (sizes.width.unwrap_or(32), Some(fno::Modes::All(12)));
        let settings = fno::Settings { width, layers: 4, modes, head_width: 128, ..Default::default() };
        Self { architecture: Architecture::Fno(settings), layout: sizes.grid(true), batch: sizes.batch.unwrap_or(16) }
    }

    pub fn unet(sizes: &Sizes) -> Self {
        let settings = unet::Settings { width: sizes.width.unwrap_or(32), depth: 2, dropout: 0.0 };
        Self { architecture: Architecture::Unet(settings), layout: sizes.grid(false), batch: sizes.batch.unwrap_or(8) }
    }

    pub fn vit(sizes: &Sizes) -> Self {
        let settings = vit::Settings { width: sizes.width.unwrap_or(128), layers: 4, heads: 4, patch: 4, dropout: 0.0 };
        Self { architecture: Architecture::Vit(settings), layout: sizes.grid(false), batch: sizes.batch.unwrap_or(8) }
    }

    /// A particle is a position, a velocity and a charge. The fourth output, a scalar, is there so that the last layer
    /// updates its nodes, as the reference's does.
    pub fn egnn(sizes: &Sizes) -> Self {
        let settings = egnn::Settings { width: sizes.width.unwrap_or(64), ..Default::default() };
        let (position, velocities) = (vec![0, 1, 2], vec![vec![3, 4, 5]]);
        let particles = Some(Particles {
            output_vectors: vec![position.clone()],
            position,
            velocities,
            scalars: vec![6],
            step: 1.0,
        });
        let shape = sizes.shape.clone().unwrap_or(vec![5]);
        let layout = Layout { particles, ..Layout::grid(&shape, &vec![false; shape.len()], 7, 4) };
        Self { architecture: Architecture::Egnn(settings), layout, batch: sizes.batch.unwrap_or(100) }
    }

    /// Any backbone on data like the shipped: four frames of two channels in and out, with three further inputs, or else
    /// five charged particles.
    pub fn of(architecture: Architecture, sizes: &Sizes) -> Self {
        let shape = sizes.shape.as_deref().unwrap_or(&[32, 64]);
        let periodic: Vec<_> = (1..=shape.len()).map(|axis| axis == shape.len()).collect();
        let frames = Frames { history: 4, horizon: 4, changes: vec![0.2; 2] };
        let grid = Layout { frames, ..Layout::grid(shape, &periodic, 11, 8) };
        let particles = Self::egnn(&Sizes { shape: None, ..sizes.clone() });
        let layout = Layout { outputs: 3, ..particles.layout };
        match architecture.build(&layout, &Parameters::new(0, &Device::Cpu).detached()) {
            Ok(_) => Self { architecture, layout, batch: particles.batch },
            Err(_) => Self { architecture, layout: grid, batch: sizes.batch.unwrap_or(8) },
        }
    }

    /// Builds the network and draws a batch of noise, or refuses sizes that cannot work.
    pub fn prepare(&self, device: &Device) -> Result<Trial> {
        let Self { architecture, layout, batch } = self;
        let cells = layout.shape.iter().fold(*batch, |cells, &size| cells.saturating_mul(size));
        ensure!((1..=MOST_CELLS).contains(&cells), "a batch must have from 1 to {MOST_CELLS} cells, not {cells}");
        let parameters = Parameters::new(0, device);
        let network = architecture.build(layout, &parameters.tracked())?;
        let mut rng = random::stream(0, &[]);
        let mut noise =
            |channels| random::normal(&mut rng, [&[*batch], &layout.shape[..], &[channels]].concat(), device);
        let (input, truth) = (noise(layout.inputs)?, noise(layout.outputs)?);
        Ok(Trial { parameters, network, cells: layout.cells(), input, truth })
    }
}

/// A workload that is ready to run.
pub struct Trial {
    parameters: Parameters,
    network: Box<dyn Backbone>,
    cells: usize,
    input: Tensor,
    truth: Tensor,
}

impl Trial {
    pub fn parameters(&self) -> usize {
        self.parameters.count()
    }

    /// The median time of a whole step: the forward pass, the mean squared error, its gradient, clipping and AdamW.
    pub fn step_ms(&self, steps: usize) -> Result<f64> {
        ensure!(steps > 0, "there must be a step to time");
        let mut optimizer = AdamW::new(&self.parameters, Settings::default(), |_| 1.0)?;
        let mut times = Vec::new();
        for _ in 0..WARM_UP + steps {
            let start = Instant::now();
            optimizer.step(&self.gradient()?, 1e-3)?;
            self.parameters.device().synchronize()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        let times = &mut times[WARM_UP..];
        times.sort_by(f64::total_cmp);
        Ok((times[(steps - 1) / 2] + times[steps / 2]) / 2.0)
    }

    /// Billions of operations in a step's matrix products, with convolutions counted as if they were direct.
    pub fn gflop(&self) -> Result<f64> {
        Ok(flops::count(|| self.gradient().map(drop))? as f64 / 1e9)
    }

    fn gradient(&self) -> Result<Gradient> {
        step::gradient(&self.parameters, self.input.dim(0)?, self.cells, |range| Ok(self.share(range)?.into()))
    }

    fn share(&self, range: Range<usize>) -> Result<Tensor> {
        let latent = self.network.encode(&self.input.i(range.clone())?, None)?;
        let squares = pointwise::squared_error(&self.network.decode(&latent, None)?, &self.truth.i(range)?, None)?;
        let mse = (squares / self.truth.elem_count() as f64)?;
        match self.network.penalty(&latent)? {
            Some(penalty) => Ok((mse + penalty / self.input.dim(0)? as f64)?),
            None => Ok(mse),
        }
    }
}

#[cfg(test)]
mod every_backbone;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{Kernels, check};

    fn trials() -> Result<Vec<Trial>> {
        let grid = Sizes { shape: Some(vec![13, 18]), width: Some(8), batch: Some(15) };
        let particles = Sizes { shape: Some(vec![6]), batch: Some(201), ..grid.clone() };
        let workloads = [Workload::fno(&grid), Workload::unet(&grid), Workload::vit(&grid), Workload::egnn(&particles)];
        workloads.iter().map(|workload| workload.prepare(&Device::Cpu)).collect()
    }

    #[test]
    fn micro_batches_add_up_to_the_whole_batch() -> Result<()> {
        for trial in trials()? {
            let batch = trial.input.dim(0)?;
            assert!(step::micro_batches(&trial.parameters, batch, trial.cells).len() > 2);
            let whole = trial.share(0..batch)?;
            let expected = whole.backward()?;
            for found in [trial.gradient()?, Kernels::Plain.install(|| trial.gradient())?] {
                assert!((found.loss / f64::from(whole.to_scalar::<f32>()?) - 1.0).abs() < 1e-5);
                for (name, variable) in trial.parameters.variables() {
                    let error = check::error(&found.tensors[&name], expected.get(&variable).expect("it is used"))?;
                    assert!(error < 1e-3, "{name} is off by {error:e}");
                }
            }
        }
        Ok(())
    }

    #[test]
    fn training_lowers_the_loss_and_gives_the_same_bytes_on_any_number_of_threads() -> Result<()> {
        let train = |trial: Trial| -> Result<Vec<Vec<f32>>> {
            let before = trial.gradient()?.loss;
            trial.step_ms(2)?;
            assert!(trial.gradient()?.loss < before);
            trial.parameters.variables().values().map(|variable| Ok(variable.flatten_all()?.to_vec1()?)).collect()
        };
        let weights = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
            pool.install(|| trials()?.into_iter().map(train).collect::<Result<Vec<_>>>())
        };
        let alone = weights(1)?;
        assert!(alone == weights(2)? && alone == weights(5)?);
        Ok(())
    }
}
