//! Holds the metrics to every value that independent libraries gave, in `tests/golden`.

use std::collections::HashMap;

use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::divergence::Divergence;
use super::spectral_error::Shells;
use super::testing::{judge, velocity};
use super::tke::{self, Rings};
use super::{Scoreboard, Sequence, Spectrum};
use crate::fields::Geometry;
use crate::fields::testing::grid;
use crate::tables::{MetricRow, ScoreRow};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");

#[derive(Deserialize)]
struct Case {
    id: String,
    metric: String,
    inputs: HashMap<String, String>,
    params: Map<String, Value>,
    expected: Value,
    rtol: f64,
    atol: f64,
    #[serde(skip)]
    tensors: HashMap<String, Tensor>,
}

/// The tables that `evaluate` would write.
struct Tables {
    metrics: Vec<MetricRow>,
    /// By sample.
    scores: Vec<Vec<ScoreRow>>,
}

#[test]
fn every_case_gives_every_expected_value() {
    let file: Value = serde_json::from_slice(&std::fs::read(format!("{FOLDER}/metrics.json")).unwrap()).unwrap();
    let tensors = candle_core::safetensors::load(format!("{FOLDER}/metrics.safetensors"), &Device::Cpu).unwrap();
    let cases = Vec::<Case>::deserialize(&file["cases"]).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let case = Case { tensors: tensors.clone(), ..case };
        case.expect(&case.found(), &case.expected);
    }
}

impl Case {
    /// In the shape of `expected`. A metric that is not known fails, and so does a parameter that it does not take.
    fn found(&self) -> Value {
        match self.metric.as_str() {
            "ssim" => {
                let tables = self.score(self.options());
                json!({ "mean": tables.whole("ssim"), "per_frame": tables.by_sample(Tables::by_lead) })
            }
            "vrmse" => {
                let tables = self.score(self.options());
                json!({ "mean": tables.whole("vrmse"), "per_btc": tables.by_sample(Tables::by_plane) })
            }
            "contingency" => self.contingency(),
            "energy_spectrum" | "energy_spectrum_x" => {
                let mut options = self.options();
                options.extend(self.metric.ends_with("_x").then(|| ("along".into(), "x".into())));
                self.spectra("field", options).into()
            }
            "spectrum_mape" => json!({ "percent": self.spectral_error(), "shells_kept": self.shells_kept() }),
            "log_spectral_distance" => self.spectral_error(),
            "tke" => {
                let (samples, geometry) = self.input("field");
                let means = self.score(self.options()).by_sample(|rows| json!(Tables::row(rows, "tke_truth").value));
                json!({ "mean_per_sample": means, "sample0_row0": tke::map(&samples[0])[..geometry.shape()[1]] })
            }
            "tke_spectrum_tfnet" => {
                let (samples, geometry) = self.input("field");
                let rings = Rings::new(&geometry).unwrap();
                samples.iter().map(|sample| rings.of(sample)).map(|all| all[1..all.len() - 1].to_vec()).collect()
            }
            "divergence" => self.divergence(),
            "spread_skill" => {
                let (tables, mut plain) = (self.score(self.options()), self.options());
                plain.insert("corrected".into(), false.into());
                json!({
                    "spread": tables.whole("spread"), "skill": tables.whole("skill"),
                    "ratio": self.score(plain).whole("spread_skill"), "ratio_corrected": tables.whole("spread_skill"),
                })
            }
            "auroc" => {
                assert!(self.options().is_empty());
                let values = |name: &str| self.tensors[&self.inputs[name]].to_vec1::<f32>().unwrap();
                let [usual, shifted] =
                    ["id", "ood"].map(|name| values(name).into_iter().map(f64::from).collect::<Vec<_>>());
                super::shift::auroc(&usual, &shifted).into()
            }
            name => self.score(self.options()).whole(name),
        }
    }

