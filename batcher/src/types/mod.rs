//! What callers hand in and get back, and the tasks that carry their rows through a queue.

mod error;
mod function;
pub mod heuristic;
mod layout;
mod observer;
mod outlook;
mod request;
mod settings;
#[cfg_attr(all(test, feature = "loom"), path = "sync_loom.rs")]
pub mod sync;
mod task;
mod ticket;

pub(crate) use error::catching;
pub use error::{BoxError, Error, OutOfMemory, SetupError, TimeLimit};
pub use function::{BatchFunction, Interrupter};
pub(crate) use heuristic::Heuristic;
pub(crate) use jitney_tensor::{Tensor, TensorError};
pub(crate) use layout::Layout;
pub use observer::{BatchReport, Observer, Reason, Tag};
pub use outlook::Outlook;
#[cfg(test)]
pub(crate) use request::DEFAULT_LEVEL;
pub(crate) use request::{LEAST_URGENT, LaneKey, Level, level_of};
pub use request::{Reply, Request};
pub use settings::{PaddingPolicy, Settings, SettingsError};
pub(crate) use task::{Batch, Task, TaskSize};
pub(crate) use ticket::{TaskOutput, Ticket};
