//! The training steps that `flowtune bench` times. `benches/train_step.py` has the same ones in PyTorch.

use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::Device;

use crate::models::{Architecture, Layout, Particles, egnn, fno, unet, vit};
use crate::tensor::{Parameters, pointwise, random};
use crate::train::optimizer::{AdamW, Settings};
use crate::train::step;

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

pub struct Timing {
    pub parameters: usize,
    /// The median, in milliseconds.
    pub step_ms: f64,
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
        let settings = egnn::Settings { width: sizes.width.unwrap_or(64), layers: 4, dropout: 0.0 };
        let (position, velocities) = (vec![0, 1, 2], vec![vec![3, 4, 5]]);
        let particles =
            Some(Particles { output_vectors: vec![position.clone()], position, velocities, scalars: vec![6] });
        let shape = sizes.shape.clone().unwrap_or(vec![5]);
        let layout = Layout { periodic: vec![false; shape.len()], shape, inputs: 7, outputs: 4, particles };
        Self { architecture: Architecture::Egnn(settings), layout, batch: sizes.batch.unwrap_or(100) }
    }

    /// Times whole steps on random data: the forward pass, the mean squared error, its gradient, clipping and AdamW.
    pub fn time(&self, steps: usize, device: &Device) -> Result<Timing> {
        let Self { architecture, layout, batch } = self;
        let cells = layout.shape.iter().fold(*batch, |cells, &size| cells.saturating_mul(size));
        ensure!((1..=MOST_CELLS).contains(&cells), "a batch must have from 1 to {MOST_CELLS} cells, not {cells}");
        ensure!(steps > 0, "there must be a step to time");
        let parameters = Parameters::new(0, device);
        let network = architecture.build(layout, &parameters.tracked())?;
        let mut optimizer = AdamW::new(&parameters, Settings::default(), |_| 1.0)?;
        let mut rng = random::stream(0, &[]);
        let mut noise =
            |channels| random::normal(&mut rng, [&[*batch], &layout.shape[..], &[channels]].concat(), device);
        let (input, truth) = (noise(layout.inputs)?, noise(layout.outputs)?);
        let mut times = Vec::new();
        for _ in 0..WARM_UP + steps {
            let start = Instant::now();
            let gradient = step::gradient(&parameters, *batch, layout.cells(), |range| {
                let forecast = network.forward(&input.narrow(0, range.start, range.len())?, None)?;
                let error = pointwise::squared_error(&forecast, &truth.narrow(0, range.start, range.len())?, None)?;
                Ok((error / truth.elem_count() as f64)?.into())
            })?;
            optimizer.step(&gradient, 1e-3)?;
            drop(gradient);
            device.synchronize()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        let times = &mut times[WARM_UP..];
        times.sort_by(f64::total_cmp);
        Ok(Timing { parameters: parameters.count(), step_ms: (times[(steps - 1) / 2] + times[steps / 2]) / 2.0 })
    }
}
