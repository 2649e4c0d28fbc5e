//! Whether the server passed, which decides the exit code.

use std::time::Duration;

use crate::{
    base::text,
    results::{Results, Verdict},
};

/// The test ran, and the server did not pass it. 1 is left for errors, and 2 for a wrong command line.
const NOT_PASSED: u8 = 3;
/// What a shell reports for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

pub fn verdict(results: &Results, max_p99: Option<Duration>, max_error_rate: Option<f64>) -> Verdict {
    let violations = violations(results, max_p99, max_error_rate);
    let exit_code = match (results.interrupted, violations.is_empty()) {
        (true, _) => INTERRUPTED,
        (false, false) => NOT_PASSED,
        (false, true) => 0,
    };
    Verdict { passed: exit_code == 0, exit_code, violations }
}

/// Why the server did not pass. A sweep overloads it on purpose, so there only capacity and wrong answers count.
fn violations(results: &Results, max_p99: Option<Duration>, max_error_rate: Option<f64>) -> Vec<String> {
    let mut violations = Vec::new();
    for run in &results.runs {
        let mut add = |problem: String| violations.push(format!("at {}, {problem}", run.load));
        if run.requests.wrong > 0 {
            add(format!("{} of the answers were wrong", text::count(run.requests.wrong)));
        }
        if results.capacity.is_some() || (results.interrupted && run.requests.sent == 0) {
            continue;
        }
        if run.requests.sent == 0 {
            add("every caller spent the measured time waiting on a request from the warm-up".into());
        } else if run.requests.ok == 0 {
            add("no request got a good answer".into());
        } else if let Some(limit) = max_error_rate.filter(|&limit| run.error_rate > limit) {
            let (found, limit) = (text::percent(run.error_rate), text::percent(limit));
            add(format!("the error rate is {found}, above --max-error-rate {limit}"));
        }
        if let (Some(latency), Some(limit)) = (run.latency_seconds, max_p99.map(|limit| limit.as_secs_f64()))
            && latency.p99 > limit
        {
            add(format!("p99 is {}, above --max-p99 {}", text::time(latency.p99), text::round_time(limit)));
        }
    }
    if !results.interrupted && results.capacity.is_some_and(|capacity| capacity.rate.is_none()) {
        violations.push("the sweep found no rate that the server sustains".into());
    }
    violations
}
