//! Prometheus metrics. Labels are resolved once per model, so a request pays only for atomic additions, and a
//! caller's text can never become a label.

mod removal;

use std::time::Duration;

use jitney_batcher::{Backlog, BatchReport, Pool, Reason};
use prometheus::{
    Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec,
    IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::{Collector, Metric},
};

use crate::base::outcome::{BatchInfo, OUTCOMES, Outcome, PROTOCOLS, Protocol};

const MODEL: &[&str] = &["model", "version"];
pub const SECONDS: &[f64] = &[
    0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
    10.0, 30.0,
];
const ROWS: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0];
const LOAD_OUTCOMES: [&str; 2] = ["ok", "failed"];

/// It is empty in a series about a whole model.
fn version_label(version: Option<i64>) -> String {
    version.map_or(String::new(), |version| version.to_string())
}

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    in_flight: IntGaugeVec,
    request_duration: HistogramVec,
    queue_duration: HistogramVec,
    compute_duration: HistogramVec,
    batch_rows: HistogramVec,
    batches: IntCounterVec,
    padding_rows: IntCounterVec,
    split_requests: IntCounterVec,
    isolation_runs: IntCounterVec,
    queued_rows: IntGaugeVec,
    queued_work: GaugeVec,
    worker_busy: CounterVec,
    workers: IntGaugeVec,
    model_ready: IntGaugeVec,
    model_loads: IntCounterVec,
    model_crashes: IntCounterVec,
    pub request_memory: IntGauge,
    pub model_memory: IntGauge,
    pub model_cpu: Counter,
    pub saturation: Gauge,
    build_info: IntGaugeVec,
}

pub struct ModelMetrics {
    requests: [[IntCounter; OUTCOMES.len()]; PROTOCOLS.len()],
    pub in_flight: IntGauge,
    request_duration: Histogram,
    queue_duration: Histogram,
    compute_duration: Histogram,
    queued_rows: IntGauge,
    queued_work: Gauge,
    pub ready: IntGauge,
    pub crashes: IntCounter,
}

