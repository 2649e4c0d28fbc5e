//! One row of the table of routes, and the parameters that its path gives a handler.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    routing::MethodRouter,
};
use http::request::Parts;

use crate::{
    base::failure::{Cause, Failure},
    state::{app::App, served::ServedModel},
};

pub struct Route {
    pub path: String,
    pub handler: MethodRouter<Arc<App>>,
    /// `None` for a route that exists only to explain why it does not work, or to accept another spelling.
    pub operation: Option<Operation>,
}

impl Route {
    pub fn new(path: &str, handler: MethodRouter<Arc<App>>, operation: Operation) -> Self {
        Self { path: path.into(), handler, operation: Some(operation) }
    }

    pub fn hidden(path: &str, handler: MethodRouter<Arc<App>>) -> Self {
        Self { path: path.into(), handler, operation: None }
    }

    /// The route for a model under `prefix`, and the same for one of its versions.
    pub fn per_model(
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

/// What the OpenAPI document says of one route. Bodies are named by the keys of their schemas.
#[derive(Debug, Clone, Copy)]
pub struct Operation {
    pub summary: &'static str,
    pub request: Option<&'static str>,
    pub response: &'static str,
    /// The end of the path, which the handler checks.
    pub verb: &'static str,
}

impl Operation {
    pub const fn get(summary: &'static str, response: &'static str) -> Self {
        Self { summary, request: None, response, verb: "" }
    }

    pub const fn post(summary: &'static str, request: &'static str, response: &'static str) -> Self {
        Self { request: Some(request), ..Self::get(summary, response) }
    }

    pub fn with_verb(self, verb: &'static str) -> Self {
        Self { verb, ..self }
    }
}

/// The model, version or label that a path names.
pub struct Target(RawPathParams);

impl Target {
    /// Empty if the route has no such parameter.
    pub fn get(&self, parameter: &str) -> &str {
        self.0.iter().find_map(|(name, value)| (name == parameter).then_some(value)).unwrap_or_default()
    }

    pub fn find(&self, app: &App) -> Result<Arc<ServedModel>, Failure> {
        app.model(self.get("model"), self.get("version"))
    }

    pub fn find_to_describe(&self, app: &App) -> Result<Arc<ServedModel>, Failure> {
        app.model_to_describe(self.get("model"), self.get("version"))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let parameters = RawPathParams::from_request_parts(parts, state).await;
        parameters.map(Self).map_err(|rejection| Failure::new(Cause::Invalid, rejection.body_text()))
    }
}
