//! Every model that the server has, and how it is brought in line with what is wanted.
//!
//! # Invariants
//! - A version is probed and warm before it is published, and what it replaces serves until then.
//! - A version that fails changes nothing else, and is tried again when its files or settings change.
//! - A retired version lives until its last request has ended, and is then dropped on the catalog's own thread.

mod files;
mod plan;
mod problem;
mod status;
mod succession;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use files::{Files, Watcher};
use jitney_batcher::{Observer, Pool};
use jitney_config::{Broken, Config, Labels, Membership, Origin, QueueConfig, Source};
use plan::{Basis, Situation, Step};
pub use problem::Problem;
pub use status::{State, Status};

use crate::{LoadError, Model, Placement, load::Loader, runtime::Runtime, servable::Loaded};

/// Hears what the catalog does.
pub trait Observers {
    type Observer: Observer;

    fn for_queue(&mut self, pool: &Pool, queue: &QueueConfig) -> Self::Observer;

    fn load_ended(&mut self, _queue: &QueueConfig, _result: Result<(), &LoadError>) {}

    /// A model's folder or `config.pbtxt` has a new mistake, so it was not even tried.
    fn found_broken(&mut self, _name: &str) {}

    /// Its models, labels or statuses are no longer what they were.
    fn changed(&mut self, _catalog: &Catalog) {}
}

/// Why the catalog is looking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion<'a> {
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

pub struct Catalog {
    /// By the first name of a queue, and its version.
    slots: BTreeMap<(String, i64), Slot>,
    retiring: Vec<(PoolKey, Arc<Loaded>)>,
    pools: Vec<(PoolKey, Arc<Pool>)>,
    labels: BTreeMap<String, Labels>,
    broken: Vec<Broken>,
    /// What calls have said of repositories' models, and those of them that are not wanted.
    called_for: BTreeMap<String, bool>,
    unloaded: BTreeSet<String>,
    last_look: (Vec<Wish>, BTreeMap<String, Labels>),
    last_statuses: Vec<Status>,
    /// How many loads have begun.
    loads: usize,
    cores: usize,
    runtime: Runtime,
}

/// A pool whose threads or devices change is a new pool.
type PoolKey = (String, Placement);

#[derive(Debug, Clone, PartialEq)]
struct Wish {
    pool: PoolKey,
    queue: QueueConfig,
}

#[derive(Default)]
struct Slot {
    names: Vec<String>,
    serving: Option<(Basis<Wish>, Arc<Loaded>)>,
    failed: Option<(Basis<Wish>, LoadError)>,
    watcher: Watcher,
    last_files: Option<Files>,
    last_step: Option<Step>,
    /// The number of the load that made it serve.
    place: usize,
}

impl Catalog {
    pub fn new(runtime: Runtime) -> Self {
        let (slots, retiring, pools, labels, broken, called_for, unloaded, last_statuses) =
            Default::default();
        let cores = crate::usable_cores();
        Self {
            slots,
            retiring,
            pools,
            labels,
            broken,
            called_for,
            unloaded,
            last_look: Default::default(),
            last_statuses,
            loads: 0,
            cores,
            runtime,
        }
    }

    /// In the order that they were loaded.
    pub fn models(&self) -> Vec<Model> {
        let mut slots: Vec<_> = self.slots.values().collect();
        slots.sort_by_key(|slot| slot.place);
        let entries = |(_, loaded): &(_, Arc<Loaded>)| -> Vec<_> {
            loaded
                .config
                .model_names
                .iter()
                .map(|name| Model { name: name.clone(), loaded: loaded.clone() })
                .collect()
        };
        slots.into_iter().filter_map(|slot| slot.serving.as_ref()).flat_map(entries).collect()
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().map(|(_, pool)| pool)
    }

    pub fn labels(&self) -> &BTreeMap<String, Labels> {
        &self.labels
    }

