//! Metrics, Triton's statistics and the log.

pub mod logging;
pub mod metrics;
pub mod statistics;
