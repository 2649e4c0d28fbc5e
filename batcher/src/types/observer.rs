use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant},
};

/// Receives a report of each run, for metrics and traces. Methods are called with no lock held.
pub trait Observer: Send + Sync + 'static {
    /// A batch has run. Its callers are answered next, so they never see stale metrics.
    fn batch_finished(&self, report: &BatchReport);
}

/// One run of a batch function.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchReport {
    /// Callers' rows, without padding.
    pub rows: usize,
    pub padding_rows: usize,
    /// Requests that were first split to fill this batch.
    pub split_requests: usize,
    pub reason: Reason,
    /// Whether this was part of a batch that failed, run again to find the requests at fault.
    pub is_retry: bool,
    /// How long the worker took to gather and run the batch.
    pub duration: Duration,
    pub started: Instant,
    /// Whether the run gave an error, or was stopped for taking too long.
    pub has_failed: bool,
    /// One for each of its requests that has a [tag](crate::Request::with_tag).
    pub tags: Vec<Tag>,
}

/// A caller's own value, such as a trace's span, by which an [`Observer`] can tell who was in a batch. A tag equals only
/// its own clones.
#[derive(Debug, Clone)]
pub struct Tag(Arc<dyn Any + Send + Sync>);

impl Tag {
    pub fn new(value: Arc<impl Any + Send + Sync>) -> Self {
        Self(value)
    }

    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

impl PartialEq for Tag {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Tag {}

/// Why a batch left its queue when it did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Enough rows were waiting to fill it.
    Full,
    /// Its oldest task had waited out the batch timeout, which may be zero.
    Timeout,
    /// The batch timeout is automatic, and more rows were not expected soon enough to be worth waiting for.
    NoGainFromWaiting,
    /// Its one request may not share a run.
    Alone,
    /// The queue was closed.
    Shutdown,
}

impl Reason {
    pub const ALL: &[Self] =
        &[Self::Full, Self::Timeout, Self::NoGainFromWaiting, Self::Alone, Self::Shutdown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Timeout => "timeout",
            Self::NoGainFromWaiting => "no_gain_from_waiting",
            Self::Alone => "alone",
            Self::Shutdown => "shutdown",
        }
    }
}
