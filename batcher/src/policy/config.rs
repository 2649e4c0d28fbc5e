//! A queue's settings, with the limits that were not set filled in from its cost curve.

use crate::cost::{CostCurve, SizeBounds, shapes};
use crate::types::{Error, Settings, Task};

/// A run's fixed cost in tokens, when it was not measured. A small transformer on one core takes about this long to
/// read its weights.
const RUN_OVERHEAD: usize = 16;
/// Less than this counts as not measured. Noise can hide the fixed cost, and no two lengths would then share a batch.
const MIN_RUN_OVERHEAD: usize = 4;
/// A request may wait for one batch and run in the next, and the machine may be at half speed.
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
pub(crate) struct QueuePolicy {
    pub settings: Settings,
    pub curve: Option<CostCurve>,
    pub limits: Limits,
    /// The capacity for the largest batch size that could have been measured, so that measuring refuses no request.
    max_request_rows: usize,
    /// The most rows in a task when splitting is off. A measured batch size sets no such limit.
    max_task_rows: Option<usize>,
    /// The lengths that padded tasks are rounded up to. It is empty unless the queue keeps to few shapes.
    pub length_buckets: Vec<usize>,
    /// A run's fixed cost, counted in tokens.
    pub run_overhead: usize,
    /// How many workers' cores a batch may use when the pool has nothing else to do.
    pub idle_workers: usize,
}

impl QueuePolicy {
    /// `settings` must be valid.
    pub fn new(settings: Settings, curve: Option<CostCurve>) -> Self {
        let bounds = curve.as_ref().map_or(SizeBounds::USUAL, |curve| curve.bounds);
        let mut rows = settings.execution_batch_size();
        let mut tokens =
            settings.max_batch_tokens.or(settings.pad_variable_length_inputs.then_some(bounds.tokens));
        let merging = curve.as_ref().filter(|_| settings.merge_requests);
        let mut largest_rows = rows;
        // A batch size that was set is obeyed, so no measured limit reduces it.
        if let Some(curve) = merging.filter(|_| settings.given_batch_size().is_none()) {
            let knee = Some(curve.knee_tokens()).filter(|&knee| knee < bounds.tokens);
            (rows, tokens) = (curve.knee_rows(), settings.max_batch_tokens.or(knee).or(tokens));
            largest_rows = bounds.rows;
        }
        let [capacity, max_request_rows] = [rows, largest_rows].map(|rows| settings.capacity_for(rows));

        // This uses the curve from load and not the live forecast, or overload would shrink batches and get worse.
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
            .map(|curve| (curve.fixed / curve.per_token) as usize)
            .filter(|&tokens| tokens >= MIN_RUN_OVERHEAD)
            .map_or(RUN_OVERHEAD, |tokens| tokens.min(bounds.tokens));
        let max_task_rows = match (settings.enable_large_batch_splitting, &curve) {
            (true, _) => None,
            (false, Some(_)) => settings.given_batch_size(),
            (false, None) => Some(settings.execution_batch_size()),
        };
        Self {
            max_task_rows,
            length_buckets: Vec::new(),
            settings,
            curve,
            limits: Limits { rows, tokens, capacity },
            max_request_rows,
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

    /// Whether batch sizes are left to the queue. A timeout or allowed sizes ask for batches of some fixed size.
    pub fn chooses_sizes(&self) -> bool {
        self.settings.batch_timeout.is_none() && self.settings.allowed_batch_sizes.is_empty()
    }

    pub fn may_split(&self, task: &Task) -> bool {
        self.settings.enable_large_batch_splitting && !task.is_alone()
    }

    pub fn bucket_of(&self, length: usize) -> usize {
        self.length_buckets.iter().copied().find(|&bucket| bucket >= length).unwrap_or(length)
    }

    /// The most rows of this length that a batch runs with.
    pub fn rows_at_length(&self, length: usize) -> usize {
        self.rows_within(self.limits.tokens.and_then(|limit| limit.checked_div(length)).unwrap_or(usize::MAX))
    }

    /// Rounds `rows` down to an allowed batch size, if one is that small.
    pub fn rows_within(&self, rows: usize) -> usize {
        let rows = rows.clamp(1, self.limits.rows);
        // Padding rows count as tokens too.
        self.settings.allowed_batch_sizes.iter().rfind(|&&size| size <= rows).map_or(rows, |&size| size)
    }

    /// Refuses a request whose `tasks` even an idle queue could not take.
    pub fn check_size<'a>(&self, tasks: impl Iterator<Item = &'a Task>) -> Result<(), Error> {
        let (mut total, mut is_one_run) = (0, false);
        for task in tasks {
            let rows = task.size.rows;
            let limit = if task.is_alone() { self.settings.max_batch_size } else { self.max_task_rows };
            if let Some(limit) = limit.filter(|&limit| rows > limit) {
                return Err(Error::TooLarge { rows, limit, setting: "max_batch_size" });
            }
            (is_one_run, total) = (total == 0 && task.is_alone(), rows.saturating_add(total));
        }
        let limit = self.max_request_rows;
        if total > limit && !is_one_run {
            return Err(Error::TooLarge { rows: total, limit, setting: "max_enqueued_batches" });
        }
        Ok(())
    }
}
