//! The models as requests find them: a snapshot of the catalog that is replaced whole.

use std::{collections::BTreeMap, sync::Arc};

use jitney_batcher::Pool;
use jitney_config::Labels;
use jitney_models::{State, Status};

use crate::{
    base::failure::{Cause, Failure},
    state::served::ServedModel,
};

#[derive(Default)]
pub struct Registry {
    pub models: BTreeMap<String, BTreeMap<i64, Arc<ServedModel>>>,
    pub labels: BTreeMap<String, Labels>,
    pub statuses: Vec<Status>,
    pub pools: Vec<Arc<Pool>>,
    /// False during start-up, when a model that is missing here may still be loaded.
    pub has_tried_all: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionSelector<'a> {
    Latest,
    Number(i64),
    Label(&'a str),
    /// A version that is not a number, so no model has it.
    Malformed(&'a str),
}

impl<'a> VersionSelector<'a> {
    /// An empty `version` is the latest.
    pub fn of(version: &'a str) -> Self {
        if version.is_empty() {
            Self::Latest
        } else {
            version.parse().map_or(Self::Malformed(version), Self::Number)
        }
    }
}

impl Registry {
    /// By name, and then by version.
    pub fn all(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.models.values().flat_map(BTreeMap::values)
    }

    /// Each model's latest version.
    pub fn latest(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.models.values().filter_map(|versions| versions.values().next_back())
    }

    /// The versions that serve, in ascending order.
    pub fn versions_of(&self, name: &str) -> Vec<i64> {
        self.models.get(name).into_iter().flat_map(BTreeMap::keys).copied().collect()
    }

    pub fn find(&self, name: &str, selector: VersionSelector<'_>) -> Result<Arc<ServedModel>, Failure> {
        let found = match (self.models.get(name), self.number(name, selector)?) {
            (None, _) => None,
            (Some(versions), None) => versions.values().next_back(),
            (Some(versions), Some(version)) => versions.get(&version),
        };
        if let Some(served) = found {
            return Ok(served.clone());
        }
        let statuses = self.statuses_of(name, selector)?;
        Err(match statuses.iter().find(|it| matches!(it.state, State::Loading | State::Failed)) {
            Some(Status { problem: Some(problem), .. }) => Failure::new(
                Cause::Unavailable,
                format!("model `{name}` is not ready: {}", problem.for_callers()),
            ),
            Some(_) => Failure::new(Cause::Unavailable, format!("model `{name}` is loading; retry shortly")),
            None => unknown(name, "is not loaded"),
        })
    }

    /// The result is never empty.
    pub fn statuses_of(&self, name: &str, selector: VersionSelector<'_>) -> Result<Vec<&Status>, Failure> {
        let version = self.number(name, selector)?;
        let own = self.statuses.iter().filter(|it| it.name == name);
        let chosen: Vec<_> = own.filter(|it| version.is_none() || it.version == version).collect();
        if chosen.is_empty() { Err(self.missing(name, version.unwrap_or_default())) } else { Ok(chosen) }
    }

    /// `None` for the latest.
    fn number(&self, name: &str, selector: VersionSelector<'_>) -> Result<Option<i64>, Failure> {
        match selector {
            VersionSelector::Latest => Ok(None),
            VersionSelector::Number(version) => Ok(Some(version)),
            VersionSelector::Malformed(text) => Err(self.missing(name, text)),
            VersionSelector::Label(label) => {
                let labels = self.labels.get(name).ok_or_else(|| self.missing(name, label))?;
                let known = || labels.keys().collect::<Vec<_>>();
                let problem =
                    || format!("unknown version label `{label:.200}`; `version_labels` has {:?}", known());
                labels.get(label).copied().map(Some).ok_or_else(|| Failure::new(Cause::Invalid, problem()))
            }
        }
    }

    fn missing(&self, name: &str, version: impl ToString) -> Failure {
        let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
        match self.models.get(name) {
            _ if !self.has_tried_all => Failure::loading(),
            Some(versions) => {
                let versions = list(versions.keys().map(i64::to_string).collect());
                unknown(name, &format!("version {:.40} is not found; it has {versions}", version.to_string()))
            }
            None => {
                let names = list(self.models.keys().map(|name| format!("'{name}'")).collect());
                unknown(name, &format!("is not found; this server has {names}"))
            }
        }
    }
}

/// Triton's examples check for these first words.
pub fn unknown(name: &str, detail: &str) -> Failure {
    Failure::new(Cause::NotFound, format!("Request for unknown model: '{name:.200}' {detail}"))
}
