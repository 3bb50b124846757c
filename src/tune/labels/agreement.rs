//! How far judges agree, on the pairs that both of them judged.

use std::collections::BTreeMap;

use super::{Label, Pick};
use crate::tables::AgreementRow;

/// The normal distribution's 97.5% quantile.
const Z: f64 = 1.959_963_984_540_054;

/// A row for each two judges who share a pair.
pub fn between(labels: &[Label]) -> Vec<AgreementRow> {
    let mut judges: BTreeMap<&str, BTreeMap<&str, Pick>> = BTreeMap::new();
    for label in labels {
        judges.entry(&label.judge).or_default().insert(&label.pair, label.pick);
    }
    let mut rows = Vec::new();
    for (place, (judge, own)) in judges.iter().enumerate() {
        for (other, theirs) in judges.iter().skip(place + 1) {
            let shared: Vec<_> = own.iter().filter_map(|(pair, &pick)| Some([pick, *theirs.get(pair)?])).collect();
            rows.extend((!shared.is_empty()).then(|| row(judge, other, &shared)));
        }
    }
    rows
}

fn row(judge: &str, other: &str, shared: &[[Pick; 2]]) -> AgreementRow {
    let count = |holds: &dyn Fn(&[Pick; 2]) -> bool| shared.iter().filter(|picks| holds(picks)).count();
    let decided = count(&|picks| !picks.contains(&Pick::Tie));
    let agreed = count(&|&[one, other]| one == other && one != Pick::Tie);
    let share = |count: usize| count as f64 / shared.len() as f64;
    let both = |pick: Pick| share(count(&|picks| picks[0] == pick)) * share(count(&|picks| picks[1] == pick));
    let (same, chance) = (share(count(&|[one, other]| one == other)), Pick::ALL.map(both).iter().sum::<f64>());
    let (low, high) = (decided > 0).then(|| wilson(agreed as f64, decided as f64)).unzip();
    AgreementRow {
        judge: judge.to_owned(),
        other: other.to_owned(),
        pairs: shared.len(),
        decided,
        agreement: (decided > 0).then(|| agreed as f64 / decided as f64),
        low,
        high,
        kappa: (chance < 1.0).then(|| (same - chance) / (1.0 - chance)),
    }
}

fn wilson(hits: f64, trials: f64) -> (f64, f64) {
    let (centre, reach) = (hits + Z * Z / 2.0, Z * (hits * (trials - hits) / trials + Z * Z / 4.0).sqrt());
    (((centre - reach) / (trials + Z * Z)).max(0.0), ((centre + reach) / (trials + Z * Z)).min(1.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Pick::{Left, Right, Tie};

    #[test]
    fn a_table_worked_by_hand_gives_its_kappa_and_ties_decide_nothing() {
        // They agree on 35 of 50, where chance gives 0.5·0.6 + 0.5·0.4 = 0.5, so κ = 0.2/0.5.
        let counts = [([Left, Left], 20), ([Left, Right], 5), ([Right, Left], 10), ([Right, Right], 15)];
        let picks: Vec<_> = counts.into_iter().flat_map(|(picks, count)| vec![picks; count]).collect();
        let label = |judge: &str, pair: usize, pick| Label { judge: judge.into(), pair: pair.to_string(), pick };
        let both = picks.iter().enumerate().flat_map(|(pair, [a, b])| [label("a", pair, *a), label("b", pair, *b)]);
        let labels: Vec<_> = both.chain([label("a", 50, Left), label("c", 51, Left), label("d", 51, Tie)]).collect();
        let [two, tied] = &between(&labels)[..] else { panic!("only two couples share a pair") };
        assert_eq!((two.pairs, two.decided, two.agreement), (50, 50, Some(0.7)));
        assert!((two.kappa.unwrap() - 0.4).abs() < 1e-12);
        // Each end of Wilson's interval is the share from which 0.7 lies Z standard errors away.
        for (end, sign) in [(two.low.unwrap(), 1.0), (two.high.unwrap(), -1.0)] {
            assert!(((0.7 - end) / (end * (1.0 - end) / 50.0).sqrt() - sign * Z).abs() < 1e-9);
        }
        assert_eq!((&*tied.judge, tied.pairs, tied.decided, tied.agreement), ("c", 1, 0, None));
    }
}
