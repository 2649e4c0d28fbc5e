//! Tells a flood from a burst and from a fixed number of callers, which can all make a long queue.
//!
//! Only a flood keeps raising the number of requests present. A burst raises it once and drains, and a closed loop
//! raises it once and holds it.

use std::time::{Duration, Instant};

/// A queue that would be empty within this many seconds is not overloaded.
pub(super) const SHORT_BACKLOG: f64 = 0.5;
/// A step of growth is a rise by this factor, at least `STEP_TIME` after the last step.
const STEP_FACTOR: f64 = 1.03;
const STEP_TIME: Duration = Duration::from_millis(250);
/// This many steps make a flood, so a burst has 1.5 s to arrive.
const STEPS: usize = 7;
/// A flood also multiplies the requests present by this. That counts from the second step, when a burst has arrived.
const TOTAL_FACTOR: f64 = 1.5;
/// The count starts again after this long without a step or a refusal.
const MEMORY: Duration = Duration::from_secs(10);
/// Large requests tend to end together, so a short backlog ends a flood only this long after a refusal.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Growth {
    steps: usize,
    /// When the last step was, and how many requests were present.
    last_step: Option<(Instant, usize)>,
    present_at_second_step: usize,
    last_refusal: Option<Instant>,
}

impl Growth {
    /// Records an arrival that found `present` requests, and a `backlog` of this many seconds.
    pub fn arrive(&mut self, now: Instant, present: usize, backlog: f64) {
        let is_within = |time, at: Option<Instant>| at.is_some_and(|at| now < at + time);
        let is_calm = backlog < SHORT_BACKLOG && !is_within(QUIET, self.last_refusal);
        let last_sign = self.last_step.map(|(at, _)| at).max(self.last_refusal);
        if is_calm || (last_sign.is_some() && !is_within(MEMORY, last_sign)) {
            return *self = Self::default();
        }
        let has_grown = |(at, before): (Instant, usize)| {
            now >= at + STEP_TIME && present as f64 > STEP_FACTOR * before as f64
        };
        if self.last_step.is_none_or(has_grown) {
            self.steps += 1;
            self.last_step = Some((now, present));
            if self.steps == 2 {
                self.present_at_second_step = present;
            }
        }
    }

    pub fn is_flood(&self) -> bool {
        let has_multiplied =
            |(_, present)| present as f64 >= TOTAL_FACTOR * self.present_at_second_step as f64;
        self.steps >= STEPS && self.last_step.is_some_and(has_multiplied)
    }

    /// Refusals stop the growth, so each one counts as a sign that the flood goes on.
    pub fn record_refusal(&mut self, now: Instant) {
        self.last_refusal = Some(now);
    }
}
