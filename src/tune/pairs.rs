//! From candidates' scores to preferences.

use std::path::Path;

use anyhow::Result;
use polars::prelude::*;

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

/// The better and the worse of each pair. A pair that ties, or whose metric is undefined, says nothing and is left out.
pub fn preferences(
    candidates: &[CandidateRow],
    values: &[Option<f64>],
    metric: &str,
    better: Better,
) -> Result<Vec<PreferenceRow>> {
    let numbers = |of: fn(&CandidateRow) -> usize| candidates.iter().map(|row| of(row) as u64).collect::<Vec<_>>();
    let scored =
        df!("pair" => numbers(|row| row.pair), "candidate" => numbers(|row| row.candidate), "value" => values)?;
    let best_first = SortMultipleOptions::default().with_order_descending_multi([false, better == Better::Higher]);
    let ranked = scored
        .lazy()
        .filter(col("value").is_not_null())
        .sort(["pair", "value"], best_first)
        .group_by_stable(["pair"])
        .agg([
            col("candidate").first().alias("winner"),
            col("candidate").last().alias("loser"),
            col("value").first().neq(col("value").last()).alias("decided"),
        ])
        .filter(col("decided"))
        .collect()?;
    let preference = |(winner, loser): (u64, u64)| {
        let (winner, loser) = (winner as usize, loser as usize);
        PreferenceRow {
            window: candidates[winner].window,
            winner,
            loser,
            source: "metric".to_owned(),
            metric: Some(metric.to_owned()),
            winner_score: values[winner],
            loser_score: values[loser],
        }
    };
    let (winners, losers) = (ranked.column("winner")?.u64()?, ranked.column("loser")?.u64()?);
    Ok(winners.into_no_null_iter().zip(losers.into_no_null_iter()).map(preference).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_winner_follows_the_metrics_direction_and_ties_are_dropped() -> Result<()> {
        let values = [Some(1.0), Some(2.0), Some(3.0), Some(3.0), None, Some(1.0), Some(5.0), Some(4.0)];
        let row = |candidate| CandidateRow { candidate, pair: candidate / 2, ..CandidateRow::default() };
        let candidates: Vec<_> = (0..values.len()).map(row).collect();
        for (better, expected) in [(Better::Lower, [(0, 1), (7, 6)]), (Better::Higher, [(1, 0), (6, 7)])] {
            let found = preferences(&candidates, &values, "m", better)?;
            assert_eq!(found.iter().map(|row| (row.winner, row.loser)).collect::<Vec<_>>(), expected);
        }
        Ok(())
    }
}
