//! The list of metrics, as a pipeline file names them, and a set of them made ready for one grid.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::learnt::{Distance, Learnt};
use super::sequence::Sequence;
use super::spectrum::SpectrumOptions;
use super::tally::{Better, Formula, Reading, Slice, Tally, slices};
use super::vision::Vision;
use super::{
    bounds, conservation, contingency, divergence, ensemble, fss, kinetic_energy, perceptual, planewise, pointwise,
    psnr, rel_l2, shift, spectral_error, ssim, tke,
};
use crate::fields::{Channel, Geometry};
use crate::tables::ScoreRow;

/// The axes that a velocity's components point along, in the order in which `variables` lists them.
const COMPONENTS: [&str; 3] = ["x", "y", "z"];

macro_rules! named {
    ($($(#[$about:meta])* $name:ident($options:ty),)*) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "name", rename_all = "snake_case")]
        enum Named {
            $($(#[$about])* $name($options),)*
        }

        impl Named {
            fn definition(&self) -> &dyn Definition {
                match self {
                    $(Self::$name(options) => options,)*
                }
            }
        }
    };
}

named! {
    /// Mean squared error.
    Mse(pointwise::Mse),
    /// Root mean squared error.
    Rmse(pointwise::Rmse),
    /// Mean absolute error.
    Mae(pointwise::Mae),
    /// Root mean squared error over the truth's standard deviation.
    NrmseStd(pointwise::NrmseStd),
    /// The norm of the error over that of the truth, averaged over forecasts.
    RelL2(rel_l2::RelL2),
    /// The root mean squared error of each plane, averaged.
    RmsePdebench(planewise::RmsePdebench),
    /// The same over the root mean square of the plane's truth.
    NrmsePdebench(planewise::NrmsePdebench),
    /// The same over the standard deviation of the plane's truth, as The Well reports.
    Vrmse(planewise::Vrmse),
    /// Peak signal-to-noise ratio.
    Psnr(psnr::Psnr),
    /// Structural similarity.
    Ssim(ssim::Ssim),
    /// The distance between a frozen pretrained vision network's descriptions of forecast and truth.
    Perceptual(perceptual::Perceptual),
    /// Critical success index, beside bias and the false alarm ratio.
    Csi(contingency::Csi),
    /// The same, with SEVIR's six thresholds by default.
    CsiMean(contingency::CsiMean),
    /// Probability of detection.
    Pod(contingency::Pod),
    /// Heidke skill score.
    Hss(contingency::Hss),
    /// The critical success index, beside every other score of its table.
    Contingency(contingency::Contingency),
    /// Fractions skill score.
    Fss(fss::Fss),
    /// Mean absolute percentage error of the energy spectrum.
    SpectrumMape(spectral_error::SpectrumMape),
    /// Root mean square of the energy spectrum's error in decibels.
    LogSpectralDistance(spectral_error::LogSpectralDistance),
    /// The root mean squared error of the map of turbulent kinetic energy.
    Tke(tke::Tke),
    /// The mean absolute percentage error of that map's spectrum, as TF-Net takes it.
    TkeSpectrumTfnet(tke::TkeSpectrumTfnet),
    /// The mean size of the velocity's divergence, beside the truth's.
    Divergence(divergence::Divergence),
    /// The relative error of the mean kinetic energy.
    KineticEnergy(kinetic_energy::KineticEnergy),
    /// The error of each variable's spatial mean, in standard deviations.
    Conservation(conservation::Conservation),
    /// The share of cells outside given or declared bounds.
    Bounds(bounds::OutOfBounds),
    /// Continuous ranked probability score of an ensemble.
    Crps(ensemble::Crps),
    /// An ensemble's spread over its error, beside each of the two.
    SpreadSkill(ensemble::SpreadSkill),
    /// An ensemble's calibration error.
    RegressionEce(ensemble::RegressionEce),
    /// How well the variance and the residual tell each further split from `test`.
    Auroc(shift::Auroc),
    #[serde(skip_deserializing)]
    #[schemars(skip)]
    ScorerDistance(Learnt),
}

/// From a forecast and its truth, which lack the same cells, to a breakdown for each of the metric's parts.
pub(super) type Measure = Box<dyn Fn(&Sequence, &Sequence) -> Vec<Vec<Tally>> + Send + Sync>;

/// A metric's options.
pub(super) trait Definition {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// What it reports, starting with the figure that is called `label`.
    fn readings(&self, label: &str) -> Vec<Reading>;

    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<Measure>;

    /// Whether its breakdowns have a tally for this slice.
    fn has(&self, _: Slice) -> bool {
        true
    }

    /// Whether it covers a velocity alone, each of whose channels then says which axis it points along.
    fn of_velocity(&self) -> bool {
        false
    }

    fn spectrum(&self) -> Option<&SpectrumOptions> {
        None
    }

    fn needs_members(&self) -> bool {
        false
    }
}

/// A metric and its options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Metric {
    #[serde(flatten)]
    named: Named,
    /// Its name in the tables. A metric that is used twice needs one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    /// The variables that it covers; by default all that are forecast, or for a metric of the velocity, the vector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variables: Option<Vec<String>>,
}

impl Metric {
    pub fn mse() -> Self {
        Self { named: Named::Mse(pointwise::Mse {}), label: None, variables: None }
    }

    pub fn nrmse_std() -> Self {
        Self { named: Named::NrmseStd(pointwise::NrmseStd {}), label: None, variables: None }
    }

    /// `scorer` is a digest that tells one scorer from another.
    pub fn learnt(scorer: String, distance: Arc<Distance>) -> Self {
        Self { named: Named::ScorerDistance(Learnt { scorer, distance }), label: None, variables: None }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.variables.as_ref().is_none_or(|names| !names.is_empty()), "`variables` must list at least one");
        self.named.definition().check()
    }

    /// Refuses a list in which two figures would have one name.
    pub fn check_all(metrics: &[Self]) -> Result<()> {
        let mut names = std::collections::HashSet::new();
        for metric in metrics {
            metric.check()?;
            for Reading { name, .. } in metric.readings() {
                ensure!(names.insert(name.clone()), "`{name}` is listed twice: give one of them a `label`");
            }
        }
        Ok(())
    }

    pub fn name(&self) -> String {
        serde_json::json!(self.named)["name"].as_str().unwrap_or_default().to_owned()
    }

    pub fn label(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.name())
    }

    /// The label of this metric in a list, to which it is added if the list lacks it.
    pub fn label_among(self, metrics: &mut Vec<Self>) -> String {
        if let Some(listed) =
            metrics.iter().find(|listed| listed.named == self.named && listed.variables == self.variables)
        {
            return listed.label();
        }
        let label = self.label();
        metrics.push(self);
        // The list may use the name for other options.
        for number in 2.. {
            if Self::check_all(metrics).is_ok() {
                break;
            }
            metrics.last_mut().into_iter().for_each(|added| added.label = Some(format!("{label}_{number}")));
        }
        metrics[metrics.len() - 1].label()
    }

    pub fn better(&self) -> Better {
        self.readings()[0].better.unwrap_or(Better::Lower)
    }

    /// Whether it scores an ensemble.
    pub fn needs_members(&self) -> bool {
        self.named.definition().needs_members()
    }

    /// Refuses a metric that cannot say which of two forecasts is the better.
    pub fn check_ranks(&self) -> Result<()> {
        ensure!(self.readings()[0].better.is_some(), "`{}` has no better or worse direction", self.name());
        self.check()
    }

    /// Which spectrum it compares, if it compares one.
    pub fn spectrum(&self) -> Option<&SpectrumOptions> {
        self.named.definition().spectrum()
    }

    /// The SHA-256 of the weights that it needs, if it scores by a network.
    pub fn weights(&self) -> Option<&str> {
        if let Named::Perceptual(perceptual) = &self.named { Some(&perceptual.sha256) } else { None }
    }

    /// A metric that has [`Self::weights`], with its network and the digest of that.
    pub fn with_network(&self, sha256: &str, vision: Vision) -> Self {
        let perceptual = perceptual::Perceptual { sha256: sha256.to_owned(), vision: Some(vision) };
        Self { named: Named::Perceptual(perceptual), ..self.clone() }
    }

    /// As JSON, with defaults filled in.
    pub(super) fn options(&self) -> String {
        let mut options = serde_json::json!(Self { label: None, ..self.clone() });
        if let Some(options) = options.as_object_mut() {
            options.retain(|key, value| !value.is_null() && (key != "name" || self.label.is_some()));
        }
        options.to_string()
    }

    pub(super) fn covers(&self, channel: &Channel) -> bool {
        let is_component = channel.along.as_deref().is_some_and(|axis| COMPONENTS.contains(&axis));
        let by_default = is_component || !self.named.definition().of_velocity();
        !channel.input_only && self.variables.as_ref().map_or(by_default, |names| names.contains(&channel.variable))
    }

    /// The channels that it covers, and its measure of them alone.
    fn measure(&self, geometry: &Geometry, channels: &[Channel]) -> Result<(Vec<usize>, Measure)> {
        self.variables.iter().try_for_each(|names| Channel::chosen(channels, names).map(drop))?;
        let covered: Vec<_> = (0..channels.len()).filter(|&index| self.covers(&channels[index])).collect();
        let mut own: Vec<_> = covered.iter().map(|&index| channels[index].clone()).collect();
        if self.named.definition().of_velocity() {
            self.orient(&mut own)?;
        }
        ensure!(!own.is_empty(), "none of its `variables` is among the windows' `targets`");
        Ok((covered, self.named.definition().measure(geometry, &own)?))
    }

    /// Refuses channels that are not one velocity, and gives scalars their axes.
    fn orient(&self, channels: &mut [Channel]) -> Result<()> {
        if let Some(vector) = channels.iter().find(|channel| channel.along.is_some()) {
            if let Some(other) = channels.iter().find(|channel| channel.variable != vector.variable) {
                bail!("`{}` and `{}` are not one velocity: name it in `variables`", vector.variable, other.variable);
            }
            return Ok(());
        }
        let listed = self.variables.as_ref();
        let listed =
            listed.context("no variable is a vector: list the velocity's x, y and z components in `variables`")?;
        ensure!(
            channels.len() <= 3,
            "a velocity has at most 3 components, and its `variables` have {}",
            channels.len()
        );
        let mut in_order: Vec<_> = channels.iter_mut().collect();
        in_order.sort_by_key(|channel| listed.iter().position(|name| *name == channel.variable));
        in_order.into_iter().zip(COMPONENTS).for_each(|(channel, axis)| channel.along = Some(axis.to_owned()));
        Ok(())
    }

    pub(super) fn readings(&self) -> Vec<Reading> {
        self.named.definition().readings(&self.label())
    }
}

/// Metrics, and the channels and leads that they break down by.
pub struct Panel {
    pub(super) metrics: Vec<(Metric, Vec<Reading>)>,
    pub(super) channels: Vec<Channel>,
    pub(super) leads: usize,
}

/// One forecast's tallies, by metric, part and slice.
pub type Scores = Vec<Vec<Vec<Tally>>>;

impl Panel {
    pub fn new(metrics: &[Metric], channels: &[Channel], leads: usize) -> Self {
        let metrics = metrics.iter().map(|metric| (metric.clone(), metric.readings())).collect();
        Self { metrics, channels: channels.to_vec(), leads }
    }

    pub fn judge(&self, geometry: &Geometry) -> Result<Judge> {
        let measure = |(metric, _): &(Metric, _)| {
            let measure = metric.measure(geometry, &self.channels);
            measure.with_context(|| format!("`{}` cannot score this data", metric.label()))
        };
        Ok(Judge { measures: self.metrics.iter().map(measure).collect::<Result<_>>()? })
    }

    /// The lead, from 1, and the channel of each of a metric's slices.
    pub(super) fn slices(&self, metric: &Metric) -> impl Iterator<Item = (Option<usize>, Option<String>)> {
        let covered: Vec<_> = self.channels.iter().filter(|channel| metric.covers(channel)).collect();
        slices(self.leads, covered.len())
            .filter(|&slice| metric.named.definition().has(slice))
            .map(move |(lead, channel)| (lead.map(|lead| lead + 1), channel.map(|index| covered[index].name.clone())))
    }

    /// Rows of `scores` for one forecast, the first metric's whole value first. `forecast` says which forecast it is.
    pub fn rows(&self, scores: &Scores, forecast: &ScoreRow) -> Vec<ScoreRow> {
        let mut rows = Vec::new();
        for ((metric, readings), parts) in self.metrics.iter().zip(scores) {
            // These two follow from the counts in the rows of the score that they stand beside.
            for reading in
                readings.iter().filter(|one| !matches!(one.formula, Formula::Bias | Formula::FalseAlarmRatio))
            {
                for (slice, (lead, channel)) in self.slices(metric).enumerate() {
                    let value = reading.value(|part| parts[part][slice]);
                    let mut row = ScoreRow { metric: reading.name.clone(), lead, channel, value, ..forecast.clone() };
                    if reading.parts.len() == 1 {
                        reading.formula.record(parts[reading.parts.start][slice], &mut row);
                    }
                    rows.push(row);
                }
            }
        }
        rows
    }
}

/// A panel made ready for one grid.
pub struct Judge {
    /// Each with the channels that it covers.
    measures: Vec<(Vec<usize>, Measure)>,
}

impl Judge {
    /// A cell that is missing on either side is left out of both.
    pub fn score(&self, forecast: &Sequence, truth: &Sequence) -> Scores {
        let (forecast, truth) = (forecast.missing_with(truth), truth.missing_with(forecast));
        self.measures.iter().map(|(covered, measure)| measure(&forecast.only(covered), &truth.only(covered))).collect()
    }
}
