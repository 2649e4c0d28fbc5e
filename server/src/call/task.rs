//! Chooses the model for a task request.

use std::sync::Arc;

use jitney_config::Source;
use jitney_models::{Model, Task};
use jitney_protocol::envelope::BodyKind;

use crate::{
    base::failure::{Cause, Failure},
    state::{
        registry::{Registry, VersionSelector},
        served::ServedModel,
    },
};

/// What a request says about the model that it wants.
pub struct Wanted<'a> {
    /// The name and the version in its path, which are empty if it has none.
    pub in_path: (&'a str, &'a str),
    pub in_body: Option<&'a str>,
    /// `None` if its body does not show what task it is for.
    pub kind: Option<BodyKind>,
    pub route: &'a str,
    pub suits: fn(&Model) -> bool,
}

impl Wanted<'_> {
    /// The model that the path or the body names, or else the only one that suits. A model that is named, or that is
    /// the server's only one, is returned even if it does not suit, so that the refusal is counted under it.
    pub fn find(&self, registry: &Registry) -> Result<Arc<ServedModel>, Failure> {
        let (name, version) = match (self.in_path, self.in_body) {
            (("", _), None) => (self.only_model(registry)?, ""),
            (("", _), Some(name)) => (name, ""),
            (in_path, _) => in_path,
        };
        registry.find(served_name(registry, name), VersionSelector::of(version))
    }

    /// Fails if the body names another of the server's models than the path does. Any other name is a placeholder,
    /// which clients that demand a name must send.
    pub fn check_names(&self, registry: &Registry, chosen: &Model) -> Result<(), Failure> {
        match self.in_body.map(|name| served_name(registry, name)) {
            Some(other) if other != chosen.name() && registry.models.contains_key(other) => {
                Err(invalid(format!(
                    "the path names model `{}`, but `model` names `{other}`; name just one",
                    chosen.name()
                )))
            }
            _ => Ok(()),
        }
    }

    fn only_model<'r>(&self, registry: &'r Registry) -> Result<&'r str, Failure> {
        if !registry.has_tried_all {
            return Err(Failure::loading());
        }
        let mut suited: Vec<_> =
            registry.one_of_each().filter(|served| (self.suits)(&served.model)).collect();
        let fits = |served: &&Arc<ServedModel>| self.kind.is_none_or(|kind| fits(served.model.task(), kind));
        if suited.iter().any(fits) {
            suited.retain(fits);
        }
        match suited[..] {
            [only] => Ok(only.model.name()),
            [] => self.without_a_suited_model(registry),
            _ => {
                let names: Vec<_> = suited.iter().map(|served| served.model.name()).collect();
                Err(invalid(format!(
                    "the request has no `model`; choose one of {names:?}, or put /models/NAME before the route"
                )))
            }
        }
    }

    fn without_a_suited_model<'r>(&self, registry: &'r Registry) -> Result<&'r str, Failure> {
        let all: Vec<_> = registry.one_of_each().collect();
        if let [only] = all[..] {
            return Ok(only.model.name());
        }
        // A model that was meant for a task comes first, since its reason is the likeliest to help.
        let reason = |served: &&Arc<ServedModel>| {
            let model = &served.model;
            let what = model.task_summary().or_else(|| model.why_no_task())?;
            Some((
                model.task_summary().is_some(),
                model.task().is_none(),
                format!("; model `{}` {what}", model.name()),
            ))
        };
        let likeliest = all.iter().filter_map(reason).max().map(|(.., reason)| reason);
        Err(invalid(format!("no model here serves {}{}", self.route, likeliest.unwrap_or_default())))
    }
}

/// Whether a body of this kind is the usual one for the task. Among the models that a route suits, those come first.
fn fits(task: Option<Task>, kind: BodyKind) -> bool {
    match kind {
        BodyKind::Ranking => task == Some(Task::Rerank),
        BodyKind::Similarity => task == Some(Task::Embed),
        BodyKind::Items => matches!(task, Some(Task::Embed | Task::Classify)),
        BodyKind::TextOrPictures => fits(task, BodyKind::Items) || fits(task, BodyKind::Pictures),
        BodyKind::Pictures | BodyKind::Raw => task.is_some_and(Task::takes_pictures),
    }
}

/// A model from the hub also answers to its repository's `owner/repo`.
pub fn served_name<'a>(registry: &'a Registry, name: &'a str) -> &'a str {
    let has_repository = |served: &&Arc<ServedModel>| match &served.model.config().source {
        Source::Hub(hub) => name.split_once('/') == Some((&hub.owner, &hub.repo)),
        _ => false,
    };
    match registry.models.contains_key(name) {
        true => name,
        false => registry.all().find(has_repository).map_or(name, |served| served.model.name()),
    }
}

pub fn invalid(problem: impl Into<String>) -> Failure {
    Failure::new(Cause::Invalid, problem)
}
