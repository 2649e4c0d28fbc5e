//! Metrics, Triton's statistics and the log.

pub mod cpu;
pub mod logging;
pub mod metrics;
pub mod saturation;
pub mod statistics;
