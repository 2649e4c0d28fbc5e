//! The Open Inference Protocol (KServe v2), with Triton's extensions.

mod classification;
pub mod grpc;
pub mod metadata;
mod parameters;
mod rest_decode;
mod rest_encode;
mod shared_memory;
mod view;

pub use classification::classify;
pub use view::{ExtraAxis, View};

/// The bodies of `POST /v2/models/{name}/infer`.
pub mod rest {
    pub use super::{
        rest_decode::{decode_headerless, decode_request, decode_response, may_have_priority},
        rest_encode::{Body, encode_request, encode_response},
    };
}
