//! The models as requests find them: a snapshot of the catalog that is replaced whole.

use std::{collections::BTreeMap, sync::Arc};

use jitney_batcher::Pool;
use jitney_config::{Labels, Traffic};
use jitney_models::{State, Status};

use crate::{
    base::failure::{Cause, Failure},
    state::served::ServedModel,
};

#[derive(Default)]
pub struct Registry {
    pub models: BTreeMap<String, BTreeMap<i64, Arc<ServedModel>>>,
    pub labels: BTreeMap<String, Labels>,
    /// For the models whose requests do not all go to the highest version.
    pub traffic: BTreeMap<String, Traffic>,
    pub statuses: Vec<Status>,
    pub pools: Vec<Arc<Pool>>,
    /// False during start-up, when a model that is missing here may still be loaded.
    pub has_tried_all: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionSelector<'a> {
    /// The highest version, or one that is drawn by the model's `traffic`.
    Latest,
    /// The highest version, or the one with the largest share.
    Main,
    Number(i64),
    /// In TF Serving's own place for a label, where an unknown one makes the request invalid.
    Label(&'a str),
    /// In the place of a number, where an unknown label is a version that is not found.
    Name(&'a str),
}

impl<'a> VersionSelector<'a> {
    /// `version` is a number, a label or empty.
    pub fn of(version: &'a str) -> Self {
        if version.is_empty() {
            Self::Latest
        } else {
            version.parse().map_or(Self::Name(version), Self::Number)
        }
    }

    /// For describing a model, which must not change from one call to the next.
    pub fn steady(self) -> Self {
        if self == Self::Latest { Self::Main } else { self }
    }
}

impl Registry {
    /// By name, and then by version.
    pub fn all(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.models.values().flat_map(BTreeMap::values)
    }

    /// One version that stands for each model: its main one, or the highest while that does not serve.
    pub fn one_of_each(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.models.iter().filter_map(|(name, versions)| {
            self.by_default(name, VersionSelector::Main).or(versions.values().next_back())
        })
    }

    /// A version's share, from 0 to 1, of the requests that name no version.
    pub fn share_of(&self, name: &str, version: i64) -> f64 {
        match (self.by_default(name, VersionSelector::Main), self.traffic.get(name)) {
            (None, _) => 0.0,
            (Some(main), None) => (main.model.version() == version).into(),
            (Some(_), Some(traffic)) => traffic.get(&version).copied().unwrap_or(0.0),
        }
    }

    pub fn labels_of(&self, name: &str, version: i64) -> Vec<&String> {
        let labels = self.labels.get(name).into_iter().flatten();
        labels.filter(|(_, labelled)| **labelled == version).map(|(label, _)| label).collect()
    }

    /// Returns `None` unless every version with a share serves, so that none gets another's share.
    fn by_default(&self, name: &str, selector: VersionSelector<'_>) -> Option<&Arc<ServedModel>> {
        let versions = self.models.get(name)?;
        let Some(traffic) = self.traffic.get(name) else { return versions.values().next_back() };
        if !traffic.keys().all(|version| versions.contains_key(version)) {
            return None;
        }
        let version = match selector {
            VersionSelector::Main => *traffic.iter().max_by(|a, b| a.1.total_cmp(b.1))?.0,
            _ => version_at(traffic, fastrand::f64())?,
        };
        versions.get(&version)
    }

    /// The versions that serve, in ascending order.
    pub fn versions_of(&self, name: &str) -> Vec<i64> {
        self.models.get(name).into_iter().flat_map(BTreeMap::keys).copied().collect()
    }

    pub fn find(&self, name: &str, selector: VersionSelector<'_>) -> Result<Arc<ServedModel>, Failure> {
        let found = match self.number(name, selector)? {
            None => self.by_default(name, selector),
            Some(version) => self.models.get(name).and_then(|versions| versions.get(&version)),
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

    /// `None` if no version is named.
    fn number(&self, name: &str, selector: VersionSelector<'_>) -> Result<Option<i64>, Failure> {
        match selector {
            VersionSelector::Latest | VersionSelector::Main => Ok(None),
            VersionSelector::Number(version) => Ok(Some(version)),
            VersionSelector::Name(label) => {
                let version = self.labels.get(name).and_then(|labels| labels.get(label));
                version.copied().map(Some).ok_or_else(|| self.missing(name, label))
            }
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
                let labels = self.labels.get(name).into_iter().flatten();
                let labels =
                    labels.filter(|(_, it)| versions.contains_key(it)).map(|(label, _)| label.clone());
                let versions = list(versions.keys().map(i64::to_string).chain(labels).collect());
                unknown(name, &format!("version {:.40} is not found; it has {versions}", version.to_string()))
            }
            None => {
                let names = list(self.models.keys().map(|name| format!("'{name}'")).collect());
                unknown(name, &format!("is not found; this server has {names}"))
            }
        }
    }
}

/// The version whose share covers `point`, which is from 0 to 1.
fn version_at(traffic: &Traffic, mut point: f64) -> Option<i64> {
    let covering = traffic.iter().find(|(_, share)| {
        point -= *share;
        point < 0.0
    });
    // Rounding may leave the shares a little short of 1.
    covering.or(traffic.last_key_value()).map(|(version, _)| *version)
}

/// Triton's examples check for these first words.
pub fn unknown(name: &str, detail: &str) -> Failure {
    Failure::new(Cause::NotFound, format!("Request for unknown model: '{name:.200}' {detail}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_covers_its_share() {
        let traffic = Traffic::from([(1, 0.75), (2, 0.125), (7, 0.124)]);
        for (point, version) in [(0.0, 1), (0.749, 1), (0.75, 2), (0.874, 2), (0.875, 7), (0.9999, 7)] {
            assert_eq!(version_at(&traffic, point), Some(version), "{point}");
        }
    }
}
