//! Triton's statistics extension. `perf_analyzer` aborts if two counts disagree, so one lock covers them all.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jitney_batcher::BatchReport;
use jitney_protocol::pb::inference::{
    InferBatchStatistics, InferStatistics, ModelStatistics, StatisticDuration,
};
use parking_lot::Mutex;

use crate::base::outcome::BatchInfo;

#[derive(Default)]
pub struct Statistics(Mutex<Totals>);

#[derive(Default, Clone)]
struct Totals {
    last_batch: Option<SystemTime>,
    rows: u64,
    success: StatisticDuration,
    fail: StatisticDuration,
    queue: StatisticDuration,
    compute: StatisticDuration,
    /// By the rows in a batch. The queue's capacity bounds the number of keys.
    batches: BTreeMap<usize, StatisticDuration>,
}

fn add(total: &mut StatisticDuration, duration: Duration) {
    total.count += 1;
    total.ns = total.ns.wrapping_add(duration.as_nanos() as u64);
}

impl Statistics {
    /// A request with no `batch` failed.
    pub fn record_request(&self, batch: Option<&BatchInfo>, duration: Duration) {
        let totals = &mut *self.0.lock();
        let Some(batch) = batch else { return add(&mut totals.fail, duration) };
        totals.rows = totals.rows.wrapping_add(batch.rows as u64);
        add(&mut totals.success, duration);
        add(&mut totals.queue, batch.timing.queue);
        add(&mut totals.compute, batch.timing.compute);
        // A pipeline has no batches, so each request counts as one run, as in Triton.
        if batch.steps.is_some() {
            totals.last_batch = Some(SystemTime::now());
            add(totals.batches.entry(batch.rows).or_default(), batch.timing.compute);
        }
    }

    pub fn record_batch(&self, report: &BatchReport) {
        let now = SystemTime::now();
        let totals = &mut *self.0.lock();
        totals.last_batch = Some(now);
        add(totals.batches.entry(report.rows).or_default(), report.duration);
    }

    pub fn requests(&self) -> u64 {
        let totals = self.0.lock();
        totals.success.count + totals.fail.count
    }

    pub fn snapshot(&self, name: &str, version: &str) -> ModelStatistics {
        let totals = self.0.lock().clone();
        // Joining inputs is timed with the run, and cutting outputs copies nothing, so these two stages show no time.
        let no_time = |stage: StatisticDuration| Some(StatisticDuration { ns: 0, ..stage });
        let batch = |(&rows, &runs): (&usize, &StatisticDuration)| InferBatchStatistics {
            batch_size: rows as u64,
            compute_input: no_time(runs),
            compute_infer: Some(runs),
            compute_output: no_time(runs),
        };
        let since_epoch = totals.last_batch.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        ModelStatistics {
            name: name.into(),
            version: version.into(),
            last_inference: since_epoch.unwrap_or_default().as_millis() as u64,
            inference_count: totals.rows,
            execution_count: totals.batches.values().map(|runs| runs.count).sum(),
            inference_stats: Some(InferStatistics {
                success: Some(totals.success),
                fail: Some(totals.fail),
                queue: Some(totals.queue),
                compute_input: no_time(totals.compute),
                compute_infer: Some(totals.compute),
                compute_output: no_time(totals.compute),
                cache_hit: Some(StatisticDuration::default()),
                cache_miss: Some(StatisticDuration::default()),
            }),
            batch_stats: totals.batches.iter().map(batch).collect(),
        }
    }
}