    /// Loads what `config` wants, one version at a time, and then retires what it does not.
    pub fn reconcile(&mut self, config: &Config, occasion: Occasion<'_>, observers: &mut impl Observers) {
        let concerns = |name: &str| !matches!(occasion, Occasion::Call { name: only, .. } if only != name);
        let wishes = self.choose(config, occasion, observers);
        // A file of settings may be half written too, so a poll acts only on what the last look also found.
        let (last_wishes, last_labels) =
            std::mem::replace(&mut self.last_look, (wishes.clone(), config.labels.clone()));
        let is_settled = |name: &str| {
            let is_own = |wish: &&Wish| wish.queue.model_names[0] == name;
            occasion != Occasion::Poll || wishes.iter().filter(is_own).eq(last_wishes.iter().filter(is_own))
        };
        for wish in wishes.iter().filter(|wish| concerns(&wish.queue.model_names[0])) {
            if occasion == Occasion::StartUp && self.fatal_problem().is_some() {
                return;
            }
            self.pursue(
                wish,
                occasion != Occasion::Poll,
                is_settled(&wish.queue.model_names[0]),
                config.server.offline,
                observers,
            );
        }
        let has_settled_labels = occasion != Occasion::Poll || config.labels == last_labels;
        let labels = if has_settled_labels { self.labels_from(config) } else { self.labels.clone() };
        let has_new_labels = std::mem::replace(&mut self.labels, labels) != self.labels;
        let has_retired = self.retire_surplus(config, &wishes, |name| concerns(name) && is_settled(name));
        self.announce(has_new_labels || has_retired, observers);
    }

    /// Drops the retired versions that no request holds any more, and then the pools that no version needs.
    pub fn tidy(&mut self, observers: &mut impl Observers) {
        let before = (self.retiring.len(), self.pools.len());
        self.retiring.retain(|(_, loaded)| Arc::strong_count(loaded) > 1);
        let serving = self.slots.values().filter_map(|slot| Some(&slot.serving.as_ref()?.0.wish.pool));
        let needed: Vec<_> = serving.chain(self.retiring.iter().map(|(pool, _)| pool)).collect();
        self.pools.retain(|(key, _)| needed.contains(&key));
        if before != (self.retiring.len(), self.pools.len()) {
            self.announce(true, observers);
        }
    }

    /// Gives back what ONNX Runtime has kept from its largest runs.
    pub fn release_memory(&self) {
        self.slots
            .values()
            .filter_map(|slot| slot.serving.as_ref())
            .for_each(|(_, loaded)| loaded.release_memory());
    }

    fn announce(&mut self, has_changed: bool, observers: &mut impl Observers) {
        let statuses = self.statuses();
        if std::mem::replace(&mut self.last_statuses, statuses) != self.last_statuses || has_changed {
            observers.changed(self);
        }
    }

    /// The versions that are wanted, after what calls have said.
    fn choose(
        &mut self,
        config: &Config,
        occasion: Occasion<'_>,
        observers: &mut impl Observers,
    ) -> Vec<Wish> {
        if let Occasion::Call { name, is_wanted } = occasion {
            self.called_for.insert(name.into(), is_wanted);
        }
        let in_repositories: BTreeSet<_> = config.repository_models().collect();
        let asked_for = config.server.start_up_models.iter().flatten();
        let absent: Vec<_> = (asked_for
            .filter(|name| !in_repositories.contains(name) && !self.called_for.contains_key(*name)))
        .map(|name| Broken {
            name: name.clone(),
            membership: Membership::Repository,
            error: Origin::Flag("load-model".into()).error(format_args!("no repository has `{name}`")),
            may_be_stray: false,
        })
        .collect();
        let by_default =
            |name: &String| config.server.start_up_models.as_ref().is_none_or(|all| all.contains(name));
        let is_wanted = |name: &&String| self.called_for.get(*name).copied().unwrap_or(by_default(name));
        self.unloaded = in_repositories.into_iter().filter(|name| !is_wanted(name)).cloned().collect();

        let broken: Vec<_> = config
            .broken
            .iter()
            .filter(|it| !self.unloaded.contains(&it.name))
            .cloned()
            .chain(absent)
            .collect();
        let is_fatal = |it: &Broken| occasion == Occasion::StartUp && it.membership == Membership::Named;
        for new in broken.iter().filter(|it| !self.broken.contains(it) && !is_fatal(it)) {
            tracing::warn!("cannot use model `{}` as it is now: {}", new.name, new.error);
            if !new.may_be_stray {
                observers.found_broken(&new.name);
            }
        }
        self.broken = broken;

        let wishes = config.pools.iter().flat_map(|pool| {
            let key = (pool.shared_name.clone(), Placement::new(pool, self.cores));
            pool.queues.iter().map(move |queue| Wish { pool: key.clone(), queue: queue.clone() })
        });
        wishes.filter(|wish| !self.unloaded.contains(&wish.queue.model_names[0])).collect()
    }

