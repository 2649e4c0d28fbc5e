//! Loads and probes models, connects each to its queue, and keeps the wanted versions loaded.
//!
//! This crate is internal to Jitney. It knows nothing of routes or sockets. Each folder uses only those before it:
//! `artifact`, `binding`, `probe`, `rewrite`, `tasks`, `servable`, `load` and `catalog`.

mod artifact;
mod binding;
mod catalog;
mod load;
mod probe;
mod rewrite;
mod servable;
mod tasks;

pub use artifact::Original;
pub use binding::Hold;
pub use catalog::{Catalog, CatalogObserver, Problem, State, Status, Trigger};
pub use jitney_engine::{Fault, FaultKind, process::usable_memory};
pub use jitney_onnx::{library as runtime, serve_models};
pub use jitney_python::metric_families;
pub use load::LoadError;
pub use probe::{Decision, Verdict};
pub use rewrite::{Difference, Gain, Outcome, Rewrites};
pub use servable::{
    Answer, Budget, Call, CallError, Callee, Directory, Finder, Inputs, Meter, Model, Pipeline, Placement,
    Queued, Reply, Servable, StepSummary, StepTiming, usable_cores,
};
pub use tasks::{
    Part, Task,
    image::{ImageModel, OpenPicture},
    text::{Chosen, ChosenBy, TextModel, TextRequest},
};
