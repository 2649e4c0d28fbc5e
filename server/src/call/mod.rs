//! What a handler asks of the server, whatever its protocol: run a model, or describe one.

pub mod describe;
pub mod infer;
pub mod model_config;
pub mod prepare;
pub mod settings;
pub mod shared_memory;
pub mod task;
mod tensors;
pub mod text;
