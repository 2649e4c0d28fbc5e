//! Counts and distributions whose memory does not depend on how much they have seen.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::{
    client::Outcome,
    results::{Counts, Percentiles, Slice},
};

const MAX_SLICES: usize = 128;
const FIRST_SLICE_WIDTH: Duration = Duration::from_micros(12_500);

/// Durations, to the microsecond and to a number of significant digits.
#[derive(Debug, Clone)]
pub struct Durations(Histogram<u64>);

impl Durations {
    pub fn new(digits: u8) -> Self {
        Self(Histogram::new(digits).expect("a histogram keeps up to five digits"))
    }

    pub fn add(&mut self, time: Duration) {
        // The histogram grows with the logarithm of its largest value, and a server's header can claim any.
        const MAX_MICROS: u128 = 1 << 42;
        self.0.record(time.as_micros().min(MAX_MICROS) as u64).expect("the histogram grows to fit");
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e6;
        (!self.0.is_empty()).then(|| Percentiles {
            min: self.0.min() as f64 / 1e6,
            mean: self.0.mean().round() / 1e6,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

/// Some requests' outcomes and latencies.
#[derive(Debug, Clone)]
pub struct Tally {
    pub counts: Counts,
    pub latency: Durations,
}

impl Tally {
    pub fn new(digits: u8) -> Self {
        Self { counts: Counts::default(), latency: Durations::new(digits) }
    }

    /// A timeout counts with the time that its caller waited, or a stall would improve the percentiles.
    /// A refusal or a failure has no latency, or shedding load would improve them.
    pub fn add(&mut self, outcome: Option<Outcome>, latency: Duration) {
        self.counts.add(outcome);
        if matches!(outcome, None | Some(Outcome::TimedOut)) {
            self.latency.add(latency);
        }
    }

    fn merge(mut self, other: &Self) -> Self {
        self.counts.merge(other.counts);
        self.latency.0.add(&other.latency.0).expect("the histogram grows to fit");
        self
    }
}

/// A tally for each interval of a run. When there are too many, neighbours merge and intervals double.
#[derive(Debug)]
pub struct Timeline {
    width: Duration,
    slices: Vec<Tally>,
}

impl Timeline {
    pub fn new() -> Self {
        Self { width: FIRST_SLICE_WIDTH, slices: Vec::new() }
    }

    pub fn at(&mut self, time: Duration) -> &mut Tally {
        while time >= self.width * MAX_SLICES as u32 {
            self.width *= 2;
            self.slices =
                self.slices.chunks(2).map(|pair| pair.iter().fold(Tally::new(2), Tally::merge)).collect();
        }
        let index = (time.as_nanos() / self.width.as_nanos()) as usize;
        if index >= self.slices.len() {
            self.slices.resize(index + 1, Tally::new(2));
        }
        &mut self.slices[index]
    }

    pub fn slices(&self) -> Vec<Slice> {
        let slice = |(index, tally): (u32, &Tally)| Slice {
            start_seconds: (self.width * index).as_secs_f64(),
            requests: tally.counts,
            latency_seconds: tally.latency.percentiles(),
        };
        (0..).zip(&self.slices).map(slice).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_stays_short_and_loses_nothing() {
        let mut timeline = Timeline::new();
        for second in 0..86_400 {
            let latency = Duration::from_millis(if second == 5000 { 900 } else { 1 });
            timeline.at(Duration::from_secs(second)).add(None, latency);
        }
        let slices = timeline.slices();
        assert!((MAX_SLICES / 2..=MAX_SLICES).contains(&slices.len()));
        assert_eq!(slices.iter().map(|slice| slice.requests.ok).sum::<u64>(), 86_400);
        let slow = slices.iter().position(|slice| slice.latency_seconds.unwrap().max > 0.8).unwrap();
        assert!((slices[slow].start_seconds..slices[slow + 1].start_seconds).contains(&5000.0));
    }
}
