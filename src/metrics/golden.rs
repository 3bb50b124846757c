//! Holds each metric to the values that independent libraries gave, in `tests/golden`.

use std::collections::HashMap;

use candle_core::{Device, Tensor};
use serde_json::{Value, json};

use super::tally::Tally;
use super::{Metric, Panel, Scoreboard, Sequence, Spectrum};
use crate::fields::Geometry;
use crate::fields::testing::{channel, grid};
use crate::tables::MetricRow;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");

struct Case {
    entry: Value,
    tensors: HashMap<String, Tensor>,
}

fn cases(metric: &str, count: usize) -> Vec<Case> {
    let file: Value = serde_json::from_slice(&std::fs::read(format!("{FOLDER}/metrics.json")).unwrap()).unwrap();
    let tensors = candle_core::safetensors::load(format!("{FOLDER}/metrics.safetensors"), &Device::Cpu).unwrap();
    let entries = file["cases"].as_array().unwrap().iter().filter(|case| case["metric"] == metric);
    let cases: Vec<_> = entries.map(|entry| Case { entry: entry.clone(), tensors: tensors.clone() }).collect();
    assert_eq!(cases.len(), count, "{metric}");
    cases
}

impl Case {
    fn input(&self, name: &str) -> (Vec<Sequence>, Geometry) {
        let tensor = |name: &str| self.entry["inputs"][name].as_str().map(|name| &self.tensors[name]);
        let Some(members) = tensor("members").filter(|_| name == "pred") else {
            return Self::samples(tensor(name).unwrap());
        };
        let (mut forecasts, geometry) = Self::samples(&members.get(0).unwrap());
        for member in (0..members.dim(0).unwrap()).map(|member| Self::samples(&members.get(member).unwrap()).0) {
            forecasts.iter_mut().zip(member).for_each(|(forecast, member)| forecast.members.push(member));
        }
        (forecasts, geometry)
    }

    fn samples(tensor: &Tensor) -> (Vec<Sequence>, Geometry) {
        let (_, leads, channels, height, width) = tensor.dims5().unwrap();
        let samples = tensor.flatten_from(1).unwrap().to_vec2().unwrap();
        (samples.into_iter().map(|values| Sequence::new(leads, channels, values)).collect(), grid(&[height, width]))
    }

    fn parameters_with(&self, key: &str, value: &str) -> Value {
        let mut parameters = self.entry["params"].clone();
        parameters[key] = value.into();
        parameters
    }

    /// The rows of `metrics`, and each sample's breakdown of the first part.
    fn score(&self, metric: Value) -> (Vec<MetricRow>, Vec<Vec<Tally>>) {
        let ((forecasts, geometry), (truths, _)) = (self.input("pred"), self.input("target"));
        let metric: Metric = serde_json::from_value(metric).unwrap();
        let panel = Panel::new(&[metric], &vec![channel(); truths[0].channels], truths[0].leads);
        let (judge, mut board) = (panel.judge(&geometry).unwrap(), Scoreboard::new(&panel, "test", &["model"]));
        let mut samples = Vec::new();
        for (forecast, truth) in forecasts.iter().zip(&truths) {
            let scores = judge.score(forecast, truth);
            samples.push(scores[0][0].clone());
            board.add(0, samples.len() - 1, scores);
        }
        (board.metrics(), samples)
    }

    fn expect(&self, found: &Value, expected: &Value) {
        let id = &self.entry["id"];
        match (found, expected) {
            (Value::Array(found), Value::Array(expected)) => {
                assert_eq!(found.len(), expected.len(), "{id}");
                found.iter().zip(expected).for_each(|(found, expected)| self.expect(found, expected));
            }
            (Value::Number(found), Value::Number(expected)) => {
                let (found, expected) = (found.as_f64().unwrap(), expected.as_f64().unwrap());
                let allowed =
                    self.entry["atol"].as_f64().unwrap() + self.entry["rtol"].as_f64().unwrap() * expected.abs();
                assert!((found - expected).abs() <= allowed, "{id}: {found}, expected {expected}");
            }
            // JSON has no infinity: x/0 is undefined here.
            _ => assert!(
                found.is_null() && (expected.is_null() || expected == "inf"),
                "{id}: {found}, expected {expected}"
            ),
        }
    }
}

#[test]
fn pointwise_errors() {
    for name in ["mse", "nrmse_std"] {
        for case in cases(name, 3) {
            case.expect(&json!(case.score(json!({ "name": name })).0[0].value), &case.entry["expected"]);
        }
    }
}

#[test]
fn relative_errors_by_sample_and_by_frame() {
    for case in cases("rel_l2", 6) {
        let metric = json!({ "name": "rel_l2", "over": case.entry["params"]["over"] });
        case.expect(&json!(case.score(metric).0[0].value), &case.entry["expected"]);
    }
}

#[test]
fn ssim_in_every_convention() {
    for case in cases("ssim", 11) {
        let (rows, samples) = case.score(case.parameters_with("name", "ssim"));
        case.expect(&json!(rows[0].value), &case.entry["expected"]["mean"]);
        let by_frame = |tallies: &Vec<Tally>| -> Vec<f64> {
            let frames = rows.iter().zip(tallies).filter(|(row, _)| row.lead.is_some() && row.channel.is_none());
            frames.map(|(_, tally)| tally.sum / tally.count as f64).collect()
        };
        case.expect(&json!(samples.iter().map(by_frame).collect::<Vec<_>>()), &case.entry["expected"]["per_frame"]);
    }
}

