//! The waiting requests of one batch function: which are admitted, and when a batch leaves.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::admission::{Admission, NewRequest, PoolLoad, QueueLoad, Work};
use super::aging::{PROMOTED, PriorityAging};
use super::backlog::{Amount, Totals};
use super::ceiling::{BatchFailure, Ceiling, Setbacks};
use super::concurrency::Concurrency;
use super::config::QueuePolicy;
use super::entry::{Arrival, Entry};
use super::lane::{BatchFormer, Hurry};
use super::lanes::Lanes;
use crate::cost::{Forecast, Run, Saving, duration};
use crate::types::{Batch, Error, Heuristic, Level, Outlook, Reason, Ticket, TimeLimit};

/// Before it refuses a request, a queue looks for callers that have gone, at most this often.
const DISCARD_INTERVAL: Duration = Duration::from_millis(10);
/// Follow-ups may overfill a queue by this many rows, which is what a queue before it holds by default.
const ROOM_FOR_FOLLOW_UPS: usize = 8192;

pub(super) struct BatchQueue {
    pub config: QueuePolicy,
    pub lanes: Lanes,
    /// A closed queue refuses new requests, and runs the waiting ones without delay.
    pub is_closed: bool,
    /// Whether it still admits follow-ups though it is closed.
    pub is_winding_down: bool,
    /// Whether the latest request was refused for overload, or would have been if it were no follow-up.
    pub is_overloaded: bool,
    /// The requests that have expired or whose callers have gone. The scheduler takes them after each event.
    pub discarded: Vec<Entry>,
    forecast: Forecast,
    admission: Admission,
    concurrency: Concurrency,
    aging: PriorityAging,
    /// This is worked out again for each batch.
    ceiling: Ceiling,
    setbacks: Setbacks,
    /// Outlooks take the next request to be like this one.
    last_admitted: Totals,
    last_serial: u64,
    last_discard: Option<Instant>,
}

/// What a queue needs to know about a batch once it has run.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchInfo {
    pub expected: Duration,
    pub saving: Saving,
    run: Run,
    whole_requests: usize,
    /// When its first request arrived, and how long admission expected that to take.
    prediction: Option<(Instant, Duration)>,
}

/// The first request of a batch.
struct Leader {
    level: Level,
    arrived: Instant,
    predicted: Option<Duration>,
}

