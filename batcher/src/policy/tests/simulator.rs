//! Drives the real scheduler with simulated workers and callers, jumping from one event to the next.
//!
//! Every time is counted from the start of the simulation.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::cost::CostCurve;
use crate::policy::{BatchFailure, Entry, QueueId, QueuePolicy, Scheduler, WorkerTime};
use crate::types::{
    Batch, DEFAULT_LEVEL, Error, Layout, Level, Outlook, Reason, Request, Task, TaskOutput, TaskSize, Tensor,
    Ticket,
};

/// A batch on idle cores is assumed to run this many times faster.
const IDLE_CORES_SPEEDUP: f64 = 1.5;
/// A run that holds a bad request fails halfway, and then takes this long to recover.
pub const CRASH: Duration = Duration::from_millis(5);
/// A run whose callers have all gone is stopped this long after the last one went.
const INTERRUPTED_AFTER: Duration = Duration::from_millis(25);

#[derive(Debug, Clone)]
pub struct World {
    /// What each queue is told, and what its runs really cost.
    pub queues: Vec<(QueuePolicy, CostCurve)>,
    /// When each worker first looks for work.
    pub workers: Vec<Duration>,
    /// They are as fast as the others, though real ones share their cores.
    pub spares: usize,
    /// The most rows that fit in memory until this time.
    pub short_of_memory: Option<(usize, Duration)>,
    /// The mean fraction by which a run overruns its cost.
    pub noise: f64,
    /// The fraction of runs that take 30 times as long.
    pub stalls: f64,
    pub closes_at: Option<Duration>,
    /// Whether each step of a call is just another request, as it is when a client makes them.
    pub has_unrelated_steps: bool,
}

impl World {
    /// A world where nothing goes wrong.
    pub fn new(queues: Vec<(QueuePolicy, CostCurve)>, workers: Vec<Duration>) -> Self {
        Self {
            queues,
            workers,
            spares: 0,
            short_of_memory: None,
            noise: 0.0,
            stalls: 0.0,
            closes_at: None,
            has_unrelated_steps: false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub at: Duration,
    pub rows: usize,
    pub length: usize,
    /// Whether each row is a part of its own, with a random length of up to `length`.
    pub has_parts: bool,
    pub is_alone: bool,
    /// Whether it fails every run that it is in.
    pub is_bad: bool,
    /// Time that it adds to its run, which no curve foresees.
    pub overruns: Duration,
    pub queue: usize,
    pub lane: usize,
    pub level: Level,
    /// How many queues it goes on to, each the one after the last.
    pub later_steps: usize,
    pub is_follow_up: bool,
    /// These two count from `at`. The queue is told of a deadline, but cannot foresee a hang-up.
    pub deadline: Option<Duration>,
    pub hangs_up: Option<Duration>,
}

pub const ONE_ROW: Call = Call {
    at: Duration::ZERO,
    rows: 1,
    length: 0,
    has_parts: false,
    is_alone: false,
    is_bad: false,
    overruns: Duration::ZERO,
    queue: 0,
    lane: 0,
    level: DEFAULT_LEVEL,
    later_steps: 0,
    is_follow_up: false,
    deadline: None,
    hangs_up: None,
};

impl Call {
    fn next_step(self, now: Duration, world: &World) -> Self {
        let [deadline, hangs_up] =
            [self.deadline, self.hangs_up].map(|time| Some((self.at + time?).saturating_sub(now)));
        let (queue, later_steps, is_follow_up) =
            (self.queue + 1, self.later_steps - 1, !world.has_unrelated_steps);
        Self { at: now, queue, later_steps, is_follow_up, deadline, hangs_up, ..self }
    }
}

#[derive(Debug, Default)]
pub struct History {
    /// In order of arrival.
    pub requests: Vec<Outcome>,
    pub batches: Vec<BatchRecord>,
    pub discards: Vec<(Duration, Rows)>,
    /// The worker time of the retries that failed, which the pool has a budget for.
    pub failed_retries: Duration,
    pub worker_time: WorkerTime,
}

#[derive(Debug)]
pub struct Outcome {
    pub call: Call,
    pub refusal: Option<Error>,
    /// This is `None` unless all of its rows ran before its caller gave up.
    pub latency: Option<Duration>,
    ticket: Arc<Ticket>,
}

#[derive(Debug)]
pub struct BatchRecord {
    pub at: Duration,
    pub ends: Duration,
    pub queue: usize,
    pub tasks: Vec<Rows>,
    pub rows: usize,
    pub padding: usize,
    pub length: usize,
    pub reason: Reason,
    pub uses_idle_cores: bool,
}

/// Some rows of the request with this index.
#[derive(Debug)]
pub struct Rows {
    pub request: usize,
    pub range: Range<usize>,
    pub length: usize,
}

/// Calls at one instant arrive in the order given, and all before a worker looks.
pub fn simulate(world: &World, calls: impl IntoIterator<Item = Call>) -> History {
    simulate_with(world, calls, |_| None)
}

/// Whenever a call has been served, `follow` is given the time and may return another call.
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
        simulation.hang_up();
        for served in simulation.finish_batches() {
            let next = if served.later_steps > 0 { Some(served.next_step(now, world)) } else { follow(now) };
            calls.extend(next.zip(serials.next()).map(|(call, serial)| ((call.at, serial), call)));
        }
        if closes_at.take_if(|at| *at == now).is_some() {
            simulation.scheduler.close_all();
        }
        while let Some(next) = calls.first_entry().filter(|next| next.get().at == now) {
            simulation.arrive(next.remove());
        }
        // An expiry can shorten a queue's next batch, and so earn it a spare worker.
        for _ in 0..2 {
            simulation.start_batches();
            simulation.keep_time();
        }
        let next_call = calls.keys().next().map(|&(at, _)| at);
        if !simulation.advance(next_call.into_iter().chain(closes_at).min()) {
            let worker_time = simulation.scheduler.worker_time(simulation.start + now);
            return History { worker_time, ..simulation.history };
        }
    }
}

