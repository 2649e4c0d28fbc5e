//! The queues of one pool, the batches that its workers are running, and which queue goes next.
//!
//! The queue that has used the least worker time goes next. A queue saves up no credit while it is idle: it starts
//! level with the last batch that left, which puts it next in line and no further ahead.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::admission::PoolLoad;
use super::config::QueuePolicy;
use super::entry::{Arrival, Entry};
use super::queue::{BatchInfo, BatchQueue};
use crate::cost::duration;
use crate::types::{Batch, Error};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u64);

/// Each queue comes with a context `C`, which says how to run its batches.
pub(crate) struct Scheduler<C> {
    queues: BTreeMap<QueueId, Member<C>>,
    /// The queues with waiting requests, least used first. Idle queues therefore cost a pull nothing.
    active: BTreeSet<(Usage, QueueId)>,
    /// The usage of the last queue to send a batch. No queue that becomes active starts below it.
    min_usage: Duration,
    /// Counts the pulls and the queues that were added, to give each a number.
    serial: u64,
    /// The worker time that the waiting requests of all queues need.
    work: Duration,
    /// The batch that each worker is running.
    running: Vec<Option<Running>>,
    free_workers: usize,
    /// Whether the latest request found the pool with nothing to do.
    has_lone_caller: bool,
    /// Requests that will not run, and the contexts of queues that have closed and drained. Dropping them can wake a
    /// caller or unload a model, so the driver takes them after each event and drops them outside its lock.
    pub discarded: Vec<Entry>,
    pub drained: Vec<C>,
}

struct Member<C> {
    queue: BatchQueue,
    context: C,
    usage: Usage,
    /// What the scheduler's `active` and `work` hold for this queue.
    listed_at: Option<Usage>,
    work: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Usage {
    /// A batch is charged its forecast when it leaves, and the difference when it has run.
    worker_time: Duration,
    /// This orders queues whose cost is not known yet.
    last_pull: u64,
}

struct Running {
    queue: QueueId,
    started: Instant,
    /// More than one if the batch uses idle workers' cores.
    workers: usize,
    info: BatchInfo,
}

impl<C: Clone> Scheduler<C> {
    pub fn new(workers: usize) -> Self {
        Self {
            queues: BTreeMap::new(),
            active: BTreeSet::new(),
            min_usage: Duration::ZERO,
            serial: 0,
            work: Duration::ZERO,
            running: (0..workers).map(|_| None).collect(),
            free_workers: workers,
            has_lone_caller: false,
            discarded: Vec::new(),
            drained: Vec::new(),
        }
    }

    pub fn add(&mut self, config: QueuePolicy, context: C) -> QueueId {
        self.serial += 1;
        let (id, queue, usage) = (QueueId(self.serial), BatchQueue::new(config), Usage::default());
        self.queues.insert(id, Member { queue, context, usage, listed_at: None, work: Duration::ZERO });
        id
    }

    /// The rows that callers are still waiting for, and the worker time that they need.
    pub fn backlog(&mut self, id: QueueId, now: Instant) -> (usize, Duration) {
        self.change(id, |member| member.queue.discard(now));
        self.queues.get(&id).map_or((0, Duration::ZERO), |member| (member.queue.rows(), member.work))
    }

    /// Admits a request, and says when its queue is due. That is `None` while no worker is free.
    pub fn push(&mut self, id: QueueId, now: Instant, new: Arrival) -> Result<Option<Instant>, Error> {
        let (pool, free_workers) = (self.load_beside(id, now)?, self.free_workers);
        self.has_lone_caller = self.active.is_empty() && free_workers == self.running.len();
        let pushed = self.change(id, |Member { queue, .. }| {
            queue.push(now, new, pool)?;
            Ok((free_workers > 0).then(|| queue.due(now, free_workers)).flatten())
        });
        pushed.unwrap_or(Err(Error::Closed))
    }

    /// Says whether a request of one row, with no priority and no deadline, would be admitted.
    pub fn check(&mut self, id: QueueId, now: Instant) -> Result<(), Error> {
        let pool = self.load_beside(id, now)?;
        self.change(id, |member| member.queue.check(now, pool)).unwrap_or(Err(Error::Closed))
    }

    fn load_beside(&self, id: QueueId, now: Instant) -> Result<PoolLoad, Error> {
        let member = self.queues.get(&id).ok_or(Error::Closed)?;
        let ends = self.running.iter().flatten().map(|running| running.started + running.info.expected);
        let first_end = if self.free_workers == 0 { ends.min() } else { None };
        Ok(PoolLoad {
            workers: self.running.len(),
            busy_for: first_end.map(|end| (end - now).as_secs_f64()),
            other_queues: self.active.len() - usize::from(member.listed_at.is_some()),
            other_work: (self.work - member.work).as_secs_f64(),
        })
    }

