//! The queues of one pool, the batches that its workers are running, and which queue goes next.
//!
//! The queue that has used the least worker time goes next. A queue saves up no credit while it is idle: it starts
//! level with the last batch that left, which puts it next in line and no further ahead.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::admission::PoolLoad;
use super::ceiling::BatchFailure;
use super::config::QueuePolicy;
use super::entry::{Arrival, Entry};
use super::queue::BatchQueue;
use super::workers::{LONG_RUN, Running, WorkerTime, Workers};
use crate::cost::duration;
use crate::types::{Batch, Error, Level, Outlook, Ticket};

/// A pool counts as shared for this long after a request found another queue's batch running.
const SHARED_FOR: Duration = Duration::from_secs(5);

/// A queue's slot. Once the queue has been closed, a later queue may get it.
pub(crate) type QueueId = usize;

/// Each queue comes with a context `C`, which says how to run its batches.
pub(crate) struct Scheduler<C> {
    queues: Vec<Option<Box<Member<C>>>>,
    /// The queues with waiting requests, least used first. Idle queues therefore cost a pull nothing.
    active: BTreeSet<(Usage, QueueId)>,
    /// The usage of the last queue to send a batch. No queue that becomes active starts below it.
    min_usage: Duration,
    pulls: u64,
    /// The worker time that the waiting requests of all queues need.
    work: Duration,
    workers: Workers,
    /// Whether the latest request found the pool with nothing to do.
    has_lone_caller: bool,
    /// When a request last found a batch of another queue running.
    last_overlap: Option<Instant>,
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

impl<C: Clone> Scheduler<C> {
    pub fn new(workers: usize, spares: usize) -> Self {
        Self {
            queues: Vec::new(),
            active: BTreeSet::new(),
            min_usage: Duration::ZERO,
            pulls: 0,
            work: Duration::ZERO,
            workers: Workers::new(workers, spares),
            last_overlap: None,
            has_lone_caller: false,
            discarded: Vec::new(),
            drained: Vec::new(),
        }
    }

    pub fn add(&mut self, config: QueuePolicy, context: C) -> QueueId {
        let id = self.queues.iter().position(Option::is_none).unwrap_or(self.queues.len());
        self.queues.resize_with(self.queues.len().max(id + 1), || None);
        let (queue, usage) = (BatchQueue::new(config), Usage::default());
        self.queues[id] =
            Some(Box::new(Member { queue, context, usage, listed_at: None, work: Duration::ZERO }));
        id
    }

    /// The queues with waiting requests, least used first.
    fn waiting(&self) -> impl Iterator<Item = (QueueId, &Member<C>)> {
        self.active.iter().filter_map(|&(_, id)| Some((id, self.queues[id].as_deref()?)))
    }

    /// The rows that callers are still waiting for, and the worker time that they need.
    pub fn backlog(&mut self, id: QueueId, now: Instant) -> (usize, Duration) {
        self.change(id, |member| member.queue.discard(now));
        self.queues[id].as_ref().map_or((0, Duration::ZERO), |member| (member.queue.rows(), member.work))
    }

    /// Admits a request, and says when its queue is due. That is `None` while no worker could take it.
    pub fn push(&mut self, id: QueueId, now: Instant, new: Arrival) -> Result<Option<Instant>, Error> {
        let pool = self.load_beside(id, now)?;
        self.has_lone_caller = self.active.is_empty() && self.workers.batches == 0;
        self.change(id, |member| member.queue.push(now, new, pool)).unwrap_or(Err(Error::Closed))?;
        let queue = &self.queues[id].as_ref().ok_or(Error::Closed)?.queue;
        if self.workers.batches > queue.running_batches() {
            self.last_overlap = Some(now);
        }
        Ok(self.due_of(queue, now))
    }

    /// Whether the latest request found the queue overloaded.
    pub fn is_overloaded(&self, id: QueueId) -> bool {
        self.queues[id].as_ref().is_some_and(|member| member.queue.is_overloaded)
    }

    /// Says whether a request of up to `rows` with no deadline would be admitted, and what it could expect.
    pub fn check(&mut self, id: QueueId, now: Instant, level: Level, rows: usize) -> Result<Outlook, Error> {
        let pool = self.load_beside(id, now)?;
        self.change(id, |member| member.queue.check(now, level, rows, pool)).unwrap_or(Err(Error::Closed))
    }

    fn load_beside(&self, id: QueueId, now: Instant) -> Result<PoolLoad, Error> {
        let member = self.queues[id].as_ref().ok_or(Error::Closed)?;
        let is_blocked =
            self.workers.free() == 0 && self.spare_from(&member.queue, now).is_none_or(|at| at > now);
        let first_end = if is_blocked { self.workers.first_end() } else { None };
        Ok(PoolLoad {
            workers: self.workers.count,
            busy_for: first_end.map(|end| (end - now).as_secs_f64()),
            own_work: member.work.as_secs_f64(),
            other_queues: self.active.len() - usize::from(member.listed_at.is_some()),
            other_work: (self.work - member.work).as_secs_f64(),
        })
    }

    /// From when a spare worker may serve `queue`, if no batch starts or finishes. A later time may be too early.
    fn spare_from(&self, queue: &BatchQueue, now: Instant) -> Option<Instant> {
        if queue.running_batches() > 0 || !self.workers.has_spare() {
            return None;
        }
        let earliest = self.workers.all_long_from(Duration::ZERO)?;
        if earliest > now { Some(earliest) } else { self.workers.all_long_from(queue.next_run_time()) }
    }

