//! One lock around the policy, and the threads that sleep until it has something for them.
//!
//! # Invariants
//! - While tasks wait and a worker sleeps, one worker is waking, has an alarm set no later than they are due, or
//!   is running and will look next. Every change to the state ends with `unlock`, or with the worker's own alarm.
//! - One worker is woken at a time, and it wakes the next if work remains. A burst of requests therefore
//!   costs one wake-up per batch, not one per request.
//! - The timekeeper's alarm is no later than any request expires, give or take `TIMEKEEPER_STEP`. It looks at
//!   every request when it rings, so a request that is answered in time costs no timer.
//! - No caller is woken, and no batch function dropped, while the lock is held.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam::{
    sync::{Parker, Unparker},
    utils::Backoff,
};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    Error,
    job::Job,
    policy::{Arrival, Batch, BatchQueue, QueueId, Scheduler},
    request::LaneKey,
    riders::Riders,
    run::Runner,
};

/// The timekeeper rests at least this long, which bounds its share of the lock in a flood of expiries.
const TIMEKEEPER_STEP: Duration = Duration::from_millis(2);
/// While batches run, the timekeeper looks this often for those that nobody waits for.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// A few microseconds in all.
const SPINS: usize = 8;

pub(crate) struct Driver {
    state: Mutex<State>,
    workers: Vec<Unparker>,
    timekeeper: Unparker,
}

struct State {
    scheduler: Scheduler<LaneKey, Job, Arc<Runner>>,
    /// A stack, so that light load stays on the worker whose caches are warm.
    sleepers: Vec<Sleeper>,
    /// The worker that has been woken and has not looked for work yet.
    waking: Option<usize>,
    /// By worker.
    riders: Vec<Riders>,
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
    pub fn new(workers: &[Parker], timekeeper: &Parker) -> Self {
        let state = State {
            scheduler: Scheduler::new(workers.len()),
            sleepers: Vec::new(),
            waking: None,
            riders: vec![Riders::default(); workers.len()],
            next_watch: None,
            timekeeper_alarm: None,
            phase: Phase::Open,
        };
        let workers = workers.iter().map(|parker| parker.unparker().clone()).collect();
        Self { state: Mutex::new(state), workers, timekeeper: timekeeper.unparker().clone() }
    }

    /// `None` if the pool is closed.
    pub fn add(&self, runner: Arc<Runner>) -> Option<QueueId> {
        let queue = BatchQueue::new(runner.rules.clone());
        let mut state = self.lock();
        (state.phase == Phase::Open).then(|| state.scheduler.add(queue, runner))
    }

    pub fn push(
        &self,
        queue: QueueId,
        now: Instant,
        arrival: Arrival<LaneKey, Job>,
        expires: Option<Instant>,
    ) -> Result<(), Error> {
        let mut state = self.lock();
        let due = state.scheduler.push(queue, now, arrival);
        if due.is_ok() && expires.is_some_and(|at| state.timekeeper_alarm.is_none_or(|alarm| at < alarm)) {
            state.timekeeper_alarm = expires;
            self.timekeeper.unpark();
        }
        self.unlock(state, *due.as_ref().unwrap_or(&None));
        due.map(drop)
    }

    pub fn check(&self, queue: QueueId) -> Result<(), Error> {
        self.change(|scheduler, now| scheduler.check(queue, now))
    }

    pub fn backlog(&self, queue: QueueId) -> (usize, Duration) {
        self.change(|scheduler, now| scheduler.backlog(queue, now))
    }

    pub fn has_callers(&self) -> bool {
        let state = self.lock();
        state.scheduler.has_waiting_tasks()
            || state.riders.iter().any(|it| it.is_running() && it.abandoned.is_none())
    }

    pub fn stuck_since(&self) -> Option<Instant> {
        let state = self.lock();
        let running = state.riders.iter().filter(|riders| riders.is_running());
        let since: Vec<_> = running.map(|riders| riders.abandoned).collect::<Option<_>>()?;
        since.into_iter().max().filter(|_| !state.scheduler.has_free_workers())
    }

