use std::{
    fmt, io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use super::SettingsError;

/// Any error of a batch function.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request got no outputs. Inputs and outputs are named by their position.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the request has no rows to batch; at least one input needs a first axis with rows on it")]
    NoRows,
    #[error(
        "input {} has {} rows but input {} has {}; every input needs the same number",
        inputs[0], rows[0], inputs[1], rows[1]
    )]
    RowsDisagree { inputs: [usize; 2], rows: [usize; 2] },
    /// The request would be refused even by an idle queue.
    #[error("the request has {rows} rows, but the limit is {limit}; send fewer rows or raise `{setting}`")]
    TooLarge { rows: usize, limit: usize, setting: &'static str },
    #[error("the queue is full at {capacity} rows; retry with backoff or raise `max_enqueued_batches`")]
    QueueFull { capacity: usize },
    /// The request was refused at once, and did not run.
    #[error(
        "the request would take about {predicted:.1?}, but {limit} allows {allowed:.1?}; retry with backoff or allow more time"
    )]
    WouldBeLate { predicted: Duration, allowed: Duration, limit: TimeLimit },
    /// The request was refused at once, because requests have kept coming faster than they are served.
    #[error(
        "requests are coming faster than they can be served, and this one would wait about {wait:.1?}; retry with backoff"
    )]
    Overloaded { wait: Duration },
    /// The request was refused at once, because the queue is so long that callers drop their requests unanswered.
    #[error(
        "the request would take about {predicted:.1?}, and callers are hanging up after about {patience:.1?}; retry with backoff"
    )]
    CallersHangUp { predicted: Duration, patience: Duration },
    #[error("{limit} ran out after {waited:.1?}; allow more time or send less traffic")]
    Expired { waited: Duration, limit: TimeLimit },
    #[error("the queue is shutting down")]
    Closed,
    /// The batch function failed on this request's rows alone.
    #[error("{0}")]
    Function(Arc<dyn std::error::Error + Send + Sync>),
    /// The request's batch failed, and the pool has used up its time budget for retrying failed batches.
    #[error(
        "the request's batch failed, and was not run again because many batches fail; retry with backoff"
    )]
    TooManyRetries,
    #[error("the batch function panicked: {message}")]
    Panicked { message: String },
    #[error("output {output} has shape {shape:?}, so it cannot be cut into the batch's {rows} rows")]
    OutputRows { output: usize, shape: Vec<usize>, rows: usize },
    #[error(
        "output {output} has shape {shape:?}, so it cannot be trimmed from the batch's length of {length}"
    )]
    OutputLength { output: usize, shape: Vec<usize>, length: usize },
    #[error("the request was split, and the outputs of its pieces cannot be joined: {reason}")]
    PiecesDiffer { reason: String },
}

impl Error {
    /// Whether the request was refused because there is too much work, so that a later try may succeed.
    pub fn is_overload(&self) -> bool {
        matches!(
            self,
            Self::QueueFull { .. }
                | Self::WouldBeLate { .. }
                | Self::Overloaded { .. }
                | Self::CallersHangUp { .. }
        )
    }
}

/// What a batch function returns when its device has no memory for a batch. The batch is halved until it fits, and
/// the queue's batches are no larger for the next 5 to 60 s, unless a single row did not fit.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutOfMemory(pub BoxError);

/// Runs code that the library's user wrote, and turns a panic into an error.
pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::Panicked { message: message.unwrap_or("no message").to_owned() })
    })
}

/// Which limit on a request's time applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeLimit {
    Deadline,
    RequestTimeout,
    LatencyTarget,
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deadline => "the caller's deadline",
            Self::RequestTimeout => "`request_timeout`",
            Self::LatencyTarget => "`latency_target`",
        })
    }
}

/// Why a pool or a queue could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("the pool `{shared_name}` already has a queue `{batching_queue}`; share it or use another name")]
    QueueExists { shared_name: String, batching_queue: String },
    #[error("the pool `{shared_name}` is closed")]
    Closed { shared_name: String },
    #[error("a worker thread could not start: {0}; lower `num_batch_threads`")]
    Spawn(io::Error),
    #[error("the batch function could not be made: {0}")]
    Factory(BoxError),
}
