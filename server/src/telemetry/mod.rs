//! Metrics, Triton's statistics, the log and traces.

pub mod cpu;
pub mod logging;
pub mod metrics;
pub mod record;
pub mod request_log;
pub mod saturation;
pub mod statistics;
pub mod traces;
