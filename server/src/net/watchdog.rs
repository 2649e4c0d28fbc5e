//! Decides when a connection has been in one state for too long. Time arrives as an argument.
//!
//! A request's body is not timed here but where it is read, since its caller gets an error.

use std::time::{Duration, Instant};

use crate::base::{activity::Reading, pace::Pace};

/// How long an idle connection has to close once it is asked to. An HTTP/2 client must answer a ping first.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub header: Duration,
    pub body: Duration,
    pub idle: Duration,
}

pub struct Watchdog {
    last: Reading,
    /// When the connection was first seen in its present state.
    since: Instant,
    /// Set while a reply waits for the client.
    pace: Option<Pace>,
    is_leaving: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    /// Close it in a way that loses no request.
    Close,
    /// End it at once, for this reason.
    Cut(&'static str),
}

impl Watchdog {
    pub fn new(now: Instant, reading: Reading) -> Self {
        Self { last: reading, since: now, pace: None, is_leaving: false }
    }

    pub fn check(&mut self, now: Instant, reading: Reading, timeouts: &Timeouts) -> Verdict {
        let last = std::mem::replace(&mut self.last, reading);
        if reading != last {
            self.since = now;
        }
        if reading.unsent > 0 {
            match &mut self.pace {
                Some(pace) => drop(pace.record(now, reading.sent.wrapping_sub(last.sent), reading.unsent)),
                None => self.pace = Some(Pace::new(now, timeouts.body)),
            }
            let is_late = self.pace.is_some_and(|pace| now >= pace.deadline());
            return if is_late { Verdict::Cut("it took its replies too slowly") } else { Verdict::Keep };
        }
        self.pace = None;

        let waited = now - self.since;
        if reading.unfinished.is_some() && waited >= timeouts.header {
            Verdict::Cut("its handshake or headers took longer than `header_timeout`")
        } else if self.idle_since(reading).is_none() {
            Verdict::Keep
        } else if self.is_leaving && waited >= TIME_TO_LEAVE.min(timeouts.header) {
            Verdict::Cut("it was idle, and did not close when asked")
        } else if !self.is_leaving && waited >= timeouts.idle {
            self.ask_to_leave(now);
            Verdict::Close
        } else {
            Verdict::Keep
        }
    }

    /// `None` unless the connection was idle at the last check, and `reading` shows that it has been ever since.
    pub fn idle_since(&self, reading: Reading) -> Option<Instant> {
        let is_idle = !reading.is_serving && reading.unfinished.is_none() && reading.unsent == 0;
        (is_idle && reading == self.last).then_some(self.since)
    }

    pub fn ask_to_leave(&mut self, now: Instant) {
        (self.is_leaving, self.since) = (true, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_that_waits_for_the_client_ends() {
        let [header, body, idle] = [10, 30, 100].map(Duration::from_secs);
        const IDLE: Reading =
            Reading { requests: 1, is_serving: false, unfinished: None, unsent: 0, sent: 0 };
        // The reading in each second, and the seconds in which it is asked to close and is cut off.
        type Case = (&'static str, fn(usize) -> Reading, Option<usize>, Option<usize>);
        let cases: [Case; 8] = [
            ("unfinished headers", |_| Reading { unfinished: Some(1), ..IDLE }, None, Some(10)),
            ("always other headers", |at| Reading { unfinished: Some(at as u64), ..IDLE }, None, None),
            ("idle", |_| IDLE, Some(100), Some(105)),
            ("requests between checks", |at| Reading { requests: at as u64 / 99, ..IDLE }, None, None),
            ("a slow model", |_| Reading { is_serving: true, ..IDLE }, None, None),
            ("a reply that is not read", |_| Reading { unsent: 9, ..IDLE }, None, Some(30)),
            ("a reply that trickles", |at| Reading { unsent: 9999, sent: at, ..IDLE }, None, Some(30)),
            ("a steady reply", |at| Reading { unsent: 9999, sent: at * 300, ..IDLE }, None, None),
        ];
        for (name, reading, closes, is_cut) in cases {
            let start = Instant::now();
            let mut watchdog = Watchdog::new(start, reading(0));
            let check = |at| {
                let now = start + Duration::from_secs(at as u64);
                watchdog.check(now, reading(at), &Timeouts { header, body, idle })
            };
            let verdicts: Vec<_> = (0..500).map(check).collect();
            assert_eq!(verdicts.iter().position(|it| *it == Verdict::Close), closes, "{name}");
            assert_eq!(verdicts.iter().position(|it| matches!(it, Verdict::Cut(_))), is_cut, "{name}");
        }
    }
}
