//! Compares the configuration with the catalog, begins the loads that are due, and retires what is no longer wanted.

use std::collections::BTreeSet;

use jitney_config::{Broken, Config, Membership, Origin, QueueConfig};

use super::{
    observer::CatalogObserver,
    plan::{Snapshot, Step, VersionState},
    state::{Catalog, Desired},
};
use crate::Placement;

/// What started a reconciliation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger<'a> {
    StartUp,
    /// Waits for files to be stable.
    Poll,
    Signal,
    /// Loads or unloads this model of a repository, and leaves the others as they are.
    Call {
        name: &'a str,
        is_wanted: bool,
    },
}

impl Trigger<'_> {
    /// The models that a call is about. As in Triton, loading a pipeline loads its steps, and unloading it leaves them.
    fn called(self, config: &Config) -> Option<BTreeSet<String>> {
        match self {
            Self::Call { name, is_wanted: true } => Some(config.with_steps([name])),
            Self::Call { name, is_wanted: false } => Some([name.into()].into()),
            _ => None,
        }
    }
}

impl Catalog {
    /// Returns at once. [`start_loads`](Self::start_loads) and [`finish_loads`](Self::finish_loads) do the rest.
    pub fn reconcile(&mut self, config: &Config, trigger: Trigger<'_>, observer: &mut impl CatalogObserver) {
        let published = self.statuses();
        let called = trigger.called(config);
        let concerns = |model: &str| called.as_ref().is_none_or(|called| called.contains(model));
        if let Trigger::Call { is_wanted, .. } = trigger {
            self.last_calls.extend(called.iter().flatten().map(|name| (name.clone(), is_wanted)));
        }
        self.update_unloaded(config);
        self.update_broken(config, trigger, observer);
        let desired = self.desired_versions(config);

        // A file of settings may be half written too, so a poll acts only on what the previous one also found.
        let is_forced = trigger != Trigger::Poll;
        let last_desired = std::mem::replace(&mut self.last_desired, desired.clone());
        let last_labels = std::mem::replace(&mut self.configured_labels, config.labels.clone());
        let last_traffic = std::mem::replace(&mut self.configured_traffic, config.traffic.clone());
        self.is_routing_settled =
            is_forced || (config.labels == last_labels && config.traffic == last_traffic);
        let is_settled = |name: &str| {
            let is_own = |version: &&Desired| version.name() == name;
            is_forced || desired.iter().filter(is_own).eq(last_desired.iter().filter(is_own))
        };

        let mut has_begun = false;
        for version in desired.iter().filter(|version| concerns(version.name())) {
            if let Some(snapshot) = self.plan(version, is_forced, is_settled(version.name())) {
                self.begin_load(snapshot, is_forced, config.server.offline, observer);
                has_begun = true;
            }
        }
        called.iter().flatten().for_each(|name| self.loads.hurry(name));

        self.wanted_versions.retain(|name, _| !concerns(name));
        let names: BTreeSet<_> = self.slots.keys().map(|(name, _)| name).collect();
        for name in names.into_iter().filter(|name| concerns(name) && is_settled(name)) {
            let versions = desired.iter().filter(|it| it.name() == name).map(|it| it.queue.version);
            self.wanted_versions.insert(name.clone(), versions.collect());
        }
        if self.settle(observer) || has_begun || self.statuses() != published {
            observer.changed(self);
        }
    }

    /// A repository's model follows the latest call that named it, and otherwise `--load-model`.
    fn update_unloaded(&mut self, config: &Config) {
        let at_start_up = config.start_up_models();
        let by_default = |name| at_start_up.as_ref().is_none_or(|all| all.contains(name));
        let is_wanted = |name| self.last_calls.get(name).copied().unwrap_or(by_default(name));
        self.unloaded = config.repository_models().filter(|&name| !is_wanted(name)).cloned().collect();
    }

    /// Records the models that cannot even be tried, and reports the ones that are new.
    fn update_broken(&mut self, config: &Config, trigger: Trigger<'_>, observer: &mut impl CatalogObserver) {
        let mut broken = config.broken.clone();
        broken.retain(|model| !self.unloaded.contains(&model.name));
        let in_repositories: BTreeSet<_> = config.repository_models().collect();
        for name in config.server.start_up_models.iter().flatten() {
            if !in_repositories.contains(name) && !self.last_calls.contains_key(name) {
                let error =
                    Origin::Flag("load-model".into()).error(format_args!("no repository has `{name}`"));
                let membership = Membership::Repository;
                broken.push(Broken { name: name.clone(), membership, error, may_be_stray: false });
            }
        }

        // A failure that stops start-up is printed as the server exits.
        let is_fatal = |model: &Broken| trigger == Trigger::StartUp && model.membership == Membership::Named;
        for model in broken.iter().filter(|model| !is_fatal(model)) {
            let is_new = !self.broken.contains(model);
            // Whoever asks for a reload must hear why it changed nothing.
            if is_new || trigger == Trigger::Signal {
                tracing::warn!("cannot use model `{}` as it is now: {}", model.name, model.error);
            }
            if is_new && !model.may_be_stray {
                observer.found_broken(&model.name);
            }
        }
        self.broken = broken;
    }

    fn desired_versions(&self, config: &Config) -> Vec<Desired> {
        let all = config.pools.iter().flat_map(|pool| {
            let key = (pool.shared_name.clone(), Placement::new(pool, self.cores));
            pool.queues.iter().map(move |queue| Desired { pool: key.clone(), queue: queue.clone() })
        });
        all.filter(|version| !self.unloaded.contains(version.name())).collect()
    }

    /// Looks at a version's files, and returns what to load if a load is due.
    fn plan(&mut self, desired: &Desired, is_forced: bool, is_settled: bool) -> Option<Snapshot<Desired>> {
        let QueueConfig { model_names, source, .. } = &desired.queue;
        let slot = self.slots.entry(desired.slot_key()).or_default();
        slot.names.clone_from(model_names);
        let current = Snapshot { desired: desired.clone(), files: slot.watcher.look(source, is_forced) };
        let last_files = slot.last_files.replace(current.files.clone()).filter(|_| is_settled);
        let state = VersionState {
            current: &current,
            serving: slot.serving.as_ref().map(|(snapshot, _)| snapshot),
            loading: slot.loading.as_ref().map(|loading| &loading.snapshot),
            failed: slot.failed.as_ref().map(|(snapshot, _)| snapshot),
            last_files: last_files.as_ref(),
            is_forced,
        };
        let step = state.next_step();
        let is_new = slot.last_step.replace(step) != Some(step);
        match step {
            Step::Load | Step::UpToDate => (slot.loading, slot.failed) = (None, None),
            Step::IgnoreDeletion if is_new => {
                tracing::warn!("a file of {source} is gone, and the model still serves as it was loaded")
            }
            _ => {}
        }
        (step == Step::Load).then_some(current)
    }
}
