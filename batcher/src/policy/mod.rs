//! Decides which tasks run together, and when.
//!
//! Everything here is a plain value with no clock, thread or I/O: events and the time go in, and decisions
//! come out. The driver adds the lock and the wake-ups.
//!
//! # Invariants
//! - Each admitted row leaves exactly once, unless it has expired or its caller has gone. Then it never runs.
//! - A batch holds the first task in its lane's line. A task's rows leave in order.
//! - A batch is never empty, never above the execution size or the token limit unless it is one
//!   task that cannot be split, and never mixes lanes.
//! - The rows waiting in a queue never exceed its capacity, unless they are one task that must run alone or
//!   that only a measured batch size makes too large.
//! - Nothing starves: not a low priority, an odd length, a large request, a party or a quiet queue.
//! - `pull(now)` finds work whenever `due()` is at or before `now`, unless those callers have all gone.

mod admission;
mod backlog;
#[path = "concurrency.rs"]
mod crowd;
#[path = "../cost/forecast.rs"]
mod forecast;
mod lane;
mod lanes;
mod lengths;
mod parties;
#[path = "aging.rs"]
mod passing;
mod queue;
#[path = "../runtime/retries.rs"]
mod retries;
mod rules;
mod scheduler;
#[path = "../cost/shapes.rs"]
mod shapes;
#[cfg(test)]
mod tests;

use std::time::Instant;

pub(crate) use parties::{Party, PartyId};
pub(crate) use queue::BatchQueue;
pub(crate) use retries::RetryBudget;
pub use rules::Limits;
pub(crate) use rules::Rules;
pub(crate) use scheduler::{QueueId, Scheduler};
pub(crate) use shapes::LENGTHS;

use crate::{Reason, Settings};

/// A priority. The lower, the more urgent.
pub(crate) type Level = u8;
/// For tasks that have been passed over long enough. No caller can ask for it.
const PROMOTED: Level = 0;
pub(crate) const DEFAULT_LEVEL: Level = 5;
pub(crate) const LEAST_URGENT: Level = 9;

/// A request's rows, or a piece of them.
pub(crate) trait Task: Sized {
    /// At least one.
    fn rows(&self) -> usize;
    /// The length of each row, or 0 if the queue knows of no length.
    fn length(&self) -> usize;
    /// Whether it must run whole, and with no other. If one task in a lane must, all must.
    fn is_alone(&self) -> bool;
    /// Cuts off the first `rows` rows, which are fewer than all.
    fn split_front(&mut self, rows: usize) -> Self;
    fn level(&self) -> Level;
    /// `None` unless its request came as several tasks.
    fn party(&self) -> Option<PartyId>;
    /// The caller's own.
    fn deadline(&self) -> Option<Instant>;
    /// When its deadline or the request timeout runs out. Progress can put that off, but nothing brings it forward.
    fn expires(&self) -> Option<Instant>;
    /// False once it has expired, another of its pieces has failed, or its caller has gone.
    fn is_wanted(&self, now: Instant) -> bool;
}

/// One request, which is admitted whole or not at all.
pub(crate) enum Arrival<K, T> {
    /// With its lane.
    Task(K, T),
    Party(Party<K, T>),
}

#[derive(Debug)]
pub(crate) struct Batch<T> {
    pub tasks: Vec<T>,
    /// The tasks' rows, without padding.
    pub rows: usize,
    pub padding: usize,
    /// The longest task's length.
    pub length: usize,
    pub reason: Reason,
    pub uses_idle_cores: bool,
}

impl<T: Task> Batch<T> {
    /// What its memory grows with.
    pub fn size(&self) -> usize {
        (self.rows + self.padding).saturating_mul(self.length.max(1))
    }

    pub fn new(tasks: Vec<T>, reason: Reason, settings: &Settings) -> Self {
        let rows = tasks.iter().map(T::rows).sum();
        let length = tasks.iter().map(T::length).max().unwrap_or(0);
        let padded =
            settings.allowed_batch_sizes.iter().find(|&&size| size >= rows && reason != Reason::Alone);
        Self {
            tasks,
            rows,
            padding: padded.map_or(0, |size| size - rows),
            length,
            reason,
            uses_idle_cores: false,
        }
    }
}
