//! One HTTP/2 connection that makes unary gRPC calls.
//!
//! Messages are encoded once, and replies are decoded only to verify them, so this works on their bytes.

use std::task::{Context, Waker};

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, Request, StatusCode, header};
use jitney_protocol::grpc_frames::{self, PREFIX};
use percent_encoding::percent_decode;
use tokio_util::task::AbortOnDropHandle;

use super::{
    endpoint::Endpoint,
    failure::{Cause, Failure, GrpcCode},
    tls::Stream,
    transport::{Reply, check_reply_size},
};

/// Wide enough that flow control does not pace an ordinary reply.
const WINDOW: u32 = 16 << 20;
const MAX_HEADER_BYTES: u32 = 64 << 10;

pub fn head(endpoint: &Endpoint, method: &str, custom: &HeaderMap) -> Request<()> {
    let mut request = Request::post(format!("{endpoint}/inference.GRPCInferenceService/{method}"))
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .body(())
        .expect("a valid URL with a method's name after it is valid");
    request.headers_mut().extend(custom.clone());
    request
}

pub fn frame(message: &impl prost::Message) -> Bytes {
    grpc_frames::plain_frame(message).expect("a request is far smaller than 4 GiB").into()
}

pub struct Connection {
    sender: SendRequest<Bytes>,
    driver: AbortOnDropHandle<Result<(), h2::Error>>,
}

pub struct Response {
    status: StatusCode,
    /// The headers and the trailers. A failure may come with only the first.
    metadata: HeaderMap,
    frame: Bytes,
}

impl Connection {
    pub async fn new(stream: Stream) -> Result<Self, Failure> {
        let (sender, driver) = h2::client::Builder::new()
            .initial_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(stream)
            .await?;
        Ok(Self { sender, driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub fn is_open(&mut self) -> bool {
        let ready = self.sender.poll_ready(&mut Context::from_waker(Waker::noop()));
        !self.driver.is_finished() && matches!(ready, std::task::Poll::Ready(Ok(())))
    }

    pub async fn exchange(&mut self, head: &Request<()>, frame: &Bytes) -> Result<Response, Failure> {
        let (response, mut request) = self.sender.send_request(head.clone(), false)?;
        request.send_data(frame.clone(), true)?;
        let (head, mut body) = response.await?.into_parts();
        let mut frame = Vec::new();
        while let Some(data) = body.data().await.transpose()? {
            check_reply_size(frame.len() + data.len())?;
            body.flow_control().release_capacity(data.len())?;
            frame.extend_from_slice(&data);
        }
        let mut metadata = head.headers;
        metadata.extend(body.trailers().await?.unwrap_or_default());
        Ok(Response { status: head.status, metadata, frame: frame.into() })
    }
}

impl Response {
    pub fn into_reply(self) -> Result<Reply, Failure> {
        match self.metadata.get("grpc-status").map(|status| status.to_str().unwrap_or_default()) {
            Some("0") => {}
            Some(status) => {
                let message = self.metadata.get("grpc-message").map_or(&[][..], |message| message.as_bytes());
                let message = percent_decode(message).decode_utf8_lossy().into_owned();
                return Err(Cause::Grpc(GrpcCode::from_header(status)).because(message));
            }
            None if self.status != StatusCode::OK => return Err(Cause::Http(self.status).because("")),
            None => return Err(Cause::MalformedReply.because("it has no gRPC status")),
        }
        match self.frame.split_first_chunk::<PREFIX>() {
            Some((&[0, length @ ..], message)) if u32::from_be_bytes(length) as usize == message.len() => {}
            _ => return Err(Cause::MalformedReply.because("it is not one uncompressed gRPC message")),
        }
        let mut reply = Reply { body: self.frame.slice(PREFIX..), ..Reply::default() };
        self.metadata.iter().for_each(|(name, value)| reply.read_header(name.as_str(), value.as_bytes()));
        Ok(reply)
    }
}

impl From<h2::Error> for Failure {
    fn from(error: h2::Error) -> Self {
        Cause::Connection.because(error.to_string())
    }
}
