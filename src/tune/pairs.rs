//! From candidates' scores to preferences.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use polars::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metrics::{Better, Metric};
use crate::tables::{CandidateRow, PreferenceRow};

const METRIC_FILE: &str = "metric.json";

/// Records which metric judged, with its options, so that the tuned model is evaluated by the same one.
pub fn save_metric(folder: &Path, metric: &Metric) -> Result<()> {
    Ok(std::fs::write(folder.join(METRIC_FILE), serde_json::to_vec_pretty(metric)?)?)
}

/// `None` if no built-in metric judged.
pub fn load_metric(folder: &Path) -> Result<Option<Metric>> {
    let file = folder.join(METRIC_FILE);
    file.try_exists()?.then(|| Ok(serde_json::from_slice(&std::fs::read(file)?)?)).transpose()
}

/// Which candidates of a group are compared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pairing {
    /// The best against the worst.
    #[default]
    Extremes,
    /// Each against every other.
    All,
}

/// What decides between two forecasts: first the filters, and then the metric.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Each filter's name, and the values that pass it.
    pub filters: Vec<(String, RangeInclusive<f64>)>,
    pub metric: Option<(String, Better)>,
}

/// One forecast's values, in the shape of the rules. `None` is undefined.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub filters: Vec<Option<f64>>,
    pub metric: Option<f64>,
}

/// The metric or filter that decided a comparison, and the winner's and the loser's value of it.
type Reason<'a> = (&'a str, [Option<f64>; 2]);

impl Rules {
    /// An undefined value fails, since a forecast that blew up has one.
    pub fn passes(&self, filter: usize, standing: &Standing) -> bool {
        standing.filters[filter].is_some_and(|value| self.filters[filter].1.contains(&value))
    }

    fn first_failed(&self, standing: &Standing) -> Option<usize> {
        (0..self.filters.len()).find(|&filter| !self.passes(filter, standing))
    }

