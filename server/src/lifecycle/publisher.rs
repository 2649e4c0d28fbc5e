//! Publishes a new registry whenever the catalog changes, and gives each version its metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jitney_batcher::{BatchReport, Observer, Pool};
use jitney_config::{Membership, QueueConfig};
use jitney_models::{Catalog, CatalogObserver, LoadError, Model, State};
use jitney_protocol::oip::View;

use crate::{
    base::memory::Account,
    state::{app::App, registry::Registry, served::ServedModel},
    telemetry::{logging::printable, metrics::BatchMetrics, statistics::Statistics, traces},
};

type Record = (Arc<Statistics>, Arc<Account>);

pub struct Publisher {
    app: Arc<App>,
    /// By name and version, so that they outlast a reload of that version. A model that is broken as a whole has no
    /// version.
    records: BTreeMap<(String, Option<i64>), Record>,
    shared_names: BTreeSet<String>,
    pub has_tried_all: bool,
    /// Set at each change. The reloader clears it.
    pub has_changed: bool,
}

impl Publisher {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            app,
            records: BTreeMap::new(),
            shared_names: BTreeSet::new(),
            has_tried_all: false,
            has_changed: false,
        }
    }

    fn record(&mut self, name: &str, version: Option<i64>) -> Record {
        self.records
            .entry((name.into(), version))
            .or_insert_with(|| (Arc::default(), self.app.memory.account()))
            .clone()
    }

    fn triton_view(&self, model: &Model) -> View {
        let (file, settings) = (model.config().declared.file.as_ref(), &model.config().settings);
        // Never the measured size, which varies between starts. A larger request is split anyway.
        let given = settings.max_batch_size.or(self.app.config.default_max_batch_size);
        View::new(
            model.signature(),
            model.full_signature(),
            file,
            given.unwrap_or(settings.execution_batch_size()),
        )
    }

    fn remove_stale_metrics(&mut self, registry: &Registry) {
        let metrics = &self.app.metrics;
        let is_gone = |(name, version): &(String, Option<i64>), _: &mut _| {
            !registry.statuses.iter().any(|it| (&it.name, it.version) == (name, *version))
        };
        for ((name, version), _) in self.records.extract_if(.., is_gone) {
            metrics.remove_version(&name, version);
            if !registry.statuses.iter().any(|it| it.name == name) {
                metrics.remove_model(&name);
            }
        }
        let is_gone = |name: &String| !registry.pools.iter().any(|pool| pool.shared_name() == name);
        self.shared_names.extract_if(.., is_gone).for_each(|name| metrics.remove_pool(&name));
    }
}

impl CatalogObserver for Publisher {
    type Observer = QueueObserver;

    /// Entries that share a queue report its batches under the first one's name, so that sums over models stay right.
    fn for_queue(&mut self, pool: &Pool, queue: &QueueConfig) -> QueueObserver {
        let name = &queue.model_names[0];
        self.shared_names.insert(pool.shared_name().into());
        QueueObserver {
            model: name.clone(),
            version: queue.version,
            metrics: self.app.metrics.for_queue(name, queue.version, pool),
            statistics: self.record(name, Some(queue.version)).0,
        }
    }

    fn load_ended(&mut self, queue: &QueueConfig, result: Result<(), &LoadError>) {
        self.app.metrics.count_load(&queue.model_names[0], result.is_ok());
        // An error that stops start-up is printed as the server exits, so it is not logged here too.
        if let Err(error) = result
            && (self.has_tried_all || queue.membership != Membership::Named)
        {
            tracing::error!(
                model = queue.model_names[0],
                version = queue.version,
                "{}",
                printable(&error.to_string())
            );
        }
    }

    fn found_broken(&mut self, name: &str) {
        self.app.metrics.count_load(name, false);
    }

    fn changed(&mut self, catalog: &Catalog) {
        let mut registry = Registry {
            models: BTreeMap::new(),
            labels: catalog.labels().clone(),
            traffic: catalog.traffic().clone(),
            statuses: catalog.statuses(),
            pools: catalog.pools().cloned().collect(),
            has_tried_all: self.has_tried_all,
        };
        for model in catalog.models() {
            let (name, version) = (model.name().to_owned(), model.version());
            let ((statistics, account), metrics) =
                (self.record(&name, Some(version)), self.app.metrics.for_model(&name, version));
            let view = self.triton_view(&model);
            let served =
                ServedModel { model, version: version.to_string(), view, metrics, statistics, account };
            registry.models.entry(name).or_default().insert(version, Arc::new(served));
        }
        for status in
            registry.statuses.iter().filter(|it| !matches!(it.state, State::Serving | State::Unloaded))
        {
            self.record(&status.name, status.version);
            self.app.metrics.show_unready(&status.name, status.version);
        }
        self.remove_stale_metrics(&registry);
        self.app.publish(registry);
        self.has_changed = true;
    }
}

pub struct QueueObserver {
    model: String,
    version: i64,
    metrics: BatchMetrics,
    statistics: Arc<Statistics>,
}

impl Observer for QueueObserver {
    fn batch_finished(&self, report: &BatchReport) {
        self.metrics.record(report);
        self.statistics.record_batch(report);
        traces::record_batch(&self.model, self.version, report);
    }
}
