//! Predicts how long a request would take, and refuses it at once if that exceeds one of its time limits.
//!
//! A request that a free worker could start now is never refused. So a forecast that is too high cannot block the
//! runs that would correct it.

use std::time::Duration;

use super::backlog::{Amount, Totals};
use super::config::QueuePolicy;
use super::lanes::Lanes;
use crate::cost::{Forecast, Run, duration};
use crate::types::{Error, Heuristic, Level, TimeLimit};

/// A prediction is multiplied by a safety margin in this range before it is compared with a limit.
const MIN_MARGIN: f64 = 1.25;
const MAX_MARGIN: f64 = 3.0;
/// The margin stays this far above the worst recent overrun.
const HEADROOM: f64 = 1.1;
/// The extra margin is multiplied by this after each batch, so it halves in 350 batches.
const DECAY: f64 = 0.998;

#[derive(Default)]
pub(super) struct Admission {
    /// How far the margin is above its minimum.
    extra_margin: f64,
}

pub(super) struct NewRequest {
    pub totals: Totals,
    pub level: Level,
    pub time_to_deadline: Option<Duration>,
}

/// The state of the queue that a request would join.
pub(super) struct QueueLoad<'a> {
    pub config: &'a QueuePolicy,
    pub forecast: &'a Forecast,
    pub lanes: &'a Lanes,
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
    /// The number of other queues with waiting requests, and the worker time that those need.
    pub other_queues: usize,
    pub other_work: f64,
}

impl Admission {
    /// Refuses a request that is predicted to miss a time limit. If it is admitted but is close to a limit, returns
    /// the predicted time until its first batch ends, which [`Self::learn`] compares with the real time.
    pub fn judge(&self, request: &NewRequest, load: &QueueLoad<'_>) -> Result<Option<Duration>, Error> {
        let limits = [
            (TimeLimit::Deadline, request.time_to_deadline),
            (TimeLimit::LatencyTarget, load.config.settings.latency_target),
            (TimeLimit::RequestTimeout, load.config.settings.request_timeout),
        ];
        let ahead = load.lanes.backlog.up_to(request.level);
        let starts_now = load.pool.busy_for.is_none() && ahead.requests == 0;
        if starts_now || limits.iter().all(|(_, allowed)| allowed.is_none()) {
            return Ok(None);
        }

        let (own, all) = (&request.totals, ahead.plus(&request.totals));
        let first_round = load.work(all.next_batch);
        let first_batch = load.seconds_until_done(first_round);
        let last_batch = if own.whole == own.next_batch {
            first_batch
        } else {
            // Requests take turns: after each batch of this one, every other request that has rows left gets a batch.
            let whole = load.work(all.whole);
            let rounds = own.whole.rows as f64 / own.next_batch.rows as f64;
            let batches = whole.batches.min(rounds * first_round.seconds() / whole.batch_seconds);
            load.seconds_until_done(Work { batches, ..whole })
        };

        // A request that fits in the next batch gets no margin, so that a wide margin never shrinks batches.
        let is_in_next_batch = first_round.batches <= 1.0 && Heuristic::NextBatchWithoutMargin.is_on();
        let margin = if is_in_next_batch { 1.0 } else { MIN_MARGIN + self.extra_margin };
        let mut is_narrow = false;
        for (limit, allowed) in limits.into_iter().filter_map(|(limit, allowed)| Some((limit, allowed?))) {
            let predicted =
                margin * if limit == TimeLimit::RequestTimeout { first_batch } else { last_batch };
            if predicted > allowed.as_secs_f64() {
                return Err(Error::WouldBeLate { predicted: duration(predicted), allowed, limit });
            }
            is_narrow |= 2.0 * margin * first_batch > allowed.as_secs_f64();
        }
        Ok((is_narrow && !is_in_next_batch && Heuristic::LearntMargin.is_on()).then(|| duration(first_batch)))
    }

    /// Widens the margin at once when a request overruns its prediction, and narrows it slowly.
    pub fn learn(&mut self, predicted: Duration, took: Duration) {
        let needed = (HEADROOM * took.div_duration_f64(predicted)).min(MAX_MARGIN);
        self.extra_margin = (DECAY * self.extra_margin).max(needed - MIN_MARGIN);
    }
}

impl QueueLoad<'_> {
    fn work(&self, amount: Amount) -> Work {
        Work::of(amount, self.lanes.len(), self.config, self.forecast)
    }

    fn seconds_until_done(&self, work: Work) -> f64 {
        // Queues share worker time evenly, so each of the others gets as much as this one needs, if it can use it.
        let others = self.pool.other_work.min(self.pool.other_queues as f64 * work.seconds());
        let others = if Heuristic::OtherQueues.is_on() { others } else { 0.0 };
        let before_last_batch = self.slowdown * (work.seconds() - work.batch_seconds + others);
        self.pool.busy_for.unwrap_or(0.0) + before_last_batch / self.pool.workers as f64 + work.batch_seconds
    }
}

/// Waiting rows, counted as the batches that they will make.
#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    batches: f64,
    batch_seconds: f64,
}

impl Work {
    pub fn of(amount: Amount, lanes: usize, config: &QueuePolicy, forecast: &Forecast) -> Self {
        if amount.tasks == 0 {
            return Self { batches: 0.0, batch_seconds: 0.0 };
        }
        let (rows, length) = (amount.rows as f64, amount.mean_length());
        let batches = if config.settings.merge_requests {
            (rows / config.rows_at_length(length) as f64).max(amount.tasks.min(lanes).max(1) as f64)
        } else {
            amount.tasks as f64
        };
        Self { batches, batch_seconds: forecast.seconds(Run::new(rows / batches, length)) }
    }

    pub fn seconds(self) -> f64 {
        self.batches * self.batch_seconds
    }
}
