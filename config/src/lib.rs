//! Flags, `JITNEY_*` variables, TOML, model folders and other servers' files, turned into one validated [`Config`].
//!
//! This crate is internal to Jitney.
//!
//! Each module uses only those before it: `value` parses one value, `settings` declares the settings, `spec` has the
//! types of the result, `read` reads flags and files, `routing` reads labels and shares, `discover` looks in model
//! folders, and `resolve` joins it all.
//!
//! # Invariants
//! - Each setting is declared once, in [`SETTINGS`]. Its flag, its variable and its key follow from that.
//! - Precedence: flag, variable, model, `shared_name`, `default`.
//! - Every error says where the setting came from.

mod discover;
mod read;
mod resolve;
mod routing;
mod settings;
mod spec;
mod value;

pub use read::ServeArgs;
pub use resolve::Setup;
pub use settings::{Origins, SETTINGS, Setting};
pub use spec::*;
pub use value::{ConfigError, Device, Origin, Pooling, Precision};
