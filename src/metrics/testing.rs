//! Short ways to score a forecast, for tests.

use anyhow::Result;
use serde_json::Value;

use super::{Judge, Metric, Panel, Sequence};
use crate::fields::testing::channel;
use crate::fields::{Channel, Geometry};
use crate::tables::ScoreRow;

/// The components of one vector, along x first.
pub fn velocity(components: usize) -> Vec<Channel> {
    let along = |axis: &&str| Channel {
        name: format!("velocity_{axis}"),
        variable: "velocity".into(),
        along: Some((*axis).into()),
        ..channel()
    };
    ["x", "y", "z"][..components].iter().map(along).collect()
}

pub fn judge(options: Value, geometry: &Geometry, channels: &[Channel], leads: usize) -> Result<(Panel, Judge)> {
    let metric: Metric = serde_json::from_value(options)?;
    metric.check()?;
    let panel = Panel::new(&[metric], channels, leads);
    let judge = panel.judge(geometry)?;
    Ok((panel, judge))
}

/// The figure that `rank` would go by.
pub fn figure(
    options: Value,
    geometry: &Geometry,
    channels: &[Channel],
    forecast: &Sequence,
    truth: &Sequence,
) -> Option<f64> {
    let (panel, judge) = judge(options, geometry, channels, truth.leads).unwrap();
    panel.rows(&judge.score(forecast, truth), &ScoreRow::default())[0].value
}
