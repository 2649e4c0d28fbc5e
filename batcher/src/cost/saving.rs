//! How much of a run's time its rows would have saved in a full batch.

use std::time::Duration;

use super::duration;

/// Cold caches, wake-ups and busy cores can make a run take this many times what the curve says, and this much more.
const MOST_SLOWDOWN: f64 = 4.0;
const MOST_DELAY_SECONDS: f64 = 0.001;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Saving {
    share: f64,
    /// A run's time beyond this comes from its data, which the curve never saw and no batch would make cheaper.
    explained: Duration,
}

impl Saving {
    /// Takes the curve's seconds for a batch, and for the same rows as a part of a full one.
    pub fn new(seconds: f64, at_best: f64) -> Self {
        let explained = duration(MOST_SLOWDOWN * seconds + MOST_DELAY_SECONDS);
        Self { share: 1.0 - (at_best / seconds).min(1.0), explained }
    }

    pub fn of(self, took: Duration) -> Duration {
        duration(took.min(self.explained).as_secs_f64() * self.share).min(took)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_that_the_curve_explains_is_saved() {
        let saving = Saving::new(0.001, 0.000_25);
        for (took, saved) in [(1000, 750), (4000, 3000), (5000, 3750), (1_000_000, 3750)] {
            assert_eq!(saving.of(Duration::from_micros(took)), Duration::from_micros(saved), "{took}");
        }
    }
}
