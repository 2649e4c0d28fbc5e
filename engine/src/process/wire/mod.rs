//! What the server and its children say to each other.

mod buffer;
mod channel;
mod messages;

pub use buffer::memory_file;
pub(super) use buffer::{Buffer, Placed};
pub(super) use channel::{Channel, Received};
pub(super) use messages::{
    CallOrder, CommandLine, Ending, Hello, Order, RunOrder, RunReply, RunnerSettings, Traits,
};
