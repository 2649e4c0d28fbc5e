//! Stops a shared run that takes far longer than any has before, so that halving can find the request that holds it up.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;

/// A busy machine can hold up any run for less than this.
const SHORTEST_LIMIT: Duration = Duration::from_secs(2);
const TIMES_THE_SLOWEST: u32 = 4;

pub(crate) struct Overruns {
    /// In nanoseconds, of the runs that succeeded. So a model whose real inputs are slow is stopped only at first.
    slowest_row: AtomicU64,
    /// There is one for each worker.
    runs: Vec<CachePadded<Mutex<Run>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Run {
    Unwatched,
    Until(Instant),
    Stopped,
}

impl Overruns {
    pub fn new(workers: usize, one_row: Duration) -> Self {
        let runs = (0..workers).map(|_| Mutex::new(Run::Unwatched).into()).collect();
        Self { slowest_row: (one_row.as_nanos() as u64).into(), runs }
    }

    pub fn watch(&self, worker: usize, rows: usize, now: Instant) {
        *self.runs[worker].lock() = now.checked_add(self.limit(rows)).map_or(Run::Unwatched, Run::Until);
    }

    fn limit(&self, rows: usize) -> Duration {
        let usual = Duration::from_nanos(self.slowest_row.load(Relaxed).saturating_mul(rows as u64));
        usual.saturating_mul(TIMES_THE_SLOWEST).max(SHORTEST_LIMIT)
    }

    /// Returns whether the run was stopped, in which case its result means nothing.
    pub fn finish(&self, worker: usize) -> bool {
        std::mem::replace(&mut *self.runs[worker].lock(), Run::Unwatched) == Run::Stopped
    }

    pub fn record_success(&self, rows: usize, took: Duration) {
        let per_row = took.as_nanos() as u64 / rows.max(1) as u64;
        // Reading first keeps the workers from passing the cache line around.
        if per_row > self.slowest_row.load(Relaxed) {
            self.slowest_row.fetch_max(per_row, Relaxed);
        }
    }

    /// The run's lock is held during `interrupt`, so that it cannot hit the worker's next run.
    pub fn stop_if_late(&self, worker: usize, now: Instant, interrupt: impl FnOnce()) {
        let mut run = self.runs[worker].lock();
        if matches!(*run, Run::Until(limit) if now >= limit) || *run == Run::Stopped {
            *run = Run::Stopped;
            interrupt();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_follows_the_slowest_run_that_succeeded() {
        let overruns = Overruns::new(1, Duration::from_millis(10));
        assert_eq!([8, 100].map(|rows| overruns.limit(rows).as_secs()), [2, 4]);
        overruns.record_success(2, Duration::from_secs(3));
        overruns.record_success(8, Duration::from_millis(1));
        assert_eq!(overruns.limit(8).as_secs(), 48);
    }
}
