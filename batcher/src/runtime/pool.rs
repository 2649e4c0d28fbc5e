//! A pool's threads and the names of its queues.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use super::driver::Driver;
use super::execute::Executor;
use super::handle::{EmptyOutputs, Handle, Queue};
use super::retries::RetryBudget;
use crate::policy::WorkerTime;
use crate::types::sync::{JoinHandle, Parker, spawn};
use crate::types::{SettingsError, SetupError};

const MAX_WORKERS: usize = 1024;
const MAX_SPARES: usize = 64;

/// The workers behind one `shared_name`, and the queues that share them.
///
/// Dropping a pool closes it, and blocks until every admitted request has been answered.
pub struct Pool {
    shared_name: String,
    driver: Arc<Driver>,
    /// The spares are included.
    workers: Vec<JoinHandle<()>>,
    num_batch_threads: usize,
    timekeeper: Option<JoinHandle<()>>,
    queues: Mutex<HashMap<String, Weak<Handle>>>,
    pub(crate) retries: Arc<Mutex<RetryBudget>>,
}

impl Pool {
    /// Starts `num_batch_threads` workers, each on an OS thread of its own, and one more thread for deadlines.
    pub fn new(shared_name: impl Into<String>, num_batch_threads: usize) -> Result<Self, SetupError> {
        Self::with_spare_workers(shared_name, num_batch_threads, 0)
    }

    /// Also starts up to 64 `spares`, so that one queue's long runs cannot keep the others waiting.
    ///
    /// While every running batch is long, a queue that has none running may start one beyond `num_batch_threads`.
    /// Any thread may run any batch, so a queue's [factory](crate::QueueBuilder::build) is called for the spares too.
    pub fn with_spare_workers(
        shared_name: impl Into<String>,
        num_batch_threads: usize,
        spares: usize,
    ) -> Result<Self, SetupError> {
        if !(1..=MAX_WORKERS).contains(&num_batch_threads) {
            let problem = format!("must be from 1 to {MAX_WORKERS}, but got {num_batch_threads}");
            return Err(SettingsError { setting: "num_batch_threads", problem }.into());
        }
        let parkers: Vec<_> =
            (0..num_batch_threads + spares.min(MAX_SPARES)).map(|_| Parker::default()).collect();
        let timekeeper = Parker::default();
        let mut pool = Self {
            shared_name: shared_name.into(),
            driver: Arc::new(Driver::new(num_batch_threads, &parkers, &timekeeper)),
            workers: Vec::new(),
            num_batch_threads,
            timekeeper: None,
            queues: Mutex::default(),
            retries: Arc::new(Mutex::new(RetryBudget::new(num_batch_threads))),
        };
        for (worker, parker) in parkers.into_iter().enumerate() {
            let driver = pool.driver.clone();
            let thread = spawn(format!("batch-{worker}"), move || {
                #[cfg(target_os = "linux")]
                never_preempt_on_waking();
                driver.work(worker, &parker);
            });
            pool.workers.push(thread.map_err(SetupError::Spawn)?);
        }
        let driver = pool.driver.clone();
        let thread = spawn("timekeeper".into(), move || driver.keep_time(&timekeeper));
        pool.timekeeper = Some(thread.map_err(SetupError::Spawn)?);
        Ok(pool)
    }

    pub fn shared_name(&self) -> &str {
        &self.shared_name
    }

    pub fn num_batch_threads(&self) -> usize {
        self.num_batch_threads
    }

    pub fn spare_workers(&self) -> usize {
        self.workers.len() - self.num_batch_threads
    }

    /// Returns another handle to the queue of this name. Callers of both handles share batches.
    pub fn queue(&self, batching_queue: &str) -> Option<Queue> {
        self.queues.lock().get(batching_queue)?.upgrade().map(Queue)
    }

    /// Whether any request is waiting, or is running for a caller that has not gone.
    pub fn has_callers(&self) -> bool {
        self.driver.has_callers()
    }

    /// How long every worker has been stuck in a run whose callers have all gone. It is `None` for a pool that is
    /// merely busy.
    pub fn stuck_for(&self) -> Option<Duration> {
        self.driver.stuck_since().map(|since| since.elapsed())
    }

    /// How fast [`in_full_batches`](WorkerTime::in_full_batches) grows, for each worker, says how near the pool is to
    /// its capacity.
    pub fn worker_time(&self) -> WorkerTime {
        self.driver.change(|scheduler, now| scheduler.worker_time(now))
    }

    /// Refuses new requests, and runs those that wait without waiting for their timeouts. Returns at once.
    pub fn close(&self) {
        self.driver.close_all();
    }

    /// As [`close`](Self::close), but the queues still admit [follow-ups](crate::Request::follow_up), so that work which
    /// has begun can end.
    pub fn wind_down(&self) {
        self.driver.change(|scheduler, _| scheduler.wind_down());
    }

    pub(crate) fn register(
        &self,
        batching_queue: String,
        executor: Arc<Executor>,
        empty_outputs: Option<EmptyOutputs>,
    ) -> Result<Queue, SetupError> {
        let mut queues = self.queues.lock();
        queues.retain(|_, handle| handle.strong_count() > 0);
        if queues.contains_key(&batching_queue) {
            return Err(SetupError::QueueExists { shared_name: self.shared_name.clone(), batching_queue });
        }
        let closed = || SetupError::Closed { shared_name: self.shared_name.clone() };
        let id = self.driver.add(executor.clone()).ok_or_else(closed)?;
        let driver = self.driver.clone();
        let handle = Arc::new(Handle { driver, id, executor, empty_outputs, is_overloaded: false.into() });
        queues.insert(batching_queue, Arc::downgrade(&handle));
        Ok(Queue(handle))
    }
}

/// With every core busy, a worker that has been woken would take the core from the very thread that is submitting,
/// and run one request where it could have had many. `SCHED_BATCH` makes it wait its turn, with the same share of time.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn never_preempt_on_waking() {
    // SAFETY: the calls affect only this thread, and all zeros is a valid `sched_param`. A failure costs only speed.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
        for worker in self.workers.drain(..) {
            // Workers catch panics, so there is no error to pass on.
            let _ = worker.join();
        }
        self.driver.stop_timekeeper();
        let _ = self.timekeeper.take().map(JoinHandle::join);
    }
}
