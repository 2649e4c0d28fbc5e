//! Chooses which of a program's variants serves.
//!
//! # Invariants
//! - A variant serves only if it gave the answers of the program that it replaces, was clearly faster on a batch, and
//!   was no slower for a lone caller.
//! - Inputs outside a variant's trusted range run on the program that it replaced.
//! - A variant that fails in any way is dropped with its sessions, and the load goes on without it.
//! - No step starts that is expected to end after the deadline.

mod budget;
mod choose;
mod contest;
mod guard;
mod inputs;
mod proof;
mod race;
mod report;
#[cfg(test)]
mod tests;

pub(crate) use choose::Rewriter;
pub use report::{Difference, Gain, Outcome, Rewrites};
