//! The batches that a pool's workers are running, and when a spare worker may start one more.
//!
//! A spare serves a queue that has no batch running while all the cores are held by much longer runs. The operating
//! system then shares the cores. Queues whose runs are alike just take turns, which costs less.

use std::time::{Duration, Instant};

use super::queue::BatchInfo;

/// A run that is expected to be shorter than this is worth waiting for.
pub(super) const LONG_RUN: Duration = Duration::from_millis(1);
/// A run counts as long after this, whatever was expected. A short one that loses its core can take a few ms.
const OVERRUN: Duration = Duration::from_millis(10);

/// The time that a pool's workers have spent on batches, including those that are still running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerTime {
    pub busy: Duration,
    /// What the same rows would have taken in the largest batches that more load could bring, by each queue's cost
    /// curve. It is the same as `busy` for a queue that has none.
    pub in_full_batches: Duration,
}

impl WorkerTime {
    fn with(self, running: &Running, now: Instant) -> Self {
        let took = now - running.started;
        let in_full_batches = took - running.info.saving.of(took);
        Self { busy: self.busy + took, in_full_batches: self.in_full_batches + in_full_batches }
    }
}

pub(super) struct Workers {
    /// How many batches run at once, without spares.
    pub count: usize,
    /// The batch of each thread. Any thread can be a spare.
    running: Vec<Option<Running>>,
    pub batches: usize,
    /// The sum of the batches' `workers`.
    busy: usize,
    /// Of the batches that have finished.
    time: WorkerTime,
}

pub(super) struct Running {
    pub queue: usize,
    pub started: Instant,
    /// More than one if the batch uses idle workers' cores.
    pub workers: usize,
    pub info: BatchInfo,
}

impl Workers {
    pub fn new(count: usize, spares: usize) -> Self {
        let running = (0..count + spares).map(|_| None).collect();
        Self { count, running, batches: 0, busy: 0, time: WorkerTime::default() }
    }

    pub fn free(&self) -> usize {
        self.count.saturating_sub(self.busy)
    }

    pub fn get(&self, worker: usize) -> Option<&Running> {
        self.running[worker].as_ref()
    }

    pub fn start(&mut self, worker: usize, running: Running) {
        self.batches += 1;
        self.busy += running.workers;
        self.running[worker] = Some(running);
    }

    pub fn finish(&mut self, worker: usize, now: Instant) -> Option<Running> {
        let running = self.running[worker].take()?;
        self.batches -= 1;
        self.busy -= running.workers;
        self.time = self.time.with(&running, now);
        Some(running)
    }

    pub fn time(&self, now: Instant) -> WorkerTime {
        self.running.iter().flatten().fold(self.time, |time, running| time.with(running, now))
    }

    /// When the first of the running batches is expected to end.
    pub fn first_end(&self) -> Option<Instant> {
        self.running.iter().flatten().map(|running| running.started + running.info.expected).min()
    }

    pub fn has_spare(&self) -> bool {
        self.busy < self.running.len() && self.count < self.running.len()
    }

    /// From when every running batch is long beside one that takes `run_time`.
    pub fn all_long_from(&self, run_time: Duration) -> Option<Instant> {
        let (expected, overrun) = (LONG_RUN.max(2 * run_time), OVERRUN.max(2 * run_time));
        let long_from = |running: &Running| match running.info.expected >= expected {
            true => running.started,
            false => running.started + overrun,
        };
        self.running.iter().flatten().map(long_from).max()
    }
}
