//! Running totals of the waiting requests, by priority, so that admission never has to walk a queue.

use super::config::QueuePolicy;
use crate::types::{LEAST_URGENT, Level, Task};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub tasks: usize,
    pub rows: usize,
    pub tokens: u64,
    /// The part of `tasks` and `rows` that must run alone.
    pub alone_tasks: usize,
    pub alone_rows: usize,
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
    pub fn of(task: &Task) -> Self {
        Self::of_rows(task, task.size.rows)
    }

    fn of_rows(task: &Task, rows: usize) -> Self {
        // An empty tensor can have any shape, so the factors are capped to keep sums from overflowing.
        let tokens = rows.min(1 << 24) as u64 * task.size.length.min(1 << 20) as u64;
        let alone_tasks = usize::from(task.is_alone());
        Self { tasks: 1, rows, tokens, alone_tasks, alone_rows: alone_tasks * rows }
    }

    pub fn mean_length(self) -> usize {
        self.tokens.checked_div(self.rows as u64).unwrap_or(0) as usize
    }

    /// Only a request that is too large to admit can make the sums wrap.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, usize::wrapping_add, u64::wrapping_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, usize::wrapping_sub, u64::wrapping_sub)
    }

    /// One task like these, with at most this many `rows`.
    fn at_most(self, rows: usize) -> Self {
        let (rows, alone_tasks) = (rows.min(self.rows), self.alone_tasks.min(1));
        let tokens = (self.mean_length() as u64).saturating_mul(rows as u64);
        Self { tasks: 1, rows, tokens, alone_tasks, alone_rows: alone_tasks * rows }
    }

    pub fn times(self, count: usize) -> Self {
        self.combine(self, |it, _| it.saturating_mul(count), |it, _| it.saturating_mul(count as u64))
    }

    fn combine(
        self,
        other: Self,
        counts: impl Fn(usize, usize) -> usize,
        tokens: impl Fn(u64, u64) -> u64,
    ) -> Self {
        Self {
            tasks: counts(self.tasks, other.tasks),
            rows: counts(self.rows, other.rows),
            tokens: tokens(self.tokens, other.tokens),
            alone_tasks: counts(self.alone_tasks, other.alone_tasks),
            alone_rows: counts(self.alone_rows, other.alone_rows),
        }
    }
}

impl Totals {
    /// Counts a request that has one task.
    pub fn of(task: &Task, config: &QueuePolicy) -> Self {
        let mut rows = task.size.rows;
        if rows > 1 && config.may_split(task) {
            rows = rows.min(config.rows_at_length(task.size.length));
        }
        Self { requests: 1, whole: Amount::of(task), next_batch: Amount::of_rows(task, rows) }
    }

    /// Guesses at a request that has at most this many `rows`, and is otherwise like this one.
    pub fn at_most(self, rows: usize) -> Self {
        let one_row = Amount { tasks: 1, rows: 1, ..Amount::default() };
        let cut = |amount: Amount| if rows.min(self.whole.rows) > 1 { amount.at_most(rows) } else { one_row };
        Self { requests: 1, whole: cut(self.whole), next_batch: cut(self.next_batch) }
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
