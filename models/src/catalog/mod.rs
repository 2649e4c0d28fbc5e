//! Every model that the server has, and how it is kept in line with the configuration.
//!
//! `watch` looks at a version's files, `plan` decides what to do about them, and `reconcile` does it.
//!
//! # Invariants
//! - A version is probed and warm before it is published, and what it replaces serves until then.
//! - A version that fails changes nothing else, and is tried again when its files or settings change.
//! - A retired version lives until its last request has ended, and is then dropped on the catalog's own thread.

mod plan;
mod problem;
mod reconcile;
mod retire;
mod state;
mod status;
mod watch;

pub use problem::Problem;
pub use reconcile::{CatalogObserver, Trigger};
pub use state::Catalog;
pub use status::{State, Status};
