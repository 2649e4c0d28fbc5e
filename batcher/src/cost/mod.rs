//! How long a batch takes: measured before its queue opens, and corrected by live runs.

mod curve;
mod forecast;
mod saving;
pub mod shapes;
mod stopwatch;

pub use curve::{CostCurve, CostPoint};
pub(crate) use curve::{SizeBounds, duration};
pub(crate) use forecast::{Forecast, Run};
pub(crate) use saving::Saving;
pub(crate) use shapes::LENGTHS;
pub(crate) use stopwatch::undisturbed;