    pub fn close(&self, queue: QueueId) {
        self.change(|scheduler, _| scheduler.close(queue));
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

    /// A worker's whole life.
    pub fn work(&self, worker: usize, parker: &Parker) {
        while let Some((batch, runner)) = self.next_batch(worker, parker) {
            // The policy hears of it before the callers do, or one that came straight back would count twice.
            if let Some(room) = runner.run(worker, batch, |end| self.lock().finish(worker, end, true)) {
                self.lock().scheduler.shrink(worker, room);
            }
        }
        // Others may have gone back to sleep while this one's batch held their cores.
        self.workers.iter().for_each(Unparker::unpark);
    }

    /// Sleeps until there is a batch for `worker`. `None` once the pool is closed and empty.
    fn next_batch(&self, worker: usize, parker: &Parker) -> Option<(Batch<Job>, Arc<Runner>)> {
        loop {
            let mut state = self.lock();
            let now = Instant::now();
            state.finish(worker, now, false);
            state.sleepers.retain(|sleeper| sleeper.worker != worker);
            state.waking.take_if(|waking| *waking == worker);

            let pulled = state.scheduler.pull(worker, now);
            let due = state.scheduler.due(now);
            if let Some((batch, runner)) = &pulled {
                state.riders[worker].board(&batch.tasks, runner);
                if state.next_watch.is_none() {
                    state.next_watch = Some(now + WATCH_INTERVAL);
                    self.timekeeper.unpark();
                }
            }
            if pulled.is_some() || (state.phase != Phase::Open && !state.scheduler.has_waiting_tasks()) {
                self.unlock(state, due);
                return pulled;
            }
            let alarm = due.filter(|&due| !state.is_watched(due));
            state.sleepers.push(Sleeper { worker, alarm });
            self.unlock(state, None);
            sleep(parker, alarm);
        }
    }

    /// The timekeeper's whole life: it answers callers whose time is up, whatever the workers are doing.
    pub fn keep_time(&self, parker: &Parker) {
        loop {
            let mut state = self.lock();
            let (now, mut late) = (Instant::now(), Vec::new());
            if state.phase == Phase::Stopped {
                return;
            } else if state.timekeeper_alarm.is_some_and(|alarm| alarm <= now) {
                let mut next = state.scheduler.discard(now);
                for ticket in state.riders.iter().flat_map(|riders| &riders.tickets) {
                    // A piece that finishes just now puts the expiry off, so a late ticket is looked at again too.
                    let expires = ticket.expires();
                    next = next.into_iter().chain(expires).min();
                    late.extend(expires.filter(|&at| at <= now).map(|_| ticket.clone()));
                }
                state.timekeeper_alarm = next.map(|next| next.max(now + TIMEKEEPER_STEP));
            }
            if state.next_watch.is_some_and(|watch| watch <= now) {
                (0..)
                    .zip(&mut state.riders)
                    .for_each(|(worker, riders)| riders.interrupt_if_abandoned(worker, now));
                state.next_watch = state.riders.iter().any(Riders::is_running).then(|| now + WATCH_INTERVAL);
            }
            let alarm = state.timekeeper_alarm.into_iter().chain(state.next_watch).min();
            let due = state.scheduler.due(now);
            self.unlock(state, due);
            late.iter().for_each(|ticket| ticket.expire_if_due(now));
            sleep(parker, alarm);
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Scheduler<LaneKey, Job, Arc<Runner>>, Instant) -> R) -> R {
        let mut state = self.lock();
        let now = Instant::now();
        let result = change(&mut state.scheduler, now);
        let due = state.scheduler.due(now);
        self.unlock(state, due);
        result
    }

    /// The lock is held for less time than a system call takes, and the mutex by itself soon makes one to yield.
    fn lock(&self) -> MutexGuard<'_, State> {
        let backoff = Backoff::new();
        let spun = (0..SPINS).find_map(|_| self.state.try_lock().ok_or_else(|| backoff.spin()).ok());
        spun.unwrap_or_else(|| self.state.lock())
    }

    /// Wakes a worker for work that falls `due`, and answers the callers of discarded jobs. Both come after the
    /// unlock, so that the threads that wake do not run into the lock.
    fn unlock(&self, mut state: MutexGuard<'_, State>, due: Option<Instant>) {
        let worker = due.and_then(|due| state.wake_for(due));
        let leavers = state.scheduler.take_leavers();
        drop(state);
        if let Some(worker) = worker {
            self.workers[worker].unpark();
        }
        drop(leavers);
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
        self.scheduler.finish(worker, now, succeeded);
        self.riders[worker].leave();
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
