//! Decides whether work that needs several queues should begin.

use std::time::Duration;

use super::error::{Error, TimeLimit};

/// What a request can expect of one queue, or of several. The default is that of no queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outlook {
    /// It includes the safety margin.
    pub(crate) time: Duration,
    /// Whether some queue could not start the request at once.
    pub(crate) waits: bool,
}

impl Outlook {
    /// For a request that goes to the `next` queue after this one.
    pub fn then(self, next: Self) -> Self {
        Self { time: self.time.saturating_add(next.time), waits: self.waits || next.waits }
    }

    /// For a request that is in this queue and the `other` at once.
    pub fn beside(self, other: Self) -> Self {
        Self { time: self.time.max(other.time), waits: self.waits || other.waits }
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
