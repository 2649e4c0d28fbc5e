//! Runs models that are written in Python, in the user's own interpreter.
//!
//! This crate is internal to Jitney.

mod interpreter;

pub use interpreter::interpreter;