    /// When a worker will next find a batch in any queue, if no batch finishes and nothing arrives before then.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let mut earliest = None;
        for (_, id) in self.active.iter().filter(|_| self.free_workers > 0) {
            match self.queues[id].queue.due(now, self.free_workers) {
                Some(due) if due <= now => return Some(now),
                due => earliest = earliest.into_iter().chain(due).min(),
            }
        }
        earliest
    }

    /// Forms a batch for `worker`, which must be free, from the least used queue that has one due.
    pub fn pull(&mut self, worker: usize, now: Instant) -> Option<(Batch, C)> {
        let free_workers = Some(self.free_workers).filter(|&free| free > 0)?;
        let is_lone = self.has_lone_caller && free_workers == self.running.len();
        loop {
            let is_due = |id| self.queues[id].queue.due(now, free_workers).is_some_and(|due| due <= now);
            let &(usage, id) = self.active.iter().find(|(_, id)| is_due(id))?;
            (self.min_usage, self.serial) = (self.min_usage.max(usage.worker_time), self.serial + 1);
            let (min_usage, last_pull) = (self.min_usage, self.serial);
            let pulled = self.change(id, |Member { queue, context, usage, .. }| {
                let (batch, info) = queue.pull(now, free_workers, is_lone)?;
                *usage = Usage { worker_time: min_usage.saturating_add(info.expected), last_pull };
                let workers =
                    if batch.uses_idle_cores { queue.config.idle_workers.min(free_workers) } else { 1 };
                Some((batch, context.clone(), Running { queue: id, started: now, workers, info }))
            });
            if let Some((batch, context, running)) = pulled.flatten() {
                self.free_workers -= running.workers;
                self.running[worker] = Some(running);
                return Some((batch, context));
            }
        }
    }

    /// Limits later batches of the queue that `worker` is running to this many [`Batch::tokens`].
    pub fn shrink(&mut self, worker: usize, tokens: usize) {
        if let Some(Running { queue, .. }) = self.running[worker] {
            self.change(queue, |Member { queue, .. }| queue.device_tokens = queue.device_tokens.min(tokens));
        }
    }

    /// Frees `worker`, if it has a batch.
    pub fn finish(&mut self, worker: usize, now: Instant, succeeded: bool) {
        let Some(Running { queue, started, workers, info }) = self.running[worker].take() else { return };
        self.free_workers += workers;
        let used = self.change(queue, |Member { queue, usage, .. }| {
            queue.finish(now, info, succeeded.then_some(now - started));
            usage.worker_time = usage.worker_time.saturating_add(now - started).saturating_sub(info.expected);
            usage.worker_time
        });
        // Time that a queue used while no other was waiting does not count against it.
        if let Some(used) = used.filter(|_| self.active.is_empty()) {
            self.min_usage = self.min_usage.max(used);
        }
    }

    /// Removes the requests that have expired or whose callers have gone, and says when the next one expires.
    pub fn discard(&mut self, now: Instant) -> Option<Instant> {
        for (_, id) in self.active.clone() {
            self.change(id, |member| member.queue.discard(now));
        }
        let entries = self.active.iter().flat_map(|(_, id)| self.queues[id].queue.lanes.entries());
        entries.filter_map(|entry| entry.first.ticket.expires()).min()
    }

    pub fn has_free_workers(&self) -> bool {
        self.free_workers > 0
    }

    pub fn has_waiting_requests(&self) -> bool {
        !self.active.is_empty()
    }

    /// Closes one queue. It is removed once its last batch has run.
    pub fn close(&mut self, id: QueueId) {
        self.change(id, |member| member.queue.is_closed = true);
    }

    pub fn close_all(&mut self) {
        self.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    /// Changes a queue in any way, and updates `active` and `work` to match.
    fn change<R>(&mut self, id: QueueId, change: impl FnOnce(&mut Member<C>) -> R) -> Option<R> {
        let member = self.queues.get_mut(&id)?;
        let result = change(member);
        self.discarded.append(&mut member.queue.discarded);

        let work = duration(member.queue.work());
        self.work = self.work - member.work + work;
        member.work = work;
        if member.listed_at.is_none() {
            member.usage.worker_time = member.usage.worker_time.max(self.min_usage);
        }
        let listed_at = (member.queue.rows() > 0).then_some(member.usage);
        if listed_at != member.listed_at {
            if let Some(usage) = std::mem::replace(&mut member.listed_at, listed_at) {
                self.active.remove(&(usage, id));
            }
            self.active.extend(listed_at.map(|usage| (usage, id)));
        }
        if member.queue.is_drained() {
            self.drained.extend(self.queues.remove(&id).map(|member| member.context));
        }
        Some(result)
    }
}