struct Simulation<'a> {
    world: &'a World,
    scheduler: Scheduler<usize>,
    queues: Vec<QueueId>,
    start: Instant,
    now: Duration,
    /// Each with the time from which it is free.
    idle_workers: BTreeSet<(Duration, usize)>,
    /// The tasks of each batch, and whether it succeeds, by its end and its worker.
    running: BTreeMap<(Duration, usize), (Vec<Task>, bool)>,
    hang_ups: BTreeSet<(Duration, usize)>,
    request_of: HashMap<*const Ticket, usize>,
    /// The admitted requests that have later steps. Some may have ended.
    in_pipelines: Vec<usize>,
    next_expiry: Option<Instant>,
    random: Rng,
    history: History,
}

impl<'a> Simulation<'a> {
    fn new(world: &'a World) -> Self {
        let mut scheduler = Scheduler::new(world.workers.len(), world.spares);
        let add = |(index, (config, _)): (usize, &(QueuePolicy, _))| {
            config.settings.validate().unwrap();
            scheduler.add(config.clone(), index)
        };
        Self {
            world,
            queues: world.queues.iter().enumerate().map(add).collect(),
            scheduler,
            start: Instant::now(),
            now: Duration::ZERO,
            idle_workers: world
                .workers
                .iter()
                .copied()
                .chain(vec![Duration::ZERO; world.spares])
                .zip(0..)
                .collect(),
            running: BTreeMap::new(),
            hang_ups: BTreeSet::new(),
            request_of: HashMap::new(),
            in_pipelines: Vec::new(),
            next_expiry: None,
            random: Rng::with_seed(1),
            history: History::default(),
        }
    }

    fn rows(&self, task: &Task) -> Rows {
        let (request, first) = (self.request_of[&Arc::as_ptr(&task.ticket)], task.first_row.unwrap_or(0));
        Rows { request, range: first..first + task.size.rows, length: task.size.length }
    }

    fn hang_up(&mut self) {
        for (_, request) in self.hang_ups.extract_if(..=(self.now, usize::MAX), |_| true) {
            let Outcome { ticket, call, .. } = &self.history.requests[request];
            ticket.withdraw(|| self.start + call.at + call.hangs_up.unwrap());
        }
    }

