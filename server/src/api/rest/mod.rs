//! The REST APIs. One table makes both the router and the OpenAPI document, so the two cannot drift apart.

mod errors;
mod monitoring;
mod oip;
mod openapi;
mod repository;
mod target;
mod text;
mod tfs;
mod upload;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
    routing::MethodRouter,
};
use errors::Dialect;
use http::{HeaderValue, header::CONTENT_TYPE};
pub use monitoring::{metrics_at, routes as monitoring};
pub use oip::short_example_body;
use openapi::Operation;
pub use text::text_example;

use crate::{api::status, base::failure::Failure, state::app::App};

/// The kserve SDK finds an error's text only if there is no `charset` after this.
const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct Route {
    pub path: String,
    handler: MethodRouter<Arc<App>>,
    /// `None` for a route that exists only to explain why it does not work, or to accept another spelling.
    operation: Option<Operation>,
}

pub fn api() -> Vec<Route> {
    [
        monitoring(),
        oip::routes(),
        repository::routes(),
        tfs::routes(),
        text::routes(),
        status::routes(),
        openapi::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn router(routes: Vec<Route>) -> Router<Arc<App>> {
    routes.into_iter().fold(Router::new(), |router, route| router.route(&route.path, route.handler))
}

/// Answers without reading the body, in a way that a client that is still sending can hear.
pub fn refuse(failure: Failure, request: Request) -> Response {
    let dialect = Dialect::of(request.uri().path());
    drop(upload::Upload::new(request));
    dialect.reply(failure)
}

impl Route {
    fn new(path: &str, handler: MethodRouter<Arc<App>>, operation: Operation) -> Self {
        Self { path: path.into(), handler, operation: Some(operation) }
    }

    pub fn hidden(path: &str, handler: MethodRouter<Arc<App>>) -> Self {
        Self { path: path.into(), handler, operation: None }
    }

    /// The route for a model under `prefix`, and the same for one of its versions.
    fn per_model(
        prefix: &str,
        tail: &str,
        handler: MethodRouter<Arc<App>>,
        operation: Operation,
    ) -> [Self; 2] {
        ["", "/versions/{version}"].map(|version| {
            Self::new(&format!("{prefix}/models/{{model}}{version}{tail}"), handler.clone(), operation)
        })
    }
}

pub struct Json(pub serde_json::Value);

impl IntoResponse for Json {
    fn into_response(self) -> Response {
        reply(JSON, self.0.to_string())
    }
}

fn reply(content_type: HeaderValue, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
