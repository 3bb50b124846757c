//! Tables of evidence: what `evaluate` writes, and the scores that `rank` shares with it.

use super::row::table;

table! {
    /// A row per forecast, metric, lead and channel, with the sums and counts that add up to `metrics`.
    ScoreRow("scores") {
        /// The window that was forecast.
        window: i64,
        /// The window's split.
        split: String,
        /// The candidate, in `rank`'s table.
        candidate: Option<usize>,
        /// The model's stage or `persistence`, in `evaluate`'s table.
        model: Option<String>,
        /// The metric's name or label.
        metric: String,
        /// Frames ahead, from 1; null for all.
        lead: Option<usize>,
        /// The channel; null for all.
        channel: Option<String>,
        /// The metric for this window alone; null where it is undefined.
        value: Option<f64>,
        /// The sum of what is averaged: squared errors, SSIM at each position, or the window's spectral error.
        sum: Option<f64>,
        /// How many terms `sum` has.
        count: Option<usize>,
        /// The sum of the truth, for `nrmse_std`.
        truth_sum: Option<f64>,
        /// The sum of the truth's squares, for `nrmse_std`.
        truth_squares: Option<f64>,
        /// The sum of the squared errors of an ensemble's mean, for `spread_skill`, or of the fractions, for `fss`.
        squared_error: Option<f64>,
        /// Cells where an event was forecast and happened.
        hits: Option<usize>,
        /// Cells where an event happened and was not forecast.
        misses: Option<usize>,
        /// Cells where an event was forecast and did not happen.
        false_alarms: Option<usize>,
        /// Cells with no event in either.
        correct_negatives: Option<usize>,
        /// The independent unit that intervals resample, within the split: a trajectory or a block of time.
        block: Option<usize>,
    }
}

table! {
    /// A row per model, split, metric, lead and channel, in physical units.
    MetricRow("metrics") {
        /// The model's stage, or `persistence`.
        model: String,
        /// The split that was scored.
        split: String,
        /// The metric's name or label. A threshold follows `@`.
        metric: String,
        /// The metric's options, as JSON.
        options: String,
        /// Frames ahead, from 1; null for all.
        lead: Option<usize>,
        /// The channel; null for all.
        channel: Option<String>,
        /// The value over all windows; null where it is undefined.
        value: Option<f64>,
        /// The lower end of its 95% interval; null with fewer than two blocks.
        low: Option<f64>,
        /// The upper end.
        high: Option<f64>,
        /// How many windows were scored.
        n: usize,
        /// For how many of them the metric is undefined.
        undefined: usize,
        /// `lower` or `higher`: which is better. Null for a companion figure such as bias.
        better: Option<String>,
    }
}

table! {
    /// A row per pair of models, split and metric, over all leads and channels.
    ComparisonRow("comparisons") {
        /// The model's stage.
        model: String,
        /// What it is compared with: another model or `persistence`.
        reference: String,
        /// The split that was scored.
        split: String,
        /// The metric's name or label.
        metric: String,
        /// The model's value less the reference's, on the same windows.
        difference: Option<f64>,
        /// The lower end of the paired difference's 95% interval; null with fewer than two blocks.
        low: Option<f64>,
        /// The upper end.
        high: Option<f64>,
        /// How many independent units were resampled.
        blocks: usize,
    }
}

table! {
    /// A row per tuned model and held-out split: whether the tuning helped.
    VerdictRow("verdicts") {
        /// The tuned model's stage.
        model: String,
        /// Its control: the same base, trained on with MSE alone. Null if there is none.
        control: Option<String>,
        /// The split that was scored.
        split: String,
        /// The metric that it was tuned for.
        metric: Option<String>,
        /// `better`, `worse`, `inconclusive` (the interval holds zero, or there is none), or `none` (no fair control).
        outcome: String,
        /// The verdict in words, with its figures; or why there is none.
        statement: String,
        /// The tuned model's value as a multiple of the control's.
        ratio: Option<f64>,
        /// Its MSE as a multiple of the control's.
        mse_ratio: Option<f64>,
        /// The best fixed transform of the same base for the same metric, if one was evaluated.
        yardstick: Option<String>,
    }
}

table! {
    /// A row per model that was evaluated.
    ModelRow("models") {
        /// The model's stage.
        model: String,
        /// Its backbone.
        architecture: String,
        /// How many weights it has.
        parameters: usize,
        /// How its last stage trained it: `pretrain`, `dpo` or `ppo`, with the method's form in brackets.
        method: String,
        /// That stage's steps.
        steps: usize,
        /// That stage's batch size.
        batch: usize,
        /// The evaluated model that it went on from, if any.
        parent: Option<String>,
        /// Whether the data that it was scored on came from `simulate`.
        simulated: bool,
    }
}

table! {
    /// Energy spectra, averaged over a split's windows and summed over channels.
    SpectrumRow("spectra") {
        /// The model's stage, `persistence` or `truth`.
        model: String,
        /// The split that was scored.
        split: String,
        /// Waves across the domain.
        wavenumber: usize,
        /// The energy at that wavenumber.
        energy: f64,
        /// Which spectrum this is, in words.
        definition: String,
    }
}

table! {
    /// Forecasts of a few evenly spaced windows, thinned for plotting. A 3D grid shows its middle level.
    ExampleRow("examples") {
        /// The model's stage, `persistence` or `truth`.
        model: String,
        /// The window's split.
        split: String,
        /// The window.
        window: i64,
        /// Frames ahead, from 1.
        lead: usize,
        /// The channel.
        channel: String,
        /// Its units, where they are known.
        units: Option<String>,
        /// Rows and columns of `values`, or the length of a line.
        shape: Vec<usize>,
        /// The domain's length along each of those axes.
        extent: Vec<f64>,
        /// Whether the first row is the lowest, as where the data gives rising coordinates; else it is the top one.
        upward: bool,
        /// Physical values, row by row; NaN where missing.
        values: Vec<f32>,
    }
}

table! {
    /// A row per model, split and level of white noise added to the history.
    RobustnessRow("robustness") {
        /// The model's stage, or `persistence`.
        model: String,
        /// The split that was scored.
        split: String,
        /// The noise's standard deviation, in normalised units.
        noise: f64,
        /// The mean squared error, in physical units.
        mse: Option<f64>,
    }
}
