//! What is sent and received, whichever way it travels.

use bytes::Bytes;
use http::Request;
use jitney_protocol::headers::{self, Timing};

use super::failure::{Cause, Failure};

const MAX_REPLY_BYTES: usize = 256 << 20;

/// What load is sent through: sockets, or in tests a simulated server on a virtual clock.
pub trait Transport: Send + Sync + 'static {
    fn send(&self, message: &Message) -> impl Future<Output = Result<Reply, Failure>> + Send;

    /// An overloaded level may leave thousands of connections open.
    fn close_idle_connections(&self) {}
}

/// A request that is encoded once and sent many times.
#[derive(Debug, Clone)]
pub enum Message {
    /// The head and the body, as they go on the wire.
    Http1(Bytes),
    Grpc(Box<Request<()>>, Bytes),
}

impl Message {
    pub fn size(&self) -> usize {
        let (Self::Http1(bytes) | Self::Grpc(_, bytes)) = self;
        bytes.len()
    }
}

/// A successful reply.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub body: Bytes,
    pub json_length: Option<usize>,
    pub batch_size: Option<u32>,
    pub timing: Option<Timing>,
}

impl Reply {
    pub(super) fn read_header(&mut self, name: &str, value: &[u8]) {
        let value = || str::from_utf8(value).unwrap_or_default();
        if name.eq_ignore_ascii_case(headers::BATCH_SIZE) {
            self.batch_size = value().parse().ok();
        } else if name.eq_ignore_ascii_case(headers::SERVER_TIMING) {
            // A proxy may add a second header.
            self.timing = Timing::from_header(value()).or(self.timing);
        } else if name.eq_ignore_ascii_case(headers::JSON_LENGTH) {
            self.json_length = value().parse().ok();
        }
    }
}

pub(super) fn check_reply_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_REPLY_BYTES {
        return Err(Cause::MalformedReply.because(format!("it is over {} MiB", MAX_REPLY_BYTES >> 20)));
    }
    Ok(())
}
