//! Tables that training and tuning write.

use super::row::table;

table! {
    /// A row per training step.
    HistoryRow("history") {
        /// The step, from 1.
        step: usize,
        /// The loss that was minimised, on this step's batch.
        loss: f64,
        /// The batch's mean squared error, in normalised units; null when fitting a scorer.
        mse: Option<f64>,
        /// The scorer's mean score of the batch, higher being better; null unless tuning.
        score: Option<f64>,
        /// The mean squared error on validation windows, in normalised units, on the steps where it was measured.
        validation: Option<f64>,
        /// The learning rate.
        learning_rate: f64,
        /// The gradient's norm before clipping.
        gradient_norm: f64,
    }
}

table! {
    /// A row per candidate forecast. Row `candidate` of `forecasts.arrow` holds its values.
    CandidateRow("candidates") {
        /// The candidate's number, from 0.
        candidate: usize,
        /// The window that it forecasts.
        window: i64,
        /// `gaussian`, `perlin` or `output`.
        perturbation: String,
        /// The perturbation's standard deviation. The two candidates of a pair have opposite signs.
        strength: f64,
        /// The seed that the perturbation was drawn from.
        seed: i64,
        /// Candidates with the same number here are compared with each other.
        pair: usize,
    }
}

table! {
    /// A row per comparison of two candidates. Ties are left out.
    PreferenceRow("preferences") {
        /// The window that both forecast.
        window: i64,
        /// The better candidate.
        winner: usize,
        /// The worse candidate.
        loser: usize,
        /// `metric` or `human`.
        source: String,
        /// The metric that judged.
        metric: Option<String>,
        /// The winner's value of that metric.
        winner_score: Option<f64>,
        /// The loser's value of that metric.
        loser_score: Option<f64>,
    }
}

table! {
    /// A row per distance that the scorer can weigh. Its score is minus the weighted sum of the distances.
    WeightRow("weights") {
        /// The distance's name.
        distance: String,
        /// `spectrum`, `events`, `mse` or `ssim`.
        family: String,
        /// What it measures, in words.
        meaning: String,
        /// Its weight; never negative.
        weight: f64,
        /// Its share of the weights, once each distance is scaled by how much it differs within pairs.
        share: f64,
    }
}

table! {
    /// A row per blend of the base's and the tuned weights that was tried against the MSE budget.
    BlendRow("blends") {
        /// 0 is the base model, 1 the fully tuned one.
        alpha: f64,
        /// The mean squared error on validation windows, as a multiple of the base's.
        mse_ratio: f64,
        /// The ranking metric on them, negated where lower is better.
        score: f64,
        /// Whether this is the blend that was saved.
        kept: bool,
    }
}
