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
        /// The scorer's mean score of the batch, or the weighted reward; higher is better. Null unless tuning.
        score: Option<f64>,
        /// For `ppo`: the root mean square residual on new inputs, in normalised units.
        consistency: Option<f64>,
        /// For `ppo`, if rewarded: the share of the power of noise on the input that reaches the forecast.
        robustness: Option<f64>,
        /// For `ppo`, if rewarded: the variance between dropout passes, in normalised units.
        uncertainty: Option<f64>,
        /// The mean squared error on validation windows, in normalised units, on the steps where it was measured.
        validation: Option<f64>,
        /// The learning rate.
        learning_rate: f64,
        /// The gradient's norm before clipping.
        gradient_norm: f64,
    }
}

table! {
    /// A row per forecast that another program made.
    ImportedRow("imported") {
        /// The window that it forecasts.
        window: i64,
        /// The number n of the file `forecasts-n.arrow` that holds it.
        shard: usize,
        /// Its row there.
        row: usize,
        /// A digest of the window's history and horizon.
        input: String,
    }
}

table! {
    /// A row per candidate forecast. Row `candidate` of `forecasts.arrow` holds its values.
    CandidateRow("candidates") {
        /// The candidate's number, from 0.
        candidate: usize,
        /// The window that it forecasts.
        window: i64,
        /// `output`, `gaussian`, `perlin`, `latent` or `codebook`.
        perturbation: String,
        /// The perturbation's standard deviation, with a sign; for `codebook`, how many codes further away it went.
        strength: f64,
        /// For `perlin`, the size of its features in cells.
        scale: Option<f64>,
        /// The seed that the perturbation was drawn from.
        seed: i64,
        /// Candidates with the same number here are compared with each other.
        pair: usize,
    }
}

table! {
    /// A row per comparison of two forecasts. Ties are left out.
    PreferenceRow("preferences") {
        /// The window that both forecast.
        window: i64,
        /// The better candidate; null for a person's choice, which keeps its own forecasts.
        winner: Option<usize>,
        /// The worse candidate; null for a person's choice.
        loser: Option<usize>,
        /// `metric` or `human`.
        source: String,
        /// The metric that judged.
        metric: Option<String>,
        /// The winner's value of that metric.
        winner_score: Option<f64>,
        /// The loser's value of that metric.
        loser_score: Option<f64>,
        /// The person who chose.
        judge: Option<String>,
        /// What they saw: the file `pairs/<pair>.pair`.
        pair: Option<String>,
        /// The side that they chose: `left` or `right`.
        chosen: Option<String>,
        /// How many times their choice counts, where it is mixed with a metric's. Null is once.
        weight: Option<usize>,
    }
}

table! {
    /// A row per two judges who saw the same pairs. A metric among them has its name in brackets.
    AgreementRow("agreement") {
        /// One judge.
        judge: String,
        /// The other.
        other: String,
        /// The pairs that both judged.
        pairs: usize,
        /// Those of them that neither called a tie.
        decided: usize,
        /// The share of those on which they chose the same side. Chance is a half.
        agreement: Option<f64>,
        /// The lower end of its 95% interval, by Wilson's method.
        low: Option<f64>,
        /// The upper end.
        high: Option<f64>,
        /// Cohen's kappa over left, right and tie: 0 is chance, and 1 full agreement.
        kappa: Option<f64>,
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
        /// The ranking metric on them, negated where lower is better; for `ppo`, the reward on new inputs.
        score: f64,
        /// Whether this is the blend that was saved.
        kept: bool,
    }
}

table! {
    /// How well the equation describes the validation windows and their forecasts.
    ResidualRow("residuals") {
        /// `truth`, `base` or `tuned`.
        source: String,
        /// The equation's name.
        equation: String,
        /// The median over windows of the root mean square residual, in normalised units.
        residual: f64,
    }
}

impl ResidualRow {
    /// Given the truth's row and the base's, says if the equation has nothing to teach about these windows.
    pub fn warning(&self, base: &Self) -> Option<String> {
        (self.residual >= base.residual).then(|| {
            format!(
                "The equation describes the data no better than the model already does: the truth's own residual is {:.2} \
                 times the base's. Expect no gain on data like the training data.",
                self.residual / base.residual
            )
        })
    }
}
