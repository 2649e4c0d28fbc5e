//! The time that rewriting may take.

use std::time::{Duration, Instant};

use super::report::Reason;

const OUT_OF_TIME: &str = "trying it would have made the load too slow";

#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    pub deadline: Instant,
}

impl Budget {
    /// The first half of the time that is left.
    pub fn half(self) -> Self {
        let now = Instant::now();
        Self { deadline: now + self.deadline.saturating_duration_since(now) / 2 }
    }

    pub fn allows(self, step: Duration) -> bool {
        Instant::now() + step <= self.deadline
    }

    /// Fails unless a step of this length would end in time.
    pub fn check(self, step: Duration) -> Result<(), Reason> {
        if self.allows(step) { Ok(()) } else { Err(OUT_OF_TIME.into()) }
    }
}

pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}
