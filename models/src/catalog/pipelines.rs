//! Joins each pipeline to its steps' models, and again whenever those change.
//!
//! # Invariants
//! - Every published pipeline fits the models that are published with it, and none is a step of itself.
//! - A pipeline that does not fit waits while one of its steps is loading, and otherwise fails. It serves again as soon
//!   as it fits.

use std::sync::Arc;

use jitney_config::{ConfigError, Labels, PipelineConfig, QueueConfig, StepConfig, Version};

use super::{
    observer::CatalogObserver,
    plan::Snapshot,
    state::{Catalog, Desired, Loading, Slot},
};
use crate::{
    LoadError, Model,
    load::pipeline,
    servable::{Loaded, describe_step},
};

type Key = (String, i64);

impl Slot {
    /// The settings that it should serve with, if it does not yet.
    fn pending(&self) -> Option<&Snapshot<Desired>> {
        self.loading.as_ref().map(|it| &it.snapshot).or(self.failed.as_ref().map(|(snapshot, _)| snapshot))
    }

    fn served(&self) -> Option<&Snapshot<Desired>> {
        self.serving.as_ref().map(|(snapshot, _)| snapshot)
    }

    fn problem(&self) -> Option<String> {
        self.failed.as_ref().map(|(_, error)| error.to_string())
    }
}

fn is_pipeline(snapshot: &&Snapshot<Desired>) -> bool {
    snapshot.desired.queue.pipeline().is_some()
}

impl Catalog {
    /// Returns whether any changed.
    pub(super) fn join_pipelines(&mut self, observer: &mut impl CatalogObserver) -> bool {
        let has_pipeline = |slot: &Slot| slot.pending().iter().chain(&slot.served()).any(is_pipeline);
        let slots = self.slots.iter().filter(|(_, slot)| has_pipeline(slot));
        let problems: Vec<_> = slots.map(|(key, slot)| (key.clone(), slot.problem())).collect();

        // A pipeline may be a step of one that came before it.
        let mut rounds = 0;
        while problems.iter().fold(false, |has_changed, (key, _)| self.join(key, observer) | has_changed) {
            rounds += 1;
        }
        for (key, before) in problems {
            let slot = &self.slots[&key];
            if let Some((snapshot, error)) = slot.failed.as_ref().filter(|_| slot.problem() != before) {
                observer.load_ended(&snapshot.desired.queue, Err(error));
            }
        }
        rounds > 0
    }

    /// Tries a slot's new settings, and failing that, those that serve. Returns whether anything changed.
    fn join(&mut self, key: &Key, observer: &mut impl CatalogObserver) -> bool {
        let mut has_changed = false;
        if let Some(snapshot) = self.slots[key].pending().filter(is_pipeline).cloned() {
            let queue = &snapshot.desired.queue;
            match self.models_of(queue).and_then(|models| pipeline::join(queue, &models, &self.directory)) {
                Ok(loaded) => {
                    tracing::info!("loaded `{}`, {}", key.0, loaded.config.source);
                    observer.load_ended(&loaded.config, Ok(()));
                    self.last_serial += 1;
                    let slot = self.slots.get_mut(key).expect("joining removes no slot");
                    (slot.loading, slot.failed, slot.load_number) = (None, None, self.last_serial);
                    self.replace(key, Some((snapshot, Arc::new(loaded))));
                    return true;
                }
                Err(error) => has_changed = self.put_off(key, snapshot, error),
            }
        }
        let serving = self.slots[key].serving.clone();
        let Some((snapshot, old)) = serving.filter(|(snapshot, _)| is_pipeline(&snapshot)) else {
            return has_changed;
        };
        let models = self.models_of(&old.config);
        if models.as_ref().is_ok_and(|models| old.is_joined_to(models)) {
            return has_changed;
        }
        match models.and_then(|models| pipeline::join(&old.config, &models, &self.directory)) {
            Ok(loaded) => self.replace(key, Some((snapshot, Arc::new(loaded)))),
            Err(error) => {
                self.replace(key, None);
                if self.slots[key].pending().is_none() {
                    self.put_off(key, snapshot, error);
                }
            }
        }
        true
    }

    fn replace(&mut self, key: &Key, serving: Option<(Snapshot<Desired>, Arc<Loaded>)>) {
        let slot = self.slots.get_mut(key).expect("joining removes no slot");
        let old = std::mem::replace(&mut slot.serving, serving);
        self.retiring.extend(old.map(|(snapshot, loaded)| (snapshot.desired.pool, loaded)));
    }

    /// Has a pipeline that does not fit wait for its steps, or fail. Returns whether that is news.
    fn put_off(&mut self, key: &Key, snapshot: Snapshot<Desired>, error: ConfigError) -> bool {
        let config = snapshot.desired.queue.pipeline().expect("it is a pipeline");
        let step_slots = || config.steps.iter().flat_map(|step| self.slots_that_count(step));
        let may_yet_fit =
            step_slots().any(|(_, slot)| is_on_its_way(slot)) && self.cycle(key, config).is_none();

        let slot = self.slots.get_mut(key).expect("joining removes no slot");
        let before = slot.problem().ok_or(slot.loading.is_some());
        (slot.loading, slot.failed) = if may_yet_fit {
            (Some(Loading::without_a_thread(snapshot)), None)
        } else {
            let problem = format!("in pipeline `{}`, {}", key.0, error.problem);
            (None, Some((snapshot, LoadError::Config(error.origin.error(problem)))))
        };
        slot.problem().ok_or(slot.loading.is_some()) != before
    }

