//! Runs models that are written in Python, in the user's own interpreter.
//!
//! The interpreter takes the place of a model's process in [`jitney_engine::process`], and runs the package in
//! `jitney_worker/`. This crate is internal to Jitney.

mod command;
mod export;
mod interpreter;
mod metrics;
mod notes;
mod output;
mod program;

pub use command::PythonModel;
pub use export::{ExportError, Exporter};
pub use interpreter::interpreter;
pub use metrics::metric_families;
pub use notes::ReadFile;
pub use program::PythonProgram;
