//! What holds of every metric, on random fields.

use proptest::prelude::*;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::testing::{figure, judge, velocity};
use super::{Better, Metric, Sequence};
use crate::fields::testing::grid;

const LEADS: usize = 3;

/// Every metric in the schema but the one that needs a network, with options that suit a small grid.
fn metrics() -> Vec<Value> {
    let schema = schemars::schema_for!(Metric).to_value();
    let names =
        schema["oneOf"].as_array().unwrap().iter().map(|one| one["properties"]["name"]["const"].as_str().unwrap());
    let options = |name: &str| match name {
        "ssim" => json!({ "name": name, "size": 3 }),
        "bounds" => json!({ "name": name, "min": -2.0 }),
        "csi_mean" => json!({ "name": name, "thresholds": [0.0, 1.0], "max_pool": 2 }),
        _ => json!({ "name": name }),
    };
    names.filter(|&name| name != "perceptual").map(options).collect()
}

/// A truth within the bounds above, and a forecast of it with noise.
fn fields(side: usize, seed: u64) -> (Sequence, Sequence) {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let truth: Vec<f32> = (0..LEADS * 2 * side * side).map(|_| random.random_range(-2.0..2.0)).collect();
    let forecast = truth.iter().map(|value| value + random.random_range(-4.0..4.0)).collect();
    (Sequence::new(LEADS, 2, forecast), Sequence::new(LEADS, 2, truth))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn what_stands_in_a_missing_cell_changes_no_score(side in 6..12_usize, seed: u64, gap in 0..36_usize) {
        let (forecast, mut truth) = fields(side, seed);
        let mut wild = forecast.clone();
        for cell in (gap..truth.values.len()).step_by(2 * truth.cells()) {
            (wild.values[cell], truth.values[cell]) = (1e6, f32::NAN);
        }
        for options in metrics() {
            let (panel, judge) = judge(options.clone(), &grid(&[side, side]), &velocity(2), LEADS).unwrap();
            let scores = judge.score(&wild, &truth);
            prop_assert_eq!(&scores, &judge.score(&forecast, &truth), "{}", options);
            prop_assert!(scores[0].iter().all(|part| part.len() == panel.slices(&panel.metrics[0].0).count()));
        }
    }

    #[test]
    fn a_nearer_forecast_ranks_higher(side in 8..12_usize, seed: u64) {
        let (far, truth) = fields(side, seed);
        let near = far.values.iter().zip(&truth.values).map(|(far, truth)| truth + 0.01 * (far - truth));
        let near = Sequence::new(LEADS, 2, near.collect());
        for options in metrics() {
            let metric: Metric = serde_json::from_value(options.clone()).unwrap();
            if !metric.needs_members() {
                let [near, far] = [&near, &far]
                    .map(|one| figure(options.clone(), &grid(&[side, side]), &velocity(2), one, &truth).unwrap());
                prop_assert!(near != far && (near > far) == (metric.better() == Better::Higher), "{options}: {near}, {far}");
            }
        }
    }

    #[test]
    fn a_field_that_is_all_missing_has_no_score(side in 4..8_usize, seed: u64) {
        let (forecast, mut truth) = fields(side, seed);
        truth.values.fill(f32::NAN);
        for options in metrics() {
            prop_assert_eq!(figure(options.clone(), &grid(&[side, side]), &velocity(2), &forecast, &truth), None, "{}", options);
        }
    }
}

#[test]
fn an_unknown_option_is_refused() {
    for mut options in metrics() {
        options["treshold"] = 1.into();
        assert!(serde_json::from_value::<Metric>(options.clone()).is_err(), "{options}");
    }
}
