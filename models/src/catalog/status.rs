//! The state of each model and version, as the repository index and the status page show it.

use std::collections::BTreeSet;

use jitney_config::Membership;

use super::{problem::Problem, state::Catalog};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub name: String,
    /// `None` if the status is that of the whole model.
    pub version: Option<i64>,
    pub state: State,
    /// Why its latest files or settings do not serve. Earlier ones may.
    pub problem: Option<Problem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Loading,
    Serving,
    /// It takes no new requests, and is finishing those that it has.
    Retiring,
    Failed,
    /// It is in a repository, and waits for a load call.
    Unloaded,
}

impl Catalog {
    pub fn statuses(&self) -> Vec<Status> {
        let status =
            |name: &String, version, state, problem| Status { name: name.clone(), version, state, problem };
        let mut all = Vec::new();
        for ((_, version), slot) in &self.slots {
            let problem = slot.failed.as_ref().map(|(_, error)| Problem::from(error));
            let state = match (&slot.serving, &problem) {
                (Some(_), _) => State::Serving,
                (None, Some(_)) => State::Failed,
                (None, None) => State::Loading,
            };
            all.extend(slot.names.iter().map(|name| status(name, Some(*version), state, problem.clone())));
        }
        for config in self.retiring.iter().map(|(_, loaded)| &loaded.config) {
            for name in &config.model_names {
                if !all.iter().any(|it| (&it.name, it.version) == (name, Some(config.version))) {
                    all.push(status(name, Some(config.version), State::Retiring, None));
                }
            }
        }
        let broken = self.broken.iter().filter(|it| !it.may_be_stray);
        all.extend(broken.map(|it| status(&it.name, None, State::Failed, Some(Problem::from(&it.error)))));
        all.extend(self.unloaded.iter().map(|name| status(name, None, State::Unloaded, None)));
        all.sort_by(|a, b| (&a.name, b.version).cmp(&(&b.name, a.version)));
        all
    }

    /// Whether every wanted model has a version that serves, and every version that has a share does. Without
    /// `is_strict`, one such model is enough.
    pub fn is_complete(&self, is_strict: bool) -> bool {
        let statuses = self.statuses();
        let names = |states: &[State]| -> BTreeSet<_> {
            statuses.iter().filter(|it| states.contains(&it.state)).map(|it| &it.name).collect()
        };
        let mut serving = names(&[State::Serving]);
        serving.retain(|name| !self.has_unserved_share(name));
        names(&[State::Loading, State::Failed]).is_subset(&serving) || (!is_strict && !serving.is_empty())
    }

    /// Whether this model serves from a repository, even if its folder has since been deleted.
    pub fn has_from_a_repository(&self, name: &str) -> bool {
        self.models()
            .iter()
            .any(|model| model.name() == name && model.config().membership == Membership::Repository)
    }

    /// The first failure of a model that the user named, which stops start-up.
    pub fn fatal_problem(&self) -> Option<String> {
        let failed = self.slots.values().filter_map(|slot| slot.failed.as_ref());
        let failed = failed.map(|(snapshot, error)| (snapshot.desired.queue.membership, error.to_string()));
        let mut all = self.broken.iter().map(|it| (it.membership, it.error.to_string())).chain(failed);
        all.find(|(membership, _)| *membership == Membership::Named).map(|(_, problem)| problem)
    }
}
