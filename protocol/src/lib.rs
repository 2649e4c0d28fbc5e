//! Wire formats, in both directions. Every protocol for tensors translates to and from [`InferRequest`] and
//! [`InferResponse`], and nothing here knows of sockets, queues or models.
//!
//! This crate is internal to Jitney.
//!
//! # Invariants
//! - No input panics a decoder, and memory is counted against the limit before it is allocated.
//! - Numbers are exact: floats round-trip, and integers never pass through a float.

mod budget;
pub mod buffer;
pub mod envelope;
mod error;
pub mod grpc_frames;
pub mod headers;
pub mod json;
pub mod labels;
pub mod lookalike;
mod message;
pub mod oip;
pub mod pb;
pub mod pictures;
pub mod recorded;
pub mod records;
pub mod text;
pub mod tfs;
mod wire;

pub use error::Error;
pub use message::{InferRequest, InferResponse, Output, Place, RequestedOutput, SharedInput, SharedTensors};
