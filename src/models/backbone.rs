//! What every network offers, and what it is told about its data.

use anyhow::{Result, bail, ensure};
use candle_core::Tensor;

use crate::models::Frames;

/// The shape of one sample, with frames folded into channels.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// Cells along each of one to three axes, or the number of particles.
    pub shape: Vec<usize>,
    /// For each axis, whether its ends meet. A tile's do not, unless it spans the axis.
    pub periodic: Vec<bool>,
    pub inputs: usize,
    pub outputs: usize,
    pub frames: Frames,
    /// `None` for a grid.
    pub particles: Option<Particles>,
    pub vectors: GridVectors,
}

/// What the channels of particles mean. A vector is the list of its components' channels.
#[derive(Clone, Debug, PartialEq)]
pub struct Particles {
    /// The input that is the last position.
    pub position: Vec<usize>,
    /// Inputs that turn with the system but do not move with it: velocities, and differences of positions.
    pub velocities: Vec<Vec<usize>>,
    /// Inputs that do neither, such as charges.
    pub scalars: Vec<usize>,
    /// Outputs that are vectors, the first being a change of position. The other outputs are scalars.
    pub output_vectors: Vec<Vec<usize>>,
    /// How far one unit of that first output moves a particle, in the units of the position.
    pub step: f32,
}

/// The vectors among a grid's channels. Each is the list of its components' channels, in the order of the axes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GridVectors {
    /// The sides of a cell over its shortest, negative where coordinates fall. Empty for a cube.
    pub spacing: Vec<f64>,
    pub inputs: Vec<Vec<usize>>,
    pub outputs: Vec<Vec<usize>>,
}

impl Layout {
    /// From one frame to the next.
    pub fn grid(shape: &[usize], periodic: &[bool], inputs: usize, outputs: usize) -> Self {
        let frames = Frames { history: 1, horizon: 1, changes: vec![1.0; outputs] };
        Self {
            shape: shape.to_vec(),
            periodic: periodic.to_vec(),
            inputs,
            outputs,
            frames,
            particles: None,
            vectors: GridVectors::default(),
        }
    }

    /// Cells or particles in one sample.
    pub fn cells(&self) -> usize {
        self.shape.iter().product()
    }

    /// Refuses all but a 2D grid, for the backbone of this name.
    pub(super) fn plane(&self, name: &str) -> Result<[usize; 2]> {
        match (&self.particles, &self.shape[..]) {
            (None, &[rows, columns]) => Ok([rows, columns]),
            (None, shape) => bail!(
                "`{name}` needs a 2D grid, and this is a {}D one of {shape:?}: `fno`, `unet`, `resnet` and `vit` take it",
                shape.len()
            ),
            (Some(_), _) => bail!("`{name}` needs a 2D grid, and these are particles"),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!((1..=3).contains(&self.shape.len()), "a model takes 1 to 3 axes, not {}", self.shape.len());
        ensure!(self.periodic.len() == self.shape.len(), "each axis must be periodic or not");
        ensure!(self.cells() > 0 && self.inputs > 0 && self.outputs > 0, "a model needs cells and channels: {self:?}");
        let Some(Particles { position, velocities, scalars, output_vectors, .. }) = &self.particles else {
            return Ok(());
        };
        let mut outputs = output_vectors.concat();
        outputs.sort_unstable();
        let sound = self.shape.len() == 1
            && !(position.is_empty() || output_vectors.is_empty())
            && velocities.iter().chain(output_vectors).all(|vector| vector.len() == position.len())
            && position.iter().chain(velocities.iter().flatten()).chain(scalars).all(|&channel| channel < self.inputs)
            && outputs.iter().chain([&self.outputs]).is_sorted_by(|one, next| one < next);
        ensure!(sound, "the particles' vectors do not fit their channels: {self:?}");
        Ok(())
    }
}

/// A network's state halfway through.
#[derive(Clone, Debug)]
pub struct Latent {
    /// `[batch, .., channels]`: the part to perturb.
    pub value: Tensor,
    /// What else the decoder needs, such as a U-Net's skips.
    pub context: Vec<Tensor>,
}

/// A network from `[batch, *shape, inputs]` to `[batch, *shape, outputs]`, the change from the last frame.
///
/// `dropout` holds a seed for each sample; `None` turns dropout off. No sample's output depends on the others.
pub trait Backbone: Send + Sync {
    fn encode(&self, input: &Tensor, dropout: Option<&[u64]>) -> Result<Latent>;

    fn decode(&self, latent: &Latent, dropout: Option<&[u64]>) -> Result<Tensor>;

    /// Whether it takes only its layout's shape, so that a larger grid must be covered with tiles.
    fn has_fixed_shape(&self) -> bool;

    /// An auxiliary loss, added up over the samples, to be weighed like the mean squared error of the outputs.
    fn penalty(&self, _latent: &Latent) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// The latent with each code replaced by the one that is `rank` places further away. Rank 0 changes nothing.
    fn with_codes(&self, _latent: &Latent, _rank: usize) -> Result<Latent> {
        bail!("only `pastnet` has a codebook")
    }

    fn forward(&self, input: &Tensor, dropout: Option<&[u64]>) -> Result<Tensor> {
        self.decode(&self.encode(input, dropout)?, dropout)
    }
}
