//! The MSE budget. The weights become θ₀ + α(θ − θ₀), for the α that the judge likes best on validation data among
//! those whose MSE there is within the budget. α = 0 always is, so tuning cannot make a model much worse.

use anyhow::Result;

use crate::fields::{Sample, Windows};
use crate::metrics::{Better, Metric, Sequence, pooled};
use crate::tables::{BlendRow, WindowRow};
use crate::tensor::Parameters;

const ALPHAS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];
/// Further blends tried in search of the point where the budget is crossed.
const REFINEMENTS: usize = 2;

/// The mean squared error of some forecasts, each channel's in its own standard deviations, and their value of `metric`,
/// negated if lower is better.
pub fn examine(
    windows: &Windows,
    rows: &[&WindowRow],
    metric: &Metric,
    forecast: impl Fn(&[Sample]) -> Result<Vec<Vec<f32>>> + Sync,
) -> Result<(f64, f64)> {
    let task = &windows.task;
    let planar = |values: &Vec<f32>| Sequence::from_channels_last(values, task.horizon, task.state.len());
    let figures = pooled(&[Metric::mse(), metric.clone()], windows, rows, |samples| {
        Ok(forecast(&samples)?.iter().map(planar).collect())
    })?;
    let mut figures = figures.into_iter().filter(|row| row.lead.is_none()).map(|row| row.value);
    let by_channel = task.state.iter().filter(|channel| !channel.input_only).zip(figures.by_ref().skip(1));
    let error = by_channel.map(|(channel, error)| error.unwrap_or(0.0) / f64::from(channel.scale).powi(2)).sum();
    let sign = if metric.better() == Better::Lower { -1.0 } else { 1.0 };
    Ok((error, figures.next().flatten().map_or(f64::NEG_INFINITY, |value| sign * value)))
}

/// Leaves the chosen blend in `parameters`. `examine` gives their validation MSE and score; `budget` is a multiple of
/// the base's MSE.
pub fn spend(
    parameters: &Parameters,
    base: &Parameters,
    budget: f64,
    examine: impl Fn() -> Result<(f64, f64)>,
) -> Result<Vec<BlendRow>> {
    let (base, tuned) = (base.variables(), parameters.deep_copy()?.variables());
    let blend = |alpha: f64| {
        parameters.variables().iter().try_for_each(|(name, variable)| {
            let (from, to) = (base[name].as_detached_tensor(), tuned[name].as_detached_tensor());
            variable.set(&(&from + ((to - &from)? * alpha)?)?)
        })
    };
    let mut base_error = None;
    let mut try_blend = |alpha: f64| {
        blend(alpha)?;
        let (error, score) = examine()?;
        let base_error = *base_error.get_or_insert(error);
        anyhow::Ok(BlendRow {
            alpha,
            mse_ratio: if error == base_error { 1.0 } else { error / base_error },
            score,
            kept: false,
        })
    };

    let mut rows = ALPHAS.into_iter().map(&mut try_blend).collect::<Result<Vec<_>>>()?;
    let affordable = |row: &BlendRow| row.mse_ratio <= budget;
    for _ in 0..REFINEMENTS {
        let Some(last) = rows.iter().rposition(affordable).filter(|last| last + 1 < rows.len()) else { break };
        let (within, beyond) = (&rows[last], &rows[last + 1]);
        // The error is convex in α near its minimum, so the chord's crossing is still within the budget.
        let share = (budget - within.mse_ratio) / (beyond.mse_ratio - within.mse_ratio);
        let row = try_blend(within.alpha + (beyond.alpha - within.alpha) * if share > 0.0 { share } else { 0.5 })?;
        rows.insert(last + 1, row);
    }
    let mut best = 0;
    for (index, row) in rows.iter().enumerate() {
        if affordable(row) && row.score > rows[best].score {
            best = index;
        }
    }
    rows[best].kept = true;
    blend(rows[best].alpha)?;
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::tensor::Init;

    /// The weight that is kept when tuning moved it from 0 to 1.
    fn kept(examine: fn(f64) -> (f64, f64)) -> Result<f64> {
        let [base, tuned] = [0, 1].map(|_| Parameters::new(0, &Device::Cpu));
        base.detached().get("w", &[], Init::Constant(0.0))?;
        let weight = tuned.detached().get("w", &[], Init::Constant(1.0))?;
        let value = || anyhow::Ok(f64::from(weight.to_scalar::<f32>()?));
        spend(&tuned, &base, 1.05, || Ok(examine(value()?)))?;
        value()
    }

    #[test]
    fn it_goes_as_far_as_the_budget_and_the_score_allow() -> Result<()> {
        // 1 + α²/2 crosses 1.05 at √0.1.
        assert!((0.31..=0.1_f64.sqrt()).contains(&kept(|alpha| (2.0 + alpha * alpha, alpha))?));
        assert_eq!(kept(|alpha| (1.0, alpha))?, 1.0);
        assert_eq!(kept(|alpha| (1.0, -(alpha - 0.5).abs()))?, 0.5);
        assert_eq!(kept(|alpha| (1.0, -alpha))?, 0.0);
        assert_eq!(kept(|alpha| (if alpha > 0.0 { f64::NAN } else { 1.0 }, alpha))?, 0.0);
        Ok(())
    }
}
