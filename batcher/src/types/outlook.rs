//! Decides whether work that needs several queues should begin.

use std::time::Duration;

use super::error::{Error, TimeLimit};

/// What a request can expect of one queue, or of several. The default is that of no queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outlook {
    /// It includes the safety margin.
    pub(crate) time: Duration,
    /// How much each further request ahead of it would add.
    pub(crate) per_request: Duration,
    /// Whether some queue could not start the request at once.
    pub(crate) waits: bool,
}

impl Outlook {
    /// For a request that goes to the `next` queue after this one.
    pub fn then(self, next: Self) -> Self {
        let (time, per_request) =
            (self.time.saturating_add(next.time), self.per_request.saturating_add(next.per_request));
        Self { time, per_request, waits: self.waits || next.waits }
    }

    /// For a request that is in this queue and the `other` at once.
    pub fn beside(self, other: Self) -> Self {
        let (time, per_request) = (self.time.max(other.time), self.per_request.max(other.per_request));
        Self { time, per_request, waits: self.waits || other.waits }
    }

    /// For a request that comes after this many others, which are still in earlier queues.
    pub fn behind(self, requests: usize) -> Self {
        let wait = self.per_request.saturating_mul(requests.try_into().unwrap_or(u32::MAX));
        Self { time: self.time.saturating_add(wait), ..self }
    }

    /// Fails if the request would take longer than is `allowed`. One that waits nowhere passes, so that a forecast
    /// which is too high cannot block the runs that would correct it.
    pub fn check(self, allowed: Duration) -> Result<(), Error> {
        if self.waits && self.time > allowed {
            return Err(Error::WouldBeLate { predicted: self.time, allowed, limit: TimeLimit::Deadline });
        }
        Ok(())
    }
}
