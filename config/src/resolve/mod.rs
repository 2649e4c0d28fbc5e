//! Joins the settings and the discovered models into a validated `Config`.

mod check;
mod pools;
mod server;
mod setup;

pub use setup::Setup;
