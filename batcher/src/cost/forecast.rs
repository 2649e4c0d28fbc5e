//! How long runs take now: the curve from load, corrected by every live run.
//!
//! Live runs only scale the curve. Under steady load they all have one size, so they say nothing of its shape.

use std::time::Duration;

use crate::{CostCurve, cost::duration};

/// How much of the past each run keeps, so that about the last 20 count.
const MEMORY: f64 = 0.95;
/// A run counts as at most this many times its forecast, so that one stall does not turn callers away.
const LARGEST_SURPRISE: f64 = 8.0;
/// A correction and the slowdown could drift apart for ever with the same product. Each run raises its correction to
/// this power, which leaves the slowdown with all that the lengths have in common.
const ANCHOR: f64 = 0.999;
/// One for each power of two.
const LENGTH_CLASSES: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub rows: f64,
    pub length: usize,
    pub uses_idle_cores: bool,
}

pub(super) struct Forecast {
    curve: CostCurve,
    /// Fading sums of the seconds that runs took and that the curve gave them. Their ratio follows the machine.
    taken: f64,
    expected: f64,
    slowdown: f64,
    /// What the curve misses, such as attention's growth with the square of the length.
    by_length: [f64; LENGTH_CLASSES],
    on_idle_cores: f64,
}

impl Forecast {
    /// With no curve, every row costs the same, and that is nothing until one has run.
    pub fn new(curve: Option<CostCurve>) -> Self {
        let slowdown = if curve.is_some() { 1.0 } else { 0.0 };
        let curve = curve.unwrap_or(CostCurve::new(0.0, 1.0, 0.0));
        let prior = slowdown * curve.seconds(1.0, 1.0) / (1.0 - MEMORY);
        let by_length = [1.0; LENGTH_CLASSES];
        Self { curve, taken: prior, expected: prior, slowdown, by_length, on_idle_cores: 1.0 }
    }

    pub fn seconds(&self, run: Run) -> f64 {
        self.slowdown * self.on_the_curve(run)
    }

    pub fn time(&self, run: Run) -> Duration {
        duration(self.seconds(run))
    }

    /// The seconds that are saved when two runs become one.
    pub fn fixed_cost(&self) -> f64 {
        self.slowdown * self.curve.fixed
    }

    pub fn observe(&mut self, run: Run, took: Duration) {
        let (forecast, mut took) = (self.seconds(run), took.as_secs_f64());
        if forecast > 0.0 {
            took = took.min(LARGEST_SURPRISE * forecast);
        }
        let surprise = if forecast > 0.0 { took / forecast } else { 1.0 };
        let corrected = |factor: f64| (factor * (MEMORY + (1.0 - MEMORY) * surprise)).clamp(0.01, 100.0);
        // Its speed must not be expected of the one-thread runs of a flood that follows.
        if run.uses_idle_cores {
            self.on_idle_cores = corrected(self.on_idle_cores);
            return;
        }
        self.taken = MEMORY * self.taken + took;
        self.expected = MEMORY * self.expected + self.on_the_curve(run);
        self.slowdown = self.taken / self.expected.max(f64::MIN_POSITIVE);
        let class = &mut self.by_length[length_class(run.length)];
        *class = corrected(class.powf(ANCHOR));
    }

    fn on_the_curve(&self, Run { rows, length, uses_idle_cores }: Run) -> f64 {
        let cores = if uses_idle_cores { self.on_idle_cores } else { 1.0 };
        self.curve.seconds(rows, length as f64) * self.by_length[length_class(length)] * cores
    }
}

fn length_class(length: usize) -> usize {
    (length.max(1).ilog2() as usize).min(LENGTH_CLASSES - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(rows: f64, length: usize) -> Run {
        Run { rows, length, uses_idle_cores: false }
    }

    #[track_caller]
    fn assert_near(found: f64, expected: f64) {
        assert!((0.9..1.1).contains(&(found / expected)), "{found} is not near {expected}");
    }

    #[test]
    fn it_follows_the_machine_and_shrugs_off_a_stall() {
        let mut forecast = Forecast::new(Some(CostCurve::new(0.002, 0.001, 0.0)));
        (0..100).for_each(|_| forecast.observe(run(8.0, 0), Duration::from_millis(20)));
        assert_near(forecast.seconds(run(2.0, 0)), 0.008);
        forecast.observe(run(8.0, 0), Duration::from_secs(7));
        assert!(forecast.seconds(run(8.0, 0)) < 0.04);
    }

    #[test]
    fn it_learns_what_the_curve_misses_about_lengths() {
        let truth = |length: usize| 1e-4 * length as f64 * (1.0 + length as f64 / 256.0);
        let mut forecast = Forecast::new(Some(CostCurve::new(0.0, 0.0, 1e-4)));
        for length in [8, 512].into_iter().cycle().take(400) {
            forecast.observe(run(1.0, length), duration(truth(length)));
        }
        for length in [8, 512] {
            assert_near(forecast.seconds(run(1.0, length)), truth(length));
        }
    }

    #[test]
    fn many_runs_of_one_length_leave_the_others_and_the_fixed_cost_true() {
        let (curve, mut random) = (CostCurve::new(2e-3, 0.0, 1e-4), fastrand::Rng::with_seed(1));
        let mut forecast = Forecast::new(Some(curve.clone()));
        for _ in 0..200_000 {
            let slowdown = 1.0 + 2.0 * random.f64();
            forecast.observe(run(4.0, 32), curve.run_time(4, 32).mul_f64(slowdown));
        }
        (0..100).for_each(|_| forecast.observe(run(4.0, 32), 2 * curve.run_time(4, 32)));
        assert_near(forecast.fixed_cost(), 2.0 * curve.fixed);
        assert_near(forecast.seconds(run(1.0, 512)), 2.0 * curve.seconds(1.0, 512.0));
    }

    #[test]
    fn runs_on_idle_cores_promise_nothing_about_the_others() {
        let mut forecast = Forecast::new(Some(CostCurve::new(0.0, 0.008, 0.0)));
        let wide = Run { uses_idle_cores: true, ..run(1.0, 0) };
        (0..10_000).for_each(|_| forecast.observe(wide, Duration::from_millis(2)));
        assert_near(forecast.seconds(wide), 0.002);
        assert_near(forecast.seconds(run(1.0, 0)), 0.008);
    }

    #[test]
    fn with_no_curve_the_first_run_sets_the_scale() {
        let mut forecast = Forecast::new(None);
        assert_eq!(forecast.seconds(run(4.0, 0)), 0.0);
        forecast.observe(run(2.0, 0), Duration::from_millis(10));
        assert_near(forecast.seconds(run(4.0, 0)), 0.02);
    }
}
