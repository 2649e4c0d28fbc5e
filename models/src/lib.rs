//! Finds ONNX Runtime, loads and probes models, and connects each to its queue.
//!
//! This crate is internal to Jitney. It knows nothing of routes or sockets.

mod artifact;
mod catalog;
mod declared;
mod error;
mod examine;
mod function;
mod given_inputs;
mod graph;
mod layout;
mod load;
mod model;
mod model_file;
mod placement;
mod probe;
pub mod runtime;
mod session;
mod text;
mod verdict;
mod worker;

pub use catalog::{Catalog, Observers, Occasion, Problem, State, Status};
pub use error::{Fault, LoadError, RunError};
pub use model::Model;
pub use placement::{Placement, usable_cores};
pub use text::{Chooser, Chosen, Part, Skill, TextJob, TextModel, TextOptions};
pub use verdict::{Decision, Verdict};
pub use worker::gpu_fault;