    /// Its parameters, less those that state a convention which is fixed here.
    fn options(&self) -> Map<String, Value> {
        let fixed = match self.metric.as_str() {
            "nrmse_std" | "tke" => json!({ "ddof": 0 }),
            "vrmse" | "crps" | "spread_skill" | "regression_ece" => json!({ "ddof": 1 }),
            "rel_l2" => json!({ "eps": 0 }),
            "auroc" => json!({ "positive": "ood" }),
            _ => json!({}),
        };
        self.params.clone().into_iter().filter(|(key, value)| fixed.get(key) != Some(value)).collect()
    }

    fn contingency(&self) -> Value {
        let mut options = self.options();
        let (over, tables) = (options.remove("over").unwrap(), self.score(options));
        let at = format!("@{}", self.params["threshold"]);
        let counted = |row: &&ScoreRow| row.metric == format!("contingency{at}") && row.channel.is_none();
        let (mut found, rows) = (json!({}), || tables.scores.iter().flatten().filter(counted));
        let leads: Vec<_> = tables.scores[0].iter().filter(counted).map(|row| row.lead).collect();
        let groups: Vec<(Option<usize>, Option<i64>)> = match over.as_str().unwrap() {
            "all" => vec![(None, None)],
            "lead" => leads[1..].iter().map(|&lead| (lead, None)).collect(),
            "sample" => (0..tables.scores.len()).map(|sample| (None, Some(sample as i64))).collect(),
            other => panic!("{}: over {other}", self.id),
        };
        let mut set = |key: &str, value: &dyn Fn(Option<usize>, Option<i64>) -> Value| {
            let values: Value = groups.iter().map(|&(lead, sample)| value(lead, sample)).collect();
            found[key] = if over == "all" { values[0].clone() } else { values };
        };
        for (column, key) in ["hits", "misses", "false_alarms", "correct_negatives"].into_iter().enumerate() {
            set(key, &|lead, sample| {
                let rows = rows().filter(|row| row.lead == lead && sample.is_none_or(|sample| sample == row.window));
                let counts = rows.map(|row| [row.hits, row.misses, row.false_alarms, row.correct_negatives][column]);
                json!(counts.sum::<Option<usize>>())
            });
        }
        for (key, suffix) in [("csi", ""), ("pod", "_pod"), ("far", "_far"), ("bias", "_bias"), ("hss", "_hss")] {
            set(key, &|lead, sample| {
                let mut options = self.options();
                options.remove("over");
                let metrics = self.score_samples(options, |index| sample.is_none_or(|sample| sample == index)).metrics;
                let named = |row: &&MetricRow| row.metric == format!("contingency{suffix}") && row.lead == lead;
                json!(metrics.iter().find(named).unwrap().value)
            });
        }
        found
    }

    fn spectra(&self, input: &str, options: Map<String, Value>) -> Vec<Vec<f64>> {
        let (samples, geometry) = self.input(input);
        let spectrum = Spectrum::new(&serde_json::from_value(options.into()).unwrap(), &geometry).unwrap();
        samples.iter().map(|sample| spectrum.of(sample)).collect()
    }

    /// The cases name the default shells, so leaving them out changes nothing.
    fn spectral_error(&self) -> Value {
        let (named, mut options) = (self.score(self.options()).whole(&self.metric), self.options());
        options.remove("shells");
        assert_eq!(self.score(options).whole(&self.metric), named, "{}", self.id);
        named
    }

    fn shells_kept(&self) -> Value {
        let [first, last] = <[usize; 2]>::deserialize(&self.params["shells"]).unwrap();
        let kept = |truth: Vec<f64>| {
            let energies = truth[first..=last].iter().map(|&energy| (energy, energy));
            Shells::new(energies, self.params["relative_floor"].as_f64().unwrap(), truth[0]).kept.len()
        };
        self.spectra("target", self.options()).into_iter().map(kept).collect()
    }

    fn divergence(&self) -> Value {
        let ((samples, geometry), tables) = (self.input("field"), self.score(self.options()));
        let (options, mut rows) = (serde_json::from_value::<Divergence>(self.options().into()).unwrap(), Vec::new());
        let operator = options.on(&geometry, &velocity(2)).unwrap();
        operator.each_frame(&samples[0], |map| rows.push(map[..geometry.shape()[1]].to_vec()));
        assert_eq!(tables.whole("divergence_truth"), tables.whole("divergence"));
        json!({ "mean_abs": tables.whole("divergence"), "rms": tables.whole("divergence_rms"), "frame0_row0": rows[0] })
    }

