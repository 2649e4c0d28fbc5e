//! Predicts how long a request would take, and refuses it at once if that exceeds one of its time limits.
//!
//! Two limits need no setting: the `patience` of callers that hang up, and a short wait while `growth` shows a flood.
//!
//! A request that a free worker could start now is never refused. So a forecast that is too high cannot block the
//! runs that would correct it.

mod growth;
mod patience;

use std::time::{Duration, Instant};

use self::{growth::Growth, patience::Patience};
use super::backlog::{Amount, Totals};
use super::ceiling::Ceiling;
use super::config::QueuePolicy;
use super::lanes::Lanes;
use crate::cost::{Forecast, Run, duration};
use crate::types::{Error, Heuristic, Level, Outlook, TimeLimit};

/// A prediction is multiplied by a safety margin in this range before it is compared with a limit.
const MIN_MARGIN: f64 = 1.25;
const MAX_MARGIN: f64 = 3.0;
/// The margin stays this far above the worst recent overrun.
const HEADROOM: f64 = 1.1;
/// The extra margin is multiplied by this after each batch, so it halves in 350 batches.
const DECAY: f64 = 0.998;
/// In a flood, a request may wait for this many seconds, or for as long as it runs if that is longer.
const WAIT_IN_A_FLOOD: f64 = 2.0;
/// While callers hang up, a request is admitted if it is predicted to take at most this fraction of their patience.
const FRACTION_OF_PATIENCE: f64 = 0.7;

#[derive(Default)]
pub(super) struct Admission {
    /// How far the margin is above its minimum.
    extra_margin: f64,
    growth: Growth,
    pub patience: Patience,
}

pub(super) struct NewRequest {
    pub totals: Totals,
    pub level: Level,
    pub time_to_deadline: Option<Duration>,
    pub is_follow_up: bool,
}

/// The state of the queue that a request would join.
pub(super) struct QueueLoad<'a> {
    pub config: &'a QueuePolicy,
    pub forecast: &'a Forecast,
    pub lanes: &'a Lanes,
    pub ceiling: Ceiling,
    pub pool: PoolLoad,
    /// How many times longer the wait gets, because more urgent requests will arrive during it.
    pub slowdown: f64,
}

/// What the rest of the pool is doing. Times are in seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct PoolLoad {
    pub workers: usize,
    /// The time until a worker is expected to be free. It is `None` if one is free now.
    pub busy_for: Option<f64>,
    /// The worker time that the waiting requests of this queue need.
    pub own_work: f64,
    /// The number of other queues with waiting requests, and the worker time that those need.
    pub other_queues: usize,
    pub other_work: f64,
}

impl Admission {
    /// Records that a request has come, and found `present` others waiting or running.
    pub fn arrive(&mut self, now: Instant, present: usize, pool: &PoolLoad) {
        let backlog = (pool.own_work + pool.others_beside(pool.own_work)) / pool.workers as f64;
        self.growth.arrive(now, present, backlog);
        self.patience.backlog = backlog;
    }

