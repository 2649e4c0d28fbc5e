//! Reads a request's body for as long as it comes fast enough.

use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use tokio::time::timeout_at;

use crate::base::{
    failure::{Cause, Failure},
    memory::Lease,
    pace::Pace,
};

/// This takes the place of `body_timeout` while other requests are being refused for lack of memory.
const PERIOD_WHEN_FULL: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub type Chunk = Option<Result<Bytes, axum::Error>>;

/// Times one REST body or gRPC message, from when it is first waited for.
pub struct Pacer {
    body_timeout: Duration,
    clocks: Option<Clocks>,
}

struct Clocks {
    usual: Pace,
    when_full: Pace,
    /// The account's count of refusals when the period of `when_full` began.
    refusals: usize,
}

impl Pacer {
    pub fn new(body_timeout: Duration) -> Self {
        Self { body_timeout, clocks: None }
    }

    /// The next chunk, or `None` at the end of the body. `lease` holds what has come so far.
    pub async fn next(&mut self, body: &mut Body, lease: &Lease) -> Result<Chunk, Failure> {
        let chunk = match next_chunk(body).now_or_never() {
            Some(chunk) => chunk,
            None => self.wait(body, lease).await?,
        };
        if let (Some(clocks), Some(Ok(bytes))) = (&mut self.clocks, &chunk) {
            let now = Instant::now();
            clocks.usual.record(now, bytes.len(), lease.bytes());
            if clocks.when_full.record(now, bytes.len(), lease.bytes()) {
                clocks.refusals = lease.refusals();
            }
        }
        Ok(chunk)
    }

    async fn wait(&mut self, body: &mut Body, lease: &Lease) -> Result<Chunk, Failure> {
        let mut now = Instant::now();
        let clocks = self.clocks.get_or_insert_with(|| Clocks {
            usual: Pace::new(now, self.body_timeout),
            when_full: Pace::new(now, PERIOD_WHEN_FULL),
            refusals: lease.refusals(),
        });
        loop {
            let next_check = match clocks.when_full.deadline() {
                deadline if deadline > now => deadline,
                _ => now + CHECK_INTERVAL,
            };
            let next_check = next_check.min(clocks.usual.deadline());
            if let Ok(chunk) = timeout_at(next_check.into(), next_chunk(body)).await {
                return Ok(chunk);
            }
            now = Instant::now();
            if now >= clocks.usual.deadline() {
                return Err(Failure::stalled(self.body_timeout));
            } else if lease.bytes() > 0 && lease.refusals() != clocks.refusals {
                let message =
                    "the request was coming slowly while others needed its part of the `memory_budget`";
                return Err(Failure::new(Cause::Unavailable, format!("{message}; retry with backoff")));
            }
        }
    }
}

pub async fn next_chunk(body: &mut Body) -> Chunk {
    Some(body.frame().await?.map(|frame| frame.into_data().unwrap_or_default()))
}
