//! A pipeline as it was written: which models are its steps, and what it calls their tensors.

use std::collections::BTreeMap;

use toml::{Table, Value};

use crate::value::Origin;

/// The most steps that one request runs, counting those of the pipelines that are themselves steps.
pub const MOST_STEPS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PipelineConfig {
    /// There is at least one.
    pub steps: Vec<StepConfig>,
    /// With none, its outputs are those that a `config.pbtxt` declares, or else the tensors that no step takes.
    pub outputs: Vec<String>,
    /// Whether it is Triton's, whose steps use only the tensors that they map.
    pub is_ensemble: bool,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepConfig {
    pub model: String,
    /// `None` is the one that a request which names no version gets.
    pub version: Option<Version>,
    /// These two give the pipeline's name for a tensor, by the model's name for it.
    pub inputs: BTreeMap<String, String>,
    pub outputs: BTreeMap<String, String>,
    pub origin: Origin,
}

/// One version of a model, as another model names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Version {
    Number(i64),
    Label(String),
}

impl Version {
    /// `labels` are the model's. Returns `None` for a label that is not among them.
    pub fn number(&self, labels: Option<&BTreeMap<String, i64>>) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Label(label) => labels?.get(label).copied(),
        }
    }

    fn to_toml(&self) -> Value {
        match self {
            Self::Number(number) => (*number).into(),
            Self::Label(label) => label.clone().into(),
        }
    }
}

impl PipelineConfig {
    /// Its `[models.NAME]` section.
    pub fn to_toml(&self) -> Table {
        let mut section = Table::new();
        section.insert("steps".into(), Value::Array(self.steps.iter().map(StepConfig::to_toml).collect()));
        section.extend((!self.outputs.is_empty()).then(|| ("outputs".into(), self.outputs.clone().into())));
        section
    }
}

impl StepConfig {
    pub fn new(model: &str, origin: Origin) -> Self {
        Self { model: model.into(), version: None, inputs: BTreeMap::new(), outputs: BTreeMap::new(), origin }
    }

    fn to_toml(&self) -> Value {
        let mut step = Table::from_iter([("model".into(), self.model.clone().into())]);
        step.extend(self.version.as_ref().map(|version| ("version".into(), version.to_toml())));
        for (key, renames) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            step.extend((!renames.is_empty()).then(|| (key.into(), renames.clone().into())));
        }
        step.into()
    }
}
