//! The models and settings as they were written, before precedence is applied and folders are searched.

use crate::{
    settings::Layer,
    spec::{Membership, Source},
    value::Origin,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct RawConfig {
    pub server: Layer,
    pub batching: Vec<BatchingSection>,
    /// These come from TF Serving's file, and every section overrides them.
    pub batching_parameters: Layer,
    pub models: Vec<ModelEntry>,
    pub model_list: ModelList,
    pub warnings: Vec<String>,
}

/// What TF Serving's `--model_config_file` held. With that flag, a server may have no models.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum ModelList {
    #[default]
    NotGiven,
    /// The file has no `model_config_list` at all.
    Blank(Origin),
    Present,
}

#[derive(Debug, Clone)]
pub(crate) struct BatchingSection {
    pub shared_name: String,
    pub settings: Layer,
    pub origin: Origin,
}

#[derive(Debug, Clone)]
pub(crate) struct ModelEntry {
    /// Empty for a repository.
    pub name: String,
    pub source: Source,
    pub kind: SourceKind,
    pub settings: Layer,
    pub origin: Origin,
}

/// What an entry's source holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SourceKind {
    File,
    /// A folder of one model's numbered versions.
    Versions(Membership),
    /// A folder of such folders.
    Repository,
    /// Nothing that can be served, for this reason.
    Refused(String),
}
