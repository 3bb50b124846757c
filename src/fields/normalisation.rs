//! Brings each channel to a size near one, by statistics of the training frames alone.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::split::{Stretch, TRAIN};
use super::stats::Moments;
use super::store::Fields;
use super::tile::Tile;
use super::variable::{Bounds, Role, Variable};
use super::windows::spread;

/// Data whose least value is this many standard deviations above zero, or fewer, is taken to stop at zero.
const RESTS_ON_ZERO: f64 = 0.05;
/// Pairs of frames that the typical change is measured on.
const CHANGES_SAMPLED: usize = 512;
/// Networks divide by the change, which must not blow up rounding in a field that stands still.
const LEAST_CHANGE: f32 = 1e-4;

/// One component of a variable. The normalised value is `(value - shift) / scale`, after `log1p` if that is set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub name: String,
    pub variable: String,
    pub units: Option<String>,
    /// The axis that it points along, if it is a vector's component.
    pub along: Option<String>,
    pub log1p: bool,
    pub shift: f32,
    pub scale: f32,
    /// What forecasts keep within: as declared, else a floor of zero where the training data rests on it, as rain does.
    pub bounds: Bounds,
    /// The greatest training value less the least.
    pub range: f64,
    /// The root mean square of its change from one frame to the next, in normalised units.
    pub change: f32,
    /// Whether any training cell is missing.
    pub has_missing: bool,
    /// State that forecasts start from, but that is neither forecast nor scored.
    #[serde(default)]
    pub input_only: bool,
}

impl Channel {
    pub fn normalise(&self, value: f32) -> f32 {
        (if self.log1p { compress(value) } else { value } - self.shift) / self.scale
    }

    /// The physical value, within bounds.
    pub fn restore(&self, normalised: f32) -> f32 {
        let value = normalised * self.scale + self.shift;
        let (min, max) = self.limits();
        if self.log1p { expand(value) } else { value }.clamp(min, max)
    }

    /// The bounds, infinite where there are none.
    pub fn limits(&self) -> (f32, f32) {
        (self.bounds.min.unwrap_or(f64::NEG_INFINITY) as f32, self.bounds.max.unwrap_or(f64::INFINITY) as f32)
    }

    /// For each of the channels, whether it belongs to one of these variables.
    pub fn chosen(channels: &[Self], variables: &[String]) -> Result<Vec<bool>> {
        let mut known: Vec<_> = channels.iter().map(|channel| channel.variable.as_str()).collect();
        known.dedup();
        for name in variables {
            ensure!(known.contains(&name.as_str()), "there is no `{name}` in the state, which is {}", known.join(", "));
        }
        Ok(channels.iter().map(|channel| variables.contains(&channel.variable)).collect())
    }

    /// The channels of the variables that have `role`, from the training stretches of each set of fields.
    pub fn measure(data: &[(&Fields, &[Stretch])], role: Role, log1p: bool) -> Result<Vec<Self>> {
        let layout = &data[0].0.layout;
        let count = layout.channels(role);
        let mut frames = Vec::new();
        for &(fields, stretches) in data.iter().filter(|_| count > 0) {
            for Stretch { trajectory, steps, area, .. } in stretches.iter().filter(|stretch| stretch.split == TRAIN) {
                let read = steps.clone().take(if role.varies_in_time() { usize::MAX } else { 1 });
                frames.extend(read.map(|step| (fields, area, *trajectory, step, step > steps.start)));
            }
        }
        let read = |&(fields, area, trajectory, step, _): &(&Fields, &Tile, usize, usize, bool), back: usize| {
            let values = fields.read(role, trajectory, step - back, area)?;
            anyhow::Ok(if log1p { values.into_iter().map(compress).collect() } else { values })
        };
        let moments = gather(&frames, count, |frame| read(frame, 0))?;
        frames.retain(|&(.., follows_another)| follows_another);
        let sampled: Vec<_> = spread(frames.len(), CHANGES_SAMPLED).map(|index| frames[index]).collect();
        let changes = gather(&sampled, count, |frame| {
            Ok(read(frame, 0)?.iter().zip(read(frame, 1)?).map(|(now, before)| now - before).collect())
        })?;

        let mut channels = Vec::new();
        for variable in layout.with_role(role) {
            let own = channels.len()..channels.len() + variable.channels();
            channels.extend(Self::of_variable(variable, &moments[own.clone()], &changes[own], log1p)?);
        }
        if layout.geometry.axes().is_err() {
            // A shift would give space a direction of its own, and particle models could not turn with their input.
            channels.iter_mut().filter(|channel| channel.along.is_some()).for_each(|channel| channel.shift = 0.0);
        }
        Ok(channels)
    }

