//! The Prometheus metrics that Triton models make for themselves.
//!
//! As in Triton, models that use the same name and labels share one series. It lasts while any of them is loaded.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{Counter, Gauge, Histogram, HistogramOpts, Opts, core::Collector, proto::MetricFamily};
use serde::Deserialize;

const MOST_SERIES_OF_A_MODEL: usize = 1000;
const MOST_BUCKETS: usize = 100;
const SERVERS_PREFIXES: [&str; 2] = ["jitney_", "process_"];

/// A series's name and labels.
type Key = (String, BTreeMap<String, String>);

static ALL: Mutex<BTreeMap<Key, Weak<Series>>> = Mutex::new(BTreeMap::new());

/// One model's series.
#[derive(Default)]
pub(crate) struct Metrics(BTreeMap<Key, Arc<Series>>);

#[derive(Deserialize)]
pub(crate) struct Description {
    name: String,
    description: String,
    kind: Kind,
    labels: BTreeMap<String, String>,
    buckets: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Deserialize)]
pub(crate) enum Change {
    Add(f64),
    Set(f64),
    Observe(f64),
}

enum Series {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

/// Every loaded model's metrics.
pub fn metric_families() -> Vec<MetricFamily> {
    let all: Vec<_> = ALL.lock().values().filter_map(Weak::upgrade).collect();
    let mut families: Vec<MetricFamily> = Vec::new();
    for mut family in all.iter().flat_map(|series| series.collect()) {
        match families.last_mut().filter(|last| last.name() == family.name()) {
            Some(last) => last.mut_metric().extend(family.take_metric()),
            None => families.push(family),
        }
    }
    families
}

impl Metrics {
    /// An error says why the series is left out. It is given when the model makes the series, not at each change.
    pub fn record(&mut self, description: Description, change: Option<Change>) -> Result<(), String> {
        let key = (description.name.clone(), description.labels.clone());
        match (self.0.get(&key), change) {
            (Some(series), Some(change)) => series.apply(change),
            (None, None) => {
                let series = self.find_or_make(&key, description);
                let series =
                    series.map_err(|problem| format!("metric `{}` is left out: {problem}", key.0))?;
                self.0.insert(key, series);
            }
            _ => {}
        }
        Ok(())
    }

    fn find_or_make(&self, key: &Key, description: Description) -> Result<Arc<Series>, String> {
        if self.0.len() >= MOST_SERIES_OF_A_MODEL || description.buckets.len() > MOST_BUCKETS {
            return Err(format!(
                "a model may have {MOST_SERIES_OF_A_MODEL} series, of {MOST_BUCKETS} buckets"
            ));
        } else if SERVERS_PREFIXES.iter().any(|prefix| key.0.starts_with(prefix)) {
            return Err("its prefix is the server's own".into());
        }
        let mut all = ALL.lock();
        all.retain(|_, series| series.strong_count() > 0);
        let mut family = all.iter().filter(|(other, _)| other.0 == key.0).filter_map(|(_, it)| it.upgrade());
        if family.any(|series| series.kind() != description.kind) {
            return Err("a metric of another kind has its name".into());
        } else if let Some(series) = all.get(key).and_then(Weak::upgrade) {
            return Ok(series);
        }
        let series = Arc::new(Series::new(description).map_err(|error| error.to_string())?);
        all.insert(key.clone(), Arc::downgrade(&series));
        Ok(series)
    }
}

impl Series {
    fn new(
        Description { name, description, kind, labels, buckets }: Description,
    ) -> prometheus::Result<Self> {
        let help = if description.is_empty() { name.clone() } else { description };
        let options = Opts::new(name, help).const_labels(labels.into_iter().collect());
        match kind {
            Kind::Counter => Counter::with_opts(options).map(Self::Counter),
            Kind::Gauge => Gauge::with_opts(options).map(Self::Gauge),
            Kind::Histogram => {
                Histogram::with_opts(HistogramOpts::from(options).buckets(buckets)).map(Self::Histogram)
            }
        }
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Counter(_) => Kind::Counter,
            Self::Gauge(_) => Kind::Gauge,
            Self::Histogram(_) => Kind::Histogram,
        }
    }

    /// The worker has already refused a change that does not suit the kind.
    fn apply(&self, change: Change) {
        match (self, change) {
            (Self::Counter(counter), Change::Add(value @ 0.0..)) => counter.inc_by(value),
            (Self::Gauge(gauge), Change::Add(value)) => gauge.add(value),
            (Self::Gauge(gauge), Change::Set(value)) => gauge.set(value),
            (Self::Histogram(histogram), Change::Observe(value)) => histogram.observe(value),
            _ => {}
        }
    }

    fn collect(&self) -> Vec<MetricFamily> {
        match self {
            Self::Counter(counter) => counter.collect(),
            Self::Gauge(gauge) => gauge.collect(),
            Self::Histogram(histogram) => histogram.collect(),
        }
    }
}
