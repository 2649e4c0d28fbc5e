//! Every model that the server has, and how it is kept in line with the configuration.
//!
//! `watch` looks at a version's files, `plan` decides what to do about them, and `reconcile` asks for it.
//! `loads` runs the loads on other threads, `switch` puts their versions to use, and `retire` removes the old ones.
//! `traffic` says when the versions' shares change. `pipelines` joins each pipeline to the versions that serve.
//!
//! # Invariants
//! - A version is probed and warm before it is published, and what it replaces serves until then.
//! - A version that fails changes nothing else, and is tried again when its files or settings change.
//! - A retired version lives until its last request has ended, and is never dropped on a request's thread.
//! - The catalog's own thread waits for no load, no run and no pool.

mod loads;
mod observer;
mod pipelines;
mod plan;
mod problem;
mod reconcile;
mod retire;
mod state;
mod status;
mod switch;
mod traffic;
mod watch;

pub use observer::CatalogObserver;
pub use problem::Problem;
pub use reconcile::Trigger;
pub use state::Catalog;
pub use status::{State, Status};
