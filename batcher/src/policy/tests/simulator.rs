//! Drives the real scheduler with simulated workers and callers, jumping from one event to the next.
//!
//! Every time is counted from the start of the simulation.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::{
    CostCurve, Error,
    policy::{
        Arrival, Batch, BatchQueue, DEFAULT_LEVEL, Level, Party, PartyId, QueueId, Rules, Scheduler, Task,
    },
};

#[derive(Debug, Clone)]
pub struct World {
    /// What each queue is told, and what its runs really cost.
    pub queues: Vec<(Rules, CostCurve)>,
    /// When each worker first looks for work.
    pub workers: Vec<Duration>,
    /// The mean share by which a run overruns its cost.
    pub noise: f64,
    pub closes_at: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub at: Duration,
    pub rows: usize,
    pub length: usize,
    /// Whether each row is a task of its own, with a length of up to `length`.
    pub is_party: bool,
    pub queue: usize,
    pub lane: usize,
    pub level: Level,
    /// These two count from `at`. The queue is told of a deadline, but cannot foresee a hang-up.
    pub deadline: Option<Duration>,
    pub hangs_up: Option<Duration>,
}

pub const ONE_ROW: Call = Call {
    at: Duration::ZERO,
    rows: 1,
    length: 0,
    is_party: false,
    queue: 0,
    lane: 0,
    level: DEFAULT_LEVEL,
    deadline: None,
    hangs_up: None,
};

#[derive(Debug, Default)]
pub struct History {
    /// In order of arrival.
    pub visits: Vec<Visit>,
    pub departures: Vec<Departure>,
    pub discards: Vec<(Duration, Rows)>,
}

#[derive(Debug)]
pub struct Visit {
    pub call: Call,
    pub refusal: Option<Error>,
    /// `None` unless all of its rows ran before its caller gave up.
    pub latency: Option<Duration>,
}

#[derive(Debug)]
pub struct Departure {
    pub at: Duration,
    pub ends: Duration,
    pub queue: usize,
    pub batch: Batch<Rows>,
}

/// Rows of the visit with this index.
#[derive(Debug)]
pub struct Rows {
    pub visit: usize,
    pub range: Range<usize>,
    length: usize,
    caller: Rc<Caller>,
}

#[derive(Debug)]
struct Caller {
    call: Call,
    arrived: Instant,
    is_alone: bool,
    request_timeout: Option<Duration>,
    last_progress: Cell<Instant>,
    rows_to_come: Cell<usize>,
}

impl Task for Rows {
    fn rows(&self) -> usize {
        self.range.end - self.range.start
    }

    fn length(&self) -> usize {
        self.length
    }

    fn is_alone(&self) -> bool {
        self.caller.is_alone
    }

    fn split_front(&mut self, rows: usize) -> Self {
        assert!(0 < rows && rows < self.rows());
        self.range.start += rows;
        Self { range: self.range.start - rows..self.range.start, caller: self.caller.clone(), ..*self }
    }

    fn level(&self) -> Level {
        self.caller.call.level
    }

    fn party(&self) -> Option<PartyId> {
        self.caller.call.is_party.then_some(self.visit)
    }

    fn deadline(&self) -> Option<Instant> {
        Some(self.caller.arrived + self.caller.call.deadline?)
    }

    fn expires(&self) -> Option<Instant> {
        match (self.deadline(), self.caller.request_timeout.map(|it| self.caller.last_progress.get() + it)) {
            (Some(deadline), Some(timeout)) => Some(deadline.min(timeout)),
            (deadline, timeout) => deadline.or(timeout),
        }
    }

    fn is_wanted(&self, now: Instant) -> bool {
        self.caller.call.hangs_up.is_none_or(|after| now < self.caller.arrived + after)
            && self.expires().is_none_or(|at| now < at)
    }
}

/// Calls at one instant arrive in the order given, and all before a worker looks.
pub fn simulate(world: &World, calls: impl IntoIterator<Item = Call>) -> History {
    simulate_with(world, calls, |_| None)
}

/// Whenever a call has been served, `follow` hears the time and may give another.
pub fn simulate_with(
    world: &World,
    calls: impl IntoIterator<Item = Call>,
    mut follow: impl FnMut(Duration) -> Option<Call>,
) -> History {
    let mut simulation = Simulation::new(world);
    let mut calls: BTreeMap<_, _> =
        calls.into_iter().zip(0..).map(|(call, n)| ((call.at, n), call)).collect();
    let (mut serials, mut closes_at) = (calls.len().., world.closes_at);
    loop {
        let now = simulation.now;
        for _ in 0..simulation.finish_batches() {
            calls.extend(follow(now).zip(serials.next()).map(|(call, serial)| ((call.at, serial), call)));
        }
        if closes_at.take_if(|at| *at == now).is_some() {
            simulation.scheduler.close_all();
        }
        while let Some(next) = calls.first_entry().filter(|next| next.get().at == now) {
            simulation.arrive(next.remove());
        }
        simulation.start_batches();
        simulation.keep_time();
        let next_call = calls.keys().next().map(|&(at, _)| at);
        if !simulation.advance(next_call.into_iter().chain(closes_at).min()) {
            return simulation.history;
        }
    }
}