    /// Refuses a request that is predicted to miss a time limit. If it is admitted but is close to a limit, returns
    /// the predicted time until its first batch ends, which [`Self::learn`] compares with the real time.
    pub fn judge(
        &mut self,
        now: Instant,
        request: &NewRequest,
        load: &QueueLoad<'_>,
    ) -> Result<Option<Duration>, Error> {
        let limits = [
            (TimeLimit::Deadline, request.time_to_deadline),
            (TimeLimit::LatencyTarget, load.config.settings.latency_target),
            (TimeLimit::RequestTimeout, load.config.settings.request_timeout),
        ];
        let ahead = load.lanes.backlog.up_to(request.level);
        if load.starts_now(&ahead) {
            return Ok(None);
        }

        let Prediction { first_round, first_batch, last_batch, in_every_round, in_a_crowd, .. } =
            load.predict(&ahead, &request.totals);
        let (margin, is_in_next_batch) = (self.margin(first_round), first_round.is_next_batch());
        let mut is_narrow = false;
        for (limit, allowed) in limits.into_iter().filter_map(|(limit, allowed)| Some((limit, allowed?))) {
            let predicted = match limit {
                TimeLimit::RequestTimeout => margin * first_batch,
                // The margin was allowed for before its earlier work began.
                TimeLimit::Deadline if request.is_follow_up => last_batch,
                TimeLimit::Deadline => margin * in_a_crowd,
                TimeLimit::LatencyTarget => margin * last_batch,
            };
            if predicted > allowed.as_secs_f64() {
                return Err(Error::WouldBeLate { predicted: duration(predicted), allowed, limit });
            }
            is_narrow |= 2.0 * margin * first_batch > allowed.as_secs_f64();
        }
        if first_round.batches > 1.0 {
            self.check_overload(now, in_every_round, request, load)?;
        }
        Ok((is_narrow && !is_in_next_batch && Heuristic::LearntMargin.is_on()).then(|| duration(first_batch)))
    }

    /// A request that fits in the next batch gets no margin, so that a wide margin never shrinks batches.
    fn margin(&self, first_round: Work) -> f64 {
        if first_round.is_next_batch() { 1.0 } else { MIN_MARGIN + self.extra_margin }
    }

    pub fn outlook(&self, request: &NewRequest, load: &QueueLoad<'_>) -> Outlook {
        let ahead = load.lanes.backlog.up_to(request.level);
        let all = ahead.plus(&request.totals);
        let Prediction { first_round, rounds, in_a_crowd, .. } = load.predict(&ahead, &request.totals);
        // Further requests are taken to be like these, and enough to fill their batches.
        let times = load.config.limits.rows;
        let each = load.work(all.next_batch.times(times)).seconds() / (times as f64 * all.requests as f64);
        let per_request = duration(MIN_MARGIN * rounds * each / load.pool.workers as f64);
        let time = duration(self.margin(first_round) * in_a_crowd);
        Outlook { time, per_request, waits: !load.starts_now(&ahead) }
    }

    /// Applies the limits that need no setting to a request that is `predicted` to take this many seconds.
    fn check_overload(
        &mut self,
        now: Instant,
        predicted: f64,
        request: &NewRequest,
        load: &QueueLoad<'_>,
    ) -> Result<(), Error> {
        if let Some(allowed) = self.patience.for_refusals(now)
            && predicted > FRACTION_OF_PATIENCE * allowed.as_secs_f64()
        {
            self.patience.keep(now);
            return Err(Error::CallersHangUp { predicted: duration(predicted), patience: allowed });
        }
        // A latency target says how long a queue the user wants.
        if self.growth.is_flood() && load.config.settings.latency_target.is_none() {
            let unqueued = load.work(request.totals.whole).seconds_on(load.pool.workers);
            let wait = predicted - unqueued;
            if wait > WAIT_IN_A_FLOOD.max(unqueued) {
                self.growth.record_refusal(now);
                return Err(Error::Overloaded { wait: duration(wait) });
            }
        }
        Ok(())
    }

    /// Widens the margin at once when a request overruns its prediction, and narrows it slowly.
    pub fn learn(&mut self, predicted: Duration, took: Duration) {
        let needed = (HEADROOM * took.div_duration_f64(predicted)).min(MAX_MARGIN);
        self.extra_margin = (DECAY * self.extra_margin).max(needed - MIN_MARGIN);
    }
}

impl PoolLoad {
    /// The worker time that other queues get while this one uses `seconds`. Queues share it evenly, so each gets as
    /// much as this one, if it can use it.
    fn others_beside(&self, seconds: f64) -> f64 {
        let others = self.other_work.min(self.other_queues as f64 * seconds);
        if Heuristic::OtherQueues.is_on() { others } else { 0.0 }
    }
}