    fn due_of(&self, queue: &BatchQueue, now: Instant) -> Option<Instant> {
        match self.workers.free() {
            0 => Some(self.spare_from(queue, now)?.max(queue.due(now, 1)?)),
            free => queue.due(now, free),
        }
    }

    /// The earliest that any batch can start, if none finishes. While runs are short, this saves a walk over the queues.
    fn next_start(&self, now: Instant) -> Option<Instant> {
        match self.workers.free() {
            0 if !self.workers.has_spare() => None,
            0 => self
                .waiting()
                .find(|(_, it)| it.queue.running_batches() == 0)
                .and_then(|_| self.workers.all_long_from(Duration::ZERO)),
            _ => Some(now),
        }
    }

    /// When a worker should next look for a batch, if no batch finishes and nothing arrives before then.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let next_start = self.next_start(now)?;
        if next_start > now {
            return Some(next_start);
        }
        let mut earliest = None;
        for (_, member) in self.waiting() {
            match self.due_of(&member.queue, now) {
                Some(due) if due <= now => return Some(now),
                due => earliest = earliest.into_iter().chain(due).min(),
            }
        }
        earliest
    }

    /// Forms a batch for `worker`, which must be free, from the least used queue that has one due.
    pub fn pull(&mut self, worker: usize, now: Instant) -> Option<(Batch, C)> {
        self.next_start(now).filter(|&start| start <= now)?;
        let free_workers = self.workers.free().max(1);
        loop {
            let is_due = |member: &Member<C>| self.due_of(&member.queue, now).is_some_and(|due| due <= now);
            let (id, member) = self.waiting().find(|(_, member)| is_due(member))?;
            let is_lone = self.may_use_idle_cores(&member.queue, now);
            (self.min_usage, self.pulls) = (self.min_usage.max(member.usage.worker_time), self.pulls + 1);
            let (min_usage, last_pull) = (self.min_usage, self.pulls);
            let pulled = self.change(id, |Member { queue, context, usage, .. }| {
                let (batch, info) = queue.pull(now, free_workers, is_lone)?;
                *usage = Usage { worker_time: min_usage.saturating_add(info.expected), last_pull };
                let workers =
                    if batch.uses_idle_cores { queue.config.idle_workers.min(free_workers) } else { 1 };
                Some((batch, context.clone(), Running { queue: id, started: now, workers, info }))
            });
            if let Some((batch, context, running)) = pulled.flatten() {
                self.workers.start(worker, running);
                return Some((batch, context));
            }
        }
    }

    /// A lone caller gets the idle cores, unless its run would keep all of them for long from queues that are in use.
    fn may_use_idle_cores(&self, queue: &BatchQueue, now: Instant) -> bool {
        let is_in_the_way = || {
            let is_shared = self.last_overlap.is_some_and(|at| now < at + SHARED_FOR);
            is_shared && queue.config.idle_workers >= self.workers.count && queue.next_run_time() >= LONG_RUN
        };
        self.has_lone_caller && self.workers.batches == 0 && !is_in_the_way()
    }

    /// Records why the batch that `worker` is running failed.
    pub fn record_failure(&mut self, worker: usize, now: Instant, failure: BatchFailure) {
        if let Some(&Running { queue, .. }) = self.workers.get(worker) {
            self.change(queue, |member| member.queue.record_failure(now, failure));
        }
    }

    /// Frees `worker`, if it has a batch. `callers` has the ticket of each of that batch's tasks.
    pub fn finish(&mut self, worker: usize, now: Instant, succeeded: bool, callers: &[Arc<Ticket>]) {
        let Some(Running { queue, started, info, .. }) = self.workers.finish(worker, now) else { return };
        let took = now - started;
        let used = self.change(queue, |Member { queue, usage, .. }| {
            queue.finish(now, info, succeeded.then_some(took), callers);
            usage.worker_time = usage.worker_time.saturating_add(took).saturating_sub(info.expected);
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
        let entries = self.waiting().flat_map(|(_, member)| member.queue.lanes.entries());
        entries.filter_map(|entry| entry.first.ticket.expires()).min()
    }

    pub fn worker_time(&self, now: Instant) -> WorkerTime {
        self.workers.time(now)
    }

    pub fn has_free_workers(&self) -> bool {
        self.workers.free() > 0
    }

    pub fn has_waiting_requests(&self) -> bool {
        !self.active.is_empty()
    }

    /// Closes one queue. It is removed once its last batch has run.
    pub fn close(&mut self, id: QueueId) {
        self.change(id, |Member { queue, .. }| (queue.is_closed, queue.is_winding_down) = (true, false));
    }

    /// Closes every queue to all but follow-ups.
    pub fn wind_down(&mut self) {
        for Member { queue, .. } in self.queues.iter_mut().flatten().map(Box::as_mut) {
            queue.is_winding_down |= !std::mem::replace(&mut queue.is_closed, true);
        }
    }

    pub fn close_all(&mut self) {
        (0..self.queues.len()).for_each(|id| self.close(id));
    }

    /// Changes a queue in any way, and updates `active` and `work` to match.
    fn change<R>(&mut self, id: QueueId, change: impl FnOnce(&mut Member<C>) -> R) -> Option<R> {
        let member = self.queues[id].as_deref_mut()?;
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
            self.drained.extend(self.queues[id].take().map(|member| member.context));
        }
        Some(result)
    }
}
