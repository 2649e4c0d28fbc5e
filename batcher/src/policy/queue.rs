//! The waiting requests of one batch function: which are admitted, and when a batch leaves.

use std::time::{Duration, Instant};

use super::admission::{Admission, NewRequest, PoolLoad, QueueLoad, Work};
use super::aging::{PROMOTED, PriorityAging};
use super::backlog::{Amount, Totals};
use super::concurrency::Concurrency;
use super::config::QueuePolicy;
use super::entry::{Arrival, Entry};
use super::lane::BatchFormer;
use super::lanes::Lanes;
use crate::cost::{Forecast, Run, duration};
use crate::types::{Batch, DEFAULT_LEVEL, Error, Heuristic, Level, Reason};

/// Before it refuses a request, a queue looks for callers that have gone, at most this often.
const DISCARD_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct BatchQueue {
    pub config: QueuePolicy,
    pub lanes: Lanes,
    /// The most [`Batch::tokens`] that the device is thought to have memory for.
    pub device_tokens: usize,
    /// A closed queue refuses new requests, and runs the waiting ones without delay.
    pub is_closed: bool,
    /// The requests that have expired or whose callers have gone. The scheduler takes them after each event.
    pub discarded: Vec<Entry>,
    forecast: Forecast,
    admission: Admission,
    concurrency: Concurrency,
    aging: PriorityAging,
    last_serial: u64,
    last_discard: Option<Instant>,
}

/// What a queue needs to know about a batch once it has run.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchInfo {
    pub expected: Duration,
    run: Run,
    whole_requests: usize,
    /// When its first request arrived, and how long admission expected that to take.
    prediction: Option<(Instant, Duration)>,
}

impl BatchQueue {
    pub fn new(config: QueuePolicy) -> Self {
        Self {
            forecast: Forecast::new(config.curve.clone()),
            config,
            lanes: Lanes::default(),
            device_tokens: usize::MAX,
            is_closed: false,
            discarded: Vec::new(),
            admission: Admission::default(),
            concurrency: Concurrency::default(),
            aging: PriorityAging::default(),
            last_serial: 0,
            last_discard: None,
        }
    }

    fn waiting(&self) -> &Totals {
        &self.lanes.backlog.total
    }

    pub fn rows(&self) -> usize {
        self.waiting().whole.rows
    }

    /// The seconds of worker time that the waiting rows need.
    pub fn work(&self) -> f64 {
        Work::of(self.waiting().whole, self.lanes.len(), &self.config, &self.forecast).seconds()
    }

    pub fn is_drained(&self) -> bool {
        self.is_closed && self.rows() == 0 && self.concurrency.running_batches == 0
    }

    pub fn push(&mut self, now: Instant, arrival: Arrival, pool: PoolLoad) -> Result<(), Error> {
        let (key, mut entry) = arrival;
        let time_to_deadline = entry.first.request.deadline.map(|at| at - now);
        let request = NewRequest { totals: entry.totals, level: entry.rank.level, time_to_deadline };
        self.config.check_size(entry.tasks())?;
        entry.predicted = self.admit(now, &request, pool)?;
        self.last_serial += 1;
        entry.rank.serial = self.last_serial;
        self.lanes.push(key, entry, &self.config);
        self.concurrency.arrive(now, self.lanes.backlog.total.requests);
        Ok(())
    }

    /// Says whether a request of one row, with no priority and no deadline, would be admitted.
    pub fn check(&mut self, now: Instant, pool: PoolLoad) -> Result<(), Error> {
        let one_row = Amount { tasks: 1, rows: 1, tokens: 0 };
        let totals = Totals { requests: 1, whole: one_row, next_batch: one_row };
        let request = NewRequest { totals, level: DEFAULT_LEVEL, time_to_deadline: None };
        self.admit(now, &request, pool).map(drop)
    }

    fn admit(&mut self, now: Instant, new: &NewRequest, pool: PoolLoad) -> Result<Option<Duration>, Error> {
        loop {
            let (Self { config, forecast, lanes, .. }, capacity) = (&*self, self.config.limits.capacity);
            let verdict = if self.is_closed {
                Err(Error::Closed)
            } else if self.rows() > 0 && new.totals.whole.rows > capacity.saturating_sub(self.rows()) {
                Err(Error::QueueFull { capacity })
            } else {
                let slowdown = self.aging.slowdown(new.level);
                self.admission.judge(new, &QueueLoad { config, forecast, lanes, pool, slowdown })
            };
            if verdict.is_ok() || self.last_discard.is_some_and(|last| now < last + DISCARD_INTERVAL) {
                return verdict;
            }
            self.discard(now);
        }
    }

