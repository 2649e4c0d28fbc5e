//! The state that every handler shares: the models, the limits, and whether the server is ready.

use std::{
    sync::{Arc, OnceLock, mpsc::Receiver},
    time::{Duration, Instant, SystemTime},
};

use arc_swap::{ArcSwap, Guard};
use jitney_batcher::Pool;
use jitney_config::ServerConfig;
use jitney_models::{Pipeline, StepSummary};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::{
    base::{
        failure::{Cause, Failure},
        memory::{Account, Memory},
        outcome::Protocol,
    },
    state::{
        access::Access,
        commands::{Command, Commands},
        preparing::Preparing,
        regions::Regions,
        registry::{Registry, VersionSelector},
        served::ServedModel,
    },
    telemetry::metrics::Metrics,
};

pub struct App {
    /// As it was at start-up.
    pub config: ServerConfig,
    pub access: RwLock<Access>,
    pub metrics: Metrics,
    pub memory: Arc<Memory>,
    /// Counts the bytes that are read before their model is known.
    pub common_account: Arc<Account>,
    pub commands: Commands,
    pub regions: Regions,
    pub preparing: Preparing,
    pub runtime_version: OnceLock<String>,
    pub started: SystemTime,
    clock: Instant,
    registry: ArcSwap<Registry>,
    phase: watch::Sender<Phase>,
}

/// The phase only moves forward, so a reload never makes the server unready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Loading,
    Ready,
    /// During `shutdown_delay`: readiness fails, but requests are still answered.
    Leaving,
    Draining,
}

impl App {
    pub fn new(mut config: ServerConfig) -> anyhow::Result<(Arc<Self>, Receiver<Command>)> {
        let memory = Memory::within(&mut config.limits);
        let (commands, receiver) = Commands::new(config.model_control);
        let app = Self {
            regions: Regions::new(config.shared_memory)?,
            access: RwLock::new(Access::new(&config.access)?),
            config,
            metrics: Metrics::new(),
            common_account: memory.account(),
            memory,
            preparing: Preparing::new(),
            runtime_version: OnceLock::new(),
            started: SystemTime::now(),
            clock: Instant::now(),
            registry: ArcSwap::default(),
            phase: watch::Sender::new(Phase::Loading),
            commands,
        };
        Ok((Arc::new(app), receiver))
    }

    pub fn uptime(&self) -> Duration {
        self.clock.elapsed()
    }

    pub fn max_request_size(&self) -> usize {
        self.config.limits.max_request_size
    }

    /// The current models. Do not hold the result across an `await`, since [`publish`](Self::publish) waits for it.
    pub fn registry(&self) -> Guard<Arc<Registry>> {
        self.registry.load()
    }

    pub fn publish(&self, registry: Registry) {
        let old = self.registry.swap(Arc::new(registry));
        self.phase.send_modify(|_| {});
        // Wait until no request holds the old registry, so that it is dropped here. Dropping it may stop a pool,
        // which must not happen on a request's thread.
        while Arc::strong_count(&old) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The version to run. An empty `version` leaves the choice to the model's `traffic`.
    pub fn model(&self, name: &str, version: &str) -> Result<Arc<ServedModel>, Failure> {
        self.registry().find(name, VersionSelector::of(version))
    }

    /// As [`model`](Self::model), but an empty `version` always gives the same one.
    pub fn model_to_describe(&self, name: &str, version: &str) -> Result<Arc<ServedModel>, Failure> {
        self.registry().find(name, VersionSelector::of(version).steady())
    }

    pub fn become_ready(&self) {
        self.advance_to(Phase::Ready);
    }

    pub fn advance_to(&self, next: Phase) {
        self.phase.send_if_modified(|phase| (*phase < next).then(|| *phase = next).is_some());
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// The receiver also wakes whenever the models change.
    pub fn watch_phase(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    pub fn is_ready(&self) -> bool {
        let is_down = |served: &Arc<ServedModel>| served.down_for().is_some();
        self.phase() == Phase::Ready && !(self.config.strict_readiness && self.registry().all().any(is_down))
    }

    /// A model that serves is ready, even if another model keeps the server unready.
    pub fn is_model_ready(&self, name: &str, version: &str) -> Result<bool, Failure> {
        match self.model_to_describe(name, version) {
            Err(failure) if failure.cause == Cause::Unavailable => Ok(false),
            found => found.map(|served| self.takes_requests(&served)),
        }
    }

    fn takes_requests(&self, served: &ServedModel) -> bool {
        let step_takes_requests = |step: StepSummary<'_>| {
            let selector = step.version.map_or(VersionSelector::Main, VersionSelector::Number);
            self.registry().find(step.model, selector).is_ok_and(|served| self.takes_requests(&served))
        };
        let mut steps = served.model.pipeline().into_iter().flat_map(Pipeline::steps);
        self.phase() < Phase::Leaving && served.down_for().is_none() && steps.all(step_takes_requests)
    }

    /// Why the server must be restarted, if it must. A busy server is still live; one whose workers are stuck is not.
    pub fn fatal_fault(&self) -> Option<String> {
        let is_stuck =
            |pool: &Arc<Pool>| pool.stuck_for().is_some_and(|time| time >= self.config.stall_timeout);
        if self.registry().pools.iter().any(is_stuck) {
            return Some("every worker of a pool has been stuck for longer than `stall_timeout`".into());
        }
        let is_lost = |served: &Arc<ServedModel>| {
            served.down_for().is_some_and(|time| time >= self.config.stall_timeout)
        };
        let is_any_lost = self.registry().all().any(is_lost);
        is_any_lost.then(|| "a model's process has failed to restart for longer than `stall_timeout`".into())
    }

    /// Counts an inference request that failed before it reached a model.
    pub fn count_unrouted(&self, protocol: Protocol, failure: &Failure) {
        self.metrics.count_unrouted(protocol, failure.outcome());
    }

    /// An estimate of the size of `/metrics` or `/status.json`.
    pub fn likely_report_bytes(&self) -> usize {
        self.registry().statuses.len() * (12 << 10)
    }

    /// What all models' processes hold for their runs. Every model has the same supervisor.
    pub fn model_memory(&self) -> u64 {
        let registry = self.registry();
        let any = registry.all().find_map(|served| served.model.queued());
        any.map_or(0, |queued| queued.supervision.supervisor.used_memory())
    }

    pub fn render_metrics(&self) -> String {
        for served in self.registry().all() {
            if let Some(queued) = served.model.queued().filter(|_| served.model.is_first_of_its_queue()) {
                served.metrics.show(queued.queue.backlog());
                served.metrics.crashes.inc_by(queued.supervision.take_crashes());
            }
            served.metrics.ready.set(self.takes_requests(served).into());
        }
        self.metrics.request_memory.set(self.memory.used() as i64);
        self.metrics.model_memory.set(self.model_memory() as i64);
        self.metrics.render()
    }
}
