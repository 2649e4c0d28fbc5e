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

pub(super) struct Workers {
    /// How many batches run at once, without spares.
    pub count: usize,
    /// The batch of each thread. Any thread can be a spare.
    running: Vec<Option<Running>>,
    pub batches: usize,
    /// The sum of the batches' `workers`.
    busy: usize,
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
        Self { count, running: (0..count + spares).map(|_| None).collect(), batches: 0, busy: 0 }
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

    pub fn finish(&mut self, worker: usize) -> Option<Running> {
        let running = self.running[worker].take()?;
        self.batches -= 1;
        self.busy -= running.workers;
        Some(running)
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
