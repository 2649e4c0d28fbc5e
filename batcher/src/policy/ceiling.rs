//! Holds a queue's batches below their usual size for a while: after memory ran out, while many requests fail, and
//! while callers hang up.

use std::time::{Duration, Instant};

use super::config::QueuePolicy;
use crate::cost::{Forecast, Run};

/// After memory runs out, the smaller size holds for this long, and then doubles each second. The time doubles if
/// memory soon runs out again, so that a device that really is small seldom wastes a run.
const FIRST_HOLD: Duration = Duration::from_secs(5);
const LONGEST_HOLD: Duration = Duration::from_secs(60);
const SOON: Duration = Duration::from_secs(15);
/// Failures are averaged over about this many rows, and forgotten after `FAILURE_MEMORY` without one.
const AVERAGED_ROWS: f64 = 1000.0;
const FAILURE_MEMORY: Duration = Duration::from_secs(5);
/// Fewer failures than this are taken for strays.
const MIN_FAILURES: f64 = 2.5;
/// While callers hang up, a batch takes at most a third of their patience, but may always take five fixed costs.
const BATCHES_PER_PATIENCE: f64 = 3.0;
const MIN_FIXED_COSTS: f64 = 5.0;

/// The largest batch for now, beside the queue's own limits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ceiling {
    pub rows: usize,
    /// Counted as in [`Batch::tokens`](crate::types::Batch::tokens).
    pub tokens: usize,
}

impl Ceiling {
    pub const NONE: Self = Self { rows: usize::MAX, tokens: usize::MAX };

    /// The most rows of this length in a batch.
    pub fn rows_at_length(self, length: usize, config: &QueuePolicy) -> usize {
        let usual = config.rows_at_length(length);
        if self.rows >= usual && self.tokens == usize::MAX {
            return usual;
        }
        usual.min(config.rows_within(self.rows.min(self.tokens / length.max(1))))
    }
}

/// What was learnt from a batch that failed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum BatchFailure {
    /// It fitted in memory only in pieces of this many [`Batch::tokens`](crate::types::Batch::tokens).
    TooLarge { max_tokens: usize },
    /// A request made it fail, after this long.
    BadRequest { took: Duration },
}

/// What has gone wrong with a queue's batches lately.
#[derive(Debug, Default)]
pub(super) struct Setbacks {
    shortage: Option<MemoryShortage>,
    failures: Failures,
}

impl Setbacks {
    pub fn record_failure(&mut self, now: Instant, failure: BatchFailure) {
        match failure {
            BatchFailure::TooLarge { max_tokens } => {
                self.shortage = Some(MemoryShortage::after(self.shortage, now, max_tokens));
            }
            BatchFailure::BadRequest { took } => self.failures.record_failure(now, took),
        }
    }

    /// Records a batch, whether it failed or not.
    pub fn record_batch(&mut self, now: Instant, rows: usize) {
        self.failures.decay(now, rows);
    }

    /// The ceiling for rows of about this `length`, whose callers may have been found to have this `patience`.
    pub fn ceiling(
        &self,
        now: Instant,
        patience: Option<Duration>,
        length: usize,
        config: &QueuePolicy,
        forecast: &Forecast,
    ) -> Ceiling {
        let tokens = self.shortage.map_or(usize::MAX, |shortage| shortage.max_tokens(now));
        if !config.chooses_sizes() {
            return Ceiling { tokens, ..Ceiling::NONE };
        }
        let fixed_cost = forecast.fixed_cost();
        let in_time = patience.map_or(usize::MAX, |patience| {
            let seconds = (patience.as_secs_f64() / BATCHES_PER_PATIENCE).max(MIN_FIXED_COSTS * fixed_cost);
            let per_row = forecast.seconds(Run::new(1.0, length)) - fixed_cost;
            ((seconds - fixed_cost) / per_row).max(1.0) as usize
        });
        Ceiling { tokens, rows: in_time.min(self.failures.max_rows(fixed_cost)) }
    }
}

/// The latest time that a batch did not fit in memory.
#[derive(Debug, Clone, Copy)]
struct MemoryShortage {
    tokens: usize,
    hold: Duration,
    until: Instant,
}

impl MemoryShortage {
    /// Follows the `last` shortage with one in which only this many `tokens` fitted.
    fn after(last: Option<Self>, now: Instant, tokens: usize) -> Self {
        let hold = match last {
            Some(last) if now < last.until => return Self { tokens: tokens.min(last.tokens), ..last },
            Some(last) if now < last.until + SOON => LONGEST_HOLD.min(2 * last.hold),
            _ => FIRST_HOLD,
        };
        Self { tokens: tokens.max(1), hold, until: now + hold }
    }

    fn max_tokens(&self, now: Instant) -> usize {
        let doublings = now.checked_duration_since(self.until).map_or(0, |since| 1 + since.as_secs().min(64));
        self.tokens.saturating_mul(2usize.saturating_pow(doublings as u32))
    }
}

/// What failed runs have cost lately.
#[derive(Debug, Default)]
struct Failures {
    /// Decaying sums: the failed batches, and the seconds of their first runs.
    count: f64,
    seconds: f64,
    forget_at: Option<Instant>,
}

impl Failures {
    fn record_failure(&mut self, now: Instant, took: Duration) {
        self.count += 1.0;
        self.seconds += took.as_secs_f64();
        self.forget_at = Some(now + FAILURE_MEMORY);
    }

    fn decay(&mut self, now: Instant, rows: usize) {
        match self.forget_at {
            None => (),
            Some(at) if now >= at => *self = Self::default(),
            Some(_) => {
                let decay = (-(rows as f64) / AVERAGED_ROWS).exp();
                (self.count, self.seconds) = (decay * self.count, decay * self.seconds);
            }
        }
    }

    /// The batch size that wastes least. Each doubling saves fixed costs, but makes the search for every bad request
    /// longer by one failed run and one good one.
    fn max_rows(&self, fixed_cost: f64) -> usize {
        if self.count < MIN_FAILURES || fixed_cost == 0.0 {
            return usize::MAX;
        }
        let search_per_row = (self.seconds + self.count * fixed_cost) / AVERAGED_ROWS;
        (std::f64::consts::LN_2 * fixed_cost / search_per_row).round().max(1.0) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_memory_forced_down_recovers_and_is_held_longer_each_time() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        // When memory ran out, and then the limit on tokens at some later seconds.
        let cases: [(&[u64], &[_]); 5] = [
            (&[0], &[(4, 8), (5, 16), (8, 128), (100, usize::MAX)]),
            (&[0, 1], &[(4, 8), (5, 16)]),
            (&[0, 6], &[(15, 8), (16, 16)]),
            (&[0, 6, 17, 38, 79, 140], &[(199, 8), (200, 16)]),
            (&[0, 6, 40], &[(44, 8), (45, 16)]),
        ];
        for (shortages, expected) in cases {
            let after = |last, &second| Some(MemoryShortage::after(last, at(second), 8));
            let shortage = shortages.iter().fold(None, after).unwrap();
            for &(second, tokens) in expected {
                assert_eq!(shortage.max_tokens(at(second)), tokens, "{shortages:?} at {second}");
            }
        }
    }
}