    /// The model of each of a pipeline's steps.
    fn models_of(&self, queue: &QueueConfig) -> Result<Vec<Model>, ConfigError> {
        let config = queue.pipeline().expect("it is a pipeline");
        if let Some((at, names)) = self.cycle(&(queue.model_names[0].clone(), queue.version), config) {
            let within: String = names.iter().map(|name| format!(" has the step `{name}`, which")).collect();
            let problem =
                format!("{}{within} is this pipeline, so it would never end", describe_step(config, at));
            return Err(config.steps[at].origin.error(problem));
        }
        let model = |(at, step): (_, &StepConfig)| {
            let serving = self.slots_of(step).filter_map(|(_, slot)| slot.serving.as_ref());
            // Callers of the model see the signature of this same version.
            let share = |version: &i64| self.traffic.get(&step.model).and_then(|shares| shares.get(version));
            let rank = |loaded: &Loaded| {
                (share(&loaded.config.version).map(|it| it.to_bits()), loaded.config.version)
            };
            let main = serving.map(|(_, loaded)| loaded).max_by_key(|loaded| rank(loaded));
            let absent = || format!("{} {}", describe_step(config, at), self.why_absent(step, config));
            let loaded = main.ok_or_else(|| step.origin.error(absent()))?.clone();
            Ok(Model { name: step.model.clone(), loaded })
        };
        config.steps.iter().enumerate().map(model).collect()
    }

    /// The version that a step names, by its number or by a label.
    fn number_of(&self, step: &StepConfig) -> Option<i64> {
        step.version.as_ref()?.number(self.labels.get(&step.model))
    }

    /// The slots that serve a step's model, or are to.
    fn slots_of<'a>(&'a self, step: &'a StepConfig) -> impl Iterator<Item = (&'a Key, &'a Slot)> {
        let number = self.number_of(step);
        self.slots.iter().filter(move |((_, version), slot)| {
            let names = slot.serving.as_ref().map_or(&slot.names, |(_, loaded)| &loaded.config.model_names);
            names.contains(&step.model) && (step.version.is_none() || number == Some(*version))
        })
    }

    /// While a step's model serves, a pipeline that is yet to replace it has no say, since it may never fit.
    fn slots_that_count<'a>(&'a self, step: &'a StepConfig) -> impl Iterator<Item = (&'a Key, &'a Slot)> {
        let serves = self.slots_of(step).any(|(_, slot)| slot.serving.is_some());
        let is_new_pipeline =
            |slot: &Slot| slot.serving.is_none() && slot.pending().is_some_and(|it| is_pipeline(&it));
        self.slots_of(step).filter(move |(_, slot)| !(serves && is_new_pipeline(slot)))
    }

    /// The step that leads back to the pipeline in this slot, and the steps of other pipelines on the way from it.
    fn cycle<'a>(&'a self, own: &Key, config: &'a PipelineConfig) -> Option<(usize, Vec<&'a str>)> {
        let mut ways: Vec<_> = config.steps.iter().enumerate().map(|(at, it)| (at, Vec::new(), it)).collect();
        let mut seen = Vec::new();
        while let Some((at, names, step)) = ways.pop() {
            if self.slots_of(step).any(|(key, _)| key == own) {
                return Some((at, names));
            }
            for (key, slot) in self.slots_that_count(step) {
                let inner = slot.served().or(slot.pending()).and_then(|it| it.desired.queue.pipeline());
                if let Some(inner) = inner.filter(|_| !seen.contains(&key)) {
                    seen.push(key);
                    ways.extend(inner.steps.iter().map(|it| (at, [&names[..], &[&it.model]].concat(), it)));
                }
            }
        }
        None
    }

    /// Words that follow the name of a step whose model does not serve.
    fn why_absent(&self, step: &StepConfig, config: &PipelineConfig) -> String {
        let failed = self.slots_of(step).find_map(|(_, slot)| slot.problem());
        let broken = self.broken.iter().find(|it| it.name == step.model).map(|it| it.error.to_string());
        let own = self.slots.iter().filter(|(_, slot)| slot.names.contains(&step.model));
        let versions: Vec<_> = own.map(|((_, version), _)| *version).collect();
        match (failed.or(broken), self.number_of(step), &step.version) {
            (Some(problem), ..) => format!("does not serve: {problem}"),
            _ if self.unloaded.contains(&step.model) => "is not loaded; load it".into(),
            (_, None, Some(Version::Label(label))) if !versions.is_empty() => {
                let known = Vec::from_iter(self.labels.get(&step.model).into_iter().flat_map(Labels::keys));
                format!("asks for the label `{label}`, but its `version_labels` has {known:?}")
            }
            (_, Some(version), _) if !versions.is_empty() => {
                let remedy =
                    if config.is_ensemble { "write `model_version: -1`" } else { "leave out `version`" };
                format!(
                    "asks for version {version}, but its `version_policy` serves {versions:?}; {remedy} for the latest"
                )
            }
            _ => {
                let mut names: Vec<_> = self.slots.values().flat_map(|slot| &slot.names).collect();
                names.dedup();
                let names: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
                format!("names no model of this server, which has {}", names.join(", "))
            }
        }
    }
}

/// Whether a slot is about to serve something new. Two pipelines that serve could otherwise wait for each other.
fn is_on_its_way(slot: &Slot) -> bool {
    match (&slot.serving, &slot.loading) {
        (None, _) => slot.failed.is_none(),
        (Some(_), loading) => loading.as_ref().is_some_and(|it| !is_pipeline(&&it.snapshot)),
    }
}
