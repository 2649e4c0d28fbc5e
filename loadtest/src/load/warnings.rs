//! Reasons to doubt a level's numbers.

use crate::{
    base::text,
    results::{Load, Run},
};

/// A busy machine's scheduler delays a thread by about this much.
const HARMLESS_LAG_SECONDS: f64 = 0.002;
/// The share of p99 that may be the generator's own.
const HARMLESS_LAG_SHARE: f64 = 0.25;
const SATURATED: f64 = 0.9;
/// A closed loop's longest wait is a stall if it is this many times p99, and this share of the run.
const STALL_FACTOR: f64 = 10.0;
const STALL_SHARE: f64 = 0.05;

pub fn warnings(run: &Run) -> Vec<String> {
    let generator = &run.generator;
    let mut warnings = Vec::new();
    if let (Some(lag), Some(latency)) = (generator.send_lag_seconds, run.latency_seconds)
        && lag.p99 > HARMLESS_LAG_SECONDS.max(HARMLESS_LAG_SHARE * latency.p99)
    {
        warnings.push(format!(
            "the generator fell behind: 1% of requests left {} late or more, which counts as latency; \
             give it cores of its own",
            text::time(lag.p99)
        ));
    }
    if generator.utilization > SATURATED {
        warnings.push(format!(
            "the generator was busy {:.0}% of the time, so it may be the limit; raise --threads",
            generator.utilization * 100.0
        ));
    }
    if generator.waited_for_connection > 0 {
        warnings.push(format!(
            "{} requests waited for a free connection, which counts as latency; to send them on time, raise \
             --max-connections and `ulimit -n`",
            text::count(generator.waited_for_connection)
        ));
    }
    if let (Load::Closed { .. }, Some(latency)) = (run.load, run.latency_seconds)
        && latency.max > (STALL_FACTOR * latency.p99).max(STALL_SHARE * run.duration_seconds)
    {
        warnings.push(format!(
            "a request took {}; callers send nothing while they wait, so the percentiles hide such a stall; \
             --rate shows it",
            text::time(latency.max)
        ));
    }
    warnings
}
