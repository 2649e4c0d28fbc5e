//! Estimates how many callers a queue has. That decides whether a batch waits for more requests, and how the requests
//! are divided among the workers.
//!
//! The estimate is the recent peak of requests present at once, waiting or running. When that many are present, no
//! more are expected. So a lone caller never waits, and nor does a closed loop whose callers are all present.

use std::time::Instant;

use super::backlog::Totals;
use crate::cost::{Forecast, Run, duration};
use crate::types::Heuristic;

/// A peak is remembered for one or two windows, each of at least this many arrivals.
const WINDOW: usize = 32;
/// The weight of the past in the moving average of the gap between arrivals.
const DECAY: f64 = 0.9;
/// A batch waits for at most this fraction of the time that it might save, since the saving is uncertain.
const WAIT_FRACTION: f64 = 0.4;
/// Callers are kept in one batch while all their rows add less than this fraction to a run's fixed cost.
const FLAT_COST: f64 = 0.1;
/// Less work than this, in seconds, is not worth waking another worker for.
const MIN_WORK_PER_WORKER: f64 = 100e-6;

#[derive(Debug, Default)]
pub(super) struct Concurrency {
    pub running_batches: usize,
    pub running_requests: usize,
    /// The peaks of this window and the last.
    peaks: [usize; 2],
    arrivals: usize,
    /// The mean seconds until the next arrival, counting only the time spent below the peak. For a closed loop, that
    /// is how soon a caller comes back.
    gap: f64,
    below_peak_since: Option<Instant>,
    last_change: Option<Instant>,
}

impl Concurrency {
    fn peak(&self) -> usize {
        self.peaks[0].max(self.peaks[1])
    }

    /// `waiting` includes the request that has just arrived.
    pub fn arrive(&mut self, now: Instant, waiting: usize) {
        let present = waiting + self.running_requests;
        self.arrivals += 1;
        if self.arrivals > WINDOW.max(4 * self.peak()) {
            (self.peaks, self.arrivals) = ([0, self.peaks[0]], 0);
        }
        self.peaks[0] = self.peaks[0].max(present);
        if let Some(since) = self.below_peak_since {
            self.gap = DECAY * self.gap + (1.0 - DECAY) * (now - since).as_secs_f64();
        }
        self.below_peak_since = (present < self.peak()).then_some(now);
        self.last_change = Some(now);
    }

    pub fn start_batch(&mut self, requests: usize) {
        self.running_batches += 1;
        self.running_requests += requests;
    }

    pub fn finish_batch(&mut self, now: Instant, requests: usize) {
        self.running_batches -= 1;
        self.running_requests -= requests;
        self.below_peak_since.get_or_insert(now);
        self.last_change = Some(now);
    }

    /// Until when the `waiting` requests should wait for one more, if they should.
    pub fn wait_until(&self, waiting: &Totals, free_workers: usize, forecast: &Forecast) -> Option<Instant> {
        let present = waiting.requests + self.running_requests;
        let absent = self.peak().saturating_sub(present) as f64;
        let patience = WAIT_FRACTION * forecast.fixed_cost();
        if absent > 0.0
            && self.gap * absent < patience
            && self.belong_together(waiting, free_workers, forecast)
        {
            // A pause in the stream would leave every absent caller behind, so each of them is worth a wait.
            return Some(
                self.last_change? + duration(patience * (absent / waiting.requests as f64).min(1.0)),
            );
        }
        // There is no need to wait if each absent caller could have a free worker of its own.
        if present + free_workers > self.peak() || !Heuristic::WaitForCallers.is_on() {
            return None;
        }
        // One more request saves a run's fixed cost, and delays every request that is waiting.
        let longest_wait = patience / waiting.requests as f64;
        let per_worker = || self.divide(self.peak(), MIN_WORK_PER_WORKER, waiting, free_workers, forecast);
        let pays = self.gap < longest_wait && waiting.requests < per_worker().ceil() as usize;
        pays.then_some(self.last_change? + duration(longest_wait))
    }

    /// The most tasks that one worker takes. Without a limit, one worker would take them all while others sat idle.
    pub fn tasks_per_worker(&self, waiting: &Totals, free_workers: usize, forecast: &Forecast) -> usize {
        // Leaving tasks to another worker costs one more run, so each worker must get at least that much work.
        let min_work = MIN_WORK_PER_WORKER.max(forecast.fixed_cost());
        let present = waiting.whole.tasks + self.running_requests;
        let of_present = self.divide(present, min_work, waiting, free_workers, forecast);
        if waiting.has_parts() {
            return of_present.ceil() as usize;
        }
        if self.belong_together(waiting, free_workers, forecast) {
            return usize::MAX;
        }
        let of_peak = self.divide(self.peak(), MIN_WORK_PER_WORKER, waiting, free_workers, forecast);
        of_peak.ceil().min(of_present.round()) as usize
    }

    /// Whether one run for all the callers takes hardly longer than a run for one. More runs would then gain nothing,
    /// and would leave no worker free for a caller who comes late.
    fn belong_together(&self, waiting: &Totals, free_workers: usize, forecast: &Forecast) -> bool {
        let fixed_cost = forecast.fixed_cost();
        fixed_cost > MIN_WORK_PER_WORKER
            && self.peak() > free_workers + self.running_batches
            && work(self.peak(), waiting, forecast) < FLAT_COST * fixed_cost
            && Heuristic::WaitForCallers.is_on()
    }

    /// Divides `tasks` tasks like the `waiting` ones among the workers, giving each at least `min_work` seconds.
    fn divide(&self, tasks: usize, min_work: f64, waiting: &Totals, free: usize, forecast: &Forecast) -> f64 {
        let work = work(tasks, waiting, forecast);
        let available = if Heuristic::DivideAmongWorkers.is_on() { free + self.running_batches } else { 1 };
        let workers = ((work / min_work) as usize).clamp(1, available);
        (tasks as f64 / workers as f64).max(1.0)
    }
}

/// The seconds that `tasks` tasks like the `waiting` ones add to a run.
fn work(tasks: usize, waiting: &Totals, forecast: &Forecast) -> f64 {
    let next = waiting.next_batch;
    let one_task = Run::new(next.rows as f64 / next.tasks as f64, next.mean_length());
    tasks as f64 * (forecast.seconds(one_task) - forecast.fixed_cost())
}
