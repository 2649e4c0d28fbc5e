//! Begins a version's load, and switches to it when the load has ended.

use std::{sync::Arc, thread, time::Duration};

use jitney_batcher::Pool;
use jitney_config::QueueConfig;
use parking_lot::Mutex;

use super::{
    loads::{Job, drop_elsewhere},
    observer::CatalogObserver,
    plan::Snapshot,
    state::{Catalog, Desired, Loading, PoolKey},
};
use crate::{LoadError, load::Loader, servable::Loaded};

impl Catalog {
    /// Queues a load. It takes the place of any earlier load of that version, whose outcome is thrown away.
    pub(super) fn begin_load(
        &mut self,
        snapshot: Snapshot<Desired>,
        is_forced: bool,
        offline: bool,
        observer: &mut impl CatalogObserver,
    ) {
        let Desired { pool: key, queue } = snapshot.desired.clone();
        let pool = queue.pipeline().is_none().then(|| self.pool(&key));
        let slot = self.slots.get_mut(&snapshot.desired.slot_key()).expect("planning made the slot");
        let pool = match pool {
            None => return slot.loading = Some(Loading::without_a_thread(snapshot)),
            Some(Ok(pool)) => pool,
            Some(Err(error)) => {
                observer.load_ended(&queue, Err(&error));
                (slot.loading, slot.failed) = (None, Some((snapshot, error)));
                return;
            }
        };
        self.last_serial += 1;
        let (serial, runtime, (_, placement)) = (self.last_serial, self.runtime.clone(), key);
        let files_read = Arc::new(Mutex::default());
        slot.loading = Some(Loading { serial, snapshot, is_forced, files_read: files_read.clone() });
        let observer = observer.for_queue(&pool, &queue);
        let directory = self.directory.clone();
        let load = move |config: &QueueConfig| {
            let (runtime, pool, placement, directory) = (&runtime, &*pool, &placement, &directory);
            let files_read = &*files_read;
            Loader { config, runtime, pool, placement, directory, files_read, offline, serial }.load(observer)
        };
        self.loads.add(Job { serial, queue, load: Box::new(load) });
    }

    fn pool(&mut self, key: &PoolKey) -> Result<Arc<Pool>, LoadError> {
        if let Some((_, pool)) = self.pools.iter().find(|(known, _)| known == key) {
            return Ok(pool.clone());
        }
        let (shared_name, placement) = key;
        let pool =
            Arc::new(Pool::with_spare_workers(shared_name, placement.workers, placement.spare_workers)?);
        self.pools.push((key.clone(), pool.clone()));
        Ok(pool)
    }

    /// Starts the next load if its turn has come. Call it when woken, and about every second while any load runs.
    pub fn start_loads(&mut self) {
        self.loads.start_next(|job| {
            let slot = self.slots.get(&(job.queue.model_names[0].clone(), job.queue.version));
            slot.is_some_and(|slot| slot.is_waiting_for(job.serial))
        });
    }

    /// Switches to the versions that have loaded, and retires those that they replace.
    pub fn finish_loads(&mut self, observer: &mut impl CatalogObserver) {
        while let Some((serial, took, outcome)) = self.loads.next_ended() {
            self.switch(serial, took, outcome, observer);
            self.settle(observer);
            observer.changed(self);
        }
    }

    /// Does all that follows from which versions serve. Returns whether anything changed.
    pub(super) fn settle(&mut self, observer: &mut impl CatalogObserver) -> bool {
        let mut has_changed = self.move_labels() | self.move_traffic() | self.retire_surplus();
        // A pipeline's new version retires its old one, which may be a step of another.
        while self.join_pipelines(observer) {
            self.move_labels();
            self.move_traffic();
            self.retire_surplus();
            has_changed = true;
        }
        has_changed
    }

    /// Blocks until every load has ended, or one has failed [fatally](Self::fatal_problem). The catalog's `wake` must
    /// unpark this thread.
    pub fn wait_for_loads(&mut self, observer: &mut impl CatalogObserver) {
        while self.is_loading(|_| true) && self.fatal_problem().is_none() {
            self.start_loads();
            thread::park_timeout(Duration::from_secs(1));
            self.finish_loads(observer);
        }
    }

    /// If the version has loaded, it takes the place of the one in its slot. If not, that one keeps serving.
    fn switch(
        &mut self,
        serial: usize,
        took: Duration,
        mut outcome: Result<Loaded, LoadError>,
        observer: &mut impl CatalogObserver,
    ) {
        let Some(slot) = self.slots.values_mut().find(|slot| slot.is_waiting_for(serial)) else {
            return drop_elsewhere(outcome);
        };
        let Loading { mut snapshot, is_forced, files_read, .. } =
            slot.loading.take().expect("it was waiting for this load");
        let queue = &snapshot.desired.queue;
        let is_intact =
            slot.watcher.end_load(&queue.source, is_forced, &files_read.lock(), &mut snapshot.files);
        if !is_intact && outcome.is_ok() {
            let error = LoadError::model(queue, "its files changed while it was loading".into());
            drop_elsewhere(std::mem::replace(&mut outcome, Err(error)));
        }
        observer.load_ended(queue, outcome.as_ref().map(drop));
        match outcome {
            Ok(loaded) => {
                tracing::info!("loaded {} in {took:.0?}", queue.source);
                slot.load_number = serial;
                let old = slot.serving.replace((snapshot, Arc::new(loaded)));
                self.retiring.extend(old.map(|(snapshot, loaded)| (snapshot.desired.pool, loaded)));
            }
            Err(error) => slot.failed = Some((snapshot, error)),
        }
    }
}
