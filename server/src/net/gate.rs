//! The middleware of one connection: it checks keys, gives requests ids, logs and traces them, and catches panics.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    BoxError,
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{FutureExt, future::Either};
use http::{HeaderName, HeaderValue, Method, Version, header::CONNECTION};

use crate::{
    api::{
        grpc,
        routes::{self, Role, Routes},
        status,
    },
    base::{
        activity::{Activity, Reply},
        failure::{Cause, Failure},
        outcome::MODEL_VERSION,
    },
    state::{
        access::Privilege,
        app::{App, Phase},
    },
    telemetry::{record::Record, request_log::Entry},
};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
const LONGEST_ID: usize = 128;

pub struct Gate {
    pub app: Arc<App>,
    pub role: Role,
    /// Whether the connection is past `max_connections`.
    pub is_over_limit: bool,
    pub activity: Arc<Activity>,
    /// How long until the client is asked to reconnect.
    pub lifetime: Option<Duration>,
    opened: Instant,
    routes: Routes,
}

impl Gate {
    pub fn new(
        app: Arc<App>,
        role: Role,
        routes: Routes,
        activity: Arc<Activity>,
        is_over_limit: bool,
    ) -> Self {
        // The age varies by 10%, so that connections that opened together do not all close together.
        let lifetime =
            app.config.limits.max_connection_age.map(|age| age.mul_f64(0.9 + 0.2 * fastrand::f64()));
        Self { app, role, is_over_limit, activity, lifetime, opened: Instant::now(), routes }
    }

    /// Stands before the whole router, since a layer inside the router is cloned for every request. Limits and
    /// metrics are not here: they need to know the model, so they are in `ServedModel::infer`.
    pub async fn serve(
        self: Arc<Self>,
        mut request: Request<impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static>,
    ) -> Result<Response<Reply>, Infallible> {
        let mut open = self.activity.begin_request();
        let is_stream = grpc::is_stream(request.uri().path());
        if request.version() < Version::HTTP_2 {
            self.activity.http1_headers_ended(request.body().size_hint().exact());
        }
        if is_stream {
            // Each of its messages counts as a request while it is being answered.
            request.extensions_mut().insert(self.activity.clone());
        }
        let panicked = |_| Failure::new(Cause::Internal, "the server panicked; see its log").into_response();
        let request = request.map(Body::new);
        let passing = match &self.routes.cors {
            // The box keeps a second copy of the future out of every other server's requests.
            Some(cors) => Either::Left(cors.around(request, |request| self.pass(request)).boxed()),
            None => Either::Right(self.pass(request)),
        };
        let passed = AssertUnwindSafe(passing).catch_unwind().await;
        let response = passed.unwrap_or_else(panicked);
        if is_stream {
            open.end();
        }
        Ok(response.map(|body| Reply { body, request: open }))
    }

    async fn pass(&self, request: Request) -> Response {
        let is_http1 = request.version() < Version::HTTP_2;
        let (uri, mut id) = (
            request.uri().clone(),
            request.headers().get(REQUEST_ID).filter(|id| id.len() <= LONGEST_ID).cloned(),
        );
        let record = Record::is_wanted().then(|| begin_record(&request, id.get_or_insert_with(new_id)));
        let mut response = match self.admit(&request) {
            Ok(()) => Record::within(record.as_ref(), pin!(self.routes.answer(&self.app, request))).await,
            Err(failure) => routes::refuse(failure, request),
        };

        // Set here, so that refusals and reflection's replies have it too.
        let is_grpc = grpc::is_grpc(response.headers());
        if is_grpc {
            response
                .headers_mut()
                .insert(GRPC_ACCEPT_ENCODING, HeaderValue::from_static("identity,gzip,deflate"));
        }
        let failure = response.extensions_mut().remove::<Failure>();
        if let Some(reached) = failure.as_ref().and_then(|failure| failure.reached.as_ref()) {
            response.headers_mut().insert(MODEL_VERSION, reached.version.into());
        }
        if let Some(record) = record {
            record.end(response.status().as_u16(), failure);
        } else if failure.is_some() {
            let entry = Entry::new(text(id.get_or_insert_with(new_id)), uri.path(), is_grpc);
            entry.log_failure(response.status().as_u16(), failure);
        }
        if let Some(id) = id {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        // Any other way to close the connection could race with the client's next request.
        if is_http1 && self.should_close() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn should_close(&self) -> bool {
        let has_aged = self.lifetime.is_some_and(|lifetime| self.opened.elapsed() >= lifetime);
        self.is_over_limit || has_aged || self.app.phase() >= Phase::Leaving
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
        } else if status::is_page(request.method(), request.uri().path()) {
            Ok(())
        } else {
            self.app.access.read().check(privilege, request.headers())
        }
    }
}

/// Probes, scrapes and the status page would bury the calls among the traces. A stream traces each of its messages.
fn begin_record(request: &Request, id: &HeaderValue) -> Arc<Record> {
    let (path, headers) = (request.uri().path(), request.headers());
    let is_traced = request.method() == Method::POST
        && Privilege::needed_for(path) != Privilege::Health
        && !grpc::is_stream(path);
    Record::begin(Entry::new(text(id), path, grpc::is_grpc(headers)), is_traced.then_some(headers))
}

fn new_id() -> HeaderValue {
    HeaderValue::try_from(format!("{:016x}", fastrand::u64(..))).expect("it is ASCII")
}

fn text(id: &HeaderValue) -> String {
    String::from_utf8_lossy(id.as_bytes()).into_owned()
}