    fn of_variable(variable: &Variable, moments: &[Moments], changes: &[Moments], log1p: bool) -> Result<Vec<Self>> {
        let physical = |value: f64| if log1p { expand(value as f32).into() } else { value };
        let channel = |(index, name): (usize, String)| {
            let own = &moments[index];
            ensure!(own.count > 0, "every training cell of `{name}` is missing");
            let sharing = if variable.vector { 0..moments.len() } else { index..index + 1 };
            let shared = |all: &[Moments], size: fn(&Moments) -> f64| {
                (all[sharing.clone()].iter().map(|one| size(one).powi(2)).sum::<f64>() / sharing.len() as f64).sqrt()
            };
            let std = shared(moments, Moments::std);
            // A constant has no spread, so its own size stands in.
            let scale = [std as f32, own.mean.abs() as f32].into_iter().find(|size| size.is_normal()).unwrap_or(1.0);
            let rests_on_zero = !variable.vector && std > 0.0 && (0.0..=RESTS_ON_ZERO * std).contains(&own.min);
            Ok(Self {
                name,
                variable: variable.name.clone(),
                units: variable.units.clone(),
                along: variable.components.get(index).filter(|_| variable.vector).cloned(),
                log1p,
                shift: if (own.min..=own.max).contains(&0.0) { 0.0 } else { own.mean as f32 },
                scale,
                bounds: Bounds { min: variable.bounds.min.or(rests_on_zero.then_some(0.0)), ..variable.bounds },
                range: physical(own.max) - physical(own.min),
                change: (shared(changes, |one| one.std().hypot(one.mean)) as f32 / scale).max(LEAST_CHANGE),
                has_missing: own.missing > 0,
                input_only: false,
            })
        };
        variable.channel_names().into_iter().enumerate().map(channel).collect()
    }
}

/// Each channel's moments over arrays of `[cells, channels]`, merged in order so that threads do not matter.
fn gather<T: Sync>(items: &[T], channels: usize, read: impl Fn(&T) -> Result<Vec<f32>> + Sync) -> Result<Vec<Moments>> {
    let of_item = |item| {
        let values = read(item)?;
        let column = |channel| values.chunks_exact(channels).map(|cell| cell[channel]).collect::<Vec<_>>();
        Ok((0..channels).map(|channel| Moments::of(&column(channel))).collect::<Vec<_>>())
    };
    let mut totals = vec![Moments::default(); channels];
    for parts in items.par_iter().map(of_item).collect::<Result<Vec<_>>>()? {
        totals.iter_mut().zip(parts).for_each(|(total, part)| *total = total.merge(part));
    }
    Ok(totals)
}

/// `log1p`, made odd so that it takes negative values too.
fn compress(value: f32) -> f32 {
    value.abs().ln_1p().copysign(value)
}

fn expand(value: f32) -> f32 {
    value.abs().exp_m1().copysign(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::split::TEST;
    use crate::fields::testing::fields_at;

    /// Trains on a frame of these values; the test frame is wild.
    fn channel(values: [f32; 4], log1p: bool) -> Channel {
        let (_folder, fields) = fields_at(&[vec![0.0, 1.0]], &[4], |_, step, cell| [values[cell], -1e9][step]);
        let stretches = [(TRAIN, 0..1), (TEST, 1..2)].map(|(split, steps)| Stretch {
            split: split.into(),
            trajectory: 0,
            steps,
            area: Tile::whole(&[4]),
        });
        Channel::measure(&[(&fields, &stretches)], Role::State, log1p).unwrap().remove(0)
    }

    #[test]
    fn kelvin_is_shifted_and_rain_is_not() {
        let kelvin = channel([298.0, 302.0, 298.0, 302.0], false);
        assert_eq!((kelvin.shift, kelvin.scale, kelvin.range, kelvin.bounds.min), (300.0, 2.0, 4.0, None));
        let rain = channel([0.0, 4.0, f32::NAN, f32::NAN], false);
        assert_eq!((rain.shift, rain.scale, rain.has_missing), (0.0, 2.0, true));
        assert_eq!((rain.restore(-0.5), rain.restore(0.5)), (0.0, 1.0));
    }

    #[test]
    fn log1p_is_undone() {
        let rain = channel([0.0, 0.0, 2.0_f32.exp_m1(), 2.0_f32.exp_m1()], true);
        assert!((rain.scale - 1.0).abs() < 1e-6);
        assert!((rain.restore(rain.normalise(37.0)) - 37.0).abs() < 1e-4);
    }

    #[test]
    fn a_vectors_components_share_one_scale() {
        let variable =
            Variable { components: vec!["x".into(), "y".into()], vector: true, ..Variable::scalar("v", Role::State) };
        let moments = [Moments::of(&[-1.0, 1.0]), Moments::of(&[-7.0, 7.0])];
        let channels = Channel::of_variable(&variable, &moments, &moments, false).unwrap();
        assert_eq!(channels.iter().map(|channel| channel.scale).collect::<Vec<_>>(), [5.0, 5.0]);
    }
}
