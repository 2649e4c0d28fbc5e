//! What a worker does with a batch: gather, run, check, scatter. A batch that fails is halved and run again,
//! until only the requests that fail alone have the error.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;

use super::{overrun::Overruns, retries::RetryBudget};
use crate::policy::{BatchFailure, QueuePolicy};
use crate::types::sync::now;
use crate::types::{
    Batch, BatchFunction, BatchReport, BoxError, Error, Interrupter, Layout, Observer, OutOfMemory, Reason,
    Task, TaskOutput, Tensor, TensorError, catching,
};

/// Runs one queue's batches.
pub(crate) struct Executor {
    /// There is one for each worker, so no lock is ever contended.
    pub functions: Vec<CachePadded<Mutex<Box<dyn BatchFunction>>>>,
    pub interrupters: Vec<Option<Interrupter>>,
    pub overruns: Option<Overruns>,
    pub config: QueuePolicy,
    pub layout: Layout,
    pub captured: Vec<Tensor>,
    pub observer: Option<Box<dyn Observer>>,
    /// All the queues of a pool share this.
    pub retries: Arc<Mutex<RetryBudget>>,
}

struct FailedRun {
    /// This is empty if the batch could not be halved, so that its one task got the error.
    unanswered: Vec<Task>,
    /// The batch's tokens, if the device ran out of memory.
    too_large: Option<usize>,
    /// How long it ran. This is `None` if its callers had all gone, since it may then have been interrupted.
    took: Option<Duration>,
    /// Whether it was stopped for taking too long. All of its tasks are then unanswered.
    overran: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    Half,
    /// Of a task that overran by itself, once no other waits behind it.
    Last,
}

impl Executor {
    /// Answers every task in the batch, whatever the batch function does. If the run succeeds, `on_success` is
    /// called first. Otherwise it returns what the failure means for later batches, if anything.
    pub fn run(&self, worker: usize, batch: Batch, on_success: impl FnOnce(Instant)) -> Option<BatchFailure> {
        let reason = batch.reason;
        let mut failures = vec![self.attempt(worker, batch, Attempt::First, on_success).err()?];
        let bad_request = failures[0].took;
        let (mut exemption, mut max_tokens, mut one_row_is_too_large) = (None, None, false);
        let mut slow = Vec::new();

        while let Some(FailedRun { unanswered, too_large, overran, .. }) = failures.pop() {
            if unanswered.is_empty() || (overran && unanswered.len() == 1) {
                one_row_is_too_large |= too_large.is_some();
                slow.extend(unanswered);
                continue;
            }
            max_tokens = max_tokens.into_iter().chain(too_large.map(|size| size / 2)).min();
            // No request is at fault when the device is short of memory, so the retry budget does not apply.
            let is_exempt = too_large.is_some()
                || *exemption.get_or_insert_with(|| self.retries.lock().take_exemption(now()));
            for mut half in halve(unanswered) {
                half.retain(|task| task.ticket.is_wanted(now()));
                if half.is_empty() {
                    continue;
                }
                if is_exempt || self.retries.lock().has_room(now()) {
                    let half = Batch::new(half, reason, &self.config.settings);
                    failures.extend(self.attempt(worker, half, Attempt::Half, drop).err());
                } else {
                    half.into_iter().for_each(|task| task.finish(Err(Error::TooManyRetries), &self.layout));
                }
            }
        }
        for task in slow.into_iter().filter(|task| task.ticket.is_wanted(now())) {
            let failed = self.attempt(
                worker,
                Batch::new(vec![task], reason, &self.config.settings),
                Attempt::Last,
                drop,
            );
            debug_assert!(failed.err().is_none_or(|failed| failed.unanswered.is_empty()));
        }
        match max_tokens.filter(|_| !one_row_is_too_large) {
            Some(max_tokens) => Some(BatchFailure::TooLarge { max_tokens }),
            None => bad_request.map(|took| BatchFailure::BadRequest { took }),
        }
    }