    /// A lone `field` stands for the forecast and the truth.
    fn input(&self, name: &str) -> (Vec<Sequence>, Geometry) {
        let tensor = |name: &str| self.inputs.get(name).map(|name| &self.tensors[name]);
        let Some(members) = tensor("members").filter(|_| name == "pred") else {
            return samples(tensor(name).or(tensor("field")).unwrap());
        };
        let (mut forecasts, geometry) = samples(&members.get(0).unwrap());
        for member in (0..members.dim(0).unwrap()).map(|member| samples(&members.get(member).unwrap()).0) {
            forecasts.iter_mut().zip(member).for_each(|(forecast, member)| forecast.members.push(member));
        }
        (forecasts, geometry)
    }

    fn score(&self, options: Map<String, Value>) -> Tables {
        self.score_samples(options, |_| true)
    }

    fn score_samples(&self, mut options: Map<String, Value>, chosen: impl Fn(i64) -> bool) -> Tables {
        let ((forecasts, geometry), (truths, _)) = (self.input("pred"), self.input("target"));
        options.insert("name".into(), self.metric.clone().into());
        let made = judge(options.into(), &geometry, &velocity(truths[0].channels), truths[0].leads);
        let (panel, judge) = made.unwrap_or_else(|error| panic!("{}: {error:#}", self.id));
        let (mut board, mut rows) = (Scoreboard::new(&panel, "test", &["model"]), Vec::new());
        for (window, (forecast, truth)) in (0..).zip(forecasts.iter().zip(&truths)).filter(|one| chosen(one.0)) {
            let scores = judge.score(forecast, truth);
            rows.push(panel.rows(&scores, &ScoreRow { window, ..ScoreRow::default() }));
            board.add(0, rows.len() - 1, scores);
        }
        Tables { metrics: board.metrics(), scores: rows }
    }

    fn expect(&self, found: &Value, expected: &Value) {
        let id = &self.id;
        match (found, expected) {
            (Value::Object(_), Value::Object(expected)) => {
                for (key, expected) in expected {
                    self.expect(found.get(key).unwrap_or_else(|| panic!("{id}: `{key}` is not checked")), expected);
                }
            }
            (Value::Array(found), Value::Array(expected)) => {
                assert_eq!(found.len(), expected.len(), "{id}");
                found.iter().zip(expected).for_each(|(found, expected)| self.expect(found, expected));
            }
            (Value::Number(found), Value::Number(expected)) => {
                let (found, expected) = (found.as_f64().unwrap(), expected.as_f64().unwrap());
                let allowed = self.atol + self.rtol * expected.abs();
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

fn samples(tensor: &Tensor) -> (Vec<Sequence>, Geometry) {
    let (_, leads, channels, height, width) = tensor.dims5().unwrap();
    let samples = tensor.flatten_from(1).unwrap().to_vec2().unwrap();
    (samples.into_iter().map(|values| Sequence::new(leads, channels, values)).collect(), grid(&[height, width]))
}

impl Tables {
    fn whole(&self, metric: &str) -> Value {
        json!(self.metrics.iter().find(|row| row.metric == metric).unwrap().value)
    }

    fn by_sample(&self, of: impl Fn(&[ScoreRow]) -> Value) -> Value {
        self.scores.iter().map(|rows| of(rows)).collect()
    }

    fn row<'a>(rows: &'a [ScoreRow], metric: &str) -> &'a ScoreRow {
        rows.iter().find(|row| row.metric == metric).unwrap()
    }

    fn by_lead(rows: &[ScoreRow]) -> Value {
        rows.iter().filter(|row| row.lead.is_some() && row.channel.is_none()).map(|row| row.value).collect()
    }

    fn by_plane(rows: &[ScoreRow]) -> Value {
        let frames = rows.chunk_by(|a, b| a.lead == b.lead).skip(1);
        frames.map(|frame| frame[1..].iter().map(|row| row.value).collect::<Value>()).collect()
    }
}
