//! The types that the other crates are given.

mod config;
mod declared;
mod pipeline;
mod server;
mod source;
mod text;

pub use config::*;
pub use declared::*;
pub use pipeline::*;
pub use server::*;
pub use source::*;
pub use text::*;
