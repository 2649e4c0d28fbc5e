//! Runs each load on a thread of its own. Loads time their runs, so they take turns, but a slow one loses its turn.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use jitney_config::QueueConfig;

use crate::{LoadError, servable::Loaded};

/// The next load starts once the latest has run for this long, times the number that are running.
const TURN: Duration = Duration::from_secs(3);
const MOST_THREADS: usize = 16;
/// A load is logged when it has run this long, and each time that its age has tripled.
const LONG: Duration = Duration::from_secs(3);
const TOO_LONG: Duration = Duration::from_secs(20);

type Outcome = Result<Loaded, LoadError>;
type Load = Box<dyn FnOnce(&QueueConfig) -> Outcome + Send>;
/// A load's serial number and its outcome.
type Ended = (usize, Outcome);

pub(super) struct Loads {
    /// At most one for each slot.
    waiting: VecDeque<Job>,
    /// In the order that they started.
    running: Vec<Running>,
    ended: (Sender<Ended>, Receiver<Ended>),
    wake: Arc<dyn Fn() + Send + Sync>,
}

pub(super) struct Job {
    pub serial: usize,
    pub queue: QueueConfig,
    pub load: Load,
}

struct Running {
    serial: usize,
    model: String,
    version: i64,
    started: Instant,
    next_log: Duration,
}

impl Loads {
    /// A load's thread calls `wake` when it ends.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { waiting: VecDeque::new(), running: Vec::new(), ended: mpsc::channel(), wake: Arc::new(wake) }
    }

    pub fn add(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    /// Moves a model's loads to the front.
    pub fn hurry(&mut self, model: &str) {
        self.waiting.make_contiguous().sort_by_key(|job| job.queue.model_names[0] != model);
    }

    /// Drops the waiting loads that are no longer wanted, and starts the next if its turn has come.
    pub fn start_next(&mut self, is_wanted: impl Fn(&Job) -> bool) {
        let unwanted: VecDeque<_>;
        (self.waiting, unwanted) = self.waiting.drain(..).partition(is_wanted);
        if !unwanted.is_empty() {
            // A job may be the last to hold its pool.
            drop_elsewhere(unwanted);
        }
        self.running.iter_mut().for_each(Running::log_if_long);
        let latest_age = self.running.last().map_or(Duration::ZERO, |latest| latest.started.elapsed());
        if may_start(self.running.len(), latest_age)
            && let Some(job) = self.waiting.pop_front()
        {
            self.start(job);
        }
    }

    fn start(&mut self, Job { serial, queue, load }: Job) {
        let (model, version) = (queue.model_names[0].clone(), queue.version);
        self.running.push(Running { serial, model, version, started: Instant::now(), next_log: LONG });
        let (ended, wake, own_queue) = (self.ended.0.clone(), self.wake.clone(), queue.clone());
        let run = move || {
            let panicked = |_| Err(LoadError::model(&own_queue, "loading it panicked; see the log".into()));
            let outcome = catch_unwind(AssertUnwindSafe(|| load(&own_queue))).unwrap_or_else(panicked);
            let _ = ended.send((serial, outcome));
            wake();
        };
        if let Err(error) = thread::Builder::new().name("loader".into()).spawn(run) {
            let error = LoadError::model(&queue, format!("no thread could be started for it: {error}"));
            let _ = self.ended.0.send((serial, Err(error)));
            (self.wake)();
        }
    }

    /// The serial number, duration and outcome of a load that has ended.
    pub fn next_ended(&mut self) -> Option<(usize, Duration, Outcome)> {
        let (serial, outcome) = self.ended.1.try_recv().ok()?;
        let at =
            self.running.iter().position(|it| it.serial == serial).expect("a load starts before it ends");
        Some((serial, self.running.remove(at).started.elapsed(), outcome))
    }
}

/// Turns grow, so that many loads that are merely slow do not all end up running at once.
fn may_start(running: usize, latest_age: Duration) -> bool {
    running < MOST_THREADS && latest_age >= TURN * running as u32
}

impl Running {
    fn log_if_long(&mut self) {
        let (age, model, version) = (self.started.elapsed(), self.model.as_str(), self.version);
        if age < self.next_log {
            return;
        }
        self.next_log = age * 3;
        if age < TOO_LONG {
            tracing::info!(model, version, "still loading after {age:.0?}");
        } else {
            tracing::warn!(model, version, "still loading after {age:.0?}");
        }
    }
}

/// Dropping a pool waits for its runs, and dropping a large model takes a while. Short of threads, it is dropped here.
pub(super) fn drop_elsewhere(retired: impl Send + 'static) {
    let _ = thread::Builder::new().name("unloader".into()).spawn(move || drop(retired));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_starts_when_the_latest_has_had_its_turn() {
        // How many are running, and the age of the latest in milliseconds.
        let cases = [
            (0, 0, true),
            (1, 2999, false),
            (1, 3000, true),
            (2, 5999, false),
            (2, 6000, true),
            (16, 1 << 30, false),
        ];
        for (running, age, expected) in cases {
            assert_eq!(may_start(running, Duration::from_millis(age)), expected, "{running} for {age} ms");
        }
    }
}
