//! Decides whether callers may share a run of a model, by reading its program and by running it.
//!
//! # Invariants
//! - It fails closed: requests are merged or padded only where that was shown to keep their answers.
//! - It makes a fixed sequence of runs from fixed seeds, so a verdict never depends on a clock.
//! - An input that the model refuses is left out of the evidence. It never fails the load.

mod compare;
mod independence;
mod padding;
mod rows;
mod runner;
mod search;
mod sizes;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use compare::Tolerance;
pub(crate) use search::{Probe, Probed};
pub use verdict::{Decision, Verdict};
