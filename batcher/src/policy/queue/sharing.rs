//! How a queue's callers are divided among the workers, and whether a batch waits for more of them.

use std::{hash::Hash, time::Instant};

use super::{BatchQueue, Run, Tally, Task};
use crate::Reason;

/// In seconds. Less work than this is not worth waking another worker for.
const SMALLEST_SHARE: f64 = 100e-6;

impl<K: Hash + Eq + Clone, T: Task> BatchQueue<K, T> {
    /// The automatic timeout. It never waits while there are other lanes to run, or a worker for each latecomer.
    pub(super) fn worth_waiting_until(&self, free_workers: usize) -> Option<Instant> {
        let (waiting, (_, reason)) = (self.waiting_tasks(), self.lanes.first_due()?);
        let has_more_to_run = self.lanes.len() > 1 || !self.parties.is_empty();
        if reason != Reason::NoGainFromWaiting || self.closed || has_more_to_run {
            return None;
        }
        let present = waiting + self.running_tasks;
        if present + free_workers > self.crowd.size() {
            return None;
        }
        (self.crowd.worth_waiting_until(waiting, present, self.forecast.fixed_cost())).filter(|_| {
            waiting < self.share_of(self.crowd.size(), SMALLEST_SHARE, free_workers).ceil() as usize
        })
    }

    /// The most tasks that one worker takes. Without a limit, it takes every caller while the others idle.
    pub(super) fn most_tasks(&self, free_workers: usize) -> usize {
        let settings = &self.rules.settings;
        if settings.batch_timeout.is_some() || !settings.allowed_batch_sizes.is_empty() {
            return usize::MAX;
        }
        // Those present may be fewer than the crowd. Leaving some to another worker then costs one more run.
        let present = self.waiting_tasks() + self.parties.resting_tasks() + self.running_tasks;
        let of_those_present =
            self.share_of(present, SMALLEST_SHARE.max(self.forecast.fixed_cost()), free_workers);
        if !self.parties.is_empty() {
            return of_those_present.ceil() as usize;
        }
        let of_the_crowd = self.share_of(self.crowd.size(), SMALLEST_SHARE, free_workers);
        of_the_crowd.ceil().min(of_those_present.round()) as usize
    }

    /// Divides `tasks` like those that wait among the workers, giving none fewer seconds than `smallest_share`.
    fn share_of(&self, tasks: usize, smallest_share: f64, free_workers: usize) -> f64 {
        let Tally { tasks: waiting, turn, .. } = self.lanes.backlog().total;
        let one_task = Run {
            rows: turn.rows as f64 / waiting as f64,
            length: turn.mean_length(),
            uses_idle_cores: false,
        };
        let work = tasks as f64 * (self.forecast.seconds(one_task) - self.forecast.fixed_cost());
        let shares = ((work / smallest_share) as usize).clamp(1, free_workers + self.running_batches);
        (tasks as f64 / shares as f64).max(1.0)
    }
}
