use jitney_batcher::SetupError;
use jitney_config::{ConfigError, QueueConfig};

/// Why a model cannot serve. Each message ends with what to do.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot load model `{name}` from {from}: {problem}")]
    Model { name: String, from: String, problem: String },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Batcher(#[from] SetupError),
}

impl LoadError {
    pub(crate) fn model(config: &QueueConfig, problem: String) -> Self {
        Self::Model { name: config.model_names[0].clone(), from: config.source.to_string(), problem }
    }
}
