//! Reads a graph for what running it cannot be trusted to show.

mod rows;
mod safety;
mod sizes;

pub use rows::RowFlow;
pub use sizes::size_effect;
pub(crate) use sizes::{IR_WITH_DEFAULTS, Shapes, Size, position};

const UNREADABLE: &str = "its operators cannot be read from a file in this format";
pub(crate) use rows::RANDOM;
pub(crate) use safety::{CostBound, cost_bound};
