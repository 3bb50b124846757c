//! The frames of one forecast, or of its truth, as planes.

use std::borrow::Cow;

/// Physical values, `[leads, channels, cells]`. NaN is missing.
#[derive(Debug, Clone)]
pub struct Sequence {
    pub leads: usize,
    pub channels: usize,
    pub values: Vec<f32>,
    /// Of an ensemble; else empty.
    pub members: Vec<Self>,
    /// The mean square residual of the forecaster's equation, if it has one and it was asked for.
    pub residual: Option<f64>,
}

impl Sequence {
    pub fn new(leads: usize, channels: usize, values: Vec<f32>) -> Self {
        Self { leads, channels, values, members: Vec::new(), residual: None }
    }

    /// From `[cells, leads, channels]`.
    pub fn from_channels_last(values: &[f32], leads: usize, channels: usize) -> Self {
        let planes = leads * channels;
        let mut planar = Vec::with_capacity(values.len());
        for plane in 0..planes {
            planar.extend(values.chunks_exact(planes).map(|cell| cell[plane]));
        }
        Self::new(leads, channels, planar)
    }

    pub fn cells(&self) -> usize {
        self.values.len() / (self.leads * self.channels)
    }

    /// The plane of each lead and channel, the channel varying faster.
    pub fn planes(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.cells())
    }

    /// These of its channels, which are in order.
    pub fn only(&self, channels: &[usize]) -> Cow<'_, Self> {
        if channels.len() == self.channels {
            return Cow::Borrowed(self);
        }
        let kept = self.planes().enumerate().filter(|(plane, _)| channels.contains(&(plane % self.channels)));
        let values = kept.flat_map(|(_, values)| values).copied().collect();
        let members = self.members.iter().map(|member| member.only(channels).into_owned()).collect();
        Cow::Owned(Self { channels: channels.len(), values, members, ..*self })
    }

    /// The same, but also lacking the cells that `other` lacks.
    pub fn missing_with(&self, other: &Self) -> Cow<'_, Self> {
        let pairs = || self.values.iter().zip(&other.values);
        // A fold has no early exit, and so is vectorised.
        if !pairs().fold(false, |lacks, (own, other)| lacks | (other.is_nan() & !own.is_nan())) {
            return Cow::Borrowed(self);
        }
        let values = pairs().map(|(&own, other)| if other.is_nan() { f32::NAN } else { own }).collect();
        Cow::Owned(Self { values, members: self.members.clone(), ..*self })
    }

    /// One plane of each member. A forecast with no members is an ensemble of one.
    pub fn members_of(&self, plane: usize) -> Vec<&[f32]> {
        let (members, cells) =
            (if self.members.is_empty() { std::slice::from_ref(self) } else { &self.members }, self.cells());
        members.iter().map(|member| &member.values[plane * cells..][..cells]).collect()
    }
}
