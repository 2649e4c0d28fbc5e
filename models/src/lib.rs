//! Loads and probes models, connects each to its queue, and keeps the wanted versions loaded.
//!
//! This crate is internal to Jitney. It knows nothing of routes or sockets. Each folder uses only those before it:
//! `artifact`, `binding`, `probe`, `tasks`, `servable`, `load` and `catalog`.

mod artifact;
mod binding;
mod catalog;
mod load;
mod model_file;
mod probe;
mod servable;
mod text;

pub use catalog::{Catalog, CatalogObserver, Problem, State, Status, Trigger};
pub use jitney_engine::{Fault, FaultKind};
pub use jitney_onnx::library as runtime;
pub use load::LoadError;
pub use probe::{Decision, Verdict};
pub use servable::{Model, Placement, gpu_fault, usable_cores};
pub use text::{Chooser, Chosen, Part, Skill, TextJob, TextModel, TextOptions};
