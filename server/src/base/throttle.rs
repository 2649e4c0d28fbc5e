//! Keeps a flood of one kind of error from drowning the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 5;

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

    /// Returns `None` if this line must be dropped, and otherwise how many were dropped since the last one.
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
