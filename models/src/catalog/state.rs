//! What the catalog holds: a slot for each version, the pools, and what is being retired.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jitney_batcher::Pool;
use jitney_config::{Broken, Labels, QueueConfig, Traffic};
use jitney_python::ReadFile;
use parking_lot::Mutex;

use super::{
    loads::Loads,
    plan::{Snapshot, Step},
    watch::{Files, Watcher},
};
use crate::{Directory, LoadError, Model, Placement, runtime::Runtime, servable::Loaded};

pub struct Catalog {
    /// By the first name of a queue, and its version.
    pub(super) slots: BTreeMap<(String, i64), Slot>,
    /// Versions that take no new requests, and wait for their last one to end.
    pub(super) retiring: Vec<(PoolKey, Arc<Loaded>)>,
    pub(super) pools: Vec<(PoolKey, Arc<Pool>)>,
    pub(super) labels: BTreeMap<String, Labels>,
    pub(super) traffic: BTreeMap<String, Traffic>,
    pub(super) broken: Vec<Broken>,
    /// For each model that a load or unload call has named, whether the latest call was a load.
    pub(super) last_calls: BTreeMap<String, bool>,
    /// The repositories' models that are not to be loaded.
    pub(super) unloaded: BTreeSet<String>,
    /// What the configuration asked for at the previous poll.
    pub(super) last_desired: Vec<Desired>,
    pub(super) configured_labels: BTreeMap<String, Labels>,
    pub(super) configured_traffic: BTreeMap<String, Traffic>,
    /// Whether the configured labels and shares can be trusted not to come from a half-written file.
    pub(super) is_routing_settled: bool,
    /// For each model whose configuration is settled. The versions of other models are not retired.
    pub(super) wanted_versions: BTreeMap<String, Vec<i64>>,
    pub(super) loads: Loads,
    pub(super) last_serial: usize,
    pub(super) cores: usize,
    pub(super) runtime: Runtime,
    pub(super) directory: Directory,
}

/// A pool whose threads or devices change is a new pool.
pub(super) type PoolKey = (String, Placement);

/// One version that should serve, with its settings.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Desired {
    pub pool: PoolKey,
    pub queue: QueueConfig,
}

#[derive(Default)]
pub(super) struct Slot {
    pub names: Vec<String>,
    pub serving: Option<(Snapshot<Desired>, Arc<Loaded>)>,
    pub loading: Option<Loading>,
    pub failed: Option<(Snapshot<Desired>, LoadError)>,
    pub watcher: Watcher,
    pub last_files: Option<Files>,
    pub last_step: Option<Step>,
    /// The number of the load that made it serve.
    pub load_number: usize,
}

/// A load that is waiting for its turn, or running.
pub(super) struct Loading {
    pub serial: usize,
    pub snapshot: Snapshot<Desired>,
    pub is_forced: bool,
    pub files_read: Arc<Mutex<Vec<ReadFile>>>,
}

impl Loading {
    /// For a pipeline, which waits only for its steps. No job has this serial number.
    pub fn without_a_thread(snapshot: Snapshot<Desired>) -> Self {
        Self { serial: 0, snapshot, is_forced: false, files_read: Default::default() }
    }
}

impl Slot {
    pub fn is_waiting_for(&self, serial: usize) -> bool {
        self.loading.as_ref().is_some_and(|loading| loading.serial == serial)
    }
}

impl Desired {
    pub fn slot_key(&self) -> (String, i64) {
        (self.name().into(), self.queue.version)
    }

    /// The first of the names that share its queue.
    pub fn name(&self) -> &str {
        &self.queue.model_names[0]
    }
}

impl Catalog {
    /// `wake` is called, from another thread, whenever a load ends. Models call each other through `directory`.
    pub fn new(runtime: Runtime, directory: Directory, wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            slots: BTreeMap::new(),
            retiring: Vec::new(),
            pools: Vec::new(),
            labels: BTreeMap::new(),
            traffic: BTreeMap::new(),
            broken: Vec::new(),
            last_calls: BTreeMap::new(),
            unloaded: BTreeSet::new(),
            last_desired: Vec::new(),
            configured_labels: BTreeMap::new(),
            configured_traffic: BTreeMap::new(),
            is_routing_settled: false,
            wanted_versions: BTreeMap::new(),
            loads: Loads::new(wake),
            last_serial: 0,
            cores: crate::usable_cores(),
            runtime,
            directory,
        }
    }

    /// Whether a version is loading of any model that is `chosen` by its name.
    pub fn is_loading(&self, chosen: impl Fn(&str) -> bool) -> bool {
        self.slots.values().any(|slot| slot.loading.is_some() && slot.names.iter().any(|name| chosen(name)))
    }

    /// In the order that their loads began.
    pub fn models(&self) -> Vec<Model> {
        let mut slots: Vec<_> = self.slots.values().collect();
        slots.sort_by_key(|slot| slot.load_number);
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
}
