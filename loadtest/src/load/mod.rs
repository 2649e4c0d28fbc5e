//! Sends one level of load.
//!
//! # Invariants
//! - In an open loop, latency counts from when a request was due, and no reply moves the schedule.
//! - Every request that is started is recorded exactly once, even if the level is cut short.
//! - At most `max_connections` requests are in flight. Later ones stay in the schedule, which takes no memory.

mod driver;
mod recorder;
mod schedule;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;
mod timer;
mod warnings;

pub use driver::Driver;
pub use schedule::Level;
pub use sweep::Sweep;
