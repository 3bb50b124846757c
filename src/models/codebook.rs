//! Vector quantisation (van den Oord et al. 2017), with codes that learn by gradient like any other weights.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::tensor::dense::Linear;
use crate::tensor::norm::Norm;
use crate::tensor::pointwise::squared_error;
use crate::tensor::rearrange::{least_of, reshape};
use crate::tensor::{Init, Scope};

/// The size of the vectors' values: small enough that Adam's steps can carry a code to them.
const SIZE: f32 = 0.25;
const COMMITMENT: f64 = 0.25;

pub struct Codebook {
    norm: Norm,
    /// `[codes, width]`.
    codes: Tensor,
}

impl Codebook {
    pub fn new(scope: &Scope, codes: usize, width: usize) -> Result<Self> {
        Ok(Self {
            norm: Norm::fixed(scope, width, SIZE)?,
            codes: scope.get("codes", &[codes, width], Init::Normal(SIZE))?,
        })
    }

    /// Gives vectors the codes' size, so that they cannot drift away and leave most codes unused.
    pub fn standardise(&self, vectors: &Tensor) -> Result<Tensor> {
        self.norm.forward(vectors)
    }

    /// Each vector's nearest code, or the one `rank` places further. It comes twice: passing its gradient straight to
    /// the vector, and passing it to the codebook.
    pub fn quantise(&self, vectors: &Tensor, rank: usize) -> Result<(Tensor, Tensor)> {
        let ((count, width), table, fixed) = (self.codes.dims2()?, self.codes.detach(), vectors.detach());
        ensure!(rank < count, "a codebook of {count} has no code of rank {rank}");
        // The squared distance, less the vector's own square.
        let distances = Linear { weight: (table.t()?.contiguous()? * -2.0)?, bias: table.sqr()?.sum(1)? };
        let distances = distances.forward(&fixed.reshape(((), width))?)?;
        let codes = reshape(&least_of(&distances, rank, &self.codes)?, vectors.dims())?;
        Ok(((codes.detach() + (vectors - fixed)?)?, codes))
    }

    /// Draws codes and vectors together: a mean within each sample, added up over the samples.
    pub fn loss(vectors: &Tensor, codes: &Tensor) -> Result<Tensor> {
        let commitment = (squared_error(vectors, &codes.detach(), None)? * COMMITMENT)?;
        let sum = (squared_error(codes, &vectors.detach(), None)? + commitment)?;
        Ok((sum * (vectors.dim(0)? as f64 / vectors.elem_count() as f64))?)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;
    use crate::tensor::check::{error, noise};
    use crate::tensor::{Parameters, fused};

    #[test]
    fn codes_are_those_of_a_brute_force_search_and_the_gradient_passes_straight_through() -> Result<()> {
        let parameters = Parameters::new(0, &Device::Cpu);
        let (codebook, vectors) =
            (Codebook::new(&parameters.tracked(), 20, 4)?, Var::from_tensor(&noise(0, &[30, 4]))?);
        for rank in [0, 1, 19] {
            let (passed, _) = codebook.quantise(&vectors, rank)?;
            for (vector, found) in vectors.to_vec2::<f32>()?.iter().zip(passed.to_vec2::<f32>()?) {
                let distance = |code: &[f32]| code.iter().zip(vector).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
                let mut codes = codebook.codes.to_vec2::<f32>()?;
                codes.sort_by(|one, other| distance(one).total_cmp(&distance(other)));
                assert_eq!(found, codes[rank]);
            }
            let weights = noise(1, &[30, 4]);
            let gradients =
                fused::gradients(&(passed * &weights)?.sum_all()?, [&vectors, &parameters.variables()["codes"]])?;
            assert!(error(gradients[0].as_ref().expect("they are used"), &weights)? == 0.0 && gradients[1].is_none());
        }
        Ok(())
    }
}
