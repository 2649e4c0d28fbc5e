//! What every other folder needs: failures, outcomes, the memory budget and a way to do heavy work.

pub mod activity;
pub mod failure;
pub mod memory;
pub mod offload;
pub mod outcome;
pub mod pace;
pub mod throttle;
