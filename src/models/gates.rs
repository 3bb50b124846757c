//! Parameters that never varied in training. A network has learnt nothing of them, so they are kept from it until
//! tuning opens a gate for each: it then sees the gate times the logarithm of the value over the trained one.

use anyhow::Result;
use candle_core::{D, Tensor};

use crate::fields::Channel;
use crate::tensor::{Init, Scope};

pub const PARAMETER: &str = "gates";

pub fn gates(channels: &[Channel], scope: &Scope) -> Result<Tensor> {
    scope.get(PARAMETER, &[channels.len()], Init::Constant(0.0))
}

/// What a backbone sees of normalised parameters, `[.., channels]`. Without `gates`, all are shut.
pub fn apply(channels: &[Channel], parameters: &Tensor, gates: Option<&Tensor>) -> Result<Tensor> {
    let seen = |(place, channel): (usize, &Channel)| {
        let value = parameters.narrow(D::Minus1, place, 1)?;
        match gates {
            _ if channel.range > 0.0 => Ok(value),
            None => value.zeros_like(),
            // A constant is normalised to its relative change, and one that was zero has no logarithm.
            Some(gates) if channel.shift == 0.0 => value.broadcast_mul(&gates.get(place)?),
            Some(gates) => value
                .affine(channel.shift.signum().into(), 1.0)?
                .maximum(1e-3)?
                .log()?
                .broadcast_mul(&gates.get(place)?),
        }
    };
    Ok(Tensor::cat(&channels.iter().enumerate().map(seen).collect::<Result<Vec<_>, _>>()?, D::Minus1)?)
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::fields::testing::channel;

    #[test]
    fn a_parameter_that_never_varied_is_unseen_until_its_gate_opens() -> Result<()> {
        let channels = [channel(), Channel { range: 0.0, shift: 1e-3, scale: 1e-3, ..channel() }];
        let given = Tensor::new(&[[0.5, channels[1].normalise(3e-3)]], &Device::Cpu)?;
        assert_eq!(apply(&channels, &given, None)?.to_vec2::<f32>()?, [[0.5, 0.0]]);
        let seen =
            apply(&channels, &given, Some(&Tensor::new(&[9.0_f32, 2.0], &Device::Cpu)?))?.to_vec2::<f32>()?.remove(0);
        assert!(seen[0] == 0.5 && (seen[1] - 2.0 * 3.0_f32.ln()).abs() < 1e-6, "{seen:?}");
        Ok(())
    }
}
