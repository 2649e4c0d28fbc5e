//! One batch function's waiting tasks: which are admitted, and when a batch leaves.

mod sharing;

use std::{
    hash::Hash,
    time::{Duration, Instant},
};

use super::{
    Arrival, Batch, DEFAULT_LEVEL, Level, PROMOTED, Rules, Task,
    admission::{Admission, PoolLoad, Prospect, Work},
    backlog::{Amount, Tally},
    crowd::Crowd,
    forecast::{Forecast, Run},
    lane::{Order, Rank, Waiting},
    lanes::Lanes,
    parties::{Parties, Turn},
    passing::Passing,
};
use crate::Error;

/// Before it refuses a request, a queue looks for callers that have gone, at most this often.
const DISCARD_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct BatchQueue<K, T> {
    rules: Rules,
    lanes: Lanes<K, T>,
    parties: Parties<K, T>,
    forecast: Forecast,
    admission: Admission,
    crowd: Crowd,
    running_batches: usize,
    /// Without those of parties, which the crowd does not count.
    running_tasks: usize,
    next_serial: u64,
    /// The largest [`Batch::size`] that the device is thought to have room for.
    room: usize,
    passing: Passing,
    last_discard: Option<Instant>,
    closed: bool,
}

/// What a queue needs to hear again when a batch has run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Receipt {
    pub expected: Duration,
    run: Run,
    tasks: usize,
    /// When its first task arrived, and how long admission gave it.
    prediction: Option<(Instant, Duration)>,
}

impl<K: Hash + Eq + Clone, T: Task> BatchQueue<K, T> {
    pub fn new(rules: Rules) -> Self {
        Self {
            lanes: Lanes::new(),
            parties: Parties::new(),
            forecast: Forecast::new(rules.curve.clone()),
            admission: Admission::new(),
            crowd: Crowd::default(),
            rules,
            running_batches: 0,
            running_tasks: 0,
            next_serial: 0,
            room: usize::MAX,
            passing: Passing::default(),
            last_discard: None,
            closed: false,
        }
    }

    /// The rows that are waiting, over all lanes.
    pub fn rows(&self) -> usize {
        self.lanes.rows() + self.parties.resting().rows as usize
    }

    /// The seconds of worker time that they need.
    pub fn work(&self) -> f64 {
        let Tally { whole, tasks, .. } = self.with_resting(self.lanes.backlog().total);
        Work::of(whole, tasks, self.lanes.len(), &self.rules, &self.forecast).seconds()
    }

    fn with_resting(&self, in_line: Tally) -> Tally {
        in_line.plus(Tally { whole: self.parties.resting(), ..Tally::default() })
    }