#[test]
fn events_over_all_by_lead_and_by_sample() {
    use super::tally::Formula::{Bias, Csi, FalseAlarmRatio};
    for case in cases("contingency", 18) {
        let (parameters, expected) = (&case.entry["params"], &case.entry["expected"]);
        let (rows, samples) = case.score(json!({
            "name": "csi", "thresholds": [parameters["threshold"]], "op": parameters["op"], "max_pool": parameters["max_pool"],
        }));
        let total = |slice: usize| samples.iter().fold(Tally::default(), |total, sample| total + sample[slice]);
        let by_lead =
            (0..samples[0].len()).filter(|&slice| rows[slice].lead.is_some() && rows[slice].channel.is_none());
        let tables: Vec<Tally> = match parameters["over"].as_str().unwrap() {
            "sample" => samples.iter().map(|sample| sample[0]).collect(),
            "lead" => by_lead.map(total).collect(),
            _ => vec![total(0)],
        };
        let expect = |name: &str, figure: &dyn Fn(Tally) -> Value| {
            let found: Value = tables.iter().map(|&table| figure(table)).collect();
            case.expect(if expected[name].is_array() { &found } else { &found[0] }, &expected[name]);
        };
        expect("hits", &|table| json!(table.hits));
        expect("misses", &|table| json!(table.misses));
        expect("false_alarms", &|table| json!(table.false_alarms));
        expect("correct_negatives", &|table| json!(table.correct_negatives));
        for (name, formula) in [("csi", Csi), ("bias", Bias), ("far", FalseAlarmRatio)] {
            expect(name, &|table| json!(formula.apply(table)));
        }
    }
    for case in cases("csi_mean", 1) {
        case.expect(&json!(case.score(case.parameters_with("name", "csi")).0[0].value), &case.entry["expected"]);
    }
}

#[test]
fn energy_spectra() {
    let by_shells = cases("energy_spectrum", 9).into_iter().map(|case| (case.entry["params"].clone(), case));
    let along_x = cases("energy_spectrum_x", 3).into_iter().map(|case| (case.parameters_with("along", "x"), case));
    for (options, case) in by_shells.chain(along_x) {
        let (samples, geometry) = case.input("field");
        let spectrum = Spectrum::new(&serde_json::from_value(options).unwrap(), &geometry).unwrap();
        case.expect(&samples.iter().map(|sample| spectrum.of(sample)).collect(), &case.entry["expected"]);
    }
}

#[test]
fn spectral_errors_with_and_without_naming_the_shells() {
    for name in ["spectrum_mape", "log_spectral_distance"] {
        for case in cases(name, 7) {
            let expected = case.entry["expected"].get("percent").unwrap_or(&case.entry["expected"]);
            let mut metric = case.parameters_with("name", name);
            case.expect(&json!(case.score(metric.clone()).0[0].value), expected);
            metric["shells"] = Value::Null;
            case.expect(&json!(case.score(metric).0[0].value), expected);
        }
    }
}

#[test]
fn what_stands_in_a_missing_cell_changes_no_score() {
    let case = cases("mse", 3).remove(0);
    let ((forecasts, geometry), (truths, _)) = (case.input("pred"), case.input("target"));
    let (mut wild, mut truth) = (forecasts[0].clone(), truths[0].clone());
    for cell in (30..truth.values.len()).step_by(truth.cells()) {
        (wild.values[cell], truth.values[cell]) = (1e6, f32::NAN);
    }
    let names = ["mse", "nrmse_std", "ssim", "csi", "spectrum_mape", "log_spectral_distance"];
    let metrics = names.map(|name| serde_json::from_value(json!({ "name": name })).unwrap());
    let judge = Panel::new(&metrics, &vec![channel(); truth.channels], truth.leads).judge(&geometry).unwrap();
    let scores = judge.score(&wild, &truth);
    assert_eq!(scores, judge.score(&forecasts[0], &truth));
    assert_eq!(scores[0][0][0].count, truth.values.len() - truth.leads * truth.channels);
}

#[test]
fn ensembles_and_the_detection_of_shift() {
    let rows = |case: &Case, name: &str| {
        let mut metric = case.parameters_with("name", name);
        metric.as_object_mut().unwrap().remove("ddof");
        case.score(metric).0
    };
    for name in ["crps", "regression_ece"] {
        cases(name, 3).iter().for_each(|case| case.expect(&json!(rows(case, name)[0].value), &case.entry["expected"]));
    }
    let case = cases("spread_skill", 1).remove(0);
    for (metric, key) in [("spread_skill", "ratio_corrected"), ("spread", "spread"), ("skill", "skill")] {
        let found = rows(&case, "spread_skill").into_iter().find(|row| row.metric == metric).unwrap();
        case.expect(&json!(found.value), &case.entry["expected"][key]);
    }
    let case = cases("auroc", 1).remove(0);
    let [usual, shifted] = ["ood.id_score", "ood.ood_score"]
        .map(|name| case.tensors[name].to_vec1::<f32>().unwrap().into_iter().map(f64::from).collect::<Vec<_>>());
    case.expect(&json!(super::shift::auroc(&usual, &shifted)), &case.entry["expected"]);
}
