//! The spans of a call's time in a queue and in batches. The worker writes them, since a run can outlast its caller.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use jitney_batcher::{BatchReport, Tag};
use opentelemetry::KeyValue;

use super::span::Span;

/// A large request is split over many batches, and must not fill the exporter's queue by itself.
const MOST_RUNS: usize = 32;

/// A sampled call that has been given to a queue. It travels with the call's rows as their tag.
pub struct Waiting {
    caller: Span,
    since: Instant,
    runs: AtomicUsize,
    given_up: OnceLock<Instant>,
}

impl Waiting {
    pub fn new(caller: Span) -> Arc<Self> {
        Arc::new(Self { caller, since: Instant::now(), runs: AtomicUsize::new(0), given_up: OnceLock::new() })
    }

    /// The caller has hung up, or its time has run out.
    pub fn give_up(&self, now: Instant) {
        self.given_up.get_or_init(|| now);
    }

    fn record_wait(&self, ended: Instant) {
        if let Some(queue) = self.caller.child("queue", self.since) {
            queue.end(ended);
        }
    }

    /// Returns whether this run is to be shown.
    fn begin_run(&self, started: Instant) -> bool {
        let earlier = self.runs.fetch_add(1, Ordering::Relaxed);
        if earlier == 0 {
            self.record_wait(started);
        }
        earlier < MOST_RUNS
    }
}

/// Only when its rows have left the queue is it known that they never ran.
impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(&ended) = self.given_up.get().filter(|_| self.runs.load(Ordering::Relaxed) == 0) {
            self.record_wait(ended);
        }
    }
}

/// Gives a batch with sampled callers a span that links to theirs, and each of them a `run` span that links back.
pub fn record_batch(model: &str, version: i64, report: &BatchReport) {
    let waiting = report.tags.iter().filter_map(Tag::downcast_ref::<Waiting>);
    let callers: Vec<_> = waiting.filter(|it| it.begin_run(report.started)).map(|it| &it.caller).collect();
    if callers.is_empty() {
        return;
    }
    let Some(batch) = Span::shared_by(format!("batch {model}"), report.started, &callers) else { return };
    let finish = |span: &Span| {
        span.set([
            KeyValue::new("jitney.batch_size", report.rows as i64),
            KeyValue::new("jitney.batch.padding_rows", report.padding_rows as i64),
            KeyValue::new("jitney.batch.reason", report.reason.name()),
            KeyValue::new("jitney.batch.is_retry", report.is_retry),
        ]);
        if report.has_failed {
            span.fail("the batch failed");
        }
        span.end(report.started + report.duration);
    };
    for run in callers.iter().filter_map(|caller| caller.child("run", report.started)) {
        run.link_to(&batch);
        finish(&run);
    }
    batch.set([KeyValue::new("jitney.model", model.to_owned()), KeyValue::new("jitney.version", version)]);
    finish(&batch);
}
