//! What the server and its children say to each other.

mod buffer;
mod channel;
mod messages;

pub(super) use buffer::{Buffer, Placed, memory_file};
pub(super) use channel::{Channel, Received};
pub(super) use messages::{Ending, Hello, Order, RunnerSettings};