impl BatchQueue {
    pub fn new(config: QueuePolicy) -> Self {
        Self {
            forecast: Forecast::new(config.curve.clone()),
            config,
            lanes: Lanes::default(),
            ceiling: Ceiling::NONE,
            setbacks: Setbacks::default(),
            is_closed: false,
            is_winding_down: false,
            is_overloaded: false,
            discarded: Vec::new(),
            admission: Admission::default(),
            concurrency: Concurrency::default(),
            aging: PriorityAging::default(),
            last_admitted: Totals::default(),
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

    fn work_of(&self, amount: Amount) -> Work {
        Work::of(amount, self.lanes.len(), &self.config, self.ceiling, &self.forecast)
    }

    /// The seconds of worker time that the waiting rows need.
    pub fn work(&self) -> f64 {
        self.work_of(self.waiting().whole).seconds()
    }

    /// About how long the next batch will take.
    pub fn next_run_time(&self) -> Duration {
        duration(self.work_of(self.waiting().next_batch).batch_seconds)
    }

    pub fn running_batches(&self) -> usize {
        self.concurrency.running_batches
    }

    pub fn is_drained(&self) -> bool {
        self.is_closed && !self.is_winding_down && self.rows() == 0 && self.running_batches() == 0
    }

    pub fn push(&mut self, now: Instant, arrival: Arrival, pool: PoolLoad) -> Result<(), Error> {
        let (key, mut entry) = arrival;
        let time_to_deadline = entry.first.request.deadline.map(|at| at - now);
        let (level, is_follow_up) = (entry.rank.level, entry.first.request.is_follow_up);
        let request = NewRequest { totals: entry.totals, level, time_to_deadline, is_follow_up };
        self.config.check_size(entry.tasks())?;
        let verdict = self.admit(now, &request, pool);
        self.is_overloaded = verdict.as_ref().is_err_and(Error::is_overload);
        entry.predicted = match verdict {
            Err(refusal) if is_follow_up && self.may_overrule(&refusal, &request) => None,
            verdict => verdict?,
        };
        self.last_admitted = entry.totals;
        self.last_serial += 1;
        entry.rank.serial = self.last_serial;
        self.lanes.push(key, entry, &self.config);
        self.concurrency.arrive(now, self.lanes.backlog.total.requests);
        Ok(())
    }

    /// Whether a follow-up is admitted in spite of this refusal.
    fn may_overrule(&self, refusal: &Error, follow_up: &NewRequest) -> bool {
        let is_hopeless = matches!(refusal, Error::WouldBeLate { limit: TimeLimit::Deadline, .. });
        let room =
            self.config.limits.capacity.saturating_add(ROOM_FOR_FOLLOW_UPS).saturating_sub(self.rows());
        refusal.is_overload() && !is_hopeless && follow_up.totals.whole.rows <= room
    }

    /// Says whether a request of up to `rows` with no deadline would be admitted, and what it could expect.
    pub fn check(
        &mut self,
        now: Instant,
        level: Level,
        rows: usize,
        pool: PoolLoad,
    ) -> Result<Outlook, Error> {
        let totals = self.last_admitted.at_most(rows);
        let request = NewRequest { totals, level, time_to_deadline: None, is_follow_up: false };
        self.admit(now, &request, pool)?;
        let Self { config, forecast, lanes, ceiling, .. } = &*self;
        let slowdown = self.aging.slowdown(level);
        let load = QueueLoad { config, forecast, lanes, ceiling: *ceiling, pool, slowdown };
        Ok(self.admission.outlook(&request, &load))
    }

    fn admit(&mut self, now: Instant, new: &NewRequest, pool: PoolLoad) -> Result<Option<Duration>, Error> {
        self.admission.arrive(now, self.waiting().requests + self.concurrency.running_requests, &pool);
        loop {
            let (config, forecast, lanes) = (&self.config, &self.forecast, &self.lanes);
            let (capacity, ceiling) = (config.limits.capacity, self.ceiling);
            let verdict = if self.is_closed && !(self.is_winding_down && new.is_follow_up) {
                Err(Error::Closed)
            } else if self.rows() > 0 && new.totals.whole.rows > capacity.saturating_sub(self.rows()) {
                Err(Error::QueueFull { capacity })
            } else {
                let slowdown = self.aging.slowdown(new.level);
                self.admission.judge(
                    now,
                    new,
                    &QueueLoad { config, forecast, lanes, ceiling, pool, slowdown },
                )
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
        let is_full = self.rows() >= self.ceiling.rows;
        if has_other_work
            || is_full
            || self.is_closed
            || self.lanes.first_due()?.1 != Reason::NoGainFromWaiting
        {
            return None;
        }
        self.concurrency.wait_until(self.waiting(), free_workers, &self.forecast)
    }

    fn max_tasks(&self, free_workers: usize) -> usize {
        if self.waiting().whole.tasks == 1 || !self.config.chooses_sizes() {
            return usize::MAX;
        }
        self.concurrency.tasks_per_worker(self.waiting(), free_workers, &self.forecast)
    }

    /// Forms a batch from the first lane that is due. `is_lone` says that it may use the idle workers' cores.
    pub fn pull(&mut self, now: Instant, free_workers: usize, is_lone: bool) -> Option<(Batch, BatchInfo)> {
        self.ceiling = self.ceiling_at(now);
        let already_discarded = self.discarded.len();
        let formed = self.form_batch(now, free_workers);
        self.learn_from_discarded(now, already_discarded);
        let (mut batch, leader, whole_requests) = formed?;
        self.age_priorities(&batch, leader.level);
        self.concurrency.start_batch(whole_requests);

        let has_idle_cores = self.config.idle_workers > 1 && Heuristic::IdleCores.is_on();
        batch.uses_idle_cores = is_lone && has_idle_cores && self.rows() == 0;
        let rows = (batch.rows + batch.padding) as f64;
        let run = Run { rows, length: batch.length, uses_idle_cores: batch.uses_idle_cores };
        let expected = duration(self.forecast.seconds(run));
        let prediction = leader.predicted.map(|time| (leader.arrived, time));
        let saving = self.saving(&batch);
        Some((batch, BatchInfo { expected, saving, run, whole_requests, prediction }))
    }

    fn saving(&self, batch: &Batch) -> Saving {
        let Some(curve) = self.config.curve.as_ref().filter(|_| batch.reason != Reason::Alone) else {
            return Saving::default();
        };
        // Rows that wait and did not join it show that more load would not have filled it either.
        let full = self.ceiling.rows_at_length(batch.length, &self.config).saturating_sub(self.rows());
        let seconds = |rows: usize| curve.seconds(rows as f64, batch.length as f64);
        let full = full.max(batch.rows);
        let at_best = seconds(full) * batch.rows as f64 / full as f64;
        Saving::new(seconds(batch.rows + batch.padding), at_best)
    }

    /// Also returns the number of requests whose last rows are in the batch.
    fn form_batch(&mut self, now: Instant, free_workers: usize) -> Option<(Batch, Leader, usize)> {
        let hurry = self.admission.patience.get(now).map(|patience| Hurry {
            patience,
            batch_time: self.next_run_time(),
            workers: free_workers + self.running_batches(),
        });
        loop {
            self.lanes.time_out(now, self.is_closed);
            let (id, reason) = self.lanes.first_due()?;
            if self.automatic_timeout(free_workers).is_some_and(|until| now < until) {
                return None;
            }
            self.last_serial += 1;
            let mut former = BatchFormer {
                config: &self.config,
                now,
                reason,
                max_tasks: self.max_tasks(free_workers),
                ceiling: self.ceiling,
                hurry,
                last_serial: self.last_serial,
                discarded: &mut self.discarded,
                remainders: Vec::new(),
                whole_requests: 0,
            };
            let formed = self.lanes.change(id, &self.config, |lane, backlog| {
                // A lane that loses its first request may no longer be first, or due.
                if former.discard_front(lane, backlog) || former.pass_over(lane, backlog) {
                    return None;
                }
                let Entry { rank, predicted, first, has_had_a_turn, .. } = lane.entries.front()?;
                let leader =
                    Leader { level: rank.level, arrived: first.ticket.arrived, predicted: *predicted };
                if !has_had_a_turn {
                    self.admission.patience.latest_wait = now - leader.arrived;
                }
                let batch = former.form(lane, backlog);
                for remainder in former.remainders.extract_if(.., |it| it.lane().is_none()) {
                    lane.push(remainder, backlog);
                }
                Some((batch?, leader))
            });
            let BatchFormer { remainders, whole_requests, .. } = former;
            for list in remainders {
                let key = list.lane().expect("the others went back to their own lane").clone();
                self.lanes.push(key, list, &self.config);
            }
            if let Some((batch, leader)) = formed {
                return Some((batch, leader, whole_requests));
            }
        }
    }

    fn ceiling_at(&self, now: Instant) -> Ceiling {
        let (patience, length) = (self.admission.patience.get(now), self.waiting().whole.mean_length());
        self.setbacks.ceiling(now, patience, length, &self.config, &self.forecast)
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

    /// This comes before [`Self::finish`] for the same batch.
    pub fn record_failure(&mut self, now: Instant, failure: BatchFailure) {
        self.setbacks.record_failure(now, failure);
        self.ceiling = self.ceiling_at(now);
    }

    /// `took` is `None` for a batch that failed, since its time says nothing about the next.
    pub fn finish(&mut self, now: Instant, info: BatchInfo, took: Option<Duration>, callers: &[Arc<Ticket>]) {
        self.setbacks.record_batch(now, info.run.rows as usize);
        self.concurrency.finish_batch(now, info.whole_requests);
        if let Some(took) = took {
            self.forecast.observe(info.run, took);
        }
        if let Some((arrived, predicted)) = info.prediction {
            self.admission.learn(predicted, now - arrived);
        }
        let mut served = if took.is_some() { info.whole_requests } else { 0 };
        // The parts of a list are next to each other, and count as one caller.
        for parts in callers.chunk_by(Arc::ptr_eq) {
            if let Some(after) = parts[0].take_hang_up() {
                let own_run =
                    Run { rows: info.run.rows * parts.len() as f64 / callers.len() as f64, ..info.run };
                self.admission.patience.record_hang_up(now, after, duration(self.forecast.seconds(own_run)));
            } else if served > 0 {
                served -= 1;
                self.admission.patience.record_served(now - parts[0].arrived);
            }
        }
    }

    /// Removes the requests that have expired or whose callers have gone.
    pub fn discard(&mut self, now: Instant) {
        self.last_discard = Some(now);
        let already_discarded = self.discarded.len();
        self.lanes.discard(now, &self.config, &mut self.discarded);
        self.learn_from_discarded(now, already_discarded);
    }

    fn learn_from_discarded(&mut self, now: Instant, skipped: usize) {
        for Entry { first, totals, .. } in &self.discarded[skipped..] {
            if let Some(after) = first.ticket.take_hang_up() {
                let own_run = Run::new(totals.next_batch.rows as f64, first.size.length);
                self.admission.patience.record_hang_up(now, after, duration(self.forecast.seconds(own_run)));
            }
        }
    }
}
