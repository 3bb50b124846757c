//! What a saved model says of itself, in `model.json`: with its weights, all that is needed to use it.

use serde::{Deserialize, Serialize};

use crate::fields::Task;
use crate::models::Architecture;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub format: u32,
    /// `None` for an imported model.
    pub architecture: Option<Architecture>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Forecasts>,
    pub task: Task,
    /// Every stage of its training, the first one first.
    pub lineage: Vec<Training>,
}

/// What is known of another program's forecasts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Forecasts {
    pub digest: String,
    /// The order of their axes in its files, if not the usual one.
    pub axes: Option<Vec<String>>,
}

impl Card {
    /// The equation that it was last tuned by.
    pub fn equation(&self) -> Option<&serde_json::Value> {
        self.lineage.iter().rev().find_map(|training| training.equation.as_ref())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// On the mean squared error alone.
    Pretrain,
    Dpo,
    Ppo,
    Import,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pretrain => "pretrain",
            Self::Dpo => "dpo",
            Self::Ppo => "ppo",
            Self::Import => "import",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Training {
    pub method: Method,
    pub steps: usize,
    pub batch: usize,
    /// The digest of the weights that it went on from.
    pub from: Option<String>,
    /// The metric that it is to be judged by, as a pipeline file gives it.
    pub tuned_for: Option<serde_json::Value>,
    /// Which form of the method it was.
    pub form: Option<String>,
    /// The equation that it was tuned by, which can also guide its forecasts.
    pub equation: Option<serde_json::Value>,
}

impl Training {
    /// With nothing that is particular to a tuning method.
    pub fn new(method: Method, steps: usize, batch: usize, from: Option<String>) -> Self {
        Self { method, steps, batch, from, tuned_for: None, form: None, equation: None }
    }

    /// Whether this went on from the same weights as `tuned`, with the mean squared error alone.
    pub fn is_control_of(&self, tuned: &Self) -> bool {
        self.method == Method::Pretrain && self.form.is_none() && self.from.is_some() && self.from == tuned.from
    }

    /// Whether this is the best fixed output transform, which is a yardstick and no tuned model.
    pub fn is_fixed_transform(&self) -> bool {
        self.method == Method::Dpo && self.form.as_deref() == Some("transform")
    }

    /// How this had less training than `tuned`, if it had.
    pub fn shortfall(&self, tuned: &Self) -> Option<String> {
        let (windows, tuned_windows) = (self.steps * self.batch, tuned.steps * tuned.batch);
        if self.steps < tuned.steps {
            return Some(format!("had fewer steps, {} against {}", self.steps, tuned.steps));
        }
        (windows < tuned_windows).then(|| format!("saw fewer windows, {windows} against {tuned_windows}"))
    }
}
