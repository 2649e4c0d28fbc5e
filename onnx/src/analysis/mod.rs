//! Reads a graph for what running it cannot be trusted to show.

mod rows;
mod sizes;

pub use rows::RowFlow;
pub use sizes::size_effect;

const UNREADABLE: &str = "its operators cannot be read from a file in this format";
