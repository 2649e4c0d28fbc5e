//! OpenTelemetry traces, which are off unless the standard variables name a collector.
//!
//! # Invariants
//! - No request waits for the collector. A span goes into a bounded queue or is dropped, and one thread sends them.
//! - A span never links to one that was not sampled.

mod exporter;
mod provider;
mod span;
mod variables;
mod waiting;

pub use provider::{are_on, flush, start};
pub use span::Span;
pub use waiting::{Waiting, record_batch};
