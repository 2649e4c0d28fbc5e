//! Runs models in child processes, so that a crash, an endless run or a huge allocation harms only its own batch.
//!
//! ```text
//! server
//! └ fork server        loads the runtime once, for all models to share
//!   └ model's process  opens one program, and never runs it
//!     └ runner         runs one batch at a time, and shares its parent's weights
//! ```
//!
//! A model's process may also be an [`External`] program, which forks its runners in the same way.
//!
//! A runner is a fork, so a new one costs milliseconds, and killing one ends only one run.
//!
//! # Invariants
//! - A process that forks has one thread.
//! - Only a process's parent kills or reaps it, and only when the server says so. So a process id is never stale.
//! - No child outlives the server. The fork server ends them all when its socket closes, and on Linux the kernel
//!   ends each one with its parent.
//! - The server waits for no child without a time limit, except for a run that a caller still wants.

pub mod child;
mod parent;
mod wire;

pub use parent::{External, ModelMemory, SealedProgram, Supervision, Supervisor, usable_memory};
pub use wire::memory_file;
