//! Reads a graph for what running it cannot be trusted to show.

mod rows;

pub use rows::RowFlow;
