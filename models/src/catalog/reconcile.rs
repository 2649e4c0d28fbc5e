//! Loads the versions that the configuration asks for, one at a time, and then retires the others.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use jitney_batcher::{Observer, Pool};
use jitney_config::{Broken, Config, Membership, Origin, QueueConfig};

use super::{
    plan::{Snapshot, Step, VersionState},
    state::{Catalog, Desired},
};
use crate::{LoadError, Placement, load::Loader, servable::Loaded};

/// Is told what the catalog does.
pub trait CatalogObserver {
    type Observer: Observer;

    fn for_queue(&mut self, pool: &Pool, queue: &QueueConfig) -> Self::Observer;

    fn load_ended(&mut self, _queue: &QueueConfig, _result: Result<(), &LoadError>) {}

    /// A model's folder or `config.pbtxt` has a new mistake, so no load was tried.
    fn found_broken(&mut self, _name: &str) {}

    /// The models, their labels or their statuses have changed.
    fn changed(&mut self, _catalog: &Catalog) {}
}

/// What started a reconciliation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger<'a> {
    /// Stops at the first failure that is [fatal](Catalog::fatal_problem).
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
    fn concerns(self, model: &str) -> bool {
        !matches!(self, Self::Call { name, .. } if name != model)
    }
}

impl Catalog {
    pub fn reconcile(&mut self, config: &Config, trigger: Trigger<'_>, observer: &mut impl CatalogObserver) {
        let mut published = self.statuses();
        self.update_unloaded(config, trigger);
        self.update_broken(config, trigger, observer);
        let desired = self.desired_versions(config);

        // A file of settings may be half written too, so a poll acts only on what the previous one also found.
        let is_forced = trigger != Trigger::Poll;
        let (last_desired, last_labels) =
            std::mem::replace(&mut self.last_desired, (desired.clone(), config.labels.clone()));
        let is_settled = |name: &str| {
            let is_own = |version: &&Desired| version.name() == name;
            is_forced || desired.iter().filter(is_own).eq(last_desired.iter().filter(is_own))
        };

        for version in desired.iter().filter(|version| trigger.concerns(version.name())) {
            if trigger == Trigger::StartUp && self.fatal_problem().is_some() {
                return;
            }
            if let Some(snapshot) = self.plan(version, is_forced, is_settled(version.name())) {
                // The version shows as loading in the meantime.
                observer.changed(self);
                self.load_and_switch(snapshot, is_forced, config.server.offline, observer);
                observer.changed(self);
                published = self.statuses();
            }
        }

        let has_new_labels = (is_forced || config.labels == last_labels) && self.move_labels(config);
        let has_retired =
            self.retire_surplus(config, &desired, |name| trigger.concerns(name) && is_settled(name));
        if has_new_labels || has_retired || self.statuses() != published {
            observer.changed(self);
        }
    }

    /// Drops the retired versions that no request holds any more, and then the pools that no version needs.
    pub fn drop_retired(&mut self, observer: &mut impl CatalogObserver) {
        let before = (self.retiring.len(), self.pools.len());
        self.retiring.retain(|(_, loaded)| Arc::strong_count(loaded) > 1);
        let serving = self.slots.values().filter_map(|slot| Some(&slot.serving.as_ref()?.0.desired.pool));
        let needed: Vec<_> = serving.chain(self.retiring.iter().map(|(pool, _)| pool)).collect();
        self.pools.retain(|(key, _)| needed.contains(&key));
        if before != (self.retiring.len(), self.pools.len()) {
            observer.changed(self);
        }
    }

    /// A repository's model follows the latest call that named it, and otherwise `--load-model`.
    fn update_unloaded(&mut self, config: &Config, trigger: Trigger<'_>) {
        if let Trigger::Call { name, is_wanted } = trigger {
            self.last_calls.insert(name.into(), is_wanted);
        }
        let by_default = |name| config.server.start_up_models.as_ref().is_none_or(|all| all.contains(name));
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
        for new in broken.iter().filter(|model| !self.broken.contains(model) && !is_fatal(model)) {
            tracing::warn!("cannot use model `{}` as it is now: {}", new.name, new.error);
            if !new.may_be_stray {
                observer.found_broken(&new.name);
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
        let QueueConfig { model_names, version, source, .. } = &desired.queue;
        let slot = self.slots.entry((desired.name().into(), *version)).or_default();
        slot.names.clone_from(model_names);
        let current = Snapshot { desired: desired.clone(), files: slot.watcher.look(source, is_forced) };
        let last_files = slot.last_files.replace(current.files.clone()).filter(|_| is_settled);
        let state = VersionState {
            current: &current,
            serving: slot.serving.as_ref().map(|(snapshot, _)| snapshot),
            failed: slot.failed.as_ref().map(|(snapshot, _)| snapshot),
            last_files: last_files.as_ref(),
            is_forced,
        };
        let step = state.next_step();
        let is_new = slot.last_step.replace(step) != Some(step);
        match step {
            Step::Load | Step::UpToDate => slot.failed = None,
            Step::IgnoreDeletion if is_new => {
                tracing::warn!("a file of {source} is gone, and the model still serves as it was loaded")
            }
            _ => {}
        }
        (step == Step::Load).then_some(current)
    }

    /// If the version loads, it takes the place of the one in its slot. If not, that one keeps serving.
    fn load_and_switch(
        &mut self,
        snapshot: Snapshot<Desired>,
        is_forced: bool,
        offline: bool,
        observer: &mut impl CatalogObserver,
    ) {
        let (queue, started) = (&snapshot.desired.queue, Instant::now());
        let mut loaded = self.load(&snapshot.desired, offline, observer);
        let slot = self.slots.get_mut(&(snapshot.desired.name().into(), queue.version));
        let slot = slot.expect("planning made the slot");
        if slot.watcher.look(&queue.source, is_forced) != snapshot.files && loaded.is_ok() {
            loaded = Err(LoadError::model(queue, "its files changed while it was loading".into()));
        }
        observer.load_ended(queue, loaded.as_ref().map(drop));
        match loaded {
            Ok(loaded) => {
                tracing::info!("loaded {} in {:.0?}", queue.source, started.elapsed());
                slot.load_number = self.loads;
                let old = slot.serving.replace((snapshot, Arc::new(loaded)));
                self.retiring.extend(old.map(|(snapshot, loaded)| (snapshot.desired.pool, loaded)));
            }
            Err(error) => slot.failed = Some((snapshot, error)),
        }
    }

    fn load(
        &mut self,
        desired: &Desired,
        offline: bool,
        observer: &mut impl CatalogObserver,
    ) -> Result<Loaded, LoadError> {
        let (shared_name, placement) = &desired.pool;
        if !self.pools.iter().any(|(key, _)| *key == desired.pool) {
            self.pools.push((desired.pool.clone(), Arc::new(Pool::new(shared_name, placement.workers)?)));
        }
        let (_, pool) = self.pools.iter().find(|(key, _)| *key == desired.pool).expect("it was added above");
        self.loads += 1;
        let loader = Loader {
            config: &desired.queue,
            runtime: &self.runtime,
            pool,
            placement,
            offline,
            serial: self.loads,
        };
        let observer = observer.for_queue(pool, &desired.queue);
        // One odd file must not end all reloading.
        catch_unwind(AssertUnwindSafe(|| loader.load(observer))).unwrap_or_else(|_| {
            Err(LoadError::model(&desired.queue, "loading it panicked; see the log".into()))
        })
    }
}
