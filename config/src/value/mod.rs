//! Single values, their parsers, and errors that say where a value came from.

mod error;
mod kind;
mod pooling;
mod version_policy;
mod web_origins;

pub use error::{ConfigError, Origin};
pub use jitney_engine::{Device, Precision};
pub(crate) use kind::{Kind, Value, from_json, text};
pub use pooling::Pooling;
pub(crate) use version_policy::{VersionPolicy, version_number};