    /// Returns the calls that this completes.
    fn finish_batches(&mut self) -> Vec<Call> {
        let (now, mut served) = (self.start + self.now, Vec::new());
        while let Some(entry) = self.running.first_entry().filter(|entry| entry.key().0 == self.now) {
            let ((_, worker), (tasks, succeeded)) = entry.remove_entry();
            let callers: Vec<_> = tasks.iter().map(|task| task.ticket.clone()).collect();
            self.scheduler.finish(worker, now, succeeded, &callers);
            self.idle_workers.insert((self.now, worker));
            for task in tasks.into_iter().filter(|task| task.ticket.is_wanted(now)) {
                let request = self.rows(&task).request;
                let output =
                    TaskOutput { outputs: vec![], batch_size: 0, duration: Duration::ZERO, finished: now };
                task.finish(Ok(output), &Layout::default());
                let outcome = &mut self.history.requests[request];
                if outcome.ticket.poll(Waker::noop()).is_ready() {
                    outcome.latency = Some(self.now - outcome.call.at).filter(|_| !outcome.call.is_bad);
                    served.push(outcome.call);
                }
            }
        }
        served
    }

    fn arrive(&mut self, call: Call) {
        let (now, config) = (self.start + self.now, &self.world.queues[call.queue].0);
        let deadline = call.deadline.map(|deadline| now + deadline);
        let ticket = Arc::new(Ticket::new(now, call.rows, deadline, config.settings.request_timeout));
        let alone_as_rows = call.is_alone.then_some(call.rows);
        let request = Request { deadline, level: call.level, alone_as_rows, ..Request::new(vec![]) };
        let request = if call.is_follow_up { request.follow_up() } else { request };
        let task = |rows, length, first_row| {
            let request = request.clone().alone_unless_merging(&config.settings);
            Task::new(request, TaskSize { rows, length, unpadded_length: length }, first_row, ticket.clone())
        };
        // Requests with different numbers of captured inputs never share a lane.
        let lane = Request::new(vec![]).with_captured(vec![Tensor::scalar(0u8); call.lane]).lane(None);
        let lane = if call.is_alone { Default::default() } else { lane };
        let entry = if call.has_parts {
            let part = |row| (lane.clone(), task(1, self.random.usize(1..=call.length), Some(row)));
            Entry::from_parts((0..call.rows).map(part).collect(), config)
        } else {
            (lane, Entry::new(task(call.rows, call.length, None), config))
        };
        let refusal = self
            .check_steps(&call)
            .and_then(|()| self.scheduler.push(self.queues[call.queue], now, entry))
            .err();
        self.next_expiry = self.next_expiry.into_iter().chain(ticket.expires()).min();

        let index = self.history.requests.len();
        self.request_of.insert(Arc::as_ptr(&ticket), index);
        self.hang_ups.extend(call.hangs_up.map(|after| (self.now + after, index)));
        self.in_pipelines.extend((call.later_steps > 0 && refusal.is_none()).then_some(index));
        self.history.requests.push(Outcome { call, refusal, latency: None, ticket });
        self.hang_up();
    }

    /// Asks every queue that a new call would go through, as a pipeline does.
    fn check_steps(&mut self, call: &Call) -> Result<(), Error> {
        if call.later_steps == 0 || call.is_follow_up || self.world.has_unrelated_steps {
            return Ok(());
        }
        let mut outlook = Outlook::default();
        let now = self.start + self.now;
        self.in_pipelines.retain(|&request| self.history.requests[request].ticket.is_wanted(now));
        for (at, &queue) in self.queues.iter().enumerate().skip(call.queue).take(1 + call.later_steps) {
            if call.deadline.is_some() || self.scheduler.is_overloaded(queue) {
                let on_the_way =
                    self.in_pipelines.iter().filter(|&&it| self.history.requests[it].call.queue < at);
                outlook = outlook.then(
                    self.scheduler.check(queue, now, call.level, call.rows)?.behind(on_the_way.count()),
                );
            }
        }
        call.deadline.map_or(Ok(()), |allowed| outlook.check(allowed))
    }

