//! What each port serves, and the middleware around it.

use std::{any::Any, convert::Infallible, sync::Arc};

use axum::{
    BoxError, Router,
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tower::{Service, service_fn};
use tower_http::catch_panic::{CatchPanic, ResponseForPanic};

use crate::{
    api::{grpc, rest},
    base::failure::{Cause, Failure},
    net::{gate::Gate, listener::Role},
    state::app::App,
};

pub fn router(app: &Arc<App>, role: Role) -> Router {
    let apis = app.config.apis;
    let mut routes = match role {
        Role::Monitoring => rest::monitoring(),
        Role::Everything if apis.rest => rest::api(),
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

/// The list is short on purpose: limits and metrics need to know the model, so they live in the one inference
/// call. It wraps the whole router, since a layer inside it is cloned for every request.
pub fn with_middleware<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(
    gate: Arc<Gate>,
) -> CatchPanic<
    impl Service<Request<B>, Response = Response, Error = Infallible, Future: Send> + Clone,
    OnPanic,
> {
    CatchPanic::custom(
        service_fn(move |request: Request<B>| gate.clone().pass(request.map(Body::new))),
        OnPanic,
    )
}

/// Answers in the request's own protocol, without reading its body.
pub fn refuse(failure: Failure, request: Request) -> Response {
    if grpc::is_grpc(request.headers()) { grpc::refusal(failure) } else { rest::refuse(failure, request) }
}

#[derive(Clone)]
pub struct OnPanic;

impl ResponseForPanic for OnPanic {
    type ResponseBody = Body;

    fn response_for_panic(&mut self, _: Box<dyn Any + Send>) -> Response {
        Failure::new(Cause::Internal, "the server panicked; see its log").into_response()
    }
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
