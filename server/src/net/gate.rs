//! The middleware of one connection: it checks keys, gives requests ids, logs failures and catches panics.

use std::{
    any::Any,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    BoxError, Router,
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use crossbeam::atomic::AtomicCell;
use http::{HeaderName, HeaderValue, Version, header::CONNECTION};
use tower::{Service, ServiceExt, service_fn};
use tower_http::catch_panic::{CatchPanic, ResponseForPanic};
use tracing::Level;

use crate::{
    api::{
        grpc,
        routes::{self, Role},
        status,
    },
    base::failure::{Cause, Failure},
    state::{
        access::Privilege,
        app::{App, Phase},
    },
};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
const LONGEST_ID: usize = 128;

pub struct Gate {
    pub app: Arc<App>,
    pub role: Role,
    /// Whether the connection is past `max_connections`.
    pub is_over_limit: bool,
    pub stage: AtomicCell<Stage>,
    /// How long until the client is asked to reconnect.
    pub lifetime: Option<Duration>,
    opened: Instant,
    router: Router,
}

/// The state of a connection. Only `New` and `Headers` have a timeout, so a kept-alive connection may stay idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    New,
    Headers,
    Serving,
    Idle,
    Http2,
}

impl Gate {
    pub fn new(app: Arc<App>, role: Role, router: Router, is_over_limit: bool) -> Self {
        // The age varies by 10%, so that connections that opened together do not all close together.
        let lifetime =
            app.config.limits.max_connection_age.map(|age| age.mul_f64(0.9 + 0.2 * fastrand::f64()));
        Self {
            app,
            role,
            is_over_limit,
            stage: AtomicCell::new(Stage::New),
            lifetime,
            opened: Instant::now(),
            router,
        }
    }

    pub async fn pass(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        let is_http1 = request.version() < Version::HTTP_2;
        self.stage.store(if is_http1 { Stage::Serving } else { Stage::Http2 });
        let (uri, id) = (
            request.uri().clone(),
            request.headers().get(REQUEST_ID).filter(|id| id.len() <= LONGEST_ID).cloned(),
        );
        let mut response = match self.admit(&request) {
            Ok(()) => self.router.clone().oneshot(request).await?,
            Err(failure) => routes::refuse(failure, request),
        };

        // Set here, so that refusals and reflection's replies have it too.
        if grpc::is_grpc(response.headers()) {
            response
                .headers_mut()
                .insert(GRPC_ACCEPT_ENCODING, HeaderValue::from_static("identity,gzip,deflate"));
        }
        let failure = response.extensions_mut().remove::<Failure>();
        let is_logged = failure.is_some() || tracing::enabled!(Level::DEBUG);
        let new_id = || HeaderValue::try_from(format!("{:016x}", fastrand::u64(..))).expect("it is ASCII");
        if let Some(id) = id.or_else(|| is_logged.then(new_id)) {
            let request_id = String::from_utf8_lossy(id.as_bytes());
            match failure {
                Some(failure) => failure.log(&request_id, uri.path()),
                None => {
                    tracing::debug!(%request_id, path = uri.path(), status = response.status().as_u16(), "a request was answered")
                }
            }
            response.headers_mut().insert(REQUEST_ID, id);
        }
        if is_http1 {
            self.stage.store(Stage::Idle);
            // Any other way to close the connection could race with the client's next request.
            if self.is_over_limit
                || self.lifetime.is_some_and(|it| self.opened.elapsed() >= it)
                || self.app.phase() >= Phase::Leaving
            {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
        }
        Ok(response)
    }

    fn admit(&self, request: &Request) -> Result<(), Failure> {
        let privilege = Privilege::needed_for(request.uri().path());
        if self.role == Role::Monitoring || privilege == Privilege::Health {
            Ok(())
        } else if self.is_over_limit {
            Err(Failure::new(
                Cause::Unavailable,
                "the server has all the connections that it may; retry, reuse connections, or raise `max_connections`",
            ))
        } else if status::is_page(request.uri().path()) {
            Ok(())
        } else {
            self.app.access.read().check(privilege, request.headers())
        }
    }
}

/// Wraps the whole router in the middleware, since a layer inside the router is cloned for every request. Limits
/// and metrics are not middleware: they need to know the model, so they are in `ServedModel::infer`.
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

#[derive(Clone)]
pub struct OnPanic;

impl ResponseForPanic for OnPanic {
    type ResponseBody = Body;

    fn response_for_panic(&mut self, _: Box<dyn Any + Send>) -> Response {
        Failure::new(Cause::Internal, "the server panicked; see its log").into_response()
    }
}
