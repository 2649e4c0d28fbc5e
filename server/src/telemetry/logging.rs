//! Where logs go, and how a flood of one kind of error is kept from drowning them.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 5;

pub fn start(as_json: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,jitney=info".into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(io::stderr);
    if as_json {
        logs.json().flatten_event(true).init()
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init()
    }
}

pub struct Throttle(Mutex<Window>);

struct Window {
    start: Option<Instant>,
    lines: usize,
    suppressed: usize,
}

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(Window { start: None, lines: 0, suppressed: 0 }))
    }

    /// If a line may be written, the number that were held back since the last.
    pub fn pass(&self, now: Instant) -> Option<usize> {
        let window = &mut *self.0.lock();
        if window.start.is_none_or(|start| now >= start + WINDOW) {
            (window.start, window.lines) = (Some(now), 0);
        }
        if window.lines == LINES_PER_WINDOW {
            window.suppressed += 1;
            return None;
        }
        window.lines += 1;
        Some(std::mem::take(&mut window.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_line_says_how_many_were_held_back() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        let passed =
            [0, 0, 1, 2, 3, 4, 9, 10, 10].map(|second| throttle.pass(start + Duration::from_secs(second)));
        assert_eq!(passed, [Some(0), Some(0), Some(0), Some(0), Some(0), None, None, Some(2), Some(0)]);
    }
}
