//! The sentences and tables of a report, which the terminal and the page both show. All text is printable.

use crate::{
    base::text::{self, printable},
    results::{Capacity, Percentiles, Results, Run},
};

const ABSENT: &str = "-";

pub struct Table {
    pub title: &'static str,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
}

pub struct Column {
    pub heading: &'static str,
    pub is_number: bool,
}

impl Table {
    /// The columns in `words` hold text, and the others numbers.
    fn new(title: &'static str, headings: &[&'static str], words: &[usize], rows: Vec<Vec<String>>) -> Self {
        let column = |(index, &heading)| Column { heading, is_number: !words.contains(&index) };
        Self { title, columns: headings.iter().enumerate().map(column).collect(), rows }
    }
}

/// How the test was run.
pub fn method(results: &Results) -> String {
    let longest = results.runs.iter().map(|run| run.duration_seconds).fold(0.0, f64::max);
    let warmup = match results.warmup_seconds {
        0.0 => "no warm-up".into(),
        seconds => format!("{} of warm-up", text::round_time(seconds)),
    };
    let sent = results.runs.iter().map(|run| run.requests.sent).fold(0, u64::saturating_add);
    format!(
        "{}; {} {} measured, picked at random from a set of {}; {} per level after {warmup}{}",
        results.protocol.title(),
        text::count(sent),
        if sent == 1 { "request" } else { "requests" },
        printable(&results.inputs),
        text::round_time(longest),
        if results.verified { "; every reply verified" } else { "" },
    )
}

/// How the test ended, with a line for each reason.
pub fn verdict(results: &Results) -> Vec<String> {
    let Some(verdict) = &results.verdict else {
        return vec!["No verdict: an older release made these results".into()];
    };
    // Errors fail no test that sets no limit on them, and a bare "Passed" would hide that. A sweep causes them.
    let has_errors = results.capacity.is_none() && results.runs.iter().any(|run| run.error_rate > 0.0);
    let passed = if has_errors { "Passed, with errors (--max-error-rate limits them)" } else { "Passed" };
    let passed = verdict.passed.then(|| passed.into());
    let interrupted = results.interrupted.then(|| "Not passed: the test was interrupted".into());
    let violations = verdict.violations.iter().map(|it| format!("Not passed: {}", printable(it)));
    passed.into_iter().chain(interrupted).chain(violations).collect()
}

/// The tables that have something in them.
pub fn tables(results: &Results) -> Vec<Table> {
    let runs = &results.runs[..];
    [levels(runs), server(runs), models(runs), errors(runs)]
        .into_iter()
        .filter(|it| !it.rows.is_empty())
        .collect()
}

pub fn capacity(capacity: &Capacity) -> String {
    let target = format!(
        "p99 within {} and at most {} errors",
        text::round_time(capacity.latency_target_seconds),
        text::percent(capacity.max_error_rate)
    );
    match (capacity.rate.map(text::round_number), capacity.failing_rate.map(text::round_number)) {
        (Some(rate), Some(failing)) => {
            format!("Capacity: {rate} requests/s with {target}; {failing}/s is too much")
        }
        (Some(rate), None) => {
            format!("Capacity: at least {rate} requests/s with {target}; no higher rate was tried")
        }
        (None, Some(failing)) => format!("Capacity: no rate down to {failing}/s was sustained with {target}"),
        (None, None) => "Capacity: not found, since no rate was tried".into(),
    }
}

pub fn warnings(results: &Results) -> Vec<String> {
    let interrupted =
        results.interrupted.then(|| "the test was interrupted; these are the results so far".into());
    let of_run = |run: &Run| -> Vec<_> {
        run.warnings.iter().map(|warning| format!("at {}, {}", run.load, printable(warning))).collect()
    };
    (interrupted.into_iter())
        .chain(results.warnings.iter().map(printable))
        .chain(results.runs.iter().flat_map(of_run))
        .collect()
}

fn levels(runs: &[Run]) -> Table {
    let row = |run: &Run| {
        let rates = [run.offered_per_second, run.goodput_per_second, run.rows_per_second].map(text::number);
        let latency = times(run.latency_seconds, |it| [it.p50, it.p90, it.p99, it.p999, it.max]);
        [&[run.load.to_string()][..], &rates, &latency, &[text::percent(run.error_rate)]].concat()
    };
    let headings =
        ["Load", "Offered/s", "Goodput/s", "Rows/s", "p50", "p90", "p99", "p99.9", "Max", "Errors"];
    Table::new("Throughput and latency", &headings, &[0], runs.iter().map(row).collect())
}

fn server(runs: &[Run]) -> Table {
    let row = |run: &Run| {
        let batches = run.batch_size.as_ref();
        let sizes = [
            batches.map(|batches| text::number(batches.mean)),
            batches.and_then(|batches| batches.counts.last()).map(|largest| text::count(largest.rows)),
        ];
        let [queue, compute] =
            [run.queue_seconds, run.compute_seconds].map(|it| times(it, |it| [it.p50, it.p99]));
        [
            [run.load.to_string()].into(),
            sizes.map(|size| size.unwrap_or(ABSENT.into())).to_vec(),
            queue.into(),
            compute.into(),
        ]
        .concat()
    };
    let reported = runs.iter().filter(|run| run.batch_size.is_some() || run.queue_seconds.is_some());
    let headings = ["Load", "Mean batch", "Largest", "Queue p50", "Queue p99", "Compute p50", "Compute p99"];
    Table::new("Inside the server, from its reply headers", &headings, &[0], reported.map(row).collect())
}

fn models(runs: &[Run]) -> Table {
    let mixed = runs.iter().filter(|run| run.models.len() > 1);
    let rows = mixed.flat_map(|run| {
        run.models.iter().map(|model| {
            let [p50, p99] = times(model.latency_seconds, |it| [it.p50, it.p99]);
            let [sent, errors] = [model.requests.sent, model.requests.errors()].map(text::count);
            vec![run.load.to_string(), printable(&model.name), sent, errors, p50, p99]
        })
    });
    Table::new("By model", &["Load", "Model", "Sent", "Errors", "p50", "p99"], &[0, 1], rows.collect())
}

fn errors(runs: &[Run]) -> Table {
    let rows = runs.iter().flat_map(|run| {
        run.errors.iter().map(|error| {
            let (cause, message) = (printable(&error.cause), printable(&error.first_message));
            vec![run.load.to_string(), text::count(error.count), error.outcome.to_string(), cause, message]
        })
    });
    let headings = ["Load", "Count", "Outcome", "Cause", "First message"];
    Table::new("Refusals and failures", &headings, &[0, 2, 3, 4], rows.collect())
}

fn times<const N: usize>(
    percentiles: Option<Percentiles>,
    choose: fn(Percentiles) -> [f64; N],
) -> [String; N] {
    percentiles.map_or_else(|| [ABSENT; N].map(Into::into), |percentiles| choose(percentiles).map(text::time))
}
