//! What a worker does with a batch: gather, run, check, scatter. A batch that fails is halved and run again,
//! until only the requests that fail alone have the error.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;

use crate::{
    BatchFunction, BatchReport, BoxError, Error, Interrupter, Observer, OutOfMemory, Reason, Tensor,
    TensorError,
    error::catching,
    job::Job,
    layout::Layout,
    policy::{Batch, RetryBudget, Rules, Task},
    ticket::Share,
};

/// Runs one queue's batches.
pub(crate) struct Runner {
    /// One for each worker, so no lock is ever contended.
    pub functions: Vec<CachePadded<Mutex<Box<dyn BatchFunction>>>>,
    pub interrupters: Vec<Option<Interrupter>>,
    pub rules: Rules,
    pub layout: Layout,
    pub captured: Vec<Tensor>,
    pub observer: Option<Box<dyn Observer>>,
    /// The pool's.
    pub retries: Arc<Mutex<RetryBudget>>,
}

/// What became of a run that failed.
struct Setback {
    /// Empty if they have been answered, since there was only one to blame.
    unanswered: Vec<Job>,
    /// The batch's size, if the device had no room for it.
    too_large: Option<usize>,
}

impl Runner {
    /// Answers every job in the batch, whatever the batch function does. If it succeeds, `on_success` comes first.
    /// If it fits the device only in pieces, gives the size that later batches should keep within.
    pub fn run(&self, worker: usize, batch: Batch<Job>, on_success: impl FnOnce(Instant)) -> Option<usize> {
        let reason = batch.reason;
        let mut setbacks = vec![self.attempt(worker, batch, false, on_success).err()?];
        let (mut has_free_pass, mut room, mut is_a_row_to_blame) = (None, None, false);

        while let Some(Setback { unanswered, too_large }) = setbacks.pop() {
            if unanswered.is_empty() {
                is_a_row_to_blame |= too_large.is_some();
                continue;
            }
            room = room.into_iter().chain(too_large.map(|size| size / 2)).min();
            // A device that is short of memory is nobody's fault, so the budget for finding culprits does not apply.
            let is_free = too_large.is_some()
                || *has_free_pass.get_or_insert_with(|| self.retries.lock().take_free_pass(Instant::now()));
            for mut half in halve(unanswered) {
                half.retain(|job| job.is_wanted(Instant::now()));
                if half.is_empty() {
                    continue;
                }
                if is_free || self.retries.lock().has_room(Instant::now()) {
                    let half = Batch::new(half, reason, &self.rules.settings);
                    setbacks.extend(self.attempt(worker, half, true, drop).err());
                } else {
                    half.into_iter().for_each(|job| job.finish(Err(Error::TooManyRetries), &self.layout));
                }
            }
        }
        room.filter(|_| !is_a_row_to_blame)
    }

    /// Runs a batch once.
    fn attempt(
        &self,
        worker: usize,
        batch: Batch<Job>,
        is_retry: bool,
        on_success: impl FnOnce(Instant),
    ) -> Result<(), Setback> {
        let started = Instant::now();
        let result = catching(|| self.outputs(worker, &batch));
        let finished = Instant::now();
        let duration = finished - started;

        if let Some(observer) = &self.observer {
            let report = BatchReport {
                rows: batch.rows,
                padding_rows: batch.padding,
                split_requests: batch.tasks.iter().filter(|job| !is_retry && job.starts_a_split()).count(),
                reason: batch.reason,
                is_retry,
                duration,
            };
            // The panic hook has reported it, and callers must not lose their answers to a metric.
            let _ = catch_unwind(AssertUnwindSafe(|| observer.batch_finished(&report)));
        }

        let mut outputs = match result {
            Ok(outputs) => outputs,
            Err(error) => {
                let setback = self.fail(batch, &error);
                if is_retry && setback.too_large.is_none() {
                    self.retries.lock().charge(finished, duration);
                }
                return Err(setback);
            }
        };
        on_success(finished);
        for job in batch.tasks {
            let outputs = match batch.reason {
                Reason::Alone => std::mem::take(&mut outputs),
                _ => self.layout.take(
                    &mut outputs,
                    job.rows(),
                    (job.own_length() < batch.length).then(|| job.own_length()),
                ),
            };
            job.finish(Ok(Share { outputs, batch_size: batch.rows, duration, finished }), &self.layout);
        }
        Ok(())
    }

    fn fail(&self, batch: Batch<Job>, error: &Error) -> Setback {
        let too_large = matches!(error, Error::Function(it) if it.is::<OutOfMemory>()).then(|| batch.size());
        let may_split = self.rules.settings.enable_large_batch_splitting && batch.reason != Reason::Alone;
        if batch.tasks.len() > 1 || (too_large.is_some() && may_split && batch.rows > 1) {
            return Setback { unanswered: batch.tasks, too_large };
        }
        batch.tasks.into_iter().for_each(|job| job.finish(Err(error.clone()), &self.layout));
        Setback { unanswered: Vec::new(), too_large }
    }

    fn outputs(&self, worker: usize, batch: &Batch<Job>) -> Result<Vec<Tensor>, Error> {
        let failed = |error: BoxError| Error::Function(error.into());
        let is_padded = batch.tasks.iter().any(|job| job.own_length() < batch.length);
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

    fn gather(&self, batch: &Batch<Job>, is_padded: bool) -> Result<Vec<Tensor>, TensorError> {
        let first = &batch.tasks[0].request;
        let joined = first.inputs.iter().enumerate().map(|(at, input)| {
            let parts = batch.tasks.iter().map(|job| &job.request.inputs[at]);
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

/// By jobs, or if there is just one, by rows.
fn halve(mut jobs: Vec<Job>) -> [Vec<Job>; 2] {
    if let [only] = &mut jobs[..] {
        return [vec![only.split_front(only.rows() / 2)], jobs];
    }
    let second_half = jobs.split_off(jobs.len() / 2);
    [jobs, second_half]
}
