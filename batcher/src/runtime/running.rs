//! The callers of the batch that one worker is running. Their deadlines still apply, and if they all go, the run is
//! interrupted.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use super::execute::Executor;
use crate::types::{Task, Ticket};

#[derive(Clone, Default)]
pub(crate) struct RunningBatch {
    pub tickets: Vec<Arc<Ticket>>,
    executor: Option<Arc<Executor>>,
    /// When the timekeeper first saw that every caller had gone.
    pub abandoned_at: Option<Instant>,
}

impl RunningBatch {
    pub fn start(&mut self, tasks: &[Task], executor: &Arc<Executor>) {
        self.tickets.extend(tasks.iter().map(|task| task.ticket.clone()));
        self.executor = Some(executor.clone());
    }

    pub fn finish(&mut self) {
        self.tickets.clear();
        (self.executor, self.abandoned_at) = (None, None);
    }

    pub fn is_running(&self) -> bool {
        self.executor.is_some()
    }

    /// The pool's lock must be held, so that the interruption cannot hit the worker's next batch.
    pub fn interrupt_if_due(&mut self, worker: usize, now: Instant) {
        let Some(executor) = &self.executor else { return };
        let interrupt = || {
            // The panic hook reports a panic here, and the timekeeper must survive it.
            let _ = executor.interrupters[worker].as_ref().map(|it| catch_unwind(AssertUnwindSafe(it)));
        };
        if !self.tickets.iter().any(|ticket| ticket.is_wanted(now)) {
            self.abandoned_at.get_or_insert(now);
            interrupt();
        } else if let Some(overruns) = &executor.overruns {
            overruns.stop_if_late(worker, now, interrupt);
        }
    }
}