    fn start_batches(&mut self) {
        while let Some(&(_, worker)) = self.idle_workers.first().filter(|(at, _)| *at <= self.now)
            && let Some((batch, queue)) = self.scheduler.pull(worker, self.start + self.now)
        {
            let Batch { rows, padding, length, reason, uses_idle_cores, .. } = batch;
            let speed = if uses_idle_cores { IDLE_CORES_SPEEDUP } else { 1.0 };
            let stalls = self.world.stalls > 0.0 && self.random.f64() < self.world.stalls;
            let speed = if stalls { speed / 30.0 } else { speed };
            let curve = &self.world.queues[queue].1;
            let tasks: Vec<_> = batch.tasks.iter().map(|task| self.rows(task)).collect();
            let calls: Vec<_> = tasks.iter().map(|task| self.history.requests[task.request].call).collect();
            let mut cost = curve.run_time(rows + padding, length).div_f64(speed);
            let mut failure = None;
            if calls.iter().any(|call| call.is_bad) {
                let took = cost / 2 + CRASH;
                let (failed, succeeded) = search(&calls, length, curve);
                (cost, failure) = (failed + succeeded, Some(BatchFailure::BadRequest { took }));
                self.history.failed_retries += failed.saturating_sub(took);
            } else if let Some((most, _)) =
                self.world.short_of_memory.filter(|&(most, until)| rows > most && self.now < until)
            {
                cost = curve.run_time(most, length) * rows.div_ceil(most) as u32;
                failure = Some(BatchFailure::TooLarge { max_tokens: most * length.max(1) });
            }
            failure.inspect(|&failure| self.scheduler.record_failure(worker, self.start + self.now, failure));

            let noise = cost.mul_f64(self.world.noise * exponential(&mut self.random));
            let finishes = self.now + cost + noise + calls.iter().map(|call| call.overruns).sum();
            let last_hang_up =
                calls.iter().try_fold(self.now, |last, call| Some(last.max(call.at + call.hangs_up?)));
            let ends = last_hang_up.map_or(finishes, |last| finishes.min(last + INTERRUPTED_AFTER));
            self.history.batches.push(BatchRecord {
                at: self.now,
                ends,
                queue,
                tasks,
                rows,
                padding,
                length,
                reason,
                uses_idle_cores,
            });
            self.idle_workers.pop_first();
            self.running.insert((ends, worker), (batch.tasks, failure.is_none() && ends == finishes));
        }
    }

    fn keep_time(&mut self) {
        let now = self.start + self.now;
        if self.next_expiry.is_some_and(|at| at <= now) {
            self.next_expiry = self.scheduler.discard(now);
        }
        for task in std::mem::take(&mut self.scheduler.discarded).iter().flat_map(Entry::tasks) {
            self.history.discards.push((self.now, self.rows(task)));
        }
    }

    /// Moves to the next event, which is the callers' at the latest. Returns false if there is none.
    fn advance(&mut self, callers_next: Option<Duration>) -> bool {
        let worker = self.idle_workers.first().copied();
        let due = self.scheduler.due(self.start + self.now).map(|due| due - self.start);
        let next_pull = due.zip(worker).map(|(due, (free_from, _))| due.max(free_from));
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

/// Runs calls of one row, halving each run that fails. Returns the time of the runs that fail, and of the others.
fn search(calls: &[Call], length: usize, curve: &CostCurve) -> (Duration, Duration) {
    let time = curve.run_time(calls.len(), length);
    if !calls.iter().any(|call| call.is_bad) {
        return (Duration::ZERO, time);
    }
    let halves = calls.chunks(calls.len().div_ceil(2)).filter(|_| calls.len() > 1);
    let costs = halves.map(|half| search(half, length, curve));
    costs.fold((time / 2 + CRASH, Duration::ZERO), |sum, half| (sum.0 + half.0, sum.1 + half.1))
}

/// Draws from the exponential distribution with a mean of 1.
pub fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}