pub struct BatchMetrics {
    rows: Histogram,
    batches: Vec<(Reason, IntCounter)>,
    padding_rows: IntCounter,
    split_requests: IntCounter,
    isolation_runs: IntCounter,
    worker_busy: Counter,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("the metric's name and labels are valid");
    registry.register(Box::new(collector.clone())).expect("each metric is declared once");
    collector
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        (registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self())))
            .expect("each metric is declared once");
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("jitney");
        let counter =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge =
            |name, help, labels: &[&str]| register(&registry, IntGaugeVec::new(opts(name, help), labels));
        let histogram = |name, help, buckets: &[f64]| {
            register(
                &registry,
                HistogramVec::new(HistogramOpts::from(opts(name, help)).buckets(buckets.into()), MODEL),
            )
        };
        let busy =
            opts("worker_busy_seconds_total", "Time that a pool's workers have spent running batches.");
        let work = opts("queued_work_seconds", "The worker time that the waiting rows are expected to take.");
        let model_cpu = opts("model_cpu_seconds_total", "The CPU time of the models' processes.");
        let saturation =
            opts("saturation_ratio", "The load, as a share of the most that the server could take.");
        Self {
            model_cpu: register(&registry, Counter::with_opts(model_cpu)),
            saturation: register(&registry, Gauge::with_opts(saturation)),
            requests: counter(
                "requests_total",
                "Inference requests.",
                &["model", "version", "protocol", "outcome"],
            ),
            in_flight: gauge("requests_in_flight", "Requests being read, queued, run or encoded.", MODEL),
            request_duration: histogram(
                "request_duration_seconds",
                "A successful request's time in the server.",
                SECONDS,
            ),
            queue_duration: histogram(
                "queue_duration_seconds",
                "A successful request's wait for a batch.",
                SECONDS,
            ),
            compute_duration: histogram(
                "compute_duration_seconds",
                "A successful request's time in batches.",
                SECONDS,
            ),
            batch_rows: histogram("batch_rows", "Callers' rows in each run, without padding.", ROWS),
            batches: counter(
                "batches_total",
                "Batches, by why they left the queue.",
                &["model", "version", "reason"],
            ),
            padding_rows: counter("padding_rows_total", "Rows added to reach an allowed batch size.", MODEL),
            split_requests: counter(
                "split_requests_total",
                "Requests that were split across batches.",
                MODEL,
            ),
            isolation_runs: counter(
                "isolation_runs_total",
                "Runs that retried part of a failed batch.",
                MODEL,
            ),
            queued_rows: gauge("queued_rows", "Rows waiting for a worker.", MODEL),
            queued_work: register(&registry, GaugeVec::new(work, MODEL)),
            worker_busy: register(&registry, CounterVec::new(busy, &["shared_name"])),
            workers: gauge("workers", "A pool's workers.", &["shared_name"]),
            model_ready: gauge("model_ready", "Whether a model takes requests.", MODEL),
            model_loads: counter("model_loads_total", "Loads of a model's versions.", &["model", "outcome"]),
            request_memory: gauge(
                "request_memory_bytes",
                "What requests and replies take of the memory budget.",
                &[],
            )
            .with_label_values::<&str>(&[]),
            model_crashes: counter(
                "model_crashes_total",
                "Processes of a model that crashed or were killed.",
                MODEL,
            ),
            model_memory: gauge(
                "model_memory_bytes",
                "What models' processes hold for their runs, apart from weights.",
                &[],
            )
            .with_label_values::<&str>(&[]),
            build_info: gauge("build_info", "Always 1, labelled with versions.", &["version", "onnxruntime"]),
            registry,
        }
    }

    pub fn describe_build(&self, runtime_version: &str) {
        self.build_info.with_label_values(&[env!("CARGO_PKG_VERSION"), runtime_version]).set(1);
    }

    pub fn for_model(&self, name: &str, version: i64) -> ModelMetrics {
        let labels @ [name, version] = [name, &version.to_string()];
        let requests = |protocol| {
            OUTCOMES.map(|outcome| self.requests.with_label_values(&[name, version, protocol, outcome]))
        };
        ModelMetrics {
            requests: PROTOCOLS.map(requests),
            in_flight: self.in_flight.with_label_values(&labels),
            request_duration: self.request_duration.with_label_values(&labels),
            queue_duration: self.queue_duration.with_label_values(&labels),
            compute_duration: self.compute_duration.with_label_values(&labels),
            queued_rows: self.queued_rows.with_label_values(&labels),
            queued_work: self.queued_work.with_label_values(&labels),
            ready: self.model_ready.with_label_values(&labels),
            crashes: self.model_crashes.with_label_values(&labels),
        }
    }

    pub fn for_queue(&self, model_name: &str, version: i64, pool: &Pool) -> BatchMetrics {
        self.workers.with_label_values(&[pool.shared_name()]).set(pool.num_batch_threads() as i64);
        let labels @ [name, version] = [model_name, &version.to_string()];
        let batches =
            |&reason: &Reason| (reason, self.batches.with_label_values(&[name, version, reason.name()]));
        BatchMetrics {
            rows: self.batch_rows.with_label_values(&labels),
            batches: Reason::ALL.iter().map(batches).collect(),
            padding_rows: self.padding_rows.with_label_values(&labels),
            split_requests: self.split_requests.with_label_values(&labels),
            isolation_runs: self.isolation_runs.with_label_values(&labels),
            worker_busy: self.worker_busy.with_label_values(&[pool.shared_name()]),
        }
    }

    pub fn show_unready(&self, name: &str, version: Option<i64>) {
        self.model_ready.with_label_values(&[name, &version_label(version)]).set(0);
    }

    pub fn count_load(&self, name: &str, is_ok: bool) {
        let [ok, failed] = LOAD_OUTCOMES.map(|outcome| self.model_loads.with_label_values(&[name, outcome]));
        if is_ok { ok } else { failed }.inc();
    }

    /// A request that reached no model has empty `model` and `version` labels.
    pub fn count_unrouted(&self, protocol: Protocol, outcome: Outcome) {
        self.requests
            .with_label_values(&["", "", PROTOCOLS[protocol as usize], OUTCOMES[outcome as usize]])
            .inc();
    }

    /// How many runs a queue has made, and their rows.
    pub fn runs(&self, name: &str, version: &str) -> (u64, f64) {
        let rows = self.batch_rows.with_label_values(&[name, version]);
        (rows.get_sample_count(), rows.get_sample_sum())
    }

    pub fn render(&self) -> String {
        let families = [self.registry.gather(), jitney_models::metric_families()];
        TextEncoder::new()
            .encode_to_string(&families.into_iter().flatten().collect::<Vec<_>>())
            .expect("gathered metrics are well formed")
    }
}

impl ModelMetrics {
    pub fn show(&self, backlog: Backlog) {
        self.queued_rows.set(backlog.rows as i64);
        self.queued_work.set(backlog.work.as_secs_f64());
    }

    /// The requests of each outcome, over all protocols.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        (0..)
            .zip(OUTCOMES)
            .map(|(at, name)| (name, self.requests.iter().map(|counts| counts[at].get()).sum()))
    }

    /// How many successes took no longer than each of [`SECONDS`], and how many there were.
    pub fn latencies(&self) -> (Vec<u64>, u64) {
        let metric = self.request_duration.metric();
        let histogram = metric.get_histogram();
        (
            histogram.get_bucket().iter().map(|it| it.cumulative_count()).collect(),
            histogram.get_sample_count(),
        )
    }

    /// Only successes are timed, since quick refusals would make an overloaded server look fast.
    pub fn record(&self, protocol: Protocol, result: Result<&BatchInfo, Outcome>, duration: Duration) {
        self.requests[protocol as usize][result.err().unwrap_or(Outcome::Ok) as usize].inc();
        if let Ok(BatchInfo { timing, .. }) = result {
            self.request_duration.observe(duration.as_secs_f64());
            self.queue_duration.observe(timing.queue.as_secs_f64());
            self.compute_duration.observe(timing.compute.as_secs_f64());
        }
    }
}

impl BatchMetrics {
    pub fn record(&self, report: &BatchReport) {
        self.rows.observe(report.rows as f64);
        let first_run = self.batches.iter().find(|(reason, _)| *reason == report.reason && !report.is_retry);
        first_run.map_or(&self.isolation_runs, |(_, batches)| batches).inc();
        self.padding_rows.inc_by(report.padding_rows as u64);
        self.split_requests.inc_by(report.split_requests as u64);
        self.worker_busy.inc_by(report.duration.as_secs_f64());
    }
}
