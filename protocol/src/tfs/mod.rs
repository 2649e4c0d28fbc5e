//! TF Serving's prediction API.

pub mod grpc;
pub mod metadata;
mod names;
pub mod rest;

pub use names::{SIGNATURE_NAME, check_signature_name};