    /// Why `one` is better than `other`, if it is.
    pub fn beats(&self, one: &Standing, other: &Standing) -> Option<Reason<'_>> {
        match (self.first_failed(one), self.first_failed(other)) {
            (Some(_), _) => None,
            (None, Some(filter)) => Some((&self.filters[filter].0, [one.filters[filter], other.filters[filter]])),
            (None, None) => {
                let (name, _) = self.metric.as_ref()?;
                (self.cost(one)? < self.cost(other)?).then_some((name, [one.metric, other.metric]))
            }
        }
    }

    /// The metric, turned so that lower is better.
    fn cost(&self, standing: &Standing) -> Option<f64> {
        let value = standing.metric.filter(|value| !value.is_nan())?;
        Some(if self.metric.as_ref()?.1 == Better::Higher { -value } else { value })
    }

    /// The comparisons within each group of candidates. Those that the rules cannot decide are left out.
    pub fn preferences(
        &self,
        candidates: &[CandidateRow],
        standings: &[Standing],
        pairing: Pairing,
    ) -> Result<Vec<PreferenceRow>> {
        let compare = |winner: usize, loser: usize| {
            let (name, [winner_score, loser_score]) = self.beats(&standings[winner], &standings[loser])?;
            Some(PreferenceRow {
                window: candidates[winner].window,
                winner: Some(winner),
                loser: Some(loser),
                source: "metric".to_owned(),
                metric: Some(name.to_owned()),
                winner_score,
                loser_score,
                ..PreferenceRow::default()
            })
        };
        let mut preferences = Vec::new();
        for group in self.ranked(candidates, standings)?.chunk_by(|&a, &b| candidates[a].pair == candidates[b].pair) {
            match pairing {
                Pairing::Extremes => preferences.extend(group.iter().rev().find_map(|&worst| compare(group[0], worst))),
                Pairing::All => {
                    for (place, &winner) in group.iter().enumerate() {
                        preferences.extend(group[place + 1..].iter().filter_map(|&loser| compare(winner, loser)));
                    }
                }
            }
        }
        Ok(preferences)
    }

    /// The candidates' numbers, group by group and the best first.
    fn ranked(&self, candidates: &[CandidateRow], standings: &[Standing]) -> Result<Vec<usize>> {
        let table = df!(
            "candidate" => candidates.iter().map(|row| row.candidate as u64).collect::<Vec<_>>(),
            "pair" => candidates.iter().map(|row| row.pair as u64).collect::<Vec<_>>(),
            "fails" => standings.iter().map(|one| self.first_failed(one).is_some()).collect::<Vec<_>>(),
            "cost" => standings.iter().map(|one| self.cost(one)).collect::<Vec<_>>(),
        )?;
        let undefined_last = SortMultipleOptions::default().with_nulls_last(true);
        let ranked = table.sort(["pair", "fails", "cost", "candidate"], undefined_last)?;
        Ok(ranked.column("candidate")?.u64()?.into_no_null_iter().map(|candidate| candidate as usize).collect())
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The winners and losers among candidates that are given as their filter's value and their metric's.
    fn ranked(
        better: Option<Better>,
        pairing: Pairing,
        group: usize,
        values: &[(f64, Option<f64>)],
    ) -> Vec<(usize, usize)> {
        let rules = Rules { filters: vec![("f".into(), 0.0..=1.0)], metric: better.map(|better| ("m".into(), better)) };
        let row = |candidate| CandidateRow { candidate, pair: candidate / group, ..CandidateRow::default() };
        let candidates: Vec<_> = (0..values.len()).map(row).collect();
        let standings: Vec<_> =
            values.iter().map(|&(filter, metric)| Standing { filters: vec![Some(filter)], metric }).collect();
        let found = rules.preferences(&candidates, &standings, pairing).unwrap();
        found.iter().map(|row| (row.winner.unwrap(), row.loser.unwrap())).collect()
    }

    #[test]
    fn the_winner_follows_the_metrics_direction_and_ties_are_dropped() {
        let values = [Some(1.0), Some(2.0), Some(3.0), Some(3.0), None, Some(1.0), Some(5.0), Some(4.0)];
        for (better, expected) in [(Better::Lower, [(0, 1), (7, 6)]), (Better::Higher, [(1, 0), (6, 7)])] {
            assert_eq!(ranked(Some(better), Pairing::Extremes, 2, &values.map(|value| (0.5, value))), expected);
        }
    }

    #[test]
    fn a_group_gives_its_extremes_or_all_its_pairs() {
        let values = [Some(2.0), None, Some(3.0), Some(1.0)].map(|value| (0.5, value));
        assert_eq!(ranked(Some(Better::Lower), Pairing::Extremes, 4, &values), [(3, 2)]);
        assert_eq!(ranked(Some(Better::Lower), Pairing::All, 4, &values), [(3, 0), (3, 2), (0, 2)]);
    }

    #[test]
    fn a_filter_comes_before_the_metric_and_two_that_fail_are_not_compared() {
        let values = [(2.0, 1.0), (1.0, 9.0), (-1.0, 1.0), (f64::NAN, 2.0), (0.0, 2.0), (0.5, 1.0)];
        let values = values.map(|(filter, metric)| (filter, Some(metric)));
        assert_eq!(ranked(Some(Better::Lower), Pairing::Extremes, 2, &values), [(1, 0), (5, 4)]);
        assert_eq!(ranked(None, Pairing::Extremes, 2, &values), [(1, 0)]);
    }

    #[test]
    fn all_pairs_are_those_that_trying_each_finds_and_the_extremes_are_among_them() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        for size in 2..7 {
            let mut draw = |_| {
                let metric = random.random_bool(0.8).then_some(f64::from(random.random_range(0..4)));
                (random.random_range(0.0..1.4), metric)
            };
            let values: Vec<_> = (0..30 * size).map(&mut draw).collect();
            let wins = |&(a, b): &(usize, usize)| {
                let higher = values[a].1.zip(values[b].1).is_some_and(|(a, b)| a > b);
                a / size == b / size && values[a].0 <= 1.0 && (values[b].0 > 1.0 || higher)
            };
            let expected: Vec<_> =
                (0..values.len()).flat_map(|a| (0..values.len()).map(move |b| (a, b))).filter(wins).collect();
            let mut all = ranked(Some(Better::Higher), Pairing::All, size, &values);
            all.sort_unstable();
            assert_eq!(all, expected);
            let extremes = ranked(Some(Better::Higher), Pairing::Extremes, size, &values);
            assert_eq!(extremes.len(), all.chunk_by(|a, b| a.0 / size == b.0 / size).count());
            assert!(extremes.iter().all(|pair| all.contains(pair) && all.iter().all(|other| other.1 != pair.0)));
        }
    }
}
