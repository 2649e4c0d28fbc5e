//! What a connection is doing, as counts that its requests keep and the sweep reads. A request takes no lock for them.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use axum::body::{Body, HttpBody};
use bytes::{Buf, Bytes};
use hyper::body::{Frame, SizeHint};

/// A value of `past_end` for a chunked body, whose end only hyper knows. No upload brings it near zero.
const UNKNOWN_END: i64 = i64::MIN / 2;

#[derive(Default)]
pub struct Activity {
    begun: AtomicU64,
    ended: AtomicU64,
    /// Bytes of replies that have been given to hyper, and those of them that it has written or thrown away.
    offered: AtomicUsize,
    taken: AtomicUsize,
    /// Zero between requests. Otherwise it stays the same until the handshake or the headers that have begun are whole.
    unfinished: AtomicU64,
    /// Over HTTP/1, how many bytes have been read past the end of the latest request. It is negative within a body.
    past_end: AtomicI64,
}

/// The counts at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    pub requests: u64,
    pub is_serving: bool,
    /// Identifies the handshake or the headers that the client has yet to finish.
    pub unfinished: Option<u64>,
    /// Bytes of replies that wait for the client, and that have ever left. The second wraps around.
    pub unsent: usize,
    pub sent: usize,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { unfinished: 1.into(), ..Self::default() })
    }

    pub fn read(&self) -> Reading {
        let (is_serving, sent) = (self.is_serving(), self.taken.load(Relaxed));
        // A client that pipelines is taken to be within its next headers, since only hyper knows where they end.
        let has_sent_more = !is_serving && self.past_end.load(Relaxed) > 0;
        let unfinished = self.unfinished.load(Relaxed).max(has_sent_more.into());
        Reading {
            requests: self.begun.load(Relaxed),
            is_serving,
            unfinished: (unfinished > 0).then_some(unfinished),
            unsent: self.offered.load(Relaxed).wrapping_sub(sent).cast_signed().max(0).cast_unsigned(),
            sent,
        }
    }

    fn is_serving(&self) -> bool {
        self.ended.load(Relaxed) != self.begun.load(Relaxed)
    }

    pub fn begin_request(self: &Arc<Self>) -> OpenRequest {
        self.begun.fetch_add(1, Relaxed);
        OpenRequest { activity: self.clone(), is_open: true }
    }

    pub fn set_unfinished(&self, unfinished: Option<u64>) {
        self.unfinished.store(unfinished.unwrap_or(0), Relaxed);
    }

    /// Records bytes from an HTTP/1 client. This and the next method run only in the connection's own task.
    pub fn http1_bytes_came(&self, bytes: &[u8]) {
        let past_end = self.past_end.load(Relaxed);
        let is_in_a_body = (UNKNOWN_END / 2..0).contains(&past_end);
        if is_in_a_body || self.is_serving() {
            self.past_end.store(past_end + bytes.len() as i64, Relaxed);
            return;
        }
        let blank_line = memchr::memchr_iter(b'\n', bytes).find(|&at| bytes[at + 1..].starts_with(b"\r\n"));
        self.past_end.store(blank_line.map_or(0, |at| bytes.len() - at - "\n\r\n".len()) as i64, Relaxed);
        self.set_unfinished(Some(1));
    }

    pub fn http1_headers_ended(&self, body_length: Option<u64>) {
        let length = body_length.and_then(|length| u32::try_from(length).ok());
        let past_end = length.map_or(UNKNOWN_END, |length| self.past_end.load(Relaxed) - i64::from(length));
        self.past_end.store(past_end, Relaxed);
        self.set_unfinished(None);
    }
}

/// Counts a request as open until it is dropped.
pub struct OpenRequest {
    activity: Arc<Activity>,
    is_open: bool,
}

impl OpenRequest {
    /// Stops counting it. A stream does so, or a silent one would hold its connection for ever.
    pub fn end(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.activity.ended.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.end();
    }
}

/// A reply's body, which keeps its request open until its last chunk is made.
pub struct Reply {
    pub body: Body,
    pub request: OpenRequest,
}

impl HttpBody for Reply {
    type Data = Unsent;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Unsent>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let offer = |bytes: Bytes| {
            let activity = self.request.activity.clone();
            activity.offered.fetch_add(bytes.len(), Relaxed);
            Unsent { bytes, activity }
        };
        polled.map_ok(|frame| frame.map_data(offer))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A chunk of a reply. hyper advances through it as the socket and the HTTP/2 window allow, which shows the client's pace.
pub struct Unsent {
    bytes: Bytes,
    activity: Arc<Activity>,
}

impl Buf for Unsent {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.activity.taken.fetch_add(count, Relaxed);
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.activity.taken.fetch_add(self.bytes.len(), Relaxed);
        }
    }
}
