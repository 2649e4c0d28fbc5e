//! The minimum rate of a transfer, for requests and replies alike. Time arrives as an argument.

use std::time::{Duration, Instant};

const LEAST_BYTES_PER_SECOND: f64 = 256.0;
/// In each period, a transfer must also move one part in this many of the memory that it holds.
const PARTS: usize = 64;

/// Says when a transfer has been too slow for a whole period.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    period: Duration,
    since: Instant,
    moved: usize,
}

impl Pace {
    pub fn new(now: Instant, period: Duration) -> Self {
        Self { period, since: now, moved: 0 }
    }

    /// Counts `bytes` more of a transfer that holds `held`. Returns whether that was enough to start a new period.
    pub fn record(&mut self, now: Instant, bytes: usize, held: usize) -> bool {
        let least = (LEAST_BYTES_PER_SECOND * self.period.as_secs_f64()) as usize;
        self.moved = self.moved.saturating_add(bytes);
        let is_enough = self.moved >= least.max(held / PARTS).max(1);
        if is_enough {
            *self = Self::new(now, self.period);
        }
        is_enough
    }

    /// When the transfer will be too slow, unless enough more of it moves.
    pub fn deadline(&self) -> Instant {
        self.since + self.period
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_must_move_a_fixed_amount_and_a_share_of_what_it_holds() {
        // Bytes in each second, bytes held, and the second in which it is too slow.
        let cases = [
            (0, 0, Some(30)),
            (255, 0, Some(30)),
            (256, 0, None),
            (34_000, 64 << 20, Some(30)),
            (35_000, 64 << 20, None),
        ];
        for (rate, held, expected) in cases {
            let start = Instant::now();
            let mut pace = Pace::new(start, Duration::from_secs(30));
            let found = (1..300).find(|&second| {
                let now = start + Duration::from_secs(second);
                pace.record(now, rate, held);
                now >= pace.deadline()
            });
            assert_eq!(found, expected, "{rate} bytes a second, holding {held}");
        }
    }
}
