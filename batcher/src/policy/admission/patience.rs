//! Learns from hang-ups how long callers wait.
//!
//! A queue that is longer than its callers' patience starts each request just before its caller hangs up. So the
//! sign is many hang-ups at about the age at which requests run. Callers that are served much sooner, or that wait
//! longer, count against it.

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use super::growth::SHORT_BACKLOG;

/// How many of the latest requests are considered, and how many of those must have hung up.
const WINDOW: usize = 32;
const MIN_HANG_UPS: usize = 6;
/// A reply within these multiples of the patience says nothing, since its caller may have been about to hang up.
const CLOSE_CALLS: RangeInclusive<f64> = 0.5..=1.05;
/// The patience is forgotten after twice its length without a hang-up or a refusal, and no sooner than this.
const MIN_MEMORY: Duration = Duration::from_secs(1);
/// Refusals prevent the hang-ups that would confirm the patience, so they stop for a new look after this long.
const REFUSE_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(in crate::policy) struct Patience {
    recent: VecDeque<(Ending, Duration)>,
    learnt: Option<Learnt>,
    /// How long the first request of the latest batch had waited.
    pub latest_wait: Duration,
    /// The seconds of work that the latest arrival found.
    pub(super) backlog: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Served,
    HungUp,
}

#[derive(Debug, Clone, Copy)]
struct Learnt {
    patience: Duration,
    since: Instant,
    forget_at: Instant,
    refuse_until: Option<Instant>,
}

impl Patience {
    /// How long callers wait, while the queue is making them hang up.
    pub fn get(&self, now: Instant) -> Option<Duration> {
        self.current(now).map(|learnt| learnt.patience)
    }

    /// The same, if the queue is so overloaded that it should refuse requests.
    pub(super) fn for_refusals(&self, now: Instant) -> Option<Duration> {
        let learnt = self.current(now)?;
        (now < learnt.refuse_until?).then_some(learnt.patience)
    }

    fn current(&self, now: Instant) -> Option<Learnt> {
        self.learnt.filter(|learnt| now < learnt.forget_at)
    }

    /// Puts off forgetting.
    pub(super) fn keep(&mut self, now: Instant) {
        if let Some(learnt) = &mut self.learnt {
            learnt.forget_at = now + MIN_MEMORY.max(2 * learnt.patience);
        }
    }

    pub fn record_served(&mut self, after: Duration) {
        self.record(Ending::Served, after);
    }

    /// Records a caller that hung up `after` this long, on a request that takes `run_time` with no queue.
    pub fn record_hang_up(&mut self, now: Instant, after: Duration, run_time: Duration) {
        // The first kind could never have been served, and the second left too early to waste a run.
        if after < run_time || after < self.latest_wait / 2 {
            return;
        }
        self.record(Ending::HungUp, after);
        let Some(patience) = self.estimate() else { return };
        let new = Learnt { patience, since: now, forget_at: now, refuse_until: None };
        let mut learnt = Learnt { patience, ..self.current(now).unwrap_or(new) };

        // One client that drops all of its requests at once is no overload.
        let has_lasted = now >= learnt.since + patience / 4;
        let is_most = 2 * self.times(Ending::HungUp).count() > WINDOW;
        if has_lasted && is_most && self.backlog >= SHORT_BACKLOG.max(patience.as_secs_f64()) {
            learnt.refuse_until = Some(now + REFUSE_FOR);
        }
        self.learnt = Some(learnt);
        self.keep(now);
    }

    fn record(&mut self, ending: Ending, after: Duration) {
        if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back((ending, after));
    }

    fn times(&self, ending: Ending) -> impl Iterator<Item = Duration> {
        self.recent.iter().filter(move |it| it.0 == ending).map(|it| it.1)
    }

    /// The median time of the hang-ups, if they outnumber the replies that count against it.
    fn estimate(&self) -> Option<Duration> {
        let mut hang_ups: Vec<_> = self.times(Ending::HungUp).collect();
        if hang_ups.len() < MIN_HANG_UPS {
            return None;
        }
        let middle = hang_ups.len() / 2;
        let median = *hang_ups.select_nth_unstable(middle).1;
        let against =
            self.times(Ending::Served).filter(|it| !CLOSE_CALLS.contains(&it.div_duration_f64(median)));
        (hang_ups.len() > against.count()).then_some(median)
    }
}
