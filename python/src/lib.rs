//! Runs models that are written in Python, in the user's own interpreter.
//!
//! This crate is internal to Jitney.

mod export;
mod interpreter;

pub use export::{ExportError, Exporter};
pub use interpreter::interpreter;
