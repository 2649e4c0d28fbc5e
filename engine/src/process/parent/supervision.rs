//! One model's limits, and what has happened to its processes.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{memory::ModelMemory, supervisor::Supervisor};
use crate::{Fault, FaultKind};

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub struct Supervision {
    pub supervisor: Arc<Supervisor>,
    pub memory: Arc<ModelMemory>,
    model: String,
    pub(super) load_timeout: Duration,
    is_loading: AtomicBool,
    stuck_load: OnceLock<Fault>,
    new_crashes: AtomicU64,
    /// When a crash was last logged, and how many have not been since.
    crash_log: Mutex<(Option<Instant>, u64)>,
    outage: Mutex<Option<Outage>>,
}

/// A stretch in which every try to start a process has failed.
struct Outage {
    first_try: Instant,
    last_try: Instant,
    back_off: Duration,
    fault: Fault,
}

impl Supervision {
    /// Until [`finish_loading`](Self::finish_loading), no run may take longer than `load_timeout`.
    pub fn new(
        supervisor: &Arc<Supervisor>,
        model: &str,
        (shared_name, model_memory): (&str, Option<u64>),
        load_timeout: Duration,
    ) -> Self {
        Self {
            supervisor: supervisor.clone(),
            memory: supervisor.memory_of(shared_name, model_memory),
            model: model.into(),
            load_timeout,
            is_loading: true.into(),
            stuck_load: OnceLock::new(),
            new_crashes: 0.into(),
            crash_log: Mutex::default(),
            outage: Mutex::default(),
        }
    }

    /// Fails if a run took too long. From here on, a run lasts as long as a caller wants it.
    pub fn finish_loading(&self) -> Result<(), Fault> {
        self.is_loading.store(false, Relaxed);
        self.stuck_load.get().cloned().map_or(Ok(()), Err)
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub(super) fn is_loading(&self) -> bool {
        self.is_loading.load(Relaxed)
    }

    /// After one run of a load has been stuck, the others fail at once.
    pub(super) fn check_load(&self, run_started: Instant) -> Result<(), Fault> {
        if self.is_loading() && run_started.elapsed() >= self.load_timeout {
            self.stuck_load.get_or_init(|| {
                Fault::other(format_args!(
                    "one run of it at load was stopped after {:?}; give it real requests in `sample_inputs`, or \
                     raise `load_timeout`",
                    self.load_timeout
                ))
            });
        }
        self.stuck_load.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn report_crash(&self, cause: &dyn std::fmt::Display) {
        self.new_crashes.fetch_add(1, Relaxed);
        let (last_time, unlogged) = &mut *self.crash_log.lock();
        if last_time.is_some_and(|time| time.elapsed() < LOG_INTERVAL) {
            *unlogged += 1;
            return;
        }
        *last_time = Some(Instant::now());
        let (model, cause, suppressed) = (self.model.as_str(), cause.to_string(), std::mem::take(unlogged));
        tracing::error!(model, cause, suppressed, "a model's process crashed, and is replaced");
    }

    /// The crashes since the last call.
    pub fn take_crashes(&self) -> u64 {
        self.new_crashes.swap(0, Relaxed)
    }

    /// Calls `start` unless that failed too recently. The wait doubles with each failure.
    pub(super) fn with_back_off<T>(&self, start: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if self.is_loading() {
            return start();
        } else if let Some(outage) = self.outage.lock().as_ref().filter(|outage| outage.is_waiting()) {
            return Err(outage.fault.clone());
        }
        let result = start();
        let unavailable = |fault: &Fault| {
            Fault::new(FaultKind::Unavailable, format_args!("it cannot be restarted just now: {fault}"))
        };
        let (mut outage, now) = (self.outage.lock(), Instant::now());
        *outage = result.as_ref().err().map(|fault| {
            let (first_try, back_off) = match &*outage {
                Some(outage) => (outage.first_try, (outage.back_off * 2).min(LONGEST_BACK_OFF)),
                None => (now, FIRST_BACK_OFF),
            };
            let (model, error) = (self.model.as_str(), fault.message.as_str());
            tracing::error!(
                model,
                error,
                "a model's process cannot be restarted; the next try is in {back_off:?}"
            );
            Outage { first_try, last_try: now, back_off, fault: unavailable(fault) }
        });
        result.map_err(|fault| unavailable(&fault))
    }

    /// How long restarts have been failing, if the next is not due yet. Once it is, only a request can tell.
    pub fn down_for(&self) -> Option<Duration> {
        let outage = self.outage.lock();
        outage.as_ref().filter(|outage| outage.is_waiting()).map(|outage| outage.last_try - outage.first_try)
    }
}

impl Outage {
    fn is_waiting(&self) -> bool {
        self.last_try.elapsed() < self.back_off
    }
}
