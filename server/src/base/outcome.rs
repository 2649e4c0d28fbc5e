//! How a request came and how it ended, as the metrics and the reply's headers report it.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use jitney_models::{Reply, StepTiming};
use jitney_protocol::headers::{self, Timing};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Rest,
    Grpc,
    TfsRest,
    TfsGrpc,
    Embeddings,
    Rerank,
    Classify,
    /// From another model.
    Internal,
    Records,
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
pub const PROTOCOLS: [&str; 9] =
    ["rest", "grpc", "tfs_rest", "tfs_grpc", "embeddings", "rerank", "classify", "internal", "records"];
pub const OUTCOMES: [&str; 6] = ["ok", "invalid", "refused", "expired", "cancelled", "failed"];

pub const MODEL_VERSION: HeaderName = HeaderName::from_static(headers::MODEL_VERSION);

/// Proxies and gRPC clients limit a reply's headers to a few KiB.
const MOST_STEPS_SHOWN: usize = 24;

/// How a request was batched.
#[derive(Debug, Clone)]
pub struct BatchInfo {
    pub rows: usize,
    pub batch_size: usize,
    pub timing: Timing,
    /// A pipeline's steps, in the order that they ended.
    pub steps: Option<Arc<[StepTiming]>>,
}

impl BatchInfo {
    pub fn of(reply: &Reply, rows: usize) -> Self {
        let timing = Timing { queue: reply.queue_time, compute: reply.compute_time };
        let steps = (!reply.steps.is_empty()).then(|| reply.steps[..].into());
        Self { rows, batch_size: reply.batch_size, timing, steps }
    }

    pub fn write_headers(&self, headers: &mut HeaderMap) {
        const BATCH_SIZE: HeaderName = HeaderName::from_static(headers::BATCH_SIZE);
        const SERVER_TIMING: HeaderName = HeaderName::from_static(headers::SERVER_TIMING);
        headers.insert(BATCH_SIZE, self.batch_size.into());
        let mut timing = self.timing.to_header();
        for step in self.steps.iter().flat_map(|steps| steps.iter()).take(MOST_STEPS_SHOWN) {
            let own = Timing { queue: step.queue_time, compute: step.compute_time };
            own.push_as_step(
                &mut timing,
                step.number,
                &step.model,
                step.ended - step.started,
                step.batch_size,
            );
        }
        headers.insert(SERVER_TIMING, HeaderValue::try_from(timing).expect("it is ASCII"));
    }
}
