//! How a request came and how it ended, as the metrics and the reply's headers report it.

use http::{HeaderMap, HeaderName, HeaderValue};
use jitney_batcher::Reply;
use jitney_protocol::headers::{self, Timing};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Rest,
    Grpc,
    TfsRest,
    TfsGrpc,
    Embeddings,
    Rerank,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    Invalid,
    Refused,
    Expired,
    Cancelled,
    Failed,
}

/// The metrics' label values, in the order of the variants.
pub const PROTOCOLS: [&str; 6] = ["rest", "grpc", "tfs_rest", "tfs_grpc", "embeddings", "rerank"];
pub const OUTCOMES: [&str; 6] = ["ok", "invalid", "refused", "expired", "cancelled", "failed"];

/// How a request was batched.
#[derive(Debug, Clone, Copy)]
pub struct BatchInfo {
    pub rows: usize,
    pub batch_size: usize,
    pub timing: Timing,
}

impl BatchInfo {
    pub fn of(reply: &Reply, rows: usize) -> Self {
        let timing = Timing { queue: reply.queue_time, compute: reply.compute_time };
        Self { rows, batch_size: reply.batch_size, timing }
    }

    pub fn write_headers(&self, headers: &mut HeaderMap) {
        const BATCH_SIZE: HeaderName = HeaderName::from_static(headers::BATCH_SIZE);
        const SERVER_TIMING: HeaderName = HeaderName::from_static(headers::SERVER_TIMING);
        headers.insert(BATCH_SIZE, self.batch_size.into());
        headers.insert(SERVER_TIMING, HeaderValue::try_from(self.timing.to_header()).expect("it is ASCII"));
    }
}