    fn pursue(
        &mut self,
        wish: &Wish,
        is_urgent: bool,
        is_settled: bool,
        offline: bool,
        observers: &mut impl Observers,
    ) {
        let QueueConfig { model_names, version, source, .. } = &wish.queue;
        let key = (model_names[0].clone(), *version);
        let look = |slot: &mut Slot| match source {
            Source::File(path) => slot.watcher.look(path, is_urgent),
            Source::Hub(_) | Source::Demo => Files::default(),
        };
        let slot = self.slots.entry(key.clone()).or_default();
        slot.names.clone_from(model_names);
        let wanted = Basis { wish: wish.clone(), files: look(slot) };
        let last_files = slot.last_files.replace(wanted.files.clone()).filter(|_| is_settled);
        let (serving, failed) = (slot.serving.as_ref().map(|it| &it.0), slot.failed.as_ref().map(|it| &it.0));
        let step =
            Situation { wanted: &wanted, serving, failed, last_files: last_files.as_ref(), is_urgent }.step();
        let is_news = slot.last_step.replace(step) != Some(step);
        match step {
            Step::Load => slot.failed = None,
            Step::UpToDate => return slot.failed = None,
            Step::IgnoreDeletion if is_news => {
                return tracing::warn!(
                    "a file of {source} is gone, and the model still serves as it was loaded"
                );
            }
            _ => return,
        }

        self.announce(false, observers);
        let (started, loaded) = (Instant::now(), self.load(wish, offline, observers));
        let slot = self.slots.get_mut(&key).expect("it was added above");
        let has_changed = look(slot) != wanted.files;
        let changed = || LoadError::model(&wish.queue, "its files changed while it was loading".into());
        let loaded = loaded.and_then(|loaded| if has_changed { Err(changed()) } else { Ok(loaded) });
        observers.load_ended(&wish.queue, loaded.as_ref().map(drop));
        match loaded {
            Ok(loaded) => {
                tracing::info!("loaded {source} in {:.0?}", started.elapsed());
                slot.place = self.loads;
                let old = slot.serving.replace((wanted, Arc::new(loaded)));
                self.retiring.extend(old.map(|(basis, loaded)| (basis.wish.pool, loaded)));
            }
            Err(error) => slot.failed = Some((wanted, error)),
        }
        self.announce(true, observers);
    }

    fn load(
        &mut self,
        wish: &Wish,
        offline: bool,
        observers: &mut impl Observers,
    ) -> Result<Loaded, LoadError> {
        let (shared_name, placement) = &wish.pool;
        if !self.pools.iter().any(|(key, _)| *key == wish.pool) {
            self.pools.push((wish.pool.clone(), Arc::new(Pool::new(shared_name, placement.workers)?)));
        }
        let (_, pool) = self.pools.iter().find(|(key, _)| *key == wish.pool).expect("it was added above");
        self.loads += 1;
        let loader = Loader {
            config: &wish.queue,
            runtime: &self.runtime,
            pool,
            placement,
            offline,
            serial: self.loads,
        };
        let observer = observers.for_queue(pool, &wish.queue);
        // One odd file must not end all reloading.
        catch_unwind(AssertUnwindSafe(|| loader.load(observer)))
            .unwrap_or_else(|_| Err(LoadError::model(&wish.queue, "loading it panicked; see the log".into())))
    }
}
