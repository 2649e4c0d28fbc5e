//! The vectorised loops behind Jitney's graph rewrites. They prepare the operands of matrix products and finish the
//! results. The products themselves are the runtime's.
//!
//! This crate is internal to Jitney, and is optimised even in debug builds. No public function is generic over a
//! type, since that would compile it in the caller's crate.
//!
//! # Invariants
//! - Each loop is written once, over plain arrays, and compiled for each [`Cpu`].
//! - Nothing here starts a thread or keeps any state.
//! - A slice of the wrong length is a panic, never an access out of bounds.

#[allow(unsafe_code)]
mod cpu;
mod lanes;
#[allow(unsafe_code)]
mod threads;

pub mod blocked;
pub mod int8;
pub mod winograd;

pub use cpu::Cpu;
pub use threads::Threads;
