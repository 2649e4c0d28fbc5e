//! A queue's settings, with what its cost curve says about those that were left out.

use super::{Task, shapes};
use crate::{CostCurve, Error, Settings, cost::Reach};

/// What a run costs beyond its tokens, counted in tokens, where that was not measured. A small transformer on one
/// core takes about this long to read its weights.
const RUN_OVERHEAD: usize = 16;
/// A request may wait for one batch and ride in the next, and the machine may be at half speed.
const RUNS_PER_LATENCY_TARGET: f64 = 4.0;

/// The limits that a queue works with, whether they were set or measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Most rows in a batch.
    pub rows: usize,
    /// Most rows times padded length in a batch.
    pub tokens: Option<usize>,
    /// Most rows that wait in the queue.
    pub capacity: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub settings: Settings,
    pub curve: Option<CostCurve>,
    pub limits: Limits,
    /// The capacity, but as if a measured batch size had come out at its largest. So no measurement refuses anybody.
    pub largest_split_request: usize,
    /// The most rows in a task that could be merged. A measured size refuses nobody.
    largest_merged_task: Option<usize>,
    /// What padded tasks' lengths are rounded up to. Empty unless the queue keeps to few shapes.
    pub length_buckets: Vec<usize>,
    /// What a run costs beyond its tokens, counted in tokens.
    pub run_overhead: usize,
    /// How many workers' cores a batch may use when the pool has nothing else to do.
    pub idle_workers: usize,
}

impl Rules {
    /// `settings` must be valid.
    pub fn new(settings: Settings, curve: Option<CostCurve>) -> Self {
        let reach = curve.as_ref().map_or(Reach::USUAL, |curve| curve.reach);
        let mut rows = settings.execution_batch_size();
        let mut tokens =
            settings.max_batch_tokens.or(settings.pad_variable_length_inputs.then_some(reach.tokens));
        let merging = curve.as_ref().filter(|_| settings.merge_requests);
        let mut largest_rows = rows;
        // Someone who sets a batch size means to get it, so no measured limit cuts it short.
        if let Some(curve) = merging.filter(|_| settings.given_batch_size().is_none()) {
            let knee = Some(curve.knee_tokens()).filter(|&knee| knee < reach.tokens);
            (rows, tokens) = (curve.knee_rows(), settings.max_batch_tokens.or(knee).or(tokens));
            largest_rows = reach.rows;
        }
        let [capacity, largest_split_request] = [rows, largest_rows].map(|rows| settings.capacity_for(rows));

        // The curve from load, not the live one: a machine that overload has slowed needs its batches the most.
        if let Some((curve, target)) = merging.zip(settings.latency_target) {
            let time = (target.as_secs_f64() / RUNS_PER_LATENCY_TARGET - curve.fixed).max(0.0);
            let fitting = |per_unit: f64| ((time / per_unit) as usize).max(1);
            rows = rows.min(fitting(curve.per_row + curve.per_token));
            let allowed = &settings.allowed_batch_sizes;
            rows = allowed.iter().rfind(|&&size| size <= rows).or(allowed.first()).map_or(rows, |&size| size);
            if curve.per_token > 0.0 {
                tokens = Some(fitting(curve.per_token).min(tokens.unwrap_or(usize::MAX)));
            }
        }
        let run_overhead = merging
            .map_or(RUN_OVERHEAD, |curve| ((curve.fixed / curve.per_token) as usize).min(reach.tokens));
        let largest_merged_task = match (settings.enable_large_batch_splitting, &curve) {
            (true, _) => None,
            (false, Some(_)) => settings.given_batch_size(),
            (false, None) => Some(settings.execution_batch_size()),
        };
        Self {
            largest_merged_task,
            length_buckets: Vec::new(),
            settings,
            curve,
            limits: Limits { rows, tokens, capacity },
            largest_split_request,
            run_overhead,
            idle_workers: 1,
        }
    }

    /// Chooses the batch sizes to pad to, unless they were set, and the lengths up to `longest`.
    pub fn keep_to_few_shapes(&mut self, longest: Option<usize>) {
        let Some(curve) = self.curve.as_ref().filter(|_| self.settings.merge_requests) else { return };
        if self.settings.allowed_batch_sizes.is_empty() {
            let length = longest.or(curve.points().first().map(|point| point.length)).unwrap_or(0);
            self.settings.allowed_batch_sizes = shapes::batch_sizes(curve, self.limits.rows, length);
        }
        if let Some(longest) = longest {
            self.length_buckets = shapes::lengths(curve, longest, |length| self.rows_at_length(length));
        }
    }

    pub fn bucket_of(&self, length: usize) -> usize {
        self.length_buckets.iter().copied().find(|&bucket| bucket >= length).unwrap_or(length)
    }

    /// The most rows of this length that a batch runs with.
    pub fn rows_at_length(&self, length: usize) -> usize {
        self.rows_within(self.limits.tokens.and_then(|limit| limit.checked_div(length)).unwrap_or(usize::MAX))
    }

    /// The largest batch of at most `rows`, or the smallest that there is.
    pub fn rows_within(&self, rows: usize) -> usize {
        let rows = rows.clamp(1, self.limits.rows);
        // Padding rows count as tokens too.
        self.settings.allowed_batch_sizes.iter().rfind(|&&size| size <= rows).map_or(rows, |&size| size)
    }

    /// The rows of one request's `tasks`, unless even an idle queue could not take them.
    pub(super) fn check_size<'a, T: Task + 'a>(
        &self,
        tasks: impl IntoIterator<Item = &'a T>,
    ) -> Result<usize, Error> {
        let (mut total, mut is_one_run) = (0, false);
        for task in tasks {
            let rows = task.rows();
            let limit = if task.is_alone() { self.settings.max_batch_size } else { self.largest_merged_task };
            if let Some(limit) = limit.filter(|&limit| rows > limit) {
                return Err(Error::TooLarge { rows, limit, setting: "max_batch_size" });
            }
            (is_one_run, total) = (total == 0 && task.is_alone(), rows.saturating_add(total));
        }
        let limit = self.largest_split_request;
        if total > limit && !is_one_run {
            return Err(Error::TooLarge { rows: total, limit, setting: "max_enqueued_batches" });
        }
        Ok(total)
    }
}