    /// Runs a batch once.
    fn attempt(
        &self,
        worker: usize,
        batch: Batch,
        attempt: Attempt,
        on_success: impl FnOnce(Instant),
    ) -> Result<(), FailedRun> {
        let (started, is_retry) = (now(), attempt != Attempt::First);
        let is_shared = || batch.tasks.iter().any(|task| !Arc::ptr_eq(&task.ticket, &batch.tasks[0].ticket));
        let watched = self.overruns.as_ref().filter(|_| attempt == Attempt::Half || is_shared());
        watched.inspect(|overruns| overruns.watch(worker, batch.rows, started));
        let result = catching(|| self.outputs(worker, &batch));
        let overran = watched.is_some_and(|overruns| overruns.finish(worker));
        let finished = now();
        let duration = finished - started;

        if let Some(observer) = &self.observer {
            let report = BatchReport {
                rows: batch.rows,
                padding_rows: batch.padding,
                split_requests: batch.tasks.iter().filter(|task| !is_retry && task.is_first_piece).count(),
                reason: batch.reason,
                is_retry,
                duration,
                started,
                has_failed: overran || result.is_err(),
                tags: batch.tags(),
            };
            // The panic hook reports a panic here, and callers must not lose their answers to it.
            let _ = catch_unwind(AssertUnwindSafe(|| observer.batch_finished(&report)));
        }

        if overran {
            // A function that was interrupted may have returned anything.
            return Err(FailedRun { unanswered: batch.tasks, too_large: None, took: None, overran });
        }
        let mut outputs = match result {
            Ok(outputs) => outputs,
            Err(error) => {
                let failed = self.fail(batch, &error, duration, attempt);
                if is_retry && failed.too_large.is_none() {
                    self.retries.lock().charge(finished, duration);
                }
                return Err(failed);
            }
        };
        self.overruns.iter().for_each(|overruns| overruns.record_success(batch.rows, duration));
        on_success(finished);
        for task in batch.tasks {
            let trim_to = Some(task.size.unpadded_length).filter(|&length| length < batch.length);
            let outputs = match batch.reason {
                Reason::Alone => std::mem::take(&mut outputs),
                _ => self.layout.take(&mut outputs, task.size.rows, trim_to),
            };
            task.finish(Ok(TaskOutput { outputs, batch_size: batch.rows, duration, finished }), &self.layout);
        }
        Ok(())
    }

    fn fail(&self, batch: Batch, error: &Error, took: Duration, attempt: Attempt) -> FailedRun {
        let took = batch.tasks.iter().any(|task| task.ticket.is_wanted(now())).then_some(took);
        let too_large =
            matches!(error, Error::Function(it) if it.is::<OutOfMemory>()).then(|| batch.tokens());
        let may_split = self.config.may_split(&batch.tasks[0]) && attempt != Attempt::Last;
        if batch.tasks.len() > 1 || (too_large.is_some() && may_split && batch.rows > 1) {
            return FailedRun { unanswered: batch.tasks, too_large, took, overran: false };
        }
        batch.tasks.into_iter().for_each(|task| task.finish(Err(error.clone()), &self.layout));
        FailedRun { unanswered: Vec::new(), too_large, took, overran: false }
    }

    fn outputs(&self, worker: usize, batch: &Batch) -> Result<Vec<Tensor>, Error> {
        let failed = |error: BoxError| Error::Function(error.into());
        let is_padded = batch.tasks.iter().any(|task| task.size.unpadded_length < batch.length);
        let inputs = self.gather(batch, is_padded).map_err(|error| failed(error.into()))?;
        let mut function = self.functions[worker].lock();
        let outputs = match batch.reason {
            Reason::Alone => function.run_alone(&inputs, batch.uses_idle_cores),
            _ if batch.uses_idle_cores => function.run_on_idle_cores(&inputs),
            _ => function.run(&inputs),
        };
        let outputs = outputs.map_err(failed)?;
        if batch.reason != Reason::Alone {
            self.layout.check(&outputs, batch.rows + batch.padding, is_padded.then_some(batch.length))?;
        }
        Ok(outputs)
    }

    fn gather(&self, batch: &Batch, is_padded: bool) -> Result<Vec<Tensor>, TensorError> {
        let first = &batch.tasks[0].request;
        let joined = first.inputs.iter().enumerate().map(|(at, input)| {
            let parts = batch.tasks.iter().map(|task| &task.request.inputs[at]);
            if input.rows().is_none() {
                Ok(input.clone())
            } else if is_padded {
                let padded: Vec<_> =
                    parts.map(|part| self.layout.pad(at, part, batch.length)).collect::<Result<_, _>>()?;
                padded[0].join(padded[1..].iter(), batch.padding)
            } else {
                input.join(parts.skip(1), batch.padding)
            }
        });
        // Tasks in one lane have the same captured inputs, so the first one's stand for all.
        joined.chain(first.captured.as_ref().unwrap_or(&self.captured).iter().cloned().map(Ok)).collect()
    }
}

/// Halves a list of tasks, or the rows of a single task.
fn halve(mut tasks: Vec<Task>) -> [Vec<Task>; 2] {
    if let [only] = &mut tasks[..] {
        return [vec![only.split_front(only.size.rows / 2)], tasks];
    }
    let second_half = tasks.split_off(tasks.len() / 2);
    [tasks, second_half]
}