    /// When one of the pool's `free_workers` will next find a batch, if nothing else happens.
    pub fn due(&self, now: Instant, free_workers: usize) -> Option<Instant> {
        match self.lanes.first_due() {
            Some(_) => Some(self.automatic_timeout(free_workers).unwrap_or(now)),
            None => self.lanes.next_timeout().map(|timeout| if self.is_closed { now } else { timeout }),
        }
    }

    /// Until when the first lane waits for more requests, if it does. It never waits while there is other work.
    fn automatic_timeout(&self, free_workers: usize) -> Option<Instant> {
        let has_other_work = self.lanes.len() > 1 || self.waiting().has_parts();
        if self.lanes.first_due()?.1 != Reason::NoGainFromWaiting || self.is_closed || has_other_work {
            return None;
        }
        self.concurrency.wait_until(self.waiting(), free_workers, &self.forecast)
    }

    fn max_tasks(&self, free_workers: usize) -> usize {
        let settings = &self.config.settings;
        if settings.batch_timeout.is_some() || !settings.allowed_batch_sizes.is_empty() {
            return usize::MAX;
        }
        self.concurrency.tasks_per_worker(self.waiting(), free_workers, &self.forecast)
    }

    /// Forms a batch from the first lane that is due. `is_lone` says that its caller found the pool idle.
    pub fn pull(&mut self, now: Instant, free_workers: usize, is_lone: bool) -> Option<(Batch, BatchInfo)> {
        loop {
            self.lanes.time_out(now, self.is_closed);
            let (key, reason) = self.lanes.first_due()?.clone();
            if self.automatic_timeout(free_workers).is_some_and(|until| now < until) {
                return None;
            }
            self.last_serial += 1;
            let mut former = BatchFormer {
                config: &self.config,
                now,
                reason,
                max_tasks: self.max_tasks(free_workers),
                device_tokens: self.device_tokens,
                last_serial: self.last_serial,
                discarded: &mut self.discarded,
                remainders: Vec::new(),
                whole_requests: 0,
            };
            let formed = self.lanes.change(&key, &self.config, |lane, backlog| {
                // A lane whose first caller has gone may no longer be first, or due.
                if former.discard_front(lane, backlog) {
                    return None;
                }
                let leader = lane.entries.front()?;
                let prediction = leader.predicted.map(|time| (leader.first.ticket.arrived, time));
                Some((leader.rank.level, prediction, former.form(lane, backlog)?))
            });
            let BatchFormer { remainders, whole_requests, .. } = former;
            for remainder in remainders {
                self.lanes.push(remainder.lane().unwrap_or(&key).clone(), remainder, &self.config);
            }
            let Some((level, prediction, mut batch)) = formed else { continue };
            self.age_priorities(&batch, level);
            self.concurrency.start_batch(whole_requests);

            let has_idle_cores = self.config.idle_workers > 1 && Heuristic::IdleCores.is_on();
            batch.uses_idle_cores = is_lone && has_idle_cores && self.rows() == 0;
            let rows = (batch.rows + batch.padding) as f64;
            let run = Run { rows, length: batch.length, uses_idle_cores: batch.uses_idle_cores };
            let expected = duration(self.forecast.seconds(run));
            return Some((batch, BatchInfo { expected, run, whole_requests, prediction }));
        }
    }

    /// Records a batch that was led by a request of this `level`, and promotes less urgent ones when that is due.
    fn age_priorities(&mut self, batch: &Batch, level: Level) {
        if level == PROMOTED || self.lanes.backlog.up_to(level).requests == self.waiting().requests {
            return self.aging.record_none_skipped();
        }
        let urgent = batch.tasks.iter().filter(|task| task.request.level <= level);
        let urgent_rows: usize = urgent.map(|task| task.size.rows).sum();
        if self.aging.record_skip(level, urgent_rows as f64 / batch.rows as f64) {
            self.lanes.promote_behind(level, &self.config);
        }
    }

    /// `took` is `None` for a batch that failed, since its time says nothing about the next.
    pub fn finish(&mut self, now: Instant, info: BatchInfo, took: Option<Duration>) {
        self.concurrency.finish_batch(now, info.whole_requests);
        if let Some(took) = took {
            self.forecast.observe(info.run, took);
        }
        if let Some((arrived, predicted)) = info.prediction {
            self.admission.learn(predicted, now - arrived);
        }
    }

    /// Removes the requests that have expired or whose callers have gone.
    pub fn discard(&mut self, now: Instant) {
        self.last_discard = Some(now);
        self.lanes.discard(now, &self.config, &mut self.discarded);
    }
}
