//! Who is calling a queue, which decides whether a batch that is not full should wait for more.
//!
//! The crowd is the most requests that the queue has lately held at once, waiting or running. When that many are
//! present, nobody else is expected. So a lone caller never waits, and nor does a closed loop that is all here.

use std::time::Instant;

use crate::cost::duration;

/// The crowd is remembered for one or two rounds of at least this many arrivals.
const ROUND: usize = 32;
/// How much of the mean gap each arrival keeps.
const MEMORY: f64 = 0.9;
/// The share of a saving that is risked in waiting for it. The wait is certain, and the saving is not.
const STAKE: f64 = 0.4;

#[derive(Debug, Default)]
pub(super) struct Crowd {
    /// In this round and in the last.
    peaks: [usize; 2],
    arrivals: usize,
    /// The mean seconds to the next arrival, counting only the time in which somebody was missing. That is the
    /// plain gap between independent callers, and how soon those of a closed loop come back.
    gap: f64,
    missing_since: Option<Instant>,
    last_change: Option<Instant>,
}

impl Crowd {
    pub fn size(&self) -> usize {
        self.peaks[0].max(self.peaks[1])
    }

    /// `present` includes the one that has just arrived.
    pub fn arrive(&mut self, now: Instant, present: usize) {
        self.arrivals += 1;
        if self.arrivals > ROUND.max(4 * self.size()) {
            (self.peaks, self.arrivals) = ([0, self.peaks[0]], 0);
        }
        self.peaks[0] = self.peaks[0].max(present);
        if let Some(since) = self.missing_since {
            self.gap = MEMORY * self.gap + (1.0 - MEMORY) * (now - since).as_secs_f64();
        }
        self.missing_since = (present < self.size()).then_some(now);
        self.last_change = Some(now);
    }

    pub fn leave(&mut self, now: Instant) {
        self.missing_since.get_or_insert(now);
        self.last_change = Some(now);
    }

    /// Until when `waiting` requests should wait for one more, if at all.
    ///
    /// One more takes a share of the run's `fixed_cost` off each of them, so it is worth that cost divided by their
    /// number. They wait if somebody usually comes within their stake in that, and for no longer.
    pub fn worth_waiting_until(&self, waiting: usize, present: usize, fixed_cost: f64) -> Option<Instant> {
        let worth = STAKE * fixed_cost / waiting as f64;
        (present < self.size() && self.gap < worth).then_some(self.last_change? + duration(worth))
    }
}
