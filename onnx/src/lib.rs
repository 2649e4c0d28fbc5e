//! ONNX models as Jitney's [`Program`](jitney_engine::Program)s: reads and edits their graphs, and runs them on
//! ONNX Runtime.
//!
//! This crate is internal to Jitney, and is the only one that uses `ort`. Each module uses only those before it.

pub mod graph;

pub mod analysis;

mod operators;

pub mod passes;

mod fault;

pub mod library;

mod session;

mod isolation;

mod program;

pub use graph::Graph;
pub use isolation::serve_models;
pub use program::OnnxProgram;
