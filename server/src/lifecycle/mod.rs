//! What changes a running server: loading, reloading and shutting down.

pub mod publisher;
pub mod reclaim;
pub mod reloader;
pub mod rereader;
pub mod sampler;
pub mod shutdown;