/// How many seconds a new request would take.
struct Prediction {
    /// Requests take turns: after each batch of this one, every other request that has rows left gets a batch.
    first_round: Work,
    rounds: f64,
    first_batch: f64,
    /// This is if no other request comes.
    last_batch: f64,
    /// Under overload, each large request that ends is replaced, so the rounds get no shorter.
    in_every_round: f64,
    /// Whichever of those two is likely.
    in_a_crowd: f64,
}

impl QueueLoad<'_> {
    fn predict(&self, ahead: &Totals, own: &Totals) -> Prediction {
        let all = ahead.plus(own);
        let first_round = self.work(all.next_batch);
        let first_batch = self.seconds_until_done(first_round);
        let rounds = own.whole.rows as f64 / own.next_batch.rows as f64;
        let last_batch = if own.whole == own.next_batch {
            first_batch
        } else {
            let whole = self.work(all.whole);
            let batches = whole.batches.min(rounds * first_round.seconds() / whole.batch_seconds);
            self.seconds_until_done(Work { batches, ..whole })
        };
        let every_round = Work { batches: rounds * first_round.batches, ..first_round };
        let is_among_large = ahead.whole != ahead.next_batch;
        let in_every_round = if is_among_large { self.seconds_until_done(every_round) } else { last_batch };
        // In a steady crowd the others are half done on average, so those who replace them at most double the time.
        let is_crowded = ahead.requests > 1 && own.whole != own.next_batch;
        let in_a_crowd =
            if is_crowded { in_every_round.min(2.0 * last_batch).max(last_batch) } else { last_batch };
        Prediction { first_round, rounds, first_batch, last_batch, in_every_round, in_a_crowd }
    }

    fn starts_now(&self, ahead: &Totals) -> bool {
        self.pool.busy_for.is_none() && ahead.requests == 0
    }

    fn work(&self, amount: Amount) -> Work {
        Work::of(amount, self.lanes.len(), self.config, self.ceiling, self.forecast)
    }

    fn seconds_until_done(&self, work: Work) -> f64 {
        let others = self.pool.others_beside(work.seconds());
        let before_last_batch = self.slowdown * (work.seconds() - work.batch_seconds + others);
        self.pool.busy_for.unwrap_or(0.0) + before_last_batch / self.pool.workers as f64 + work.batch_seconds
    }
}

/// Waiting rows, counted as the batches that they will make.
#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    batches: f64,
    pub batch_seconds: f64,
}

impl Work {
    pub fn of(
        amount: Amount,
        lanes: usize,
        config: &QueuePolicy,
        ceiling: Ceiling,
        forecast: &Forecast,
    ) -> Self {
        if amount.tasks == 0 {
            return Self { batches: 0.0, batch_seconds: 0.0 };
        }
        let (rows, length) = (amount.rows as f64, amount.mean_length());
        let merged_rows = amount.rows.wrapping_sub(amount.alone_rows) as f64;
        // Lanes never share a batch, and the requests that run alone have one lane between them.
        let merged_lanes = lanes.saturating_sub(amount.alone_tasks.min(1)).max(1);
        let fewest = (amount.tasks - amount.alone_tasks).min(merged_lanes) as f64;
        let merged = (merged_rows / ceiling.rows_at_length(length, config) as f64).max(fewest);
        let batches = amount.alone_tasks as f64 + merged;
        Self { batches, batch_seconds: forecast.seconds(Run::new(rows / batches, length)) }
    }

    fn is_next_batch(self) -> bool {
        self.batches <= 1.0 && Heuristic::NextBatchWithoutMargin.is_on()
    }

    pub fn seconds(self) -> f64 {
        self.batches * self.batch_seconds
    }

    /// How long it takes this many idle workers.
    pub fn seconds_on(self, workers: usize) -> f64 {
        self.batch_seconds + (self.seconds() - self.batch_seconds) / workers as f64
    }
}