    pub(super) fn idle_workers(&self) -> usize {
        self.rules.idle_workers
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &T> {
        self.lanes.tasks()
    }

    pub(super) fn push(
        &mut self,
        now: Instant,
        arrival: Arrival<K, T>,
        pool: PoolLoad,
        discarded: &mut Vec<T>,
    ) -> Result<(), Error> {
        let (first, rows, own) = match &arrival {
            Arrival::Task(_, task) => (task, self.rules.check_size([task])?, Tally::of(task, &self.rules)),
            Arrival::Party(party) => {
                let first = party.tasks().next().expect("a party has tasks");
                (first, self.rules.check_size(party.tasks())?, party.tally(&self.rules))
            }
        };
        let (level, time_to_deadline) = (first.level(), first.deadline().map(|at| at - now));
        let predicted =
            self.admit(now, discarded, |queue| queue.judge(rows, own, level, time_to_deadline, pool))?;
        match arrival {
            Arrival::Task(key, task) => self.enqueue(key, task, now, predicted),
            Arrival::Party(party) => {
                let turn = self.parties.add(party, &self.rules);
                self.line_up(turn, predicted);
            }
        }
        // A party's tasks are not that many callers, and batches do not wait while there is one.
        if self.parties.is_empty() {
            self.crowd.arrive(now, self.waiting_tasks() + self.running_tasks);
        }
        Ok(())
    }

    fn line_up(&mut self, (tasks, arrived): Turn<K, T>, mut predicted: Option<Duration>) {
        tasks.into_iter().for_each(|(key, task)| self.enqueue(key, task, arrived, predicted.take()));
    }

    fn enqueue(&mut self, key: K, task: T, arrived: Instant, predicted: Option<Duration>) {
        let rank = Rank { level: task.level(), serial: self.next_serial };
        self.next_serial += 1;
        self.lanes.push(key, Waiting { rank, arrived, predicted, task }, &self.rules);
    }

    /// Whether the smallest of requests would be admitted, if it had no priority and no deadline.
    pub(super) fn check(
        &mut self,
        now: Instant,
        pool: PoolLoad,
        discarded: &mut Vec<T>,
    ) -> Result<(), Error> {
        let one_row = Amount { rows: 1, tokens: 0 };
        let own = Tally { tasks: 1, whole: one_row, turn: one_row };
        self.admit(now, discarded, |queue| queue.judge(1, own, DEFAULT_LEVEL, None, pool)).map(drop)
    }

    fn admit<R>(
        &mut self,
        now: Instant,
        discarded: &mut Vec<T>,
        judge: impl Fn(&Self) -> Result<R, Error>,
    ) -> Result<R, Error> {
        judge(self).or_else(|refusal| {
            if self.last_discard.is_some_and(|last| now < last + DISCARD_INTERVAL) {
                return Err(refusal);
            }
            self.discard(now, discarded);
            judge(self)
        })
    }

    fn judge(
        &self,
        rows: usize,
        own: Tally,
        level: Level,
        time_to_deadline: Option<Duration>,
        pool: PoolLoad,
    ) -> Result<Option<Duration>, Error> {
        let Self { rules, forecast, lanes, .. } = self;
        let capacity = rules.limits.capacity;
        if self.closed {
            return Err(Error::Closed);
        } else if self.rows() > 0 && rows > capacity.saturating_sub(self.rows()) {
            return Err(Error::QueueFull { capacity });
        }
        let (ahead, lanes, stretch) =
            (self.with_resting(lanes.backlog().up_to(level)), lanes.len(), self.passing.stretch(level));
        self.admission.judge(&Prospect {
            rules,
            forecast,
            lanes,
            pool,
            ahead,
            stretch,
            own,
            time_to_deadline,
        })
    }

    /// When one of the pool's `free_workers` will next find a batch, if nothing else happens.
    pub(super) fn due(&self, now: Instant, free_workers: usize) -> Option<Instant> {
        match self.lanes.first_due() {
            Some(_) => Some(self.worth_waiting_until(free_workers).unwrap_or(now)),
            None => self.lanes.next_timeout().map(|timeout| if self.closed { now } else { timeout }),
        }
    }

    fn waiting_tasks(&self) -> usize {
        self.lanes.backlog().total.tasks as usize
    }

    /// Forms a batch for one of the pool's `free_workers`, from the first lane that is due.
    pub(super) fn pull(
        &mut self,
        now: Instant,
        free_workers: usize,
        may_use_idle_cores: bool,
        discarded: &mut Vec<T>,
    ) -> Option<(Batch<T>, Receipt)> {
        loop {
            self.lanes.time_out(now, self.closed);
            let (key, reason) = self.lanes.first_due()?;
            if self.worth_waiting_until(free_workers).is_some_and(|until| now < until) {
                return None;
            }
            let (key, most_tasks, rules) = (key.clone(), self.most_tasks(free_workers), &self.rules);
            let back_of_the_line = self.next_serial;
            self.next_serial += 1;
            let discarded_before = discarded.len();
            let mut order =
                Order { rules, now, reason, most_tasks, room: self.room, back_of_the_line, discarded };
            let cut = self.lanes.change(&key, rules, |lane| {
                // A lane whose first caller has gone may no longer be first, or due.
                if lane.discard_front(&mut order) {
                    return None;
                }
                let &Waiting { rank, arrived, predicted, .. } = lane.tasks().next()?;
                let batch = Some(lane.cut(&mut order)).filter(|batch| batch.rows > 0)?;
                Some((batch, rank.level, predicted.map(|predicted| (arrived, predicted))))
            });
            self.follow(&discarded[discarded_before..], now);
            let Some((mut batch, level, prediction)) = cut else { continue };
            self.follow(&batch.tasks, now);
            self.let_nothing_starve(&batch, level);
            batch.uses_idle_cores = may_use_idle_cores && self.rules.idle_workers > 1 && self.rows() == 0;
            let tasks = batch.tasks.iter().filter(|task| task.party().is_none()).count();
            let rows = (batch.rows + batch.padding) as f64;
            let run = Run { rows, length: batch.length, uses_idle_cores: batch.uses_idle_cores };
            self.running_batches += 1;
            self.running_tasks += tasks;
            return Some((batch, Receipt { expected: self.forecast.time(run), run, tasks, prediction }));
        }
    }

    /// Puts the next turn in line for each party whose last turn has `left`.
    fn follow(&mut self, left: &[T], now: Instant) {
        for task in left {
            if let Some(turn) = self.parties.follow(task, now, &self.rules) {
                self.line_up(turn, None);
            }
        }
    }

    /// Follows a batch that was led by a task of this `level`.
    fn let_nothing_starve(&mut self, batch: &Batch<T>, level: Level) {
        let backlog = self.lanes.backlog();
        if level == PROMOTED || backlog.up_to(level).tasks == backlog.total.tasks {
            return self.passing.pass_nobody();
        }
        let urgent: usize = batch.tasks.iter().filter(|task| task.level() <= level).map(T::rows).sum();
        if self.passing.pass(level, urgent as f64 / batch.rows as f64) {
            self.lanes.promote_behind(level, &self.rules);
        }
    }

    /// `took` is `None` for a batch that failed, whose time says nothing about the next.
    pub(super) fn finish(&mut self, now: Instant, receipt: Receipt, took: Option<Duration>) {
        self.running_batches -= 1;
        self.running_tasks -= receipt.tasks;
        self.crowd.leave(now);
        if let Some(took) = took {
            self.forecast.observe(receipt.run, took);
        }
        if let Some((arrived, predicted)) = receipt.prediction {
            self.admission.learn(predicted, now - arrived);
        }
    }

    /// Takes out the tasks that have expired or whose callers have gone.
    pub(super) fn discard(&mut self, now: Instant, discarded: &mut Vec<T>) {
        self.last_discard = Some(now);
        // The rest of a party joins the line only when its turn has been discarded.
        loop {
            let before = discarded.len();
            self.lanes.discard(now, &self.rules, discarded);
            if self.parties.is_empty() || discarded.len() == before {
                return;
            }
            self.follow(&discarded[before..], now);
        }
    }

    pub(super) fn shrink(&mut self, room: usize) {
        self.room = self.room.min(room);
    }

    /// Refuses new tasks, and makes those that wait due at once.
    pub(super) fn close(&mut self) {
        self.closed = true;
    }

    pub(super) fn is_drained(&self) -> bool {
        self.closed && self.rows() == 0 && self.running_batches == 0
    }
}
