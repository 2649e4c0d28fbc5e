//! What each port serves.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::Either};
use tower::ServiceExt;

use crate::{
    api::{
        cors::Cors,
        grpc,
        rest::{self, Upload},
        status,
    },
    base::failure::{Cause, Failure},
    state::app::App,
};

/// What a port is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Everything,
    /// Metrics and health checks, with no key and no TLS.
    Monitoring,
}

/// One port's routes.
#[derive(Clone)]
pub struct Routes {
    router: Router,
    has_rest_api: bool,
    pub cors: Option<Arc<Cors>>,
}

impl Routes {
    pub fn new(app: &Arc<App>, role: Role) -> Self {
        let has_rest_api = role == Role::Everything && app.config.apis.rest;
        let cors = Cors::new(&app.config.cors_origins).filter(|_| has_rest_api).map(Arc::new);
        Self { router: router(app, role), has_rest_api, cors }
    }

    /// The usual inference call goes straight to its handler, which saves the router's boxes and clones.
    pub fn answer(&self, app: &App, request: Request) -> impl Future<Output = Response> {
        match rest::plain_inference(&request).filter(|_| self.has_rest_api) {
            Some(name) => {
                // The box keeps this large future out of every other request's.
                let answer = Box::pin(rest::infer_on(app, app.model(name, ""), Upload::new(request)));
                Either::Left(answer.map(IntoResponse::into_response))
            }
            None => Either::Right(self.router.clone().oneshot(request).map(IntoResponse::into_response)),
        }
    }
}

fn router(app: &Arc<App>, role: Role) -> Router {
    let apis = app.config.apis;
    let mut routes = match role {
        Role::Monitoring => rest::monitoring(),
        Role::Everything if apis.rest => rest::api().into_iter().chain(status::routes()).collect(),
        Role::Everything => Vec::new(),
    };
    if apis.metrics && !routes.is_empty() {
        routes.extend(app.config.metrics_path.as_deref().map(rest::metrics_at));
    } else {
        routes.retain(|route| route.path != "/metrics");
    }
    let mut router = rest::router(routes);
    if role == Role::Everything && apis.grpc {
        router = router.merge(grpc::router());
    }
    router.fallback(unknown_route).method_not_allowed_fallback(wrong_method).with_state(app.clone())
}

/// Answers in the request's own protocol, without reading its body.
pub fn refuse(failure: Failure, request: Request) -> Response {
    if grpc::is_grpc(request.headers()) { grpc::refusal(failure) } else { rest::refuse(failure, request) }
}

async fn unknown_route(request: Request) -> Response {
    let path = request.uri().path();
    if grpc::is_grpc(request.headers()) {
        return grpc::unknown_method(path);
    }
    // TF Serving answers 400 for whatever it does not know under its prefix.
    let cause = if path.starts_with("/v1/models/") { Cause::Invalid } else { Cause::NotFound };
    rest::refuse(Failure::new(cause, format!("there is no route {path}; /openapi.json lists them")), request)
}

async fn wrong_method(request: Request) -> Response {
    let message = format!("{} does not take {}; see /openapi.json", request.uri().path(), request.method());
    rest::refuse(Failure::new(Cause::WrongMethod, message), request)
}
