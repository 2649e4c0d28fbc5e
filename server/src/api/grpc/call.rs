//! One gRPC call: its messages in, and its reply and status out.

use std::{convert::Infallible, future::ready, sync::Arc, time::Instant};

use axum::{
    Router,
    body::Body,
    extract::{FromRequest, Request},
    response::{IntoResponse, Response},
    routing::{MethodRouter, post},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use jitney_protocol::{headers, pb};
use prost::{Message, Name};
use tonic::Status;

use super::framing::{Messages, frame};
use crate::{
    api::compression::Coding,
    base::{
        failure::{Cause, Failure},
        memory::Lease,
        offload::offload,
    },
    state::{access::Privilege, app::App},
};

const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const TIMEOUT: HeaderName = HeaderName::from_static(headers::GRPC_TIMEOUT);
/// A smaller message is decoded without reserving memory. Its model is not known yet, and another model's flood
/// must not get it refused.
const SMALL_MESSAGE: usize = 64 << 10;
/// A health check needs no key, so it must not be able to take up the memory budget.
const HEALTH_MESSAGE: usize = 1 << 10;

pub struct Call {
    pub app: Arc<App>,
    pub messages: Messages,
    /// Every client offers to read compressed replies, so only one that compresses its requests gets them.
    pub coding: Option<Coding>,
    pub deadline: Option<Instant>,
}

/// A failure as a gRPC status, for handlers to return.
pub struct GrpcError(Failure);

impl<T: Into<Failure>> From<T> for GrpcError {
    fn from(failure: T) -> Self {
        Self(failure.into())
    }
}

impl IntoResponse for GrpcError {
    fn into_response(self) -> Response {
        refusal(self.0)
    }
}

impl FromRequest<Arc<App>> for Call {
    type Rejection = GrpcError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, GrpcError> {
        // gRPC's specification asks for UNIMPLEMENTED here.
        let coding = Coding::of_request(request.headers().get(ENCODING))
            .map_err(|failure| Failure { cause: Cause::Unsupported, ..failure })?;
        let is_open = Privilege::needed_for(request.uri().path()) == Privilege::Health;
        let limit = app.max_request_size().min(if is_open { HEALTH_MESSAGE } else { usize::MAX });
        Ok(Self {
            app: app.clone(),
            deadline: request.headers().get(TIMEOUT).map_or(Ok(None), deadline)?,
            messages: Messages::new(request.into_body(), coding, limit, app.clone()),
            coding,
        })
    }
}

/// `None` if the deadline is too far away to represent.
fn deadline(header: &HeaderValue) -> Result<Option<Instant>, Failure> {
    let problem = || format!("`grpc-timeout` must be digits and one of the units HMSmun, but got {header:?}");
    let timeout =
        headers::grpc_timeout(header.as_bytes()).ok_or_else(|| Failure::new(Cause::Invalid, problem()))?;
    Ok(Instant::now().checked_add(timeout))
}

impl Call {
    /// The request of a call that has just one.
    pub async fn only_message<M: Name + Default>(&mut self) -> Result<(M, Lease), Failure> {
        decode(self.only_bytes().await?, &self.app)
    }

    pub async fn only_bytes(&mut self) -> Result<(Bytes, Lease), Failure> {
        let not_one = || Failure::new(Cause::Invalid, "this method takes exactly one message");
        let message = self.messages.next().await.ok_or_else(not_one)??;
        self.messages.next().await.transpose()?.map_or(Ok(message), |_| Err(not_one()))
    }
}

pub fn decode<M: Name + Default>(
    (message, mut lease): (Bytes, Lease),
    app: &App,
) -> Result<(M, Lease), Failure> {
    let (length, limit) = (message.len(), app.max_request_size());
    // Raw tensors are not copied, but a packed integer of one byte can become eight.
    let decode = || offload(length, || pb::decode(message, limit));
    Ok((
        if length < SMALL_MESSAGE {
            decode()?
        } else {
            lease.reserve_during(limit.min(8 * length), decode)?
        },
        lease,
    ))
}

/// A method with one request, whose answer is ready at once.
pub fn unary<M: Name + Default + 'static, R: Message + 'static>(
    answer: fn(&App, M) -> Result<R, Failure>,
) -> MethodRouter<Arc<App>> {
    post(async move |mut call: Call| -> Result<Response, GrpcError> {
        let (request, _) = call.only_message().await?;
        Ok(reply(frame(&answer(&call.app, request)?, call.coding)?, call.coding))
    })
}

/// A method that exists only to say why it does not work.
pub fn unsupported(failure: Failure) -> MethodRouter<Arc<App>> {
    post(async || refusal(failure))
}

pub fn refusal(failure: Failure) -> Response {
    let mut response = Status::from(failure.clone()).into_http();
    // For the gate, which logs it.
    response.extensions_mut().insert(failure);
    response
}

pub fn reply(framed: impl Into<Bytes>, coding: Option<Coding>) -> Response {
    response(Body::new(Full::new(framed.into()).with_trailers(ready(Some(Ok(trailers(None)))))), coding)
}

/// Sends `frames`, and then the status that `end` gives.
pub fn reply_stream(
    frames: impl Stream<Item = Bytes> + Send + 'static,
    coding: Option<Coding>,
    end: impl FnOnce() -> Option<Failure> + Send + 'static,
) -> Response {
    let frames = frames.map(Frame::data).chain(stream::once(async { Frame::trailers(trailers(end())) }));
    response(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))), coding)
}

fn trailers(failure: Option<Failure>) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    match failure {
        None => drop(trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"))),
        Some(failure) => {
            Status::from(failure).add_header(&mut trailers).expect("the message is percent-encoded")
        }
    }
    trailers
}

fn response(body: Body, coding: Option<Coding>) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.extend(coding.map(|coding| (ENCODING, coding.header_value())));
    response
}

/// Routes each method of one service.
pub fn service_routes<'a>(
    name: &str,
    methods: impl IntoIterator<Item = (&'a str, MethodRouter<Arc<App>>)>,
) -> Router<Arc<App>> {
    methods
        .into_iter()
        .fold(Router::new(), |router, (method, handler)| router.route(&format!("/{name}/{method}"), handler))
}
