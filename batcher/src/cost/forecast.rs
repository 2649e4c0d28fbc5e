//! How long runs take now: the curve from load, corrected by every live run.
//!
//! Live runs only scale the curve. Under steady load they all have one size, so they say nothing of its shape.

use std::time::Duration;

use super::CostCurve;
use crate::types::Heuristic;

/// The weight of the past in the moving averages. About the last 10 runs count.
const DECAY: f64 = 0.9;
/// A run counts as at most this many times its forecast, so that one stall does not cause refusals.
const MAX_OVERRUN: f64 = 8.0;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub rows: f64,
    pub length: usize,
    pub uses_idle_cores: bool,
}

impl Run {
    pub fn new(rows: f64, length: usize) -> Self {
        Self { rows, length, uses_idle_cores: false }
    }
}

pub(crate) struct Forecast {
    curve: CostCurve,
    /// Decaying sums of the seconds that runs took, and of those that the curve expected. `slowdown` is their ratio.
    taken: f64,
    expected: f64,
    slowdown: f64,
    /// The time of a run on idle cores, relative to the same run on one thread.
    on_idle_cores: f64,
}

impl Forecast {
    /// Without a curve, every row is taken to cost the same. That cost is zero until the first run.
    pub fn new(curve: Option<CostCurve>) -> Self {
        let slowdown = if curve.is_some() { 1.0 } else { 0.0 };
        let curve = curve.unwrap_or(CostCurve::new(0.0, 1.0, 0.0));
        let prior = slowdown * curve.seconds(1.0, 1.0) / (1.0 - DECAY);
        Self { curve, taken: prior, expected: prior, slowdown, on_idle_cores: 1.0 }
    }

    pub fn seconds(&self, run: Run) -> f64 {
        self.slowdown * self.on_the_curve(run)
    }

    /// The seconds that are saved when two runs become one.
    pub fn fixed_cost(&self) -> f64 {
        self.slowdown * self.curve.fixed
    }

    pub fn observe(&mut self, run: Run, took: Duration) {
        let (forecast, mut took) = (self.seconds(run), took.as_secs_f64());
        if forecast > 0.0 && !Heuristic::LiveForecast.is_on() {
            return;
        } else if forecast > 0.0 && Heuristic::StallCap.is_on() {
            took = took.min(MAX_OVERRUN * forecast);
        }
        // Runs on idle cores are averaged apart, or a flood that follows would be expected to run as fast.
        if !run.uses_idle_cores {
            self.taken = DECAY * self.taken + took;
            self.expected = DECAY * self.expected + self.on_the_curve(run);
            self.slowdown = self.taken / self.expected.max(f64::MIN_POSITIVE);
        } else if forecast > 0.0 && Heuristic::IdleCoresForecast.is_on() {
            let correction = DECAY + (1.0 - DECAY) * took / forecast;
            self.on_idle_cores = (self.on_idle_cores * correction).clamp(0.01, 100.0);
        }
    }

    fn on_the_curve(&self, Run { rows, length, uses_idle_cores }: Run) -> f64 {
        self.curve.seconds(rows, length as f64) * if uses_idle_cores { self.on_idle_cores } else { 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: f64, expected: f64) {
        assert!((0.9..1.1).contains(&(found / expected)), "{found} is not near {expected}");
    }

    #[test]
    fn it_follows_the_machine_and_limits_the_effect_of_a_stall() {
        let mut forecast = Forecast::new(Some(CostCurve::new(0.002, 0.001, 0.0)));
        (0..100).for_each(|_| forecast.observe(Run::new(8.0, 0), Duration::from_millis(20)));
        assert_near(forecast.seconds(Run::new(2.0, 0)), 0.008);
        forecast.observe(Run::new(8.0, 0), Duration::from_secs(7));
        assert!(forecast.seconds(Run::new(8.0, 0)) < 0.04);
    }

    #[test]
    fn runs_on_idle_cores_promise_nothing_about_the_others() {
        let mut forecast = Forecast::new(Some(CostCurve::new(0.0, 0.008, 0.0)));
        let wide = Run { uses_idle_cores: true, ..Run::new(1.0, 0) };
        (0..10_000).for_each(|_| forecast.observe(wide, Duration::from_millis(2)));
        assert_near(forecast.seconds(wide), 0.002);
        assert_near(forecast.seconds(Run::new(1.0, 0)), 0.008);
    }

    #[test]
    fn with_no_curve_the_first_run_sets_the_scale() {
        let mut forecast = Forecast::new(None);
        assert_eq!(forecast.seconds(Run::new(4.0, 0)), 0.0);
        forecast.observe(Run::new(2.0, 0), Duration::from_millis(10));
        assert_near(forecast.seconds(Run::new(4.0, 0)), 0.02);
    }
}