struct Simulation<'a> {
    world: &'a World,
    scheduler: Scheduler<usize, Rows, usize>,
    queues: Vec<QueueId>,
    start: Instant,
    now: Duration,
    /// By when each is first there.
    idle_workers: BTreeSet<(Duration, usize)>,
    /// By when it ends and by worker, the index of a departure.
    running: BTreeMap<(Duration, usize), usize>,
    next_expiry: Option<Instant>,
    random: Rng,
    history: History,
}

impl<'a> Simulation<'a> {
    fn new(world: &'a World) -> Self {
        let mut scheduler = Scheduler::new(world.workers.len());
        let add = |(index, (rules, _)): (usize, &(Rules, _))| {
            rules.settings.validate().unwrap();
            scheduler.add(BatchQueue::new(rules.clone()), index)
        };
        Self {
            world,
            queues: world.queues.iter().enumerate().map(add).collect(),
            scheduler,
            start: Instant::now(),
            now: Duration::ZERO,
            idle_workers: world.workers.iter().copied().zip(0..).collect(),
            running: BTreeMap::new(),
            next_expiry: None,
            random: Rng::with_seed(1),
            history: History::default(),
        }
    }

    /// Says how many calls that completes.
    fn finish_batches(&mut self) -> usize {
        let (now, mut served) = (self.start + self.now, 0);
        while let Some(entry) = self.running.first_entry().filter(|entry| entry.key().0 == self.now) {
            let ((_, worker), departure) = entry.remove_entry();
            self.scheduler.finish(worker, now, true);
            self.idle_workers.insert((self.now, worker));
            for task in self.history.departures[departure].batch.tasks.iter().filter(|it| it.is_wanted(now)) {
                let Caller { last_progress, rows_to_come, arrived, .. } = &*task.caller;
                last_progress.set(now);
                rows_to_come.set(rows_to_come.get() - task.rows());
                if rows_to_come.get() == 0 {
                    self.history.visits[task.visit].latency = Some(now - *arrived);
                    served += 1;
                }
            }
        }
        served
    }

    fn arrive(&mut self, call: Call) {
        let (now, settings) = (self.start + self.now, &self.world.queues[call.queue].0.settings);
        let caller = Rc::new(Caller {
            call,
            arrived: now,
            is_alone: !settings.merge_requests,
            request_timeout: settings.request_timeout,
            last_progress: now.into(),
            rows_to_come: call.rows.into(),
        });
        let visit = self.history.visits.len();
        let rows = Rows { visit, range: 0..call.rows, length: call.length, caller };
        let expires = rows.expires();
        let arrival = if call.is_party {
            let part = |row| {
                let (length, caller) = (self.random.usize(1..=call.length), rows.caller.clone());
                (call.lane, Rows { visit, range: row..row + 1, length, caller })
            };
            Arrival::Party(Party::new(now, (0..call.rows).map(part).collect()))
        } else {
            Arrival::Task(call.lane, rows)
        };
        let refusal = self.scheduler.push(self.queues[call.queue], now, arrival).err();
        if refusal.is_none() {
            self.next_expiry = self.next_expiry.into_iter().chain(expires).min();
        }
        self.history.visits.push(Visit { call, refusal, latency: None });
    }

    fn start_batches(&mut self) {
        while let Some(&(_, worker)) = self.idle_workers.first().filter(|(at, _)| *at <= self.now)
            && let Some((batch, queue)) = self.scheduler.pull(worker, self.start + self.now)
        {
            let cost = self.world.queues[queue].1.run_time(batch.rows + batch.padding, batch.length);
            let ends = self.now + cost + cost.mul_f64(self.world.noise * exponential(&mut self.random));
            self.idle_workers.pop_first();
            self.running.insert((ends, worker), self.history.departures.len());
            self.history.departures.push(Departure { at: self.now, ends, queue, batch });
        }
    }

    fn keep_time(&mut self) {
        let now = self.start + self.now;
        if self.next_expiry.is_some_and(|at| at <= now) {
            self.next_expiry = self.scheduler.discard(now);
        }
        let discarded = self.scheduler.take_leavers().tasks;
        self.history.discards.extend(discarded.into_iter().map(|rows| (self.now, rows)));
    }

    /// Moves to the next event, which is the callers' at the latest. False if there is none.
    fn advance(&mut self, callers_next: Option<Duration>) -> bool {
        let worker = self.idle_workers.first().copied();
        let due = self.scheduler.due(self.start + self.now).map(|due| due - self.start);
        let next_pull = due.zip(worker).map(|(due, (is_there, _))| due.max(is_there));
        assert!(next_pull.is_none_or(|at| at > self.now), "a free worker was refused work that is due");

        let next_end = self.running.keys().next().map(|&(at, _)| at);
        let next_expiry = self.next_expiry.map(|at| at - self.start);
        let Some(next) = [next_pull, next_end, next_expiry, callers_next].into_iter().flatten().min() else {
            return false;
        };
        if let Some((_, worker)) = worker.filter(|_| due == Some(next) && next > self.now) {
            let just_before = self.start + next - Duration::from_nanos(1);
            assert!(self.scheduler.pull(worker, just_before).is_none(), "a batch left early");
        }
        self.now = next;
        true
    }
}

/// With a mean of 1.
pub fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}
