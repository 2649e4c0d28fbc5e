//! The types that the other crates are given.

mod config;
mod declared;
mod server;
mod source;
mod text;

pub use config::*;
pub use declared::*;
pub use server::*;
pub use source::*;
pub use text::*;
