//! When an open loop sends. The schedule depends on the seed alone, never on the server.

use std::time::Duration;

use fastrand::Rng;

use crate::results::{Arrivals, Load};

const BURST: u64 = 16;

/// One load, and how long it is sent.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    pub load: Load,
    pub warmup: Duration,
    pub duration: Duration,
}

/// The send times within `span`, in order, computed as they are needed.
///
/// There are exactly `rate × span` of them, rounded. A Poisson process with a given number of arrivals has
/// them at uniformly random times, so this draws those times in sorted order. Drawing the gaps instead would
/// make a short run's real rate stray from the one that it is reported under.
pub fn send_times(
    arrivals: Arrivals,
    rate: f64,
    span: Duration,
    mut rng: Rng,
) -> impl Iterator<Item = Duration> {
    let count = ((rate * span.as_secs_f64()).round() as u64).max(u64::from(!span.is_zero()));
    let group = if arrivals == Arrivals::Bursty { BURST } else { 1 };
    let last = span.saturating_sub(Duration::from_nanos(1));
    let mut position = 0.0;
    (0..count).map(move |index| {
        if arrivals == Arrivals::Uniform {
            position = index as f64 / count as f64;
        } else if index % group == 0 {
            // The earliest of n uniform times in what is left of the span.
            let groups_left = (count - index).div_ceil(group) as f64;
            position -= (1.0 - position) * ((1.0 - rng.f64()).ln() / groups_left).exp_m1();
        }
        span.mul_f64(position).min(last)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(arrivals: Arrivals, seed: u64) -> Vec<Duration> {
        send_times(arrivals, 1000.0, Duration::from_secs(100), Rng::with_seed(seed)).collect()
    }

    #[test]
    fn every_spacing_has_the_exact_rate_and_its_own_variance() {
        // The variance of the gaps over their squared mean. Bursts of n have 2n - 1.
        for (arrivals, expected) in
            [(Arrivals::Uniform, 0.0), (Arrivals::Poisson, 1.0), (Arrivals::Bursty, 31.0)]
        {
            let times = times(arrivals, 1);
            assert_eq!(times.len(), 100_000);
            assert!(times.is_sorted() && times[99_999] < Duration::from_secs(100));
            assert!((times[50_000].as_secs_f64() - 50.0).abs() < 2.0, "{arrivals:?} drifts");
            let gaps = times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e3);
            let variance = gaps.map(|gap| (gap - 1.0).powi(2)).sum::<f64>() / 1e5;
            assert!((variance - expected).abs() <= 0.06 * expected + 1e-6, "{arrivals:?}: {variance}");
        }
    }

    #[test]
    fn the_seed_decides_the_schedule() {
        assert!(times(Arrivals::Poisson, 1) == times(Arrivals::Poisson, 1));
        assert!(times(Arrivals::Poisson, 1) != times(Arrivals::Poisson, 2));
    }

    #[test]
    fn only_an_empty_span_sends_nothing() {
        let count = |span| send_times(Arrivals::Poisson, 0.01, span, Rng::with_seed(0)).count();
        assert_eq!([Duration::ZERO, Duration::from_secs(1)].map(count), [0, 1]);
    }
}
