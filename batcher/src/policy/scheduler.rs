//! The queues of one pool, what its workers are running, and whose turn it is.
//!
//! The queue that has used the least worker time goes next. One that was idle or not due gets no credit for that:
//! it starts level with the last batch that left, which puts it next in line and no further ahead.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    time::{Duration, Instant},
};

use super::{Arrival, Batch, BatchQueue, Task, admission::PoolLoad, queue::Receipt};
use crate::{Error, cost::duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u64);

/// Each queue comes with a `C` that says how to run its batches.
pub(crate) struct Scheduler<K, T, C> {
    queues: BTreeMap<QueueId, Member<K, T, C>>,
    /// The queues in which tasks wait, next turn first. Idle queues cost a pull nothing.
    turns: BTreeSet<(Turn, QueueId)>,
    /// The turn of the last batch that left.
    current_turn: Duration,
    pulls: u64,
    /// The sum over the queues.
    work: Duration,
    /// By worker.
    running: Vec<Option<Running>>,
    free_workers: usize,
    /// Whether the latest request found the pool with nothing to do.
    has_lone_caller: bool,
    leavers: Leavers<T, C>,
    next_id: u64,
}

/// What the scheduler is done with. Dropping it can wake a caller or unload a model, so that is left to the driver.
pub(crate) struct Leavers<T, C> {
    /// They have not run, and their callers are owed an answer.
    pub tasks: Vec<T>,
    /// Of queues that have closed and drained.
    pub contexts: Vec<C>,
}

impl<T, C> Default for Leavers<T, C> {
    fn default() -> Self {
        Self { tasks: Vec::new(), contexts: Vec::new() }
    }
}

struct Member<K, T, C> {
    queue: BatchQueue<K, T>,
    context: C,
    turn: Turn,
    /// As the pool's list and sum have them.
    listed_at: Option<Turn>,
    work: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// Worker time. A batch is charged its forecast when it leaves, and the difference when it has run.
    used: Duration,
    /// Orders queues whose cost is not known yet.
    last_pull: u64,
}

struct Running {
    queue: QueueId,
    started: Instant,
    /// More than one if it uses idle workers' cores.
    workers: usize,
    receipt: Receipt,
}

impl<K: Hash + Eq + Clone, T: Task, C: Clone> Scheduler<K, T, C> {
    pub fn new(workers: usize) -> Self {
        Self {
            queues: BTreeMap::new(),
            turns: BTreeSet::new(),
            current_turn: Duration::ZERO,
            pulls: 0,
            work: Duration::ZERO,
            running: (0..workers).map(|_| None).collect(),
            free_workers: workers,
            has_lone_caller: false,
            leavers: Leavers::default(),
            next_id: 0,
        }
    }

    pub fn add(&mut self, queue: BatchQueue<K, T>, context: C) -> QueueId {
        let id = QueueId(self.next_id);
        self.next_id += 1;
        let member = Member { queue, context, turn: Turn::default(), listed_at: None, work: Duration::ZERO };
        self.queues.insert(id, member);
        id
    }

    /// The rows that somebody is waiting for, and the worker time that they need.
    pub fn backlog(&mut self, id: QueueId, now: Instant) -> (usize, Duration) {
        self.change(id, |member, discarded| member.queue.discard(now, discarded));
        self.queues.get(&id).map_or((0, Duration::ZERO), |member| (member.queue.rows(), member.work))
    }

    /// Admits a request, and says when its queue is due. That is `None` while no worker is free.
    pub fn push(
        &mut self,
        id: QueueId,
        now: Instant,
        arrival: Arrival<K, T>,
    ) -> Result<Option<Instant>, Error> {
        let (pool, free_workers) = (self.load_beside(id, now)?, self.free_workers);
        self.has_lone_caller = self.turns.is_empty() && free_workers == self.running.len();
        let pushed = self.change(id, |Member { queue, .. }, discarded| {
            queue.push(now, arrival, pool, discarded)?;
            Ok((free_workers > 0).then(|| queue.due(now, free_workers)).flatten())
        });
        pushed.unwrap_or(Err(Error::Closed))
    }

    /// Whether the smallest of requests would be admitted, if it had no priority and no deadline.
    pub fn check(&mut self, id: QueueId, now: Instant) -> Result<(), Error> {
        let pool = self.load_beside(id, now)?;
        self.change(id, |member, discarded| member.queue.check(now, pool, discarded))
            .unwrap_or(Err(Error::Closed))
    }

    fn load_beside(&self, id: QueueId, now: Instant) -> Result<PoolLoad, Error> {
        let member = self.queues.get(&id).ok_or(Error::Closed)?;
        let ends = self.running.iter().flatten().map(|running| running.started + running.receipt.expected);
        Ok(PoolLoad {
            workers: self.running.len(),
            busy_for: (self.free_workers == 0)
                .then(|| ends.min())
                .flatten()
                .map(|end| (end - now).as_secs_f64()),
            neighbours: self.turns.len() - usize::from(member.listed_at.is_some()),
            neighbours_work: (self.work - member.work).as_secs_f64(),
        })
    }

