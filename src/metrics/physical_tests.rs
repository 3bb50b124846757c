//! Holds the physical measures to closed forms.

use std::f32::consts::TAU;

use serde_json::{Value, json};

use super::Sequence;
use super::testing::{figure, judge, velocity};
use crate::fields::testing::{channel, grid};
use crate::fields::{Axis, Boundary, Bounds, Channel, Geometry};

/// One frame, from each cell's channel and indices.
fn frame(shape: &[usize], channels: usize, value: impl Fn(usize, &[f32]) -> f32) -> Sequence {
    let cells = ndarray::indices(shape).into_iter();
    let cells: Vec<Vec<f32>> = cells.map(|at| (0..shape.len()).map(|axis| at[axis] as f32).collect()).collect();
    let values = (0..channels).flat_map(|channel| cells.iter().map(move |at| (channel, at)));
    Sequence::new(1, channels, values.map(|(channel, at)| value(channel, at)).collect())
}

fn divergence(options: Value, geometry: &Geometry, channels: &[Channel], field: &Sequence) -> f64 {
    figure(options, geometry, channels, field, field).unwrap()
}

#[test]
fn differences_are_exact_for_parabolas_in_three_dimensions() {
    let shape = [3, 5, 4];
    // ∂u/∂x + ∂v/∂y + ∂w/∂z = 2x + 3 + 2z, whose mean is 8.
    let field = frame(&shape, 3, |channel, at| [at[2] * at[2] + at[1], 3.0 * at[1], at[0] * at[0] - at[2]][channel]);
    assert!((divergence(json!({ "name": "divergence" }), &grid(&shape), &velocity(3), &field) - 8.0).abs() < 1e-12);
}

#[test]
fn a_periodic_vortex_has_no_divergence_whichever_way_its_axes_run() {
    let axis = |name: &str, size: usize, step: f64| Axis {
        coordinates: Some((0..size).map(|cell| step * cell as f64).collect()),
        ..Axis::new(name, size, Boundary::Periodic)
    };
    for (scheme, [rows, columns]) in [("central", [8, 8]), ("spectral", [8, 13]), ("spectral", [7, 6])] {
        for sign in [1.0, -1.0] {
            let axes = vec![axis("y", rows, f64::from(sign) / rows as f64), axis("x", columns, 1.0 / columns as f64)];
            let field = frame(&[rows, columns], 2, |channel, at| {
                let (y, x) = (sign * TAU * at[0] / rows as f32, TAU * at[1] / columns as f32);
                [x.sin() * y.cos(), -x.cos() * y.sin()][channel]
            });
            let (options, geometry) = (json!({ "name": "divergence", "scheme": scheme }), Geometry::Grid(axes));
            assert!(divergence(options, &geometry, &velocity(2), &field) < 1e-5, "{scheme} {sign}");
        }
    }
}

#[test]
fn scalars_are_components_in_the_order_listed() {
    let named = |name: &str| Channel { name: name.into(), variable: name.into(), ..channel() };
    let (channels, geometry) = (["v", "heat", "u"].map(named), grid(&[4, 4]));
    let field = frame(&[4, 4], 3, |channel, at| [2.0 * at[0], 100.0 * at[1], 3.0 * at[1]][channel]);
    assert_eq!(divergence(json!({ "name": "divergence", "variables": ["u", "v"] }), &geometry, &channels, &field), 5.0);
    for (options, reason) in [
        (json!({ "name": "kinetic_energy" }), "no variable is a vector"),
        (json!({ "name": "divergence", "variables": ["u"] }), "no component along y"),
        (json!({ "name": "bounds" }), "give `min` or `max`"),
    ] {
        let error = format!("{:#}", judge(options, &geometry, &channels, 1).err().unwrap());
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn energy_means_and_bounds() {
    let bounded = Channel { scale: 4.0, bounds: Bounds { min: Some(0.0), max: None }, ..channel() };
    let channels = [velocity(1), vec![bounded]].concat();
    let truth = Sequence::new(1, 2, vec![1.0, -1.0, 2.0, f32::NAN, 0.0, 1.0, 2.0, 3.0]);
    let forecast = Sequence::new(1, 2, vec![2.0, -2.0, 4.0, 50.0, -1.0, 1.0, 2.0, 0.0]);
    let of = |options: Value| figure(options, &grid(&[4]), &channels, &forecast, &truth).unwrap();
    assert_eq!(of(json!({ "name": "kinetic_energy" })), 3.0);
    assert_eq!(of(json!({ "name": "conservation" })), (2.0 / 3.0 + 1.0 / 4.0) / 2.0);
    assert_eq!(of(json!({ "name": "bounds" })), 1.0 / 4.0);
    assert_eq!(of(json!({ "name": "bounds", "max": 2 })), 2.0 / 7.0);
}
