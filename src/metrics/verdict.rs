//! Says whether tuning helped. A gain counts only against a fair control, with its interval and its cost in MSE.

use crate::tables::{ComparisonRow, MetricRow, VerdictRow};

pub enum Control<'a> {
    Fair(&'a str),
    /// There is no fair control, for this reason.
    Lacking(String),
}

/// A tuned model, and what it is to be judged against.
pub struct Contest<'a> {
    pub model: &'a str,
    pub control: Control<'a>,
    /// The best fixed transform of its base.
    pub yardstick: Option<&'a str>,
    /// The label of the metric that it was tuned for, if anything can measure that.
    pub metric: Option<String>,
    /// A sentence on what that metric is worth.
    pub caveat: Option<String>,
    /// The label of the mean squared error.
    pub mse: String,
}

impl Contest<'_> {
    /// From one split's rows.
    pub fn verdict(&self, split: &str, metrics: &[MetricRow], comparisons: &[ComparisonRow]) -> VerdictRow {
        let Self { model, metric, .. } = self;
        let unjudged = |reason: &str| VerdictRow {
            model: (*model).to_owned(),
            split: split.to_owned(),
            metric: metric.clone(),
            outcome: "none".to_owned(),
            statement: format!("No verdict on {model}: {reason}."),
            ..VerdictRow::default()
        };
        let Some(metric) = metric else {
            return unjudged(
                "no built-in metric ranked for it, and it has no scorer of distances to stand in for its judge",
            );
        };
        let control = match &self.control {
            Control::Fair(control) => *control,
            Control::Lacking(reason) => return unjudged(reason),
        };
        let whole = |model: &str, metric: &str| {
            metrics
                .iter()
                .find(|row| row.model == model && row.metric == metric && row.lead.is_none() && row.channel.is_none())
        };
        let values = |other: &str, metric: &str| Some((whole(model, metric)?.value?, whole(other, metric)?.value?));
        let paired = |other: &str| {
            comparisons.iter().find(|row| row.model == *model && row.reference == other && row.metric == *metric)
        };
        let higher_is_better = whole(model, metric).is_some_and(|row| row.better.as_deref() == Some("higher"));
        let judge = |paired: &ComparisonRow| match paired.low.zip(paired.high) {
            Some((low, high)) if low > 0.0 || high < 0.0 => match (low > 0.0) == higher_is_better {
                true => ("better", "is better than"),
                false => ("worse", "is worse than"),
            },
            _ => ("inconclusive", "cannot be told from"),
        };
        let beside = self.yardstick.and_then(|fixed| {
            let (claim, value) = (judge(paired(fixed)?).1, figure(values(fixed, metric)?.1));
            Some(format!(" It {claim} {fixed}, a mere rescaling of the base's forecasts, which gets {value}."))
        });
        let (Some((own, other)), Some(paired)) = (values(control, metric), paired(control)) else {
            return unjudged(&format!("{metric} is undefined on {split}"));
        };

        let ((outcome, claim), interval) = (judge(paired), paired.low.zip(paired.high));
        let interval = interval.map_or("too little data for an interval".to_owned(), |(low, high)| {
            format!("95% interval {} to {}, from {} blocks", figure(low), figure(high), paired.blocks)
        });
        let ratio = |(own, other): (f64, f64)| Some(own / other).filter(|ratio| ratio.is_finite());
        let mse_ratio = values(control, &self.mse).and_then(ratio);
        let cost = mse_ratio.map_or(String::new(), |ratio| {
            format!(", for {} times its MSE", if ratio < 0.1 { figure(ratio) } else { format!("{ratio:.3}") })
        });
        let (difference, ours, theirs) = (figure(own - other), figure(own), figure(other));
        VerdictRow {
            control: Some(control.to_owned()),
            outcome: outcome.to_owned(),
            statement: format!(
                "On {split}, {model} {claim} {control}: {metric} {ours} against {theirs} (difference {difference}; {interval}){cost}."
            ) + &beside.unwrap_or_default()
                + &self.caveat.as_ref().map_or(String::new(), |caveat| format!(" {caveat}")),
            yardstick: self.yardstick.map(str::to_owned),
            ratio: ratio((own, other)),
            mse_ratio,
            ..unjudged("")
        }
    }
}

/// To three significant digits.
pub fn figure(value: f64) -> String {
    match value.abs().log10().floor() {
        digits @ -4.0..6.0 => format!("{value:.*}", (2.0 - digits).max(0.0) as usize),
        _ if value == 0.0 => "0".to_owned(),
        _ => format!("{value:.2e}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(better: &str, interval: Option<(f64, f64)>) -> VerdictRow {
        let row = |(model, metric, value): (&str, &str, f64)| MetricRow {
            model: model.into(),
            metric: metric.into(),
            value: Some(value),
            better: Some(better.into()),
            ..MetricRow::default()
        };
        let metrics = [("t", "m", 30.0), ("c", "m", 60.0), ("t", "mse", 0.0021), ("c", "mse", 0.002)].map(row);
        let (low, high) = interval.unzip();
        let (model, reference, metric) = ("t".into(), "c".into(), "m".into());
        let paired = ComparisonRow { model, reference, metric, low, high, blocks: 3, ..ComparisonRow::default() };
        let contest = Contest {
            model: "t",
            control: Control::Fair("c"),
            yardstick: None,
            metric: Some("m".into()),
            caveat: None,
            mse: "mse".into(),
        };
        contest.verdict("test", &metrics, &[paired])
    }

    #[test]
    fn a_gain_needs_an_interval_on_the_right_side_of_zero() {
        assert_eq!(
            verdict("lower", Some((-41.26, -18.74))).statement,
            "On test, t is better than c: m 30.0 against 60.0 (difference -30.0; 95% interval -41.3 to -18.7, from 3 \
             blocks), for 1.050 times its MSE."
        );
        assert_eq!(verdict("higher", Some((-41.0, -19.0))).outcome, "worse");
        assert_eq!(verdict("lower", Some((-61.0, 1.0))).outcome, "inconclusive");
        assert_eq!(verdict("lower", None).outcome, "inconclusive");
    }
}