    /// When a worker will next find a batch in any queue, if no batch finishes and nothing arrives before.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let mut earliest = None;
        for (_, id) in self.turns.iter().filter(|_| self.free_workers > 0) {
            match self.queues[id].queue.due(now, self.free_workers) {
                Some(due) if due <= now => return Some(now),
                due => earliest = earliest.into_iter().chain(due).min(),
            }
        }
        earliest
    }

    /// Forms a batch for `worker`, which must be free, from the first queue in turn that has one due.
    pub fn pull(&mut self, worker: usize, now: Instant) -> Option<(Batch<T>, C)> {
        let free_workers = Some(self.free_workers).filter(|&free| free > 0)?;
        let is_lone = self.has_lone_caller && free_workers == self.running.len();
        loop {
            let is_due = |id| self.queues[id].queue.due(now, free_workers).is_some_and(|due| due <= now);
            let &(turn, id) = self.turns.iter().find(|(_, id)| is_due(id))?;
            (self.current_turn, self.pulls) = (self.current_turn.max(turn.used), self.pulls + 1);
            let (current_turn, last_pull) = (self.current_turn, self.pulls);
            let pulled = self.change(id, |Member { queue, context, turn, .. }, discarded| {
                let (batch, receipt) = queue.pull(now, free_workers, is_lone, discarded)?;
                *turn = Turn { used: current_turn.saturating_add(receipt.expected), last_pull };
                let workers = if batch.uses_idle_cores { queue.idle_workers().min(free_workers) } else { 1 };
                Some((batch, context.clone(), Running { queue: id, started: now, workers, receipt }))
            });
            if let Some((batch, context, running)) = pulled.flatten() {
                self.free_workers -= running.workers;
                self.running[worker] = Some(running);
                return Some((batch, context));
            }
        }
    }

    /// Keeps later batches of the queue that `worker` is running within this [`Batch::size`].
    pub fn shrink(&mut self, worker: usize, room: usize) {
        if let Some(Running { queue, .. }) = self.running[worker] {
            self.change(queue, |member, _| member.queue.shrink(room));
        }
    }

    /// Frees `worker`, if it has a batch.
    pub fn finish(&mut self, worker: usize, now: Instant, succeeded: bool) {
        let Some(Running { queue, started, workers, receipt }) = self.running[worker].take() else { return };
        self.free_workers += workers;
        let used = self.change(queue, |Member { queue, turn, .. }, _| {
            queue.finish(now, receipt, succeeded.then_some(now - started));
            turn.used = turn.used.saturating_add(now - started).saturating_sub(receipt.expected);
            turn.used
        });
        // Time that nobody else was waiting for is not owed to anybody.
        if let Some(used) = used.filter(|_| self.turns.is_empty()) {
            self.current_turn = self.current_turn.max(used);
        }
    }

    /// Takes out the tasks that have expired or whose callers have gone, and says when the next one expires.
    pub fn discard(&mut self, now: Instant) -> Option<Instant> {
        for (_, id) in self.turns.clone() {
            self.change(id, |member, discarded| member.queue.discard(now, discarded));
        }
        self.turns.iter().flat_map(|(_, id)| self.queues[id].queue.tasks()).filter_map(T::expires).min()
    }

    /// Any event may add to them.
    pub fn take_leavers(&mut self) -> Leavers<T, C> {
        std::mem::take(&mut self.leavers)
    }

    pub fn has_free_workers(&self) -> bool {
        self.free_workers > 0
    }

    pub fn has_waiting_tasks(&self) -> bool {
        !self.turns.is_empty()
    }

    /// Closes one queue. It is forgotten once its last batch has run.
    pub fn close(&mut self, id: QueueId) {
        self.change(id, |member, _| member.queue.close());
    }

    pub fn close_all(&mut self) {
        self.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    /// Changes a queue in any way, and keeps the turns and the sum of work true.
    fn change<R>(
        &mut self,
        id: QueueId,
        change: impl FnOnce(&mut Member<K, T, C>, &mut Vec<T>) -> R,
    ) -> Option<R> {
        let member = self.queues.get_mut(&id)?;
        let result = change(member, &mut self.leavers.tasks);

        let work = duration(member.queue.work());
        self.work = self.work - member.work + work;
        member.work = work;
        if member.listed_at.is_none() {
            member.turn.used = member.turn.used.max(self.current_turn);
        }
        let listed_at = (member.queue.rows() > 0).then_some(member.turn);
        if listed_at != member.listed_at {
            if let Some(turn) = std::mem::replace(&mut member.listed_at, listed_at) {
                self.turns.remove(&(turn, id));
            }
            self.turns.extend(listed_at.map(|turn| (turn, id)));
        }
        if member.queue.is_drained() {
            self.leavers.contexts.extend(self.queues.remove(&id).map(|member| member.context));
        }
        Some(result)
    }
}
