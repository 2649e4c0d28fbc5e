//! Turns each request's outcome into a level's results. It has no clock: times are since the level began.
//!
//! # Invariants
//! - A request is counted if it was due within the measured window, however late it ends.
//! - Goodput counts the good answers that arrived within the window, so draining a backlog adds nothing to it.
//! - Memory does not grow with the number of requests.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use hdrhistogram::Histogram;

use super::{
    schedule::Level,
    tally::{Durations, Tally, Timeline},
};
use crate::{
    base::text,
    client::{Cause, Failure, Outcome, Reply},
    results::{BatchCount, BatchSizes, ErrorCount, Generator, Load, ModelShare, Run},
};

const DIGITS: u8 = 3;

/// One request, from when it was due to its end.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub model: usize,
    pub rows: usize,
    pub due: Duration,
    pub delay: SendDelay,
    pub ended: Duration,
}

#[derive(Debug, Clone, Copy)]
pub enum SendDelay {
    /// A closed loop has no schedule to be late for.
    Unscheduled,
    Late(Duration),
    WaitedForConnection,
}

pub struct Recorder {
    load: Load,
    window: Range<Duration>,
    /// Every request that has ended, in the warm-up too.
    pub ended: u64,
    pub total: Tally,
    models: Vec<(String, Tally)>,
    timeline: Timeline,
    errors: BTreeMap<Cause, ErrorCount>,
    good_in_window: u64,
    rows_in_window: u64,
    batch_sizes: Histogram<u64>,
    queue: Durations,
    compute: Durations,
    send_lag: Durations,
    waited_for_connection: u64,
}

impl Recorder {
    pub fn new(level: &Level, models: impl Iterator<Item = String>) -> Self {
        Self {
            load: level.load,
            window: level.warmup..level.warmup + level.duration,
            ended: 0,
            total: Tally::new(DIGITS),
            models: models.map(|name| (name, Tally::new(DIGITS))).collect(),
            timeline: Timeline::new(),
            errors: BTreeMap::new(),
            good_in_window: 0,
            rows_in_window: 0,
            batch_sizes: Histogram::new(DIGITS).expect("a histogram keeps up to five digits"),
            queue: Durations::new(DIGITS),
            compute: Durations::new(DIGITS),
            send_lag: Durations::new(DIGITS),
            waited_for_connection: 0,
        }
    }

    /// Ends the window early.
    pub fn close(&mut self, now: Duration) {
        self.window.end = now.clamp(self.window.start, self.window.end);
    }

    pub fn record(&mut self, sample: Sample, result: &Result<Reply, Failure>) {
        self.ended += 1;
        let outcome = result.as_ref().err().map(|failure| failure.cause.outcome());
        if outcome.is_none() && self.window.contains(&sample.ended) {
            self.good_in_window += 1;
            self.rows_in_window += sample.rows as u64;
        }
        // Requests from the warm-up are left out, unless their answer was wrong.
        if sample.due < self.window.start && outcome != Some(Outcome::Wrong) {
            return;
        }

        let latency = sample.ended.saturating_sub(sample.due);
        self.total.add(outcome, latency);
        self.models[sample.model].1.add(outcome, latency);
        self.timeline.at(sample.due.saturating_sub(self.window.start)).add(outcome, latency);
        match sample.delay {
            SendDelay::Unscheduled => {}
            SendDelay::Late(lag) => self.send_lag.add(lag),
            SendDelay::WaitedForConnection => self.waited_for_connection += 1,
        }
        match result {
            Ok(reply) => self.record_headers(reply),
            Err(failure) => self.record_failure(failure),
        }
    }

    fn record_headers(&mut self, reply: &Reply) {
        if let Some(rows) = reply.batch_size {
            self.batch_sizes.record(rows.into()).expect("the histogram grows to fit");
        }
        if let Some(timing) = reply.timing {
            self.queue.add(timing.queue);
            self.compute.add(timing.compute);
        }
    }

    fn record_failure(&mut self, Failure { cause, message }: &Failure) {
        let first = || ErrorCount {
            outcome: cause.outcome(),
            cause: cause.to_string(),
            count: 0,
            first_message: text::printable(message),
        };
        self.errors.entry(*cause).or_insert_with(first).count += 1;
    }

    /// `cpu_time` and `utilization` are the generator's, over the whole level.
    pub fn finish(&self, cpu_time: Duration, utilization: f64) -> Run {
        let seconds = (self.window.end - self.window.start).as_secs_f64();
        let per_second = |count: u64| if seconds > 0.0 { count as f64 / seconds } else { 0.0 };
        let requests = self.total.counts;
        let mut errors: Vec<_> = self.errors.values().cloned().collect();
        errors.sort_by_key(|error| std::cmp::Reverse(error.count));
        let share = |(name, tally): &(String, Tally)| ModelShare {
            name: name.clone(),
            requests: tally.counts,
            latency_seconds: tally.latency.percentiles(),
        };
        let batch_counts = (self.batch_sizes.iter_recorded())
            .map(|step| BatchCount { rows: step.value_iterated_to(), replies: step.count_at_value() });
        Run {
            load: self.load,
            duration_seconds: seconds,
            requests,
            offered_per_second: per_second(requests.sent),
            goodput_per_second: per_second(self.good_in_window),
            rows_per_second: per_second(self.rows_in_window),
            error_rate: requests.errors() as f64 / requests.sent.max(1) as f64,
            latency_seconds: self.total.latency.percentiles(),
            queue_seconds: self.queue.percentiles(),
            compute_seconds: self.compute.percentiles(),
            batch_size: (!self.batch_sizes.is_empty())
                .then(|| BatchSizes { mean: self.batch_sizes.mean(), counts: batch_counts.collect() }),
            errors,
            models: self.models.iter().map(share).collect(),
            timeline: self.timeline.slices(),
            generator: Generator {
                cpu_seconds_per_request: cpu_time.as_secs_f64() / self.ended.max(1) as f64,
                utilization,
                send_lag_seconds: self.send_lag.percentiles(),
                waited_for_connection: self.waited_for_connection,
            },
            warnings: Vec::new(),
        }
    }
}
