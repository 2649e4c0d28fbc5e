//! The callers of the batch that one worker is running. Their deadlines hold meanwhile, and if all of them leave,
//! the run is interrupted.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use crate::{job::Job, run::Runner, ticket::Ticket};

#[derive(Clone, Default)]
pub(crate) struct Riders {
    pub tickets: Vec<Arc<Ticket>>,
    runner: Option<Arc<Runner>>,
    /// When the last of them was first seen to have gone.
    pub abandoned: Option<Instant>,
}

impl Riders {
    pub fn board(&mut self, jobs: &[Job], runner: &Arc<Runner>) {
        self.tickets.extend(jobs.iter().map(|job| job.ticket.clone()));
        self.runner = Some(runner.clone());
    }

    pub fn leave(&mut self) {
        self.tickets.clear();
        (self.runner, self.abandoned) = (None, None);
    }

    pub fn is_running(&self) -> bool {
        self.runner.is_some()
    }

    /// The pool's lock must be held, so that the interruption cannot hit the worker's next batch.
    pub fn interrupt_if_abandoned(&mut self, worker: usize, now: Instant) {
        let Some(runner) = self.runner.as_ref().filter(|_| !self.tickets.iter().any(|it| it.is_wanted(now)))
        else {
            return;
        };
        self.abandoned.get_or_insert(now);
        if let Some(interrupt) = &runner.interrupters[worker] {
            // The panic hook has reported it, and the timekeeper must live.
            let _ = catch_unwind(AssertUnwindSafe(interrupt));
        }
    }
}
