//! The threads, the lock and the clock around the policy. A request goes through `handle`, `driver` and `execute`.

mod builder;
mod calibrate;
mod driver;
mod execute;
mod handle;
#[cfg(all(test, feature = "loom"))]
mod loom_tests;
mod overrun;
mod pool;
mod retries;
mod running;

pub use builder::QueueBuilder;
pub use handle::{Backlog, Queue, ReplyFuture};
pub use pool::Pool;
