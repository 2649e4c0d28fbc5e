//! What Jitney needs of any kind of model: a [`Program`] to open, and a [`Session`] to run.
//!
//! This crate is internal to Jitney. It knows no runtime.

mod device;
mod fault;
mod program;
mod session;

pub use device::Device;
pub use fault::{Fault, FaultKind};
pub use program::{Analysis, Program};
pub use session::{Cancel, Inputs, Interrupt, Session};
