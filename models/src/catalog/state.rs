//! What the catalog holds: a slot for each version, the pools, and what is being retired.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jitney_batcher::Pool;
use jitney_config::{Broken, Labels, QueueConfig};

use super::{
    plan::{Snapshot, Step},
    watch::{Files, Watcher},
};
use crate::{LoadError, Model, Placement, runtime::Runtime, servable::Loaded};

pub struct Catalog {
    /// By the first name of a queue, and its version.
    pub(super) slots: BTreeMap<(String, i64), Slot>,
    /// Versions that take no new requests, and wait for their last one to end.
    pub(super) retiring: Vec<(PoolKey, Arc<Loaded>)>,
    pub(super) pools: Vec<(PoolKey, Arc<Pool>)>,
    pub(super) labels: BTreeMap<String, Labels>,
    pub(super) broken: Vec<Broken>,
    /// For each model that a load or unload call has named, whether the latest call was a load.
    pub(super) last_calls: BTreeMap<String, bool>,
    /// The repositories' models that are not to be loaded.
    pub(super) unloaded: BTreeSet<String>,
    /// What the configuration asked for at the previous poll.
    pub(super) last_desired: (Vec<Desired>, BTreeMap<String, Labels>),
    /// How many loads have begun.
    pub(super) loads: usize,
    pub(super) cores: usize,
    pub(super) runtime: Runtime,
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
    pub failed: Option<(Snapshot<Desired>, LoadError)>,
    pub watcher: Watcher,
    pub last_files: Option<Files>,
    pub last_step: Option<Step>,
    /// The number of the load that made it serve.
    pub load_number: usize,
}

impl Desired {
    /// The first of the names that share its queue.
    pub fn name(&self) -> &str {
        &self.queue.model_names[0]
    }
}

impl Catalog {
    pub fn new(runtime: Runtime) -> Self {
        let (slots, retiring, pools, labels, broken, last_calls, unloaded, last_desired) = Default::default();
        let cores = crate::usable_cores();
        Self {
            slots,
            retiring,
            pools,
            labels,
            broken,
            last_calls,
            unloaded,
            last_desired,
            loads: 0,
            cores,
            runtime,
        }
    }

    /// In the order that they were loaded.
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

    /// Gives back what ONNX Runtime has kept from its largest runs.
    pub fn release_memory(&self) {
        self.slots
            .values()
            .filter_map(|slot| slot.serving.as_ref())
            .for_each(|(_, loaded)| loaded.release_memory());
    }
}
