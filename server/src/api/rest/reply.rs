//! REST replies: JSON bodies, and failures in the form that each API's clients expect.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use jitney_protocol::pb::{Int64, to_json};
use serde_json::json;

use crate::base::failure::{Cause, Failure};

/// The kserve SDK finds an error's text only if there is no `charset` after this.
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct Json(pub serde_json::Value);

impl IntoResponse for Json {
    fn into_response(self) -> Response {
        reply(JSON, self.0.to_string())
    }
}

pub fn reply(content_type: HeaderValue, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A protobuf message as JSON, with 64-bit integers as numbers.
pub fn json_of(message: &impl prost::Name) -> Json {
    Json(to_json(message, Int64::Number))
}

/// Which API's form of error a route uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Plain,
    OpenAi,
    /// That of text-embeddings-inference.
    Tei,
    Cohere,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match without_model(path) {
            "/v1/embeddings" | "/embeddings" | "/v1/models" => Self::OpenAi,
            "/v1/embed" | "/v2/embed" | "/v1/rerank" | "/v2/rerank" => Self::Cohere,
            "" | "/" | "/embed" | "/embed_all" | "/embed_sparse" | "/similarity" | "/rerank" | "/predict"
            | "/tokenize" | "/decode" | "/info" => Self::Tei,
            _ => Self::Plain,
        }
    }

    pub fn status(self, cause: Cause) -> StatusCode {
        match cause {
            Cause::Invalid => StatusCode::BAD_REQUEST,
            Cause::Unauthenticated => StatusCode::UNAUTHORIZED,
            Cause::Stalled => StatusCode::REQUEST_TIMEOUT,
            Cause::NotFound => StatusCode::NOT_FOUND,
            Cause::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Cause::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Cause::Unavailable if matches!(self, Self::OpenAi | Self::Cohere) => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Cause::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Cause::Expired => StatusCode::GATEWAY_TIMEOUT,
            Cause::Unsupported => StatusCode::NOT_IMPLEMENTED,
            Cause::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub fn reply(self, failure: Failure) -> Response {
        let (cause, message) = (failure.cause, &failure.message);
        let (kind, code, tei_kind) = match cause {
            Cause::Unavailable => ("rate_limit_error", Some("rate_limit_exceeded"), "Overloaded"),
            Cause::Expired | Cause::Internal => ("server_error", None, "Backend"),
            Cause::Unauthenticated => ("invalid_request_error", Some("invalid_api_key"), "Validation"),
            Cause::NotFound => ("invalid_request_error", Some("model_not_found"), "Validation"),
            _ => ("invalid_request_error", None, "Validation"),
        };
        let body = match self {
            Self::Plain => json!({ "error": message }),
            Self::OpenAi => {
                json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
            }
            Self::Tei => json!({ "error": message, "error_type": tei_kind }),
            Self::Cohere => json!({ "message": message }),
        };
        let mut response = (self.status(cause), Json(body)).into_response();
        response.headers_mut().extend(match cause {
            Cause::Unavailable => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            Cause::Unauthenticated => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        });
        // For the gate, which logs it.
        response.extensions_mut().insert(failure);
        response
    }
}

/// What follows any `/models/NAME` or `/models/NAME/versions/VERSION` at the start of a path.
fn without_model(path: &str) -> &str {
    fn after<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
        path.strip_prefix(prefix).map(|rest| rest.find('/').map_or("", |end| &rest[end..]))
    }
    after(path, "/models/").map_or(path, |rest| after(rest, "/versions/").unwrap_or(rest))
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        Dialect::Plain.reply(self)
    }
}
