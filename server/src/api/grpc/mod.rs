//! The gRPC services, as routes beside the REST ones.

mod call;
mod framing;
mod health;
mod oip;
mod tfs;

use std::sync::Arc;

use axum::{Router, response::Response};
pub use call::refusal;
use http::{HeaderMap, header::CONTENT_TYPE};
use jitney_protocol::pb;

use crate::{
    base::failure::{Cause, Failure},
    state::app::App,
};

pub fn router() -> Router<Arc<App>> {
    let reflection = || {
        (tonic_reflection::server::Builder::configure())
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    const VALID: &str = "the descriptors come from a compiler";
    (oip::router().merge(tfs::router()).merge(health::router()))
        .route_service("/grpc.reflection.v1.ServerReflection/{method}", reflection().build_v1().expect(VALID))
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection().build_v1alpha().expect(VALID),
        )
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Whether this method's reply may stay open for as long as its client likes.
pub fn is_stream(path: &str) -> bool {
    matches!(path, oip::STREAM_PATH | "/grpc.health.v1.Health/Watch") || path.starts_with("/grpc.reflection.")
}

pub fn unknown_method(path: &str) -> Response {
    refusal(Failure::new(Cause::Unsupported, format!("this port does not serve the method {path}")))
}
