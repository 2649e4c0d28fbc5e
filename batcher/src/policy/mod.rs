//! Decides which tasks run together, and when. Start at `scheduler`, which holds a `queue` for each batch function.
//!
//! Nothing here reads a clock, starts a thread or does I/O: events and the time go in, and decisions come out.
//!
//! # Invariants
//! - Each admitted row leaves exactly once. If it has expired or its caller has gone, it leaves without running.
//! - A batch holds the first task in its lane. A task's rows leave in order.
//! - A batch is never empty and never mixes lanes. It exceeds the row or token limit only if it is one task that
//!   cannot be split.
//! - The rows in a queue never exceed its capacity, unless they are one request that must run alone or that only a
//!   measured batch size makes too large.
//! - Nothing starves: not a low priority, an unusual length, a large request or a quiet queue.
//! - `pull(now)` finds work whenever `due()` is at or before `now`, unless those callers have all gone.

mod admission;
mod aging;
mod backlog;
mod ceiling;
mod concurrency;
mod config;
mod entry;
mod lane;
mod lanes;
mod lengths;
mod queue;
mod scheduler;
#[cfg(all(test, not(feature = "loom")))]
mod tests;
mod workers;

pub(crate) use ceiling::BatchFailure;
pub use config::Limits;
pub(crate) use config::QueuePolicy;
pub(crate) use entry::{Arrival, Entry};
pub(crate) use scheduler::{QueueId, Scheduler};
pub use workers::WorkerTime;
