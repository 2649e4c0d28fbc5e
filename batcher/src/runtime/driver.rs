//! One lock around the policy, and the threads that sleep until it has something for them.
//!
//! # Invariants
//! - While requests wait and a worker sleeps, some worker will look at them in time: it is waking, has an alarm set no
//!   later than they are due, or is running a batch. So every change ends with `unlock`, or with the worker's alarm.
//! - One worker is woken at a time, and it wakes the next if work remains. A burst of requests therefore
//!   costs one wake-up per batch, not one per request.
//! - The timekeeper's alarm is no later than any request expires, give or take `TIMEKEEPER_STEP`. It checks every
//!   request when it wakes, so a request that is answered in time costs no timer.
//! - No caller is woken, and no batch function dropped, while the lock is held.

use std::{
    mem::take,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{execute::Executor, running::RunningBatch};
use crate::policy::{Arrival, QueueId, Scheduler};
use crate::types::sync::{self, Mutex, MutexGuard, Parker, Unparker};
use crate::types::{Batch, Error};

/// The timekeeper sleeps at least this long, which bounds its use of the lock when many requests expire.
const TIMEKEEPER_STEP: Duration = Duration::from_millis(2);
/// While batches run, the timekeeper checks this often whether their callers have all gone.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

type PoolScheduler = Scheduler<Arc<Executor>>;

pub(crate) struct Driver {
    state: Mutex<State>,
    workers: Vec<Unparker>,
    timekeeper: Unparker,
}

struct State {
    scheduler: PoolScheduler,
    /// This is a stack, so that light load stays on the worker whose caches are warm.
    sleepers: Vec<Sleeper>,
    /// The worker that has been woken and has not looked for work yet.
    waking: Option<usize>,
    /// There is one for each worker.
    running: Vec<RunningBatch>,
    timekeeper_alarm: Option<Instant>,
    next_watch: Option<Instant>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    Closed,
    /// The workers have ended.
    Stopped,
}

struct Sleeper {
    worker: usize,
    alarm: Option<Instant>,
}

impl Driver {
    /// The `workers` beyond `count` are spares.
    pub fn new(count: usize, workers: &[Parker], timekeeper: &Parker) -> Self {
        let state = State {
            scheduler: Scheduler::new(count, workers.len() - count),
            sleepers: Vec::new(),
            waking: None,
            running: vec![RunningBatch::default(); workers.len()],
            next_watch: None,
            timekeeper_alarm: None,
            phase: Phase::Open,
        };
        let workers = workers.iter().map(|parker| parker.unparker().clone()).collect();
        Self { state: Mutex::new(state), workers, timekeeper: timekeeper.unparker().clone() }
    }

    /// Returns `None` if the pool is closed.
    pub fn add(&self, executor: Arc<Executor>) -> Option<QueueId> {
        let config = executor.config.clone();
        let mut state = self.lock();
        (state.phase == Phase::Open).then(|| state.scheduler.add(config, executor))
    }

    /// Also says whether the queue is overloaded.
    pub fn push(&self, queue: QueueId, now: Instant, arrival: Arrival) -> (Result<(), Error>, bool) {
        let expires = arrival.1.first.ticket.expires();
        let mut state = self.lock();
        let due = state.scheduler.push(queue, now, arrival);
        if due.is_ok() && expires.is_some_and(|at| state.timekeeper_alarm.is_none_or(|alarm| at < alarm)) {
            state.timekeeper_alarm = expires;
            self.timekeeper.unpark();
        }
        let is_overloaded = state.scheduler.is_overloaded(queue);
        self.unlock(state, *due.as_ref().unwrap_or(&None));
        (due.map(drop), is_overloaded)
    }

    pub fn has_callers(&self) -> bool {
        let state = self.lock();
        state.scheduler.has_waiting_requests()
            || state.running.iter().any(|it| it.is_running() && it.abandoned_at.is_none())
    }

    pub fn stuck_since(&self) -> Option<Instant> {
        let state = self.lock();
        let running = state.running.iter().filter(|batch| batch.is_running());
        let since: Vec<_> = running.map(|batch| batch.abandoned_at).collect::<Option<_>>()?;
        since.into_iter().max().filter(|_| !state.scheduler.has_free_workers())
    }

    pub fn close_all(&self) {
        let mut state = self.lock();
        state.phase = state.phase.max(Phase::Closed);
        state.scheduler.close_all();
        self.unlock(state, None);
        self.workers.iter().for_each(Unparker::unpark);
    }

    pub fn stop_timekeeper(&self) {
        self.lock().phase = Phase::Stopped;
        self.timekeeper.unpark();
    }

    /// The main loop of a worker thread.
    pub fn work(&self, worker: usize, parker: &Parker) {
        while let Some((batch, executor)) = self.next_batch(worker, parker) {
            // The policy is told before the callers are, or a caller that came straight back would count twice.
            if let Some(failure) = executor.run(worker, batch, |end| self.lock().finish(worker, end, true)) {
                self.lock().scheduler.record_failure(worker, sync::now(), failure);
            }
        }
        // Other workers may have gone back to sleep while this one's batch used their cores.
        self.workers.iter().for_each(Unparker::unpark);
    }

    /// Sleeps until there is a batch for `worker`. Returns `None` once the pool is closed and empty.
    fn next_batch(&self, worker: usize, parker: &Parker) -> Option<(Batch, Arc<Executor>)> {
        loop {
            let mut state = self.lock();
            let now = sync::now();
            state.finish(worker, now, false);
            state.sleepers.retain(|sleeper| sleeper.worker != worker);
            state.waking.take_if(|waking| *waking == worker);

            let pulled = state.scheduler.pull(worker, now);
            let due = state.scheduler.due(now);
            if let Some((batch, executor)) = &pulled {
                state.running[worker].start(&batch.tasks, executor);
                if state.next_watch.is_none() {
                    state.next_watch = Some(now + WATCH_INTERVAL);
                    self.timekeeper.unpark();
                }
            }
            if pulled.is_some() || (state.phase != Phase::Open && !state.scheduler.has_waiting_requests()) {
                self.unlock(state, due);
                return pulled;
            }
            let alarm = due.filter(|&due| !state.is_watched(due));
            // A spare goes to the bottom, so that it keeps its alarm while the others come and go.
            let place = if state.scheduler.has_free_workers() { state.sleepers.len() } else { 0 };
            state.sleepers.insert(place, Sleeper { worker, alarm });
            self.unlock(state, None);
            sleep(parker, alarm);
        }
    }

    /// The main loop of the timekeeper thread. It answers callers whose time is up, whatever the workers are doing.
    pub fn keep_time(&self, parker: &Parker) {
        loop {
            let mut state = self.lock();
            let (now, mut late) = (sync::now(), Vec::new());
            if state.phase == Phase::Stopped {
                return;
            } else if state.timekeeper_alarm.is_some_and(|alarm| alarm <= now) {
                let mut next = state.scheduler.discard(now);
                for ticket in state.running.iter().flat_map(|batch| &batch.tickets) {
                    // A task that finishes just now postpones the expiry, so a late ticket is checked again too.
                    let expires = ticket.expires();
                    next = next.into_iter().chain(expires).min();
                    late.extend(expires.filter(|&at| at <= now).map(|_| ticket.clone()));
                }
                state.timekeeper_alarm = next.map(|next| next.max(now + TIMEKEEPER_STEP));
            }
            if state.next_watch.is_some_and(|watch| watch <= now) {
                for (worker, batch) in state.running.iter_mut().enumerate() {
                    batch.interrupt_if_due(worker, now);
                }
                state.next_watch =
                    state.running.iter().any(RunningBatch::is_running).then(|| now + WATCH_INTERVAL);
            }
            let alarm = state.timekeeper_alarm.into_iter().chain(state.next_watch).min();
            let due = state.scheduler.due(now);
            self.unlock(state, due);
            late.iter().for_each(|ticket| ticket.expire_if_due(now));
            sleep(parker, alarm);
        }
    }

    /// Changes the scheduler, and wakes a worker if that makes a batch due.
    pub fn change<R>(&self, change: impl FnOnce(&mut PoolScheduler, Instant) -> R) -> R {
        let mut state = self.lock();
        let now = sync::now();
        let result = change(&mut state.scheduler, now);
        let due = state.scheduler.due(now);
        self.unlock(state, due);
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        sync::lock_spinning(&self.state)
    }

    /// Wakes a worker for work that falls `due`, and answers the callers of discarded requests. Both come after the
    /// unlock, so that the threads that wake do not block on the lock.
    fn unlock(&self, mut state: MutexGuard<'_, State>, due: Option<Instant>) {
        let worker = due.and_then(|due| state.wake_for(due));
        let removed = (take(&mut state.scheduler.discarded), take(&mut state.scheduler.drained));
        drop(state);
        if let Some(worker) = worker {
            self.workers[worker].unpark();
        }
        drop(removed);
    }
}

fn sleep(parker: &Parker, alarm: Option<Instant>) {
    match alarm {
        Some(alarm) => parker.park_deadline(alarm),
        None => parker.park(),
    }
}

impl State {
    fn finish(&mut self, worker: usize, now: Instant, succeeded: bool) {
        self.scheduler.finish(worker, now, succeeded, &self.running[worker].tickets);
        self.running[worker].finish();
    }

    /// Whether some worker will look at the queues by `due` without being woken again.
    fn is_watched(&self, due: Instant) -> bool {
        self.waking.is_some() || self.sleepers.iter().any(|sleeper| sleeper.alarm.is_some_and(|at| at <= due))
    }

    /// Chooses a worker to wake for work that falls due at `due`, if one is needed and one sleeps.
    fn wake_for(&mut self, due: Instant) -> Option<usize> {
        if self.is_watched(due) {
            return None;
        }
        self.waking = self.sleepers.pop().map(|sleeper| sleeper.worker);
        self.waking
    }
}
