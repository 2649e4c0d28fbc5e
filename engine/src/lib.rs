//! What Jitney needs of any kind of model: a [`Program`] to open, and a [`Session`] to run.
//!
//! This crate is internal to Jitney. It knows no runtime.

mod analysis;
mod device;
mod fault;
mod peers;
pub mod process;
mod program;
mod session;
mod variant;

pub use analysis::{Analysis, Axis, Extent, InputShape, SizeEffect};
pub use device::Device;
pub use fault::{Fault, FaultKind};
pub use peers::{NamedTensors, PeerAnswers, PeerCall, Peers};
pub use program::{Program, Variant};
pub use session::{Cancel, Inputs, Interrupt, Session};
pub use variant::{Precision, Reading, Rewrite, Trusted};
