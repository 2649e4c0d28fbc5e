//! A request's body: read within the size limit, and decompressed.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::Response,
};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Version,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, EXPECT},
};
use http_body_util::BodyExt;
use jitney_protocol::buffer;
use tokio::time::timeout;

use super::reply::reply;
use crate::{
    api::{compression::Coding, paced_body::Pacer},
    base::{
        failure::{Cause, Failure},
        memory::Lease,
        offload::offload,
    },
    state::app::App,
};

/// How long the rest of a refused body is read and thrown away.
const DISCARD_TIME: Duration = Duration::from_secs(10);

pub struct Upload {
    pub headers: HeaderMap,
    body: Body,
    /// Whether the client may still be sending. Many clients read no reply until they have finished.
    is_sending: bool,
    is_http1: bool,
}

impl Upload {
    pub fn new(request: Request) -> Self {
        let (parts, body) = request.into_parts();
        let is_http1 = parts.version < Version::HTTP_2;
        let is_sending = is_http1 && !parts.headers.contains_key(EXPECT);
        Self { headers: parts.headers, body, is_sending, is_http1 }
    }

    /// Counts the body in `lease`, which must be empty, as it arrives.
    pub async fn read(&mut self, app: &App, lease: &mut Lease) -> Result<Bytes, Failure> {
        let (limit, mut pacer) = (app.max_request_size(), Pacer::new(app.config.limits.body_timeout));
        let coding = Coding::of_request(self.headers.get(CONTENT_ENCODING))?;
        let announced = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit {
            return Err(Failure::too_large(limit));
        }
        lease.grow_towards(0, announced)?;

        let mut whole = Vec::new();
        let mut only = None;
        while only.is_none()
            && let Some(chunk) =
                pacer.next(&mut self.body, lease).await.inspect_err(|_| self.is_sending = false)?
        {
            let cut_short =
                |error| Failure::new(Cause::Invalid, format!("the body could not be read: {error}"));
            let chunk = chunk.map_err(cut_short)?;
            let length = whole.len() + chunk.len();
            self.is_sending |= self.is_http1;
            if length > limit {
                return Err(Failure::too_large(limit));
            }
            lease.grow_towards(length, announced.max(length))?;
            if whole.is_empty() && announced > 0 && chunk.len() == announced {
                only = Some(chunk);
            } else {
                buffer::append(&mut whole, &chunk, announced);
            }
        }
        self.is_sending = false;
        let body = only.unwrap_or_else(|| whole.into());
        coding.map_or(Ok(body.clone()), |coding| coding.decompress(&body, limit, lease))
    }

    pub fn reply_coding(&self) -> Option<Coding> {
        Coding::for_reply(self.headers.get(ACCEPT_ENCODING))
    }
}

/// Closing a socket that holds unread bytes resets it, and the client then sees a broken pipe in place of the
/// error that explains it.
impl Drop for Upload {
    fn drop(&mut self) {
        if self.is_sending && !self.body.is_end_stream() {
            let mut body = std::mem::take(&mut self.body);
            tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

pub fn encoded_reply(
    content_type: HeaderValue,
    body: Vec<u8>,
    coding: Option<Coding>,
    lease: Lease,
) -> Response {
    let Some(coding) = coding else { return reply(content_type, lease.attach_to_reply(body)) };
    let mut response = reply(content_type, lease.attach_to_reply(coding.compress(&body)));
    response.headers_mut().insert(CONTENT_ENCODING, coding.header_value());
    response
}

/// Runs `decode` on this many bytes of JSON, with room set aside for its tensors.
pub fn decode_json<T>(
    app: &App,
    length: usize,
    lease: &mut Lease,
    decode: impl FnOnce(usize) -> Result<T, jitney_protocol::Error>,
) -> Result<T, Failure> {
    // The two characters of `0,` can become eight bytes.
    let limit = app.max_request_size();
    lease.reserve_during(limit.min(length.saturating_mul(4)), || offload(length, || decode(limit)))
}
