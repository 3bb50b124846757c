//! SimVP's encoder and decoder (Gao et al. 2022), which see one frame at a time.
//!
//! Units of conv 3 → group norm → SiLU have strides 1, 2, 1, 2, and so on; the decoder's grow the grid by a pixel
//! shuffle. The first unit's output for the last frame is added before the decoder's last unit.

use anyhow::Result;
use candle_core::Tensor;

use crate::models::Layout;
use crate::models::unit::group_norm;
use crate::tensor::conv::{Conv, Kernel};
use crate::tensor::dense::Linear;
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::add;
use crate::tensor::rearrange::{fold_frames, from_patches, select, unfold_frames};
use crate::tensor::{Activation, Scope, stencil};

pub struct Codec {
    history: usize,
    horizon: usize,
    sequence: Linear,
    /// Both from the finest grid to the coarsest.
    down: Vec<(Conv, Norm)>,
    up: Vec<(Conv, Norm)>,
    project: Linear,
}

impl Codec {
    /// It halves the grid `depth` times.
    pub fn new(scope: &Scope, layout: &Layout, width: usize, depth: usize) -> Result<Self> {
        let unit = |scope: Scope, stride, channels| {
            let conv = Conv::new(&scope.at("conv"), Kernel { stride, ..Kernel::dense(3) }, &layout.periodic, channels)?;
            Ok((conv, group_norm(&scope.at("norm"), 2, width, Activation::Silu)?))
        };
        let inputs = |index| if index == 0 { layout.frame_width() } else { width };
        let down = |index: usize| unit(scope.at("encoder").at(index), 1 + index % 2, [inputs(index), width]);
        let up = |index: usize| unit(scope.at("decoder").at(index), 1, [width, (1 + index % 2).pow(2) * width]);
        Ok(Self {
            history: layout.frames.history,
            horizon: layout.frames.horizon,
            sequence: layout.sequence(scope)?,
            down: (0..2 * depth).map(down).collect::<Result<_>>()?,
            up: (0..2 * depth).map(up).collect::<Result<_>>()?,
            project: Linear::new(&scope.at("project"), width, layout.frames.channels())?,
        })
    }

    /// Each frame's channels in turn, as [`Self::encode`] takes them.
    pub fn frames(&self, input: &Tensor) -> Result<Tensor> {
        self.sequence.forward(input)
    }

    /// `[batch, rows, columns, history · width]` on the coarsest grid, and the skip.
    pub fn encode(&self, frames: &Tensor) -> Result<(Tensor, Tensor)> {
        let unit = |x: Tensor, (conv, norm): &(Conv, Norm)| norm.forward(&conv.forward(&x)?);
        let skip = unit(unfold_frames(frames, self.history)?, &self.down[0])?;
        Ok((fold_frames(&self.down[1..].iter().try_fold(skip.clone(), unit)?, self.history)?, skip))
    }

    /// From `[batch, rows, columns, horizon · width]`.
    pub fn decode(&self, latent: &Tensor, skip: &Tensor) -> Result<Tensor> {
        let (mut x, (all, cells, _)) = (unfold_frames(latent, self.horizon)?, stencil::grid(skip)?);
        for (index, (conv, norm)) in self.up.iter().enumerate().rev() {
            if index == 0 {
                // Forecasts are changes from the last frame, so it is that frame's detail which every lead needs.
                let last = (0..x.dim(0)?).map(|frame| (frame / self.horizon + 1) * self.history - 1);
                x = add(&x, &select(skip, skip.elem_count() / all, last.collect(), x.dims())?)?;
            }
            x = conv.forward(&x)?;
            if index % 2 == 1 {
                x = from_patches(
                    &x,
                    2,
                    &cells.iter().map(|cells| cells.div_ceil(1 << (index / 2))).collect::<Vec<_>>(),
                )?;
            }
            x = norm.forward(&x)?;
        }
        fold_frames(&self.project.forward(&x)?, self.horizon)
    }
}
