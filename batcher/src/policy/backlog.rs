//! Running totals of the waiting requests, by priority, so that admission never has to walk a queue.

use super::config::QueuePolicy;
use crate::types::{LEAST_URGENT, Level, Task, TaskSize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub tasks: usize,
    pub rows: usize,
    pub tokens: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub requests: usize,
    pub whole: Amount,
    /// The part of `whole` that runs in each request's next turn, which is at most one batch for each request.
    pub next_batch: Amount,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    pub total: Totals,
    levels: [Totals; LEAST_URGENT as usize + 1],
}

impl Amount {
    pub fn of(TaskSize { rows, length, .. }: TaskSize) -> Self {
        // An empty tensor can have any shape, so the factors are capped to keep sums from overflowing.
        Self { tasks: 1, rows, tokens: rows.min(1 << 24) as u64 * length.min(1 << 20) as u64 }
    }

    pub fn mean_length(self) -> usize {
        self.tokens.checked_div(self.rows as u64).unwrap_or(0) as usize
    }

    /// Only a request that is too large to admit can make the sums wrap.
    pub fn plus(self, other: Self) -> Self {
        let (rows, tokens) = (self.rows.wrapping_add(other.rows), self.tokens.wrapping_add(other.tokens));
        Self { tasks: self.tasks + other.tasks, rows, tokens }
    }

    pub fn minus(self, other: Self) -> Self {
        let tokens = self.tokens.wrapping_sub(other.tokens);
        Self { tasks: self.tasks - other.tasks, rows: self.rows - other.rows, tokens }
    }
}

impl Totals {
    /// Counts a request that has one task.
    pub fn of(task: &Task, config: &QueuePolicy) -> Self {
        let mut next_batch = task.size;
        if next_batch.rows > 1 && config.may_split(task) {
            next_batch.rows = next_batch.rows.min(config.rows_at_length(next_batch.length));
        }
        Self { requests: 1, whole: Amount::of(task.size), next_batch: Amount::of(next_batch) }
    }

    pub fn plus(self, other: &Self) -> Self {
        let (whole, next_batch) = (self.whole.plus(other.whole), self.next_batch.plus(other.next_batch));
        Self { requests: self.requests + other.requests, whole, next_batch }
    }

    /// Whether some request has several parts left.
    pub fn has_parts(&self) -> bool {
        self.whole.tasks > self.requests
    }
}

impl Backlog {
    pub fn add(&mut self, level: Level, added: &Totals) {
        for totals in [&mut self.total, &mut self.levels[level as usize]] {
            *totals = totals.plus(added);
        }
    }

    pub fn remove(&mut self, level: Level, removed: &Totals) {
        for totals in [&mut self.total, &mut self.levels[level as usize]] {
            totals.requests -= removed.requests;
            totals.whole = totals.whole.minus(removed.whole);
            totals.next_batch = totals.next_batch.minus(removed.next_batch);
        }
    }

    /// The totals of this level and the more urgent ones.
    pub fn up_to(&self, level: Level) -> Totals {
        let same = self.levels[level as usize];
        if same.requests == self.total.requests {
            return same;
        }
        self.levels[..level as usize].iter().fold(same, Totals::plus)
    }
}
