//! One line for each request. Failures are logged by default, and the rest at the debug level.

use std::time::{Duration, Instant};

use opentelemetry::trace::TraceId;
use tonic::Code;
use tracing::Level;

use crate::base::{
    failure::{Cause, Failure},
    outcome::{BatchInfo, OUTCOMES, Outcome},
    throttle::Throttle,
};

const TARGET: &str = "jitney::requests";
const LONGEST_PATH: usize = 2000;
/// The status that nginx logs for a caller who hung up.
const HUNG_UP: u16 = 499;

pub fn has_every_request() -> bool {
    tracing::enabled!(target: TARGET, Level::DEBUG)
}

/// What is known about a request.
#[derive(Default)]
pub struct Entry {
    pub id: String,
    pub path: String,
    pub is_grpc: bool,
    pub trace_id: Option<TraceId>,
    /// The name and the version of the model that it reached.
    pub model: Option<(String, i64)>,
    pub batch: Option<BatchInfo>,
    pub duration: Option<Duration>,
    /// `None` until it is answered.
    pub http_status: Option<u16>,
    pub failure: Option<Failure>,
}

impl Entry {
    pub fn new(id: String, path: &str, is_grpc: bool) -> Self {
        Self { id, path: path[..path.floor_char_boundary(LONGEST_PATH)].into(), is_grpc, ..Self::default() }
    }

    pub fn end(&mut self, http_status: u16, mut failure: Option<Failure>) {
        if let Some(reached) = failure.as_mut().and_then(|failure| failure.reached.take()) {
            (self.model, self.duration) = (Some((reached.model, reached.version)), Some(reached.duration));
        }
        (self.http_status, self.failure) = (Some(http_status), failure);
    }

    /// For a request that had no [record](super::record), since only failures are being logged.
    pub fn log_failure(mut self, http_status: u16, failure: Option<Failure>) {
        self.end(http_status, failure);
        self.log();
    }

    pub fn outcome(&self) -> Outcome {
        match (&self.failure, self.http_status) {
            (Some(failure), _) => failure.outcome(),
            (None, Some(_)) => Outcome::Ok,
            (None, None) => Outcome::Cancelled,
        }
    }

    /// HTTP's status, or gRPC's code.
    pub fn status(&self) -> u16 {
        match (&self.failure, self.http_status) {
            _ if !self.is_grpc => self.http_status.unwrap_or(HUNG_UP),
            (Some(failure), _) => failure.cause.grpc_code() as u16,
            (None, Some(_)) => Code::Ok as u16,
            (None, None) => Code::Cancelled as u16,
        }
    }

    /// Each cause is throttled apart, so a flood of refusals cannot hide an internal error.
    pub fn log(&self) {
        static THROTTLES: [Throttle; Cause::Internal as usize + 1] = [const { Throttle::new() }; _];
        let (outcome, cause) = (self.outcome(), self.failure.as_ref().map(|failure| failure.cause));
        let notable = cause.filter(|&cause| outcome != Outcome::Invalid || cause == Cause::Unauthenticated);
        let suppressed = notable.and_then(|cause| THROTTLES[cause as usize].pass(Instant::now()));
        let message = match outcome {
            Outcome::Ok => "a request was answered",
            Outcome::Cancelled => "a request's caller hung up",
            Outcome::Failed => "a request failed",
            _ if notable.is_some() => "a request was not served",
            _ => "a request was invalid",
        };

        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        // A level must be a constant. Strings are given as such and so are quoted, since they may hold a caller's text.
        macro_rules! line {
            ($level:expr) => {
                tracing::event!(
                    target: TARGET,
                    $level,
                    request_id = Some(&self.id).filter(|id| !id.is_empty()),
                    path = self.path,
                    model = self.model.as_ref().map(|(name, _)| name),
                    version = self.model.as_ref().map(|(_, version)| version),
                    status = self.status(),
                    outcome = OUTCOMES[outcome as usize],
                    duration_ms = self.duration.map(millis),
                    queue_ms = self.batch.as_ref().map(|batch| millis(batch.timing.queue)),
                    rows = self.batch.as_ref().map(|batch| batch.rows),
                    batch_size = self.batch.as_ref().map(|batch| batch.batch_size),
                    trace_id = self.trace_id.map(tracing::field::display),
                    error = self.failure.as_ref().map(|failure| &failure.message),
                    suppressed,
                    "{message}"
                )
            };
        }
        match suppressed {
            Some(_) if outcome == Outcome::Failed => line!(Level::ERROR),
            Some(_) => line!(Level::WARN),
            None => line!(Level::DEBUG),
        }
    }
}
