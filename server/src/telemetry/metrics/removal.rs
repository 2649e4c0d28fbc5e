//! Removes the series of retired versions, models and pools, so that reloads do not make the metrics grow.

use jitney_batcher::Reason;
use prometheus::core::{MetricVec, MetricVecBuilder};

use super::{LOAD_OUTCOMES, Metrics, version_label};
use crate::base::outcome::{OUTCOMES, PROTOCOLS};

/// A version that never served has only some of its series.
fn remove(metric: &MetricVec<impl MetricVecBuilder>, labels: &[&str]) {
    let _ = metric.remove_label_values(labels);
}

impl Metrics {
    pub fn remove_version(&self, name: &str, version: Option<i64>) {
        let labels @ [name, version] = [name, &version_label(version)];
        for protocol in PROTOCOLS {
            OUTCOMES.iter().for_each(|outcome| remove(&self.requests, &[name, version, protocol, outcome]));
        }
        Reason::ALL.iter().for_each(|reason| remove(&self.batches, &[name, version, reason.name()]));
        for histogram in
            [&self.request_duration, &self.queue_duration, &self.compute_duration, &self.batch_rows]
        {
            remove(histogram, &labels);
        }
        [&self.padding_rows, &self.split_requests, &self.isolation_runs, &self.model_crashes]
            .into_iter()
            .for_each(|it| remove(it, &labels));
        [&self.in_flight, &self.queued_rows, &self.model_ready]
            .into_iter()
            .for_each(|it| remove(it, &labels));
        remove(&self.queued_work, &labels);
    }

    pub fn remove_model(&self, name: &str) {
        LOAD_OUTCOMES.iter().for_each(|outcome| remove(&self.model_loads, &[name, outcome]));
    }

    pub fn remove_pool(&self, shared_name: &str) {
        remove(&self.workers, &[shared_name]);
        remove(&self.worker_busy, &[shared_name]);
    }
}
